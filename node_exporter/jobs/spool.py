"""Holds payloads and running jobs' output: in memory up to a limit for each owner, and then on disk."""

import errno
import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path

from edgebroker.limits import MIB

OWNER_MEMORY_BYTES = 8 * MIB
NODE_MEMORY_BYTES = 32 * MIB
# While the disk has no space, data stays in memory up to this total.
FAULT_MEMORY_BYTES = 256 * MIB
# The spool leaves this much free, or a quarter of a smaller disk, so that no owner makes the node unhealthy.
DISK_RESERVE_BYTES = 64 * MIB
MIN_PROBE_BYTES = 64 * 1024


class Spool:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._file_numbers = itertools.count()
        self._memory_bytes = 0
        self._owner_bytes: dict[str, int] = {}
        self._probe_bytes = 0
        # If not empty, why the last write failed. A successful probe clears it.
        self.fault = ""
        self.delete_files()

    def add_memory_bytes(self, owner_id: str, size: int) -> None:
        """Charge `size` bytes to the owner, or release them if `size` is negative."""
        self._memory_bytes += size
        if total := self._owner_bytes.pop(owner_id, 0) + size:
            self._owner_bytes[owner_id] = total

    def fits_in_memory(self, owner_id: str, size: int = 0) -> bool:
        return (
            self._owner_bytes.get(owner_id, 0) + size <= OWNER_MEMORY_BYTES
            and self._memory_bytes + size <= NODE_MEMORY_BYTES
        )

    def get_overflow_error(self, owner_id: str) -> str:
        """Return why the owner's data can be kept neither on disk nor in memory, or an empty string."""
        if (
            self._memory_bytes <= FAULT_MEMORY_BYTES
            or self._owner_bytes.get(owner_id, 0) <= OWNER_MEMORY_BYTES
        ):
            return ""
        return self.fault or f"the disk of {self._directory} is nearly full"

    def create_file(self) -> "SpoolFile":
        return SpoolFile(self._directory / str(next(self._file_numbers)))

    def append_data(self, file: "SpoolFile", data: bytes | bytearray) -> bool:
        """Append `data` to `file`, unless the disk is nearly full or fails. Return whether it was written."""
        try:
            disk = shutil.disk_usage(self._directory.parent)
        except OSError:
            # The write reports the error.
            return self._write_data(file, data)
        return disk.free - len(data) >= min(DISK_RESERVE_BYTES, disk.total // 4) and self._write_data(
            file, data
        )

    def _write_data(self, file: "SpoolFile", data: bytes | bytearray) -> bool:
        try:
            if not file.size:
                self._directory.mkdir(0o700, exist_ok=True)
            file.append_data(data)
        except OSError as error:
            self.fault = f"cannot write to {self._directory}: {error.strerror}"
            self._probe_bytes = max(len(data), MIN_PROBE_BYTES)
            return False
        return True

    def probe_disk(self) -> None:
        """Clear `fault` if a write as large as the failed one succeeds."""
        if self.fault:
            file = self.create_file()
            if self._write_data(file, bytes(self._probe_bytes)):
                self.fault = ""
            file.delete_file()

    def delete_files(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)


class SpoolFile:
    """A file that is open only during a call, so that a long queue needs no file descriptors."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.size = 0

    def append_data(self, data: bytes | bytearray) -> None:
        # A deleted file must not be created again, or its start would read as zeros.
        with self._path.open("r+b" if self.size else "wb") as file:
            file.seek(self.size)
            file.write(data)
        self.size += len(data)

    def read_range(self, start: int, end: int) -> bytes:
        length = min(end, self.size) - start
        if length <= 0:
            return b""
        with self._path.open("rb") as file:
            data = os.pread(file.fileno(), length, start)
        if len(data) < length:
            raise OSError(errno.EIO, "the spool file was truncated", str(self._path))
        return data

    def delete_file(self) -> None:
        with suppress(OSError):
            self._path.unlink()
