"""Downloads a backup of a cluster into a file."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from edgebroker.errors import Conflict, InvalidInput, Unavailable
from edgebroker.files import replace_private
from edgebroker.sdk.connection import Connection, Retry
from edgebroker.v1.backup_pb2 import CreateBackupRequest
from edgebroker.v1.backup_pb2_grpc import BackupsStub

# The first line of a backup file is this prefix and the version of the file's format.
BACKUP_PREFIX = b"edgebroker backup "
BACKUP_TIMEOUT = 86_400.0
MAX_DOWNLOAD_ATTEMPTS = 5


@dataclass(frozen=True)
class BackupInfo:
    path: str
    size_bytes: int
    last_job_id: int


def download_backup(connection: Connection, file: str | os.PathLike[str]) -> BackupInfo:
    """Write a backup to `file`, which is replaced only once the whole backup is on disk."""
    path = Path(os.path.realpath(file))
    try:
        _check_replaceable(path)
        with replace_private(path) as output:
            last_job_id = _download(connection, output)
            size_bytes = output.tell()
    except OSError as error:
        raise InvalidInput(f"cannot write the backup {file}: {error.strerror}") from None
    return BackupInfo(str(path), size_bytes, last_job_id)


def _check_replaceable(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as existing:
            if BACKUP_PREFIX.startswith(existing.read(len(BACKUP_PREFIX))):
                return
    if path.exists():
        raise Conflict(f"{path} exists and is not a backup file; name another file")


def _download(connection: Connection, output: IO[bytes]) -> int:
    """Return the backup's last job id. A broken stream restarts the download."""
    retry, attempt_count = Retry(connection), 0
    while attempt_count < MAX_DOWNLOAD_ATTEMPTS:
        output.seek(0)
        output.truncate()
        digest = hashlib.sha256()
        with retry as link:
            call = link.stub(BackupsStub).CreateBackup(
                CreateBackupRequest(), metadata=connection.metadata, timeout=BACKUP_TIMEOUT
            )
            try:
                for chunk in call:
                    if not output.tell():
                        retry.served()
                        attempt_count += 1
                    output.write(chunk.data)
                    digest.update(chunk.data)
                    if chunk.summary.sha256 == digest.digest():
                        output.write(chunk.summary.sha256)
                        return chunk.summary.last_job_id
            finally:
                call.cancel()
            raise Unavailable("the backup does not match the broker's checksum; try again")
    raise Unavailable(f"the backup was interrupted {attempt_count} times; try again from a stable connection")
