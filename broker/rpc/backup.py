"""The Backups service."""

import hashlib
import time
from contextlib import aclosing
from pathlib import Path

from broker.backup.file_format import Header, encode_header
from broker.backup.snapshot import read_snapshot
from broker.identity import Identity
from broker.rpc.access import current
from broker.rpc.status import Context
from edgebroker.errors import Overloaded
from edgebroker.v1.backup_pb2 import BackupChunk, BackupSummary, CreateBackupRequest

MAX_CONCURRENT_BACKUPS = 2
CHUNK_BYTES = 256 * 1024


class BackupsService:
    def __init__(self, identity: Identity, spool_directory: Path) -> None:
        self._identity = identity
        self._spool_directory = spool_directory
        self._running_count = 0

    async def CreateBackup(self, _request: CreateBackupRequest, context: Context) -> None:
        if self._running_count >= MAX_CONCURRENT_BACKUPS:
            raise Overloaded(
                f"{self._running_count} backups are running; wait for one to end", "TOO_MANY_BACKUPS", 5.0
            )
        self._running_count += 1
        try:
            await self._send_backup(context)
        finally:
            self._running_count -= 1

    async def _send_backup(self, context: Context) -> None:
        term, _call = current()
        digest = hashlib.sha256()

        async def send(data: bytes) -> None:
            digest.update(data)
            for start in range(0, len(data), CHUNK_BYTES):
                await context.write(BackupChunk(data=data[start : start + CHUNK_BYTES]))

        last_job_id = term.core.ledger.last_job_id
        await send(encode_header(Header(term.core.ledger.format, time.time(), self._identity)))
        async with aclosing(read_snapshot(term.store, term.commit, self._spool_directory)) as blocks:
            async for block in blocks:
                await send(block)
        summary = BackupSummary(sha256=digest.digest(), last_job_id=last_job_id)
        await context.write(BackupChunk(summary=summary))
