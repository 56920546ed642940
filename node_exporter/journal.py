"""Keeps results on disk until the broker has them.

The file is MAGIC, then records of a length, a CRC-32 and a body. The first body is the store's id, and each
other is a NodeMessage with results. Acknowledgements are not recorded: a repeated result is harmless.
A large result has a file of its own in the same format, which is deleted when the result is acknowledged.
"""

import logging
import os
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from edgebroker.errors import WrongState

log = logging.getLogger(__name__)

FAMILY = b"edgebroker results "
MAGIC = FAMILY + b"1\n"
_HEADER = struct.Struct("<II")

# A job id and an attempt.
Key = tuple[int, int]


def encode(body: bytes) -> bytes:
    # Starting from 1, so that a run of zeros is not a valid record.
    return _HEADER.pack(len(body), zlib.crc32(body, 1)) + body


def decode(data: bytes) -> Iterator[bytes]:
    """Stops at the first record that is torn or damaged."""
    offset = 0
    while offset + _HEADER.size <= len(data):
        length, checksum = _HEADER.unpack_from(data, offset)
        offset += _HEADER.size + length
        body = data[offset - length : offset]
        if len(body) != length or zlib.crc32(body, 1) != checksum:
            return
        yield body


class Journal:
    """A write is not synced: the outbox syncs those results that the broker does not take promptly."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor: int | None = None
        self.size = 0
        # If not empty, why a write failed. The next successful rewrite clears it.
        self.fault = ""

    def read(self) -> tuple[str, list[bytes]]:
        try:
            data = self.path.read_bytes()
        except FileNotFoundError:
            return "", []
        except OSError as error:
            raise WrongState(f"cannot read {self.path}: {error.strerror}; mend or delete it") from None
        if data.startswith(FAMILY) and len(data) >= len(MAGIC) and not data.startswith(MAGIC):
            raise WrongState(f"{self.path} is from another release; upgrade edgebroker, or delete the file")
        store_id, *messages = [*decode(data[len(MAGIC) :])] or [b""]
        return store_id.decode(), messages

    def append(self, message: bytes) -> None:
        if self._descriptor is not None:
            try:
                self.size += _write(self._descriptor, encode(message))
            except OSError as error:
                self._give_up(error)

    def rewrite(self, store_id: str, messages: Iterable[bytes]) -> None:
        self._close()
        try:
            self._descriptor, self.size = _create_file(self.path, store_id, messages)
            self.fault = ""
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self._close()
        self.size = 0
        had_fault, self.fault = self.fault, f"cannot write {self.path}: {error.strerror}"
        if not had_fault:
            log.warning("%s; results are kept in memory only", self.fault)

    def _close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None


class ResultFiles:
    """A directory with one file for each large result, so that none is held in memory or rewritten."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def recover_results(self, store_id: str) -> dict[Key, int]:
        """Return the sizes of the intact results of the store `store_id`, and delete the other files."""
        sizes = {}
        for path in sorted(self.directory.glob("*-*")):
            if name := re.fullmatch(r"([0-9]+)-([0-9]+)", path.name):
                file_store_id, messages = Journal(path).read()
                if messages and file_store_id == store_id:
                    sizes[int(name[1]), int(name[2])] = len(messages[0])
                    continue
            with suppress(OSError):
                path.unlink()
        return sizes

    def write_result(self, key: Key, store_id: str, message: bytes) -> bool:
        """Return whether the result was written."""
        try:
            self.directory.mkdir(0o700, exist_ok=True)
            descriptor, _ = _create_file(self.get_path(key), store_id, [message])
            os.close(descriptor)
        except OSError:
            return False
        return True

    def read_result(self, key: Key) -> bytes:
        """Return no bytes if the file is missing, unreadable or damaged."""
        try:
            return b"".join(Journal(self.get_path(key)).read()[1])
        except WrongState:
            return b""

    def delete_result(self, key: Key) -> None:
        with suppress(OSError):
            self.get_path(key).unlink()

    def remove_empty_directory(self) -> None:
        with suppress(OSError):
            self.directory.rmdir()

    def get_path(self, key: Key) -> Path:
        return self.directory / f"{key[0]}-{key[1]}"


def sync_paths(paths: Iterable[Path]) -> None:
    """Flush files and directories to the disk, skipping those that are gone. This blocks."""
    for path in paths:
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _create_file(path: Path, store_id: str, messages: Iterable[bytes]) -> tuple[int, int]:
    """Replace `path` atomically. Return the new file's descriptor and size."""
    draft = path.with_suffix(".new")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)
    try:
        size = _write(descriptor, MAGIC + encode(store_id.encode()))
        size += sum(_write(descriptor, encode(message)) for message in messages)
        draft.replace(path)
    except OSError:
        os.close(descriptor)
        with suppress(OSError):
            draft.unlink()
        raise
    return descriptor, size


def _write(descriptor: int, data: bytes) -> int:
    written = 0
    while written < len(data):
        written += os.write(descriptor, data[written:])
    return written
