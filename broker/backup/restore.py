"""Writes a backup into a store and a state directory.

The store's ledger says `restore_in_progress` from the first commit until the last, and no broker accepts
such a store. The last commit sets `is_restored`, so the next leader starts a new history (see rollback.py).
"""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError

from broker.backup.file_format import Header, Record, read_backup
from broker.core.core import LEDGER_KEY
from broker.identity import FILE_NAME, Identity, load_identity, save_identity
from broker.leadership import RENEW_SECONDS
from broker.recovery import read_ledger
from broker.store.base import Batch, Store, StoreDamaged, Stream, Table
from broker.store.migrations import STORE_FORMAT, build_owner_index
from broker.store.opening import get_sqlite_path, open_store
from broker.store.records_pb2 import Ledger
from broker.store.sqlite_file import add_suffix, lock_store
from edgebroker.errors import Conflict, InvalidInput, Unavailable
from edgebroker.limits import MIB

COMMIT_BYTES = 4 * MIB
COMMIT_ROWS = 10_000
# A little longer than the lease of a broker that was killed.
LEASE_TIMEOUT = 4.0


@dataclass(frozen=True)
class RestoreOptions:
    backup_path: Path
    state_dir: Path
    store_url: str | None
    check_store_settings: bool
    force: bool


@dataclass(frozen=True)
class RestoreResult:
    store: str
    backup_created_at: float


async def restore_backup(options: RestoreOptions) -> RestoreResult:
    try:
        with options.backup_path.open("rb") as file:
            header, records = read_backup(file, str(options.backup_path))
            return RestoreResult(await _restore_records(header, records, options), header.created_at)
    except DecodeError:
        raise InvalidInput(
            f"{options.backup_path} was made from a corrupt store; use an earlier backup"
        ) from None
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
        raise InvalidInput(f"cannot restore {options.backup_path} ({cause})") from None


async def _restore_records(header: Header, records: Iterable[Record], options: RestoreOptions) -> str:
    if header.store_format > STORE_FORMAT:
        raise InvalidInput(
            f"{options.backup_path} has store format {header.store_format}, and this release reads up to "
            f"{STORE_FORMAT}; upgrade edgebroker"
        )
    # An identity of the same cluster stays, because its admin token may be newer than the backup's.
    keeps_identity = _check_identity(header.identity, options)
    store, lease_task = _open_target(options), None
    try:
        await _acquire_lease(store)
        lease_task = asyncio.create_task(_renew_lease(store))
        replaced_job_id = await _check_store_replaceable(store, options.force)
        in_progress = Ledger(format=STORE_FORMAT, restore_in_progress=True, last_job_id=replaced_job_id)
        await store.commit(_build_ledger_batch(in_progress, clears_store=True))
        if not keeps_identity:
            _move_aside(options.state_dir / FILE_NAME)
            save_identity(header.identity, options.state_dir)
        ledger = Ledger()
        for batch in merge_records(records):
            if data := batch.writes[Table.CLUSTER].pop(LEDGER_KEY, None):
                ledger = Ledger.FromString(data)
            await store.commit(batch)
        await build_owner_index(store)
        ledger.is_restored = True
        ledger.last_job_id = max(ledger.last_job_id, replaced_job_id)
        await store.commit(_build_ledger_batch(ledger))
        return store.description
    finally:
        if lease_task:
            lease_task.cancel()
        with suppress(Unavailable, InvalidInput):
            await store.resign()
        await store.close()


def merge_records(records: Iterable[Record]) -> Iterator[Batch]:
    """Group the records into commits of bounded size that have the same effect."""
    last_numbers = dict.fromkeys(Stream, 0)
    batch, row_count, byte_count = Batch(), 0, 0
    for name, rows in records:
        if name in last_numbers:
            stream = Stream(name)
            for key, value in rows:
                if value is None:
                    batch.trims[stream] = int(key)
                # An entry that was appended during the backup may have been scanned too.
                elif int(key) > last_numbers[stream]:
                    last_numbers[stream] = int(key)
                    batch.bulk_appends.setdefault(stream, []).append((int(key), value))
        else:
            batch.writes[Table(name)].update(rows)
        row_count += len(rows)
        byte_count += sum(len(value or b"") for _, value in rows)
        if row_count >= COMMIT_ROWS or byte_count >= COMMIT_BYTES:
            yield _index_jobs(batch)
            batch, row_count, byte_count = Batch(), 0, 0
    yield _index_jobs(batch)


def _index_jobs(batch: Batch) -> Batch:
    batch.new_job_ids = [int(key) for key, value in batch.writes[Table.JOBS].items() if value is not None]
    return batch


def _build_ledger_batch(ledger: Ledger, clears_store: bool = False) -> Batch:
    batch = Batch(clears_store=clears_store)
    batch.writes[Table.CLUSTER][LEDGER_KEY] = ledger.SerializeToString()
    return batch


def _check_identity(identity: Identity, options: RestoreOptions) -> bool:
    """Return whether the state directory already has this cluster's identity."""
    try:
        existing = load_identity(options.state_dir)
        if existing is None or existing.ca == identity.ca:
            return existing is not None
        problem = "belongs to another cluster"
    except InvalidInput:
        problem = "is damaged"
    if not options.force:
        raise Conflict(
            f"{options.state_dir / FILE_NAME} {problem}; pass --force to replace it, or name another "
            "--state-dir"
        )
    return False


def _open_target(options: RestoreOptions) -> Store:
    arguments = (options.store_url, options.state_dir, options.check_store_settings)
    try:
        return open_store(*arguments)
    except StoreDamaged as error:
        path = get_sqlite_path(options.store_url, options.state_dir)
        if path is None or not options.force:
            raise Conflict(f"{error.finding}; pass --force to move it aside and restore") from None
    with lock_store(path) as is_locked:
        if not is_locked:
            raise _build_live_error(str(path))
        _move_aside(path, "-wal", "-shm")
    return open_store(*arguments)


def _move_aside(path: Path, *suffixes: str) -> None:
    """Rename a file and its companions, so that an operator can still recover data from them."""
    new_name = f"{path.name}.replaced-{time.time_ns()}"
    for suffix in (*suffixes, ""):
        with suppress(FileNotFoundError):
            add_suffix(path, suffix).rename(path.with_name(new_name + suffix))


def _build_live_error(store: str) -> Conflict:
    return Conflict(f"a broker is using {store}; stop every broker, standbys too, and restore again")


async def _acquire_lease(store: Store) -> None:
    deadline = time.monotonic() + LEASE_TIMEOUT
    while not await store.acquire():
        if time.monotonic() > deadline:
            raise _build_live_error(store.description)
        await asyncio.sleep(0.2)


async def _renew_lease(store: Store) -> None:
    # If the lease is lost, the next commit fails and says so.
    with suppress(Unavailable, InvalidInput):
        while True:
            await asyncio.sleep(RENEW_SECONDS)
            await store.renew()


async def _check_store_replaceable(store: Store, force: bool) -> int:
    """Return the last job id of the data that the restore replaces, or 0 if that is unknown."""
    try:
        ledger = await read_ledger(store)
        is_empty = ledger is None or ledger.restore_in_progress
    except StoreDamaged:
        ledger, is_empty = None, False
    if not (is_empty or force):
        raise Conflict(
            f"{store.description} is not empty; name an empty store, or pass --force to replace its contents"
        )
    return ledger.last_job_id if ledger else 0
