"""A cluster that commit 3d57a27 wrote continues on this release. Never write the files in 3d57a27/ again.

A real broker wrote them on each store, with its clock in September 2020. Their key and tokens are for this
test only. The device `camera` ran jobs 1 to 3, `sensor` job 4, the admin job 5, and the since revoked
`retired` job 6. The node `lab-1` was then drained, and the camera's job 7 is queued.
"""

import asyncio
import base64
import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from broker.recovery import read_ledger
from broker.store import migrations
from broker.store.opening import open_store
from edgebroker.credential import load_credential
from edgebroker.errors import NotFound, Unauthenticated
from tests.cluster.harness import free_port, wait_for

FILES = Path(__file__).parent / "3d57a27"
RELEASED_STORED_BYTES = 3888


def install_store(cluster, kind):
    """Return the address of the store."""
    (state_dir := cluster.dir / "broker").mkdir()
    shutil.copy(FILES / "identity.toml", state_dir)
    if kind == "sqlite":
        with closing(sqlite3.connect(state_dir / "store.db")) as db:
            db.executescript((FILES / "sqlite/store.sql").read_text())
        return None
    redis = cluster.redis()
    for key, dump in json.loads((FILES / "redis/redis.json").read_text()).items():
        redis.client.restore(key, 0, base64.b64decode(dump))
    return redis.url


async def interrupt_migration(url, state_dir, commit_count):
    def count_commit(batch):
        batches.append(batch)
        if len(batches) == commit_count:
            raise InterruptedError

    store, batches = open_store(url, state_dir), []
    store.commit_listeners.append(count_commit)
    await store.acquire()
    with pytest.raises(InterruptedError):
        await migrations.migrate_store(store, await read_ledger(store))
    assert (await read_ledger(store)).format == 1
    await store.resign()
    await store.close()


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_released_cluster_continues_after_interrupted_migrations(cluster, kind, monkeypatch):
    url, port = install_store(cluster, kind), free_port()
    monkeypatch.setattr(migrations, "JOBS_PER_COMMIT", 2)
    for commit_count in (1, 2):
        asyncio.run(interrupt_migration(url, cluster.dir / "broker", commit_count))
    broker = cluster.broker("--retention", "36500d", store=url, port=port, topology=None)

    def load(name):
        return replace(load_credential(FILES / kind / f"{name}.toml"), addresses=(broker.address,))

    admin, camera, sensor = cluster.client(), cluster.client(load("camera")), cluster.client(load("sensor"))
    assert admin.status().stored_bytes == RELEASED_STORED_BYTES
    assert [job.id for job in admin.jobs()] == [7, 6, 5, 4, 3, 2, 1]
    assert ([job.id for job in camera.jobs()], [job.id for job in sensor.jobs()]) == ([7, 3, 2, 1], [4])
    assert (admin.wait(5, 60).exit_code, admin.wait(5, 60).stderr) == (3, b"oops\n")
    for client, payload, expected_id in ((camera, b"frame 0", 1), (sensor, b"reading", 4)):
        repeated = client.submit(task="shout", payload=payload, request_id="frame-0")
        assert (repeated.id, repeated.result(60).stdout) == (expected_id, payload.upper())
    with pytest.raises(NotFound):
        sensor.get(1)
    with pytest.raises(Unauthenticated, match="revoked"):
        cluster.client(load("retired")).get(6)

    load("lab-1").save(cluster.dir / "lab-1.toml")
    cluster.node("lab-1", wait=False)
    wait_for(lambda: cluster.node_state("lab-1") == "drained")
    admin.undrain("lab-1")
    assert camera.wait(7, 60).stdout == b"QUEUED"

    broker.stop()
    broker = cluster.broker("--retention", "1s", store=url, port=port, topology=None)
    wait_for(lambda: admin.status().stored_bytes == 0)
    assert list(admin.jobs()) == list(camera.jobs()) == []
    assert camera.submit(task="shout", payload=b"another", request_id="frame-0").id == 8
