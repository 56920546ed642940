"""Copies a store while it changes: a scan of every table and stream, then the commits made during the scan.

Replaying those commits over the scanned rows gives exactly the store as it was after the last of them.
"""

import shutil
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import IO

from broker.backup.file_format import encode_batch, encode_rows
from broker.store.base import Batch, Store, Stream, Table
from edgebroker.errors import WrongState
from edgebroker.limits import MIB

STREAM_PAGE_ENTRIES = 32
# A small redo log stays in memory, so an idle broker can be backed up from a full disk.
REDO_MEMORY_BYTES = 8 * MIB
# Of the free disk space at the start. The rest is left to the store.
REDO_DISK_SHARE = 0.25


class RedoLog:
    """The records of the commits since it was created."""

    def __init__(self, file: IO[bytes], max_bytes: int) -> None:
        self.first_entry_numbers: dict[Stream, int] = {}
        self._file = file
        self._max_bytes = max_bytes
        self._error_message = ""

    def append(self, batch: Batch) -> None:
        """Never raise, because the caller is the commit loop."""
        if self._error_message:
            return
        for stream, (number, _) in batch.appends.items():
            self.first_entry_numbers.setdefault(stream, number)
        try:
            for record in encode_batch(batch):
                self._file.write(record)
            self._file.flush()
        except OSError as error:
            self._error_message = str(error.strerror)
        if self._file.tell() > self._max_bytes:
            self._error_message = f"they exceed {self._max_bytes // MIB} MiB"

    def check_complete(self) -> None:
        if self._error_message:
            raise WrongState(
                f"the broker cannot buffer the changes made during the backup ({self._error_message}); "
                "free space in its state directory, or run the backup over a faster link",
                "BACKUP_BUFFER_FULL",
            )


async def read_snapshot(
    store: Store, wait_for_commit: Callable[[], Awaitable[None]], spool_directory: Path
) -> AsyncGenerator[bytes, None]:
    """Yield the bytes of the records. `wait_for_commit` returns once any commit in flight has finished."""
    max_bytes = max(REDO_MEMORY_BYTES, int(shutil.disk_usage(spool_directory).free * REDO_DISK_SHARE))
    with tempfile.SpooledTemporaryFile(REDO_MEMORY_BYTES, dir=str(spool_directory)) as spool:
        redo_log = RedoLog(spool, max_bytes)
        store.commit_listeners.append(redo_log.append)
        try:
            async for record in _scan_store(store, redo_log):
                redo_log.check_complete()
                yield record
            # The scan may have seen a commit that its listeners have not been given yet.
            await wait_for_commit()
        finally:
            store.commit_listeners.remove(redo_log.append)
        redo_log.check_complete()
        spool.seek(0)
        while block := spool.read(MIB):
            yield block


async def _scan_store(store: Store, redo_log: RedoLog) -> AsyncIterator[bytes]:
    for table in Table:
        async for rows in store.scan(table):
            for record in encode_rows(table, rows):
                yield record
    for stream in Stream:
        last_number = 0
        while entries := await store.read(stream, last_number, STREAM_PAGE_ENTRIES):
            for record in encode_rows(stream, entries):
                yield record
            last_number = entries[-1][0]
            if last_number >= redo_log.first_entry_numbers.get(stream, last_number + 1):
                break
