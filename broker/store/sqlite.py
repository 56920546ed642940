"""The embedded store. A file lock is its lease, so it has no standby on another machine."""

import asyncio
import fcntl
import os
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from broker.store.base import (
    KEYED_BY_JOB_ID,
    OWNER_INDEX,
    SCAN_PAGE_BYTES,
    SCAN_PAGE_ROWS,
    Batch,
    Deposed,
    Key,
    StoreDamaged,
    Stream,
    Table,
    make_owner_index_key,
)
from broker.store.sqlite_file import (
    MIN_DATABASE_BYTES,
    add_suffix,
    check_database,
    connect_read_only,
    is_damage,
    try_lock,
)
from broker.store.sqlite_space import SMALL_COMMIT_BYTES, DiskSpace, Space
from edgebroker.errors import InvalidInput, Unavailable
from edgebroker.limits import MIB

T = TypeVar("T")

# The limit of a statement before SQLite 3.32.
MAX_VARIABLES = 999
# Below this, the space is measured after each commit, and not only by get_free_bytes.
LOW_SPACE_BYTES = 512 * MIB
# Some builds default to secure_delete=ON, which writes every deleted byte to the WAL.
_PRAGMAS = """
PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON;
PRAGMA secure_delete=FAST; PRAGMA temp_store=MEMORY;
"""
_NAMES = (*Table, *Stream, OWNER_INDEX)


def _build_schema() -> str:
    statements = []
    for name in _NAMES:
        key = "INTEGER" if name in KEYED_BY_JOB_ID or isinstance(name, Stream) else "BLOB"
        layout = "WITHOUT ROWID" if key == "BLOB" else ""
        statements.append(f'CREATE TABLE IF NOT EXISTS "{name}" (key {key} PRIMARY KEY, value) {layout};')
    return f"BEGIN; {''.join(statements)} COMMIT"


class SqliteStore:
    def __init__(self, path: Path, may_create: bool = True) -> None:
        self.description = str(path)
        self.max_commit_bytes = 0
        self.commit_listeners: list[Callable[[Batch], None]] = []
        self._path = path
        self._space = DiskSpace(path)
        self._leading = False
        # What is wrong with the file, once that is known. Nothing is written from then on.
        self._damage = ""
        self._thread = ThreadPoolExecutor(1, "sqlite")
        try:
            with ExitStack() as stack:
                # So that a broker never checks a file that another is still creating.
                directory = os.open(path.parent, os.O_RDONLY)
                stack.callback(os.close, directory)
                fcntl.flock(directory, fcntl.LOCK_EX)
                self._db = self._connect(may_create)
            self._lock = add_suffix(path, ".lock").open("a")
            self._file_status = path.stat()
        except (OSError, sqlite3.Error) as error:
            raise InvalidInput(
                f"cannot open the store {path}: {error}; check the path, and that its disk has free space"
            ) from None

    def _connect(self, may_create: bool) -> sqlite3.Connection:
        is_disk_full = self._space.get_disk_free_bytes() < SMALL_COMMIT_BYTES
        if is_disk_full:
            self._space.release_reserve()
        check_database(self._path, may_create)
        if not self._path.exists():
            if is_disk_full:
                raise OSError("the disk is full")
            self._path.touch(mode=0o600)
        db = sqlite3.connect(self._path, check_same_thread=False)
        db.executescript(_PRAGMAS + _build_schema())
        return db

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except (OSError, sqlite3.Error) as error:
            if isinstance(error, sqlite3.Error) and is_damage(error):
                self._damage = f"is corrupt ({error})"
            raise Unavailable(f"the store {self._path} failed: {error}", "STORE_UNAVAILABLE") from None

    def _check_intact(self) -> None:
        """SQLite would go on writing to a file that has been deleted, and those commits would be lost."""
        try:
            status = os.stat(self._path)
        except OSError:
            status = None
        if not (
            status and os.path.samestat(status, self._file_status) and status.st_size >= MIN_DATABASE_BYTES
        ):
            self._damage = "was deleted or replaced while the broker had it open"
        if self._damage:
            raise StoreDamaged(self.description, self._damage)

    async def acquire(self) -> bool:
        self._check_intact()
        self._leading = try_lock(self._lock.fileno())
        return self._leading

    async def renew(self) -> None:
        self._check_intact()
        if not self._leading:
            raise Deposed("this broker does not hold the store")

    async def resign(self) -> None:
        self._leading = False
        # On the store's thread, so that a commit under way ends first.
        await self._run(lambda: fcntl.flock(self._lock, fcntl.LOCK_UN))

    async def offer_takeover(self, report: bytes) -> None:
        """Do nothing: brokers that share a file share a machine, so the same nodes reach them."""

    async def accept_takeover(self, should_accept: Callable[[bytes], bool]) -> bool:
        return False

    async def can_fail_over(self) -> bool:
        return False

    async def get_free_bytes(self) -> int:
        def measure() -> int:
            if self._leading and not self._damage:
                self._space.maintain(self._db)
            return self._measure_space().count_free_bytes()

        return await self._run(measure)

    def _measure_space(self) -> Space:
        space = self._space.measure(self._db)
        self.max_commit_bytes = space.count_max_commit_bytes()
        return space

    async def commit(self, batch: Batch) -> None:
        await self.renew()
        await self._run(lambda: self._write_within_space(batch))
        for listener in self.commit_listeners:
            listener(batch)

    def _write_within_space(self, batch: Batch) -> None:
        commit_bytes = sum(sum(map(len, filter(None, rows.values()))) for rows in batch.writes.values())
        if not self._space.prepare_commit(self._db, commit_bytes):
            raise OSError("its disk is full; free space on it, or purge jobs")
        try:
            self._write(batch)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                raise
            self._space.release_reserve()
            self._db.execute("PRAGMA wal_checkpoint(RESTART)")
            self._write(batch)
        if self.max_commit_bytes < LOW_SPACE_BYTES:
            self._measure_space()

    def _write(self, batch: Batch) -> None:
        with self._db as db:
            for name in _NAMES if batch.clears_store else ():
                db.execute(f'DELETE FROM "{name}"')
            for table, rows in batch.writes.items():
                db.executemany(
                    f'REPLACE INTO "{table}" VALUES (?, ?)',
                    [row for row in rows.items() if row[1] is not None],
                )
                db.executemany(
                    f'DELETE FROM "{table}" WHERE key = ?',
                    [(key,) for key, value in rows.items() if value is None],
                )
            db.executemany(f'REPLACE INTO "{OWNER_INDEX}" (key) VALUES (?)', zip(batch.owner_index_additions))
            db.executemany(f'DELETE FROM "{OWNER_INDEX}" WHERE key = ?', zip(batch.owner_index_removals))
            for stream, entry in batch.list_appends():
                db.execute(f'INSERT INTO "{stream}" VALUES (?, ?)', entry)
            for stream, number in batch.trims.items():
                db.execute(f'DELETE FROM "{stream}" WHERE key < ?', (number,))

    async def _select(self, source: str, clause: str, values: Sequence[Key]) -> list[tuple[int, bytes]]:
        query = f'SELECT key, value FROM "{source}" {clause}'
        return await self._run(lambda: self._db.execute(query, values).fetchall())

    async def get(self, table: Table, keys: Sequence[Key]) -> list[bytes | None]:
        def select() -> list[bytes | None]:
            found: dict[Key, bytes] = {}
            for start in range(0, len(keys), MAX_VARIABLES):
                chunk = keys[start : start + MAX_VARIABLES]
                query = f'SELECT key, value FROM "{table}" WHERE key IN ({",".join("?" * len(chunk))})'
                found.update(self._db.execute(query, chunk))
            return [found.get(key) for key in keys]

        return await self._run(select)

    async def scan(self, table: Table) -> AsyncIterator[list[tuple[Key, bytes]]]:
        def read_page() -> list[tuple[Key, bytes]]:
            # Downwards, so that the scan does not chase new jobs.
            clause, values = ("WHERE key < ?", page[-1][:1]) if page else ("", ())
            query = f'SELECT key, value FROM "{table}" {clause} ORDER BY key DESC LIMIT {SCAN_PAGE_ROWS}'
            rows, byte_count = [], 0
            with closing(self._db.execute(query, values)) as cursor:
                for row in cursor:
                    rows.append(row)
                    if (byte_count := byte_count + len(row[1])) >= SCAN_PAGE_BYTES:
                        break
            return rows

        page: list[tuple[Key, bytes]] = []
        while page := await self._run(read_page):
            yield page

    async def items(self, table: Table) -> dict[Key, bytes]:
        return dict(await self._select(table, "", ()))

    async def job_ids_before(self, job_id: int, limit: int, owner_id: str = "") -> list[int]:
        if owner_id:
            bounds = (make_owner_index_key(owner_id, 0), make_owner_index_key(owner_id, job_id), limit)
            clause = "WHERE key > ? AND key < ? ORDER BY key DESC LIMIT ?"
            rows: Sequence[tuple[Any, bytes]] = await self._select(OWNER_INDEX, clause, bounds)
            return [int.from_bytes(key[-8:]) for key, _ in rows]
        query = f'SELECT key FROM "{Table.JOBS}" WHERE key < ? ORDER BY key DESC LIMIT ?'
        return await self._run(lambda: [key for (key,) in self._db.execute(query, (job_id, limit))])

    async def job_ids_after(self, job_id: int, limit: int) -> list[int]:
        query = f'SELECT key FROM "{Table.JOBS}" WHERE key > ? ORDER BY key LIMIT ?'
        return await self._run(lambda: [key for (key,) in self._db.execute(query, (job_id, limit))])

    async def read(self, stream: Stream, after: int, limit: int) -> list[tuple[int, bytes]]:
        return await self._select(stream, "WHERE key > ? ORDER BY key LIMIT ?", (after, limit))

    async def close(self) -> None:
        await self._run(self._disconnect)
        self._thread.shutdown()
        self._lock.close()

    def _disconnect(self) -> None:
        with ExitStack() as stack:
            if self._damage:
                # The last connection to close would copy the WAL into the damaged file.
                with suppress(sqlite3.Error):
                    stack.enter_context(closing(connect_read_only(self._path))).execute("PRAGMA user_version")
            self._db.close()
        # Closing deletes the WAL, and the next start needs that space.
        if self._space.is_maintained and not self._damage:
            self._space.allocate_reserve()
