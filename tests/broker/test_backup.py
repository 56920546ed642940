"""A backup is consistent under concurrent commits, and a restore is whole or visibly incomplete."""

import asyncio
import hashlib
import random
import tracemalloc
from contextlib import aclosing
from dataclasses import replace

import pytest

from broker.backup import restore
from broker.backup.file_format import Header, encode_header
from broker.backup.restore import RestoreOptions, restore_backup
from broker.backup.snapshot import RedoLog, read_snapshot
from broker.core.core import LEDGER_KEY
from broker.high_water_mark import HighWaterMark, Position
from broker.identity import FILE_NAME, load_identity, new_identity, save_identity
from broker.recovery import check_store, read_ledger
from broker.rollback import ID_FLOOR_EPOCH, Continuation, choose_continuation, compute_id_floor
from broker.store.base import KEYED_BY_JOB_ID, Batch, StoreDamaged, Stream, Table
from broker.store.migrations import STORE_FORMAT
from broker.store.opening import open_store
from broker.store.records_pb2 import Ledger
from edgebroker.errors import Conflict, InvalidInput, WrongState
from edgebroker.limits import MIB
from edgebroker.v1.jobs_pb2 import Job
from tests.cluster.harness import Cluster

IDENTITY = new_identity()
LEDGER = Ledger(format=STORE_FORMAT, store_id="first", ca_sha256=IDENTITY.ca_sha256, last_job_id=7)


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("backup")) as cluster:
        yield cluster.redis()


@pytest.fixture(params=["sqlite", "redis"])
def source_url(request, redis):
    redis.client.flushall()
    return f"{redis.url}/1" if request.param == "redis" else None


@pytest.fixture
def options(source_url, redis, tmp_path):
    """Restores to the other kind of store."""
    (tmp_path / "target").mkdir()
    return RestoreOptions(
        tmp_path / "backup", tmp_path / "target", None if source_url else redis.url, True, False
    )


def open_closing(url, directory):
    store = open_store(url, directory)
    store.aclose = store.close
    return aclosing(store)


class RandomWriter:
    def __init__(self, store):
        self._store, self._rng, self._entry_number = store, random.Random(0), 0

    async def commit(self, row_count=20):
        batch, rng = Batch(), self._rng
        for table in Table:
            for number in rng.sample(range(1, 3000), row_count):
                key = number if table in KEYED_BY_JOB_ID else b"%d" % number
                value = Job(id=number, owner="camera", message="x" * rng.randrange(80)).SerializeToString()
                batch.writes[table][key] = value if rng.random() < 0.7 else None
        batch.new_job_ids = [key for key, value in batch.writes[Table.JOBS].items() if value is not None]
        batch.writes[Table.CLUSTER][LEDGER_KEY] = LEDGER.SerializeToString()
        self._entry_number += 1
        batch.appends = {stream: (self._entry_number, rng.randbytes(9)) for stream in Stream}
        batch.trims = dict.fromkeys(Stream, max(self._entry_number - 50, 0))
        await self._store.commit(batch)


async def read_contents(store):
    contents = {table: await store.items(table) for table in Table}
    del contents[Table.CLUSTER][LEDGER_KEY]
    contents |= {stream: await store.read(stream, 0, 10_000) for stream in Stream}
    return contents, await store.job_ids_before(2**53, 10_000)


async def write_backup(store, path, after_block=lambda: asyncio.sleep(0)):
    with path.open("wb") as file:
        file.write(encode_header(Header(STORE_FORMAT, 1.0, IDENTITY)))
        async for block in read_snapshot(store, after_block, path.parent):
            file.write(block)
            if store.commit_listeners:
                await after_block()
    with path.open("r+b") as file:
        file.write(hashlib.file_digest(file, "sha256").digest())


async def back_up_random_store(url, path):
    """Return the contents of the store at the end of a backup with a commit after each of its records."""
    async with open_closing(url, path.parent) as store:
        await store.acquire()
        writer = RandomWriter(store)
        await writer.commit(2000)
        for _ in range(40):
            await writer.commit(1)
        await write_backup(store, path, writer.commit)
        return await read_contents(store)


async def read_restored(options):
    async with open_closing(options.store_url, options.state_dir) as store:
        await check_store(store, IDENTITY)
        assert (await read_ledger(store)).is_restored
        assert await store.job_ids_before(2**53, 10_000, "camera") == await store.job_ids_before(
            2**53, 10_000
        )
        return await read_contents(store)


def test_backup_under_concurrent_commits_restores_exactly_to_the_other_store(source_url, options):
    expected = asyncio.run(back_up_random_store(source_url, options.backup_path))
    asyncio.run(restore_backup(options))
    assert asyncio.run(read_restored(options)) == expected
    assert load_identity(options.state_dir) == IDENTITY

    with pytest.raises(Conflict, match="is not empty"):
        asyncio.run(restore_backup(options))
    asyncio.run(restore_backup(replace(options, force=True)))
    assert asyncio.run(read_restored(options)) == expected


def test_interrupted_restore_is_rejected_until_it_is_repeated(source_url, options, monkeypatch):
    expected = asyncio.run(back_up_random_store(source_url, options.backup_path))
    merge_records = restore.merge_records

    def merge_then_interrupt(records):
        yield from merge_records(records)
        raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InvalidInput):
        patch.setattr(restore, "merge_records", merge_then_interrupt)
        asyncio.run(restore_backup(options))
    with pytest.raises(StoreDamaged, match="restore that did not finish"):
        asyncio.run(read_restored(options))
    asyncio.run(restore_backup(options))
    assert asyncio.run(read_restored(options)) == expected


def test_backup_and_restore_use_bounded_memory(source_url, options):
    async def run():
        async with open_closing(source_url, options.backup_path.parent) as store:
            await store.acquire()
            await RandomWriter(store).commit(1)
            for job_id in range(1, 65):
                batch = Batch()
                batch.writes[Table.OUTPUTS][job_id] = bytes(MIB)
                await store.commit(batch)
            tracemalloc.start()
            await write_backup(store, options.backup_path)
        await restore_backup(options)
        return tracemalloc.get_traced_memory()[1]

    try:
        assert asyncio.run(run()) < 40 * MIB < options.backup_path.stat().st_size
    finally:
        tracemalloc.stop()


@pytest.fixture
def sqlite_options(tmp_path):
    (tmp_path / "target").mkdir()
    asyncio.run(back_up_random_store(None, tmp_path / "backup"))
    return RestoreOptions(tmp_path / "backup", tmp_path / "target", None, True, False)


def test_damaged_backup_is_rejected_before_anything_is_written(sqlite_options):
    data = sqlite_options.backup_path.read_bytes()
    later_version = data[:-32].replace(b"backup 1", b"backup 2", 1)
    for content, expected_message in [
        (b"", "is not a backup"),
        (b"SQLite format 3\0", "is not a backup"),
        (data[:20], "truncated or corrupt"),
        (data[:-1], "truncated or corrupt"),
        (data[:9000] + bytes(64) + data[9064:], "truncated or corrupt"),
        (later_version + hashlib.sha256(later_version).digest(), "later release"),
    ]:
        sqlite_options.backup_path.write_bytes(content)
        with pytest.raises(InvalidInput, match=expected_message):
            asyncio.run(restore_backup(sqlite_options))
        assert not list(sqlite_options.state_dir.iterdir())


def test_restore_replaces_a_damaged_store_or_another_identity_only_if_forced(sqlite_options):
    directory = sqlite_options.state_dir
    (directory / "store.db").write_bytes(b"damaged" * 100)
    with pytest.raises(Conflict, match="pass --force to move it aside"):
        asyncio.run(restore_backup(sqlite_options))
    save_identity(new_identity(), directory)
    other_identity = (directory / FILE_NAME).read_bytes()
    with pytest.raises(Conflict, match="belongs to another cluster"):
        asyncio.run(restore_backup(sqlite_options))

    asyncio.run(restore_backup(replace(sqlite_options, force=True)))
    assert asyncio.run(read_restored(sqlite_options)) and load_identity(directory) == IDENTITY
    assert {other_identity, b"damaged" * 100} <= {
        path.read_bytes() for path in directory.glob("*.replaced-*")
    }


def test_restore_keeps_a_newer_admin_token(sqlite_options):
    save_identity(replace(IDENTITY, admin_token="eb_newer"), sqlite_options.state_dir)
    asyncio.run(restore_backup(sqlite_options))
    assert load_identity(sqlite_options.state_dir).admin_token == "eb_newer"


def test_redo_log_over_its_limit_fails_the_backup_and_not_the_commit(tmp_path):
    batch = Batch()
    batch.writes[Table.OUTPUTS][1] = bytes(MIB)
    with (tmp_path / "spool").open("wb") as spool:
        redo_log = RedoLog(spool, 2 * MIB)
        for _ in range(10):
            redo_log.append(batch)
        assert spool.tell() < 3 * MIB
    with pytest.raises(WrongState, match="exceed 2 MiB"):
        redo_log.check_complete()


def test_id_floor_exceeds_every_id_of_earlier_restores():
    now = ID_FLOOR_EPOCH + 10**8
    first_floor = compute_id_floor(7, now, 10**11)
    # The same backup, restored again on another machine after an hour of 100,000 jobs a second.
    assert compute_id_floor(7, now + 3600, 10**11) > first_floor + 3600 * 100_000
    for wrong_time in (0, now - 86_400, 10**12):
        assert first_floor + 10**11 <= compute_id_floor(first_floor, wrong_time, 10**11) < 2**53


@pytest.mark.parametrize(
    ("mark", "is_beside_store", "expected"),
    [
        (Position("b", 100, 20), True, Continuation.RESUME),
        (Position("b", 90, 19), False, Continuation.RESUME),
        # A standby that last saw the history before a restore.
        (Position("a", 50, 500), False, Continuation.RESUME),
        (Position("b", 100, 21), False, Continuation.NEW_HISTORY),
        (Position("c", 10**13, 3), False, Continuation.NEW_HISTORY),
        (Position("b", 100, 20, is_copy=True), True, Continuation.SKIP_IDS),
        (None, True, Continuation.NEW_HISTORY),
        (None, False, Continuation.SKIP_IDS),
    ],
)
def test_continuation_follows_the_high_water_mark(mark, is_beside_store, expected):
    ledger = Ledger(store_id="b", last_job_id=100, last_history=20, has_high_water_mark=True)
    assert choose_continuation(ledger, mark, is_beside_store) == expected


def test_standby_mark_never_moves_back_and_omits_the_last_commit(tmp_path):
    mark = HighWaterMark(tmp_path, IDENTITY, "redis://:password@host")
    mark.record_observation(Ledger(store_id="a", last_job_id=9, last_history=20))
    mark.record_observation(Ledger(store_id="a", last_job_id=2, last_history=5))
    mark.close()
    assert mark.read_position() == Position("a", 9, 19)
    assert HighWaterMark(tmp_path, IDENTITY, "redis://:changed@host").expects_data()
    assert not HighWaterMark(tmp_path, IDENTITY, "redis://other").expects_data()
    assert HighWaterMark(tmp_path, new_identity(), "redis://host").read_position() is None
