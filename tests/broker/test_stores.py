"""One contract, for Redis and for SQLite."""

import asyncio
import functools
import sqlite3

import pytest

from broker.store.base import KEYED_BY_JOB_ID, Batch, Deposed, Stream, Table, make_owner_index_key
from broker.store.opening import open_store
from edgebroker.errors import InvalidInput
from edgebroker.limits import MAX_PAYLOAD_BYTES
from tests.cluster.harness import Cluster


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("stores")) as cluster:
        yield cluster.redis()


@pytest.fixture(params=["redis", "sqlite"])
def opener(request, tmp_path):
    url = None
    if request.param == "redis":
        server = request.getfixturevalue("redis")
        server.client.flushall()
        url = server.url
    return functools.partial(open_store, url, tmp_path)


def contract(test):
    """Gives the test a store that leads, and a second handle on the same data."""

    async def run(opener):
        store, other = opener(), opener()
        try:
            assert await store.acquire()
            await test(store, other)
        finally:
            await store.close()
            await other.close()

    return lambda opener: asyncio.run(run(opener))


def writing(table, rows, **more):
    batch = Batch(**more)
    batch.writes[table].update(rows)
    return batch


@contract
async def test_every_table_keeps_any_bytes(store, other):
    for table in Table:
        one, two, three = (1, 2, 2**53) if table in KEYED_BY_JOB_ID else (b"1", b"\0\xff key", "é".encode())
        await store.commit(writing(table, {one: b"", two: b"old"}))
        await store.commit(writing(table, {two: bytes(range(256)), three: None}))
        assert await store.get(table, [three, two, one, two]) == [None, *[bytes(range(256)), b""] * 2][:4]
        await store.commit(writing(table, {two: None, three: b"007"}))
        assert await other.items(table) == {one: b"", three: b"007"}
        assert await store.get(table, []) == []


@contract
async def test_a_large_batch_is_stored_whole(store, _other):
    ids = list(range(1, 10_001))
    batch = writing(Table.JOBS, {job_id: b"%d" % job_id for job_id in ids}, new_job_ids=ids)
    batch.writes[Table.PAYLOADS][1] = bytes(MAX_PAYLOAD_BYTES)
    await store.commit(batch)
    assert await store.get(Table.JOBS, ids) == [b"%d" % job_id for job_id in ids]
    assert await store.get(Table.PAYLOADS, [1]) == [bytes(MAX_PAYLOAD_BYTES)]
    await store.commit(writing(Table.JOBS, dict.fromkeys(ids)))
    assert (await store.items(Table.JOBS), await store.job_ids_before(2**53, 10)) == ({}, [])


@contract
async def test_a_reader_never_sees_half_of_a_batch(store, other):
    ids = list(range(1, 5001))
    for value in (b"a", b"b", b"c"):
        commit = asyncio.create_task(store.commit(writing(Table.JOBS, dict.fromkeys(ids, value))))
        while not commit.done():
            assert len(set(await other.get(Table.JOBS, [ids[0], ids[-1]]))) == 1
        await commit


@contract
async def test_job_ids_come_highest_first(store, _other):
    ids = [2, 9, 10, 100]
    await store.commit(writing(Table.JOBS, dict.fromkeys(ids, b"job"), new_job_ids=ids))
    await store.commit(writing(Table.JOBS, {9: None, 2: b"changed"}))
    assert await store.job_ids_before(2**53, 2) == [100, 10]
    assert await store.job_ids_before(100, 5) == [10, 2]
    assert await store.job_ids_after(2, 5) == [10, 100]


@contract
async def test_owner_index_lists_only_that_owners_jobs(store, _other):
    jobs = [("a", 1), ("a", 300), ("a", 2**53), ("a#1", 2), ("ab", 3), ("a", 4)]
    await store.commit(Batch(owner_index_additions=[make_owner_index_key(*job) for job in jobs]))
    await store.commit(writing(Table.JOBS, {4: None}, owner_index_removals=[make_owner_index_key("a", 4)]))
    assert await store.job_ids_before(2**53, 10, "a") == [300, 1]
    assert await store.job_ids_before(2**53 + 1, 2, "a") == [2**53, 300]
    assert await store.job_ids_before(2**53, 10, "b") == []


@contract
async def test_streams_are_numbered_and_trimmed(store, _other):
    for stream in Stream:
        for number in range(1, 12):
            await store.commit(Batch(appends={stream: (number, b"%d" % number)}))
        assert await store.read(stream, 8, 2) == [(9, b"9"), (10, b"10")]
        await store.commit(Batch(trims={stream: 11}))
        assert await store.read(stream, 0, 5) == [(11, b"11")]
        await store.commit(Batch(trims={stream: 12}))
        assert await store.read(stream, 0, 5) == []
        await store.commit(Batch(appends={stream: (12, b"")}))
        assert await store.read(stream, 11, 5) == [(12, b"")]


@contract
async def test_one_broker_leads_and_an_old_leader_changes_nothing(store, other):
    await store.commit(writing(Table.CLUSTER, {b"by": b"first"}))
    await store.renew()
    assert not await other.acquire()
    with pytest.raises(Deposed):
        await other.commit(writing(Table.CLUSTER, {b"by": b"standby"}))
    await store.resign()
    assert await other.acquire()
    for attempt in (store.renew(), store.commit(writing(Table.CLUSTER, {b"by": b"deposed"}))):
        with pytest.raises(Deposed):
            await attempt
    await store.resign()
    assert not await store.acquire()
    assert await other.items(Table.CLUSTER) == {b"by": b"first"}


@contract
async def test_a_leader_can_start_a_new_epoch(store, _other):
    await store.commit(writing(Table.CLUSTER, {b"a": b"1"}))
    assert await store.acquire()
    await store.commit(writing(Table.CLUSTER, {b"b": b"2"}))
    assert len(await store.items(Table.CLUSTER)) == 2
    assert await store.get_free_bytes() > 0


@contract
async def test_a_cancelled_call_is_always_cancelled(store, _other):
    async def read_for_ever():
        while True:
            await store.get(Table.CLUSTER, [b"a"])

    for turns in range(1, 40):
        reader = asyncio.create_task(read_for_ever())
        for _ in range(turns):
            await asyncio.sleep(0)
        reader.cancel()
        await asyncio.wait([reader], timeout=20)
        assert reader.cancelled()


@pytest.mark.parametrize(
    "url",
    [
        "postgres://:hunter2@db",
        "redis://:hunter2@host:port",
        "redis://:12/hunter2@host",
        "redis://host?hunter2=1",
        "redis+sentinel://:hunter2@host",
    ],
)
def test_a_bad_address_is_refused_without_quoting_it(url, tmp_path):
    with pytest.raises(InvalidInput) as refusal:
        open_store(url, tmp_path)
    assert "hunter2" not in str(refusal.value)


def test_sqlite_reads_many_keys_within_the_old_variable_limit(tmp_path):
    async def run():
        store, ids = open_store(None, tmp_path), list(range(1, 2501))
        store._db.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        await store.acquire()
        await store.commit(writing(Table.JOBS, {job_id: b"%d" % job_id for job_id in ids}))
        assert await store.get(Table.JOBS, ids) == [b"%d" % job_id for job_id in ids]
        await store.close()

    asyncio.run(run())


def test_a_damaged_sqlite_file_is_refused_and_left_alone(tmp_path):
    (tmp_path / "store.db").write_bytes(b"not a database" * 100)
    with pytest.raises(InvalidInput, match="is corrupt"):
        open_store(None, tmp_path)
    assert (tmp_path / "store.db").read_bytes() == b"not a database" * 100
