"""What a release stored must open in every later one. Never write the files in format-1/ again.

Commit 73bade1 wrote them: a device's job that has ended, one that runs on node `a`, and one that waits.
"""

import asyncio
import base64
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from agent_runtime.policy import load_policy
from broker.core.models import BasePolicy
from broker.core.settings import Settings
from broker.identity import Identity
from broker.recovery import BrokerConfig, choose_topology, recover
from broker.rpc.reading import read_job, read_outputs
from broker.store.base import Table
from broker.store.opening import open_store
from edgebroker.v1.jobs_pb2 import QUEUED, RUNNING, SUCCEEDED
from node_exporter.journal import Journal
from node_exporter.outbox import Outbox
from tests.broker.rig import OPERATOR, TOPOLOGY, job_request
from trainer.service.buffer import Buffer

FILES = Path(__file__).parent / "format-1"
NOW = 1_000_001.0


def load_dump(name, path):
    with closing(sqlite3.connect(path)) as db:
        db.executescript((FILES / name).read_text())


@pytest.fixture(params=["redis", "sqlite"])
def store_url(request, cluster, tmp_path):
    if request.param == "sqlite":
        return load_dump("store.sql", tmp_path / "store.db")
    redis = cluster.redis()
    for key, dump in json.loads((FILES / "redis.json").read_text()).items():
        redis.client.restore(key, 0, base64.b64decode(dump))
    return redis.url


async def check_store(store):
    assert await store.acquire()
    config = BrokerConfig(
        Identity("", "", "", "secret"), BasePolicy(load_policy("nearest")), Settings(), None, ()
    )
    core = await recover(store, config, lambda: NOW)
    await store.commit(core.step(NOW).batch)
    # The file that the released broker started with must not look changed, or it would undo a later apply.
    assert choose_topology(TOPOLOGY, None, core.ledger) is not TOPOLOGY

    camera = core.credentials.authenticate("token of camera", NOW)
    ended = await read_job(store, camera, 1)
    assert (ended.state, (await read_outputs(store, [ended]))[1].stdout) == (SUCCEEDED, b"hello")
    assert {job.id: job.record.state for job in core.jobs.live.values()} == {2: RUNNING, 3: QUEUED}
    assert list(core.roster.nodes["a"].jobs) == [2]
    assert await store.get(Table.PAYLOADS, [3]) == [b"input"]
    assert await store.job_ids_before(9, 9) == [3, 2, 1]
    requests = [job_request("queued", b"input"), job_request("new")]
    assert core.intake.submit(requests, OPERATOR, await store.items(Table.REQUESTS), NOW) == [3, 4]


def test_a_released_store_opens_whole(store_url, tmp_path):
    async def run():
        store = open_store(store_url, tmp_path)
        try:
            await check_store(store)
        finally:
            await store.close()

    asyncio.run(run())


def test_a_released_journal_keeps_its_results(tmp_path):
    outbox = Outbox(Journal(Path(shutil.copy(FILES / "results", tmp_path))))
    assert (outbox.store_id, outbox.result((2, 1)).output.stdout) == ("a store", b"late")


def test_a_released_replay_buffer_keeps_its_history(tmp_path):
    load_dump("buffer.sql", tmp_path / "buffer.sqlite")
    with closing(Buffer(tmp_path, 1 << 20)) as buffer:
        arrivals = [arrival.job_id for _, entry in buffer.latest(9) for arrival in entry.arrivals]
        assert (arrivals, buffer.position.number) == ([1, 2, 3], 5)
