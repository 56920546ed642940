"""Under Sentinel, nothing is acknowledged or shown that a failover could undo."""

import asyncio

import pytest

from broker.identity import new_identity
from broker.recovery import check_store
from broker.store.base import Batch, Table
from broker.store.opening import open_store
from edgebroker.errors import Unavailable
from tests.cluster.harness import Gated, wait_for
from tests.cluster.sentinel import PASSWORD, SentinelGroup, tls_files


def test_no_acknowledged_job_is_lost_in_a_forced_failover_or_with_the_master(cluster):
    group = SentinelGroup(cluster, tls=tls_files(cluster.dir / "tls"))
    broker = cluster.broker(store=group.url)
    cluster.node("lab-1")
    client = cluster.client()
    job = Gated(cluster, client)
    ids = [job.id]

    def submit_until(condition):
        wait_for(lambda: ids.append(client.submit(task="noop", origin="lab").id) or condition())

    old = group.force_failover()
    submit_until(lambda: group.is_whole() and group.master() is not old)
    # A broker that starts in the middle of a failover waits for it.
    broker.kill()
    wait_for(group.master).kill()
    broker.start()
    ids.append(client.submit(task="noop", origin="lab").id)
    job.assert_ends_well_and_ran_once()
    assert all(client.wait(job_id, 60).ok for job_id in ids)
    assert [job.id for job in client.jobs()] == ids[::-1]
    assert "not leading" in broker.log and PASSWORD not in broker.log


def test_a_write_that_a_replica_lacks_is_neither_acknowledged_nor_read(cluster):
    group = SentinelGroup(cluster)
    master = wait_for(group.master)
    replica = next(server for server in group.servers if server is not master)

    async def run():
        store = open_store(group.url, cluster.dir)
        assert await store.acquire()
        replica.freeze()
        batch = Batch()
        batch.writes[Table.JOBS][1] = b"in doubt"
        commit = asyncio.create_task(store.commit(batch))
        await asyncio.to_thread(wait_for, lambda: master.client.hexists("edgebroker:jobs", "1"))
        for unsafe in (store.get(Table.JOBS, [1]), commit):
            with pytest.raises(Unavailable):
                await unsafe

        for sentinel in group.sentinels[1:]:
            sentinel.kill()
        with pytest.raises(Unavailable, match="only 1 of 3 Sentinels"):
            await store.acquire()

        # With no master, a broker still starts for as long as a Sentinel answers.
        master.kill()
        starting = open_store(group.url, cluster.dir)
        await check_store(starting, new_identity())
        group.sentinels[0].kill()
        with pytest.raises(Unavailable):
            await check_store(starting, new_identity())
        await starting.close()
        await store.close()

    asyncio.run(run())
