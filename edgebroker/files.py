"""Reads and writes the small files that users hand over."""

import os
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from edgebroker.errors import InvalidInput

MAX_TOML_BYTES = 1 << 20


def read_toml(path: Path, kind: str) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TOML_BYTES + 1)
        if len(data) > MAX_TOML_BYTES:
            raise InvalidInput(f"{path} is over 1 MiB, too large for a {kind}; check the path")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise InvalidInput(f"cannot read the {kind} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"the {kind} {path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInput(f"the {kind} {path} is not valid TOML: {error}") from None


@contextmanager
def replace_private(path: Path) -> Iterator[IO[bytes]]:
    """Yield a private temporary file that atomically replaces `path`, or is deleted if the block raises."""
    descriptor, temporary_path = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name[:40]}.")
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary_path, path)
    except BaseException:
        Path(temporary_path).unlink(missing_ok=True)
        raise
    # The rename is durable once the directory is synced, which some file systems do not support.
    with suppress(OSError):
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


def write_private(path: Path, data: bytes) -> None:
    """Replaces the file at once with one that only its owner can read."""
    with replace_private(path) as file:
        file.write(data)


def state_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "edgebroker"
