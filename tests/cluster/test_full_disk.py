"""SQLite on a small file system: the broker recovers from a full store and from a full disk."""

import os
import shutil
import subprocess
from contextlib import suppress

import pytest

from edgebroker.limits import MIB
from edgebroker.v1 import jobs_pb2 as pb
from tests.broker.rig import job_request
from tests.cluster.harness import Cluster, free_port, wait_for


@pytest.fixture
def cluster(tmp_path):
    """The broker's state directory is a tmpfs of 100 MiB."""
    (state_dir := tmp_path / "broker").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=100m", "tmpfs", state_dir]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs needs root")
    try:
        with Cluster(tmp_path) as cluster:
            yield cluster
    finally:
        subprocess.run(["umount", "--lazy", state_dir], check=True)


def submit_payload(admin):
    """Return the id of a new job with a payload of 2 MiB, or 0 if the store is full."""
    response = admin.jobs.SubmitJobs(pb.SubmitJobsRequest(jobs=[job_request(payload=os.urandom(2 * MIB))]))
    assert all(refusal.reason == "STORE_FULL" for refusal in response.refusals.values())
    return response.ids[0]


def fill_disk(directory):
    with suppress(OSError), (directory / "other-program").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(MIB))
    assert shutil.disk_usage(directory).free == 0


def test_filled_store_accepts_jobs_again_after_they_expire(cluster, wire):
    broker = cluster.broker("--retention", "1s")
    admin, client = wire(cluster.admin), cluster.client()
    for _ in range(2):
        wait_for(lambda: submit_payload(admin))
        wait_for(lambda: not submit_payload(admin))
        jobs = list(client.jobs())
        assert len(jobs) >= 10
        assert "disk or memory is nearly full" in cluster.run("doctor").stdout
        for job in jobs:
            client.cancel(job.id)
        wait_for(lambda: not list(client.jobs()))
    assert "not leading" not in broker.log


def test_results_larger_than_the_disk_wait_on_their_node_until_a_purge(cluster):
    broker = cluster.broker()
    cluster.node("lab-1")
    client, gate = cluster.client(), cluster.dir / "gate"
    script = 'until [ -e "$0" ]; do sleep 0.5; done; head -c 4000000 /dev/zero | tee /dev/stderr'
    job_ids = [
        client.submit(["sh", "-c", script, gate], origin="lab", cores=0.1, keep=True).id for _ in range(12)
    ]
    wait_for(lambda: client.status().running_jobs == len(job_ids))
    gate.touch()
    wait_for(lambda: "keeps its results" in broker.log)
    purged_ids = []

    def purge_finished_jobs():
        for job in list(client.jobs("succeeded")):
            assert len(client.wait(job.id, 60).stdout) == 4_000_000 and job.attempts == 1
            client.purge(job.id)
            purged_ids.append(job.id)
        return sorted(purged_ids) == job_ids

    wait_for(purge_finished_jobs)
    wait_for(lambda: client.status().budget_bytes > 20 * MIB)
    assert client.submit(["true"], origin="lab").result(60).ok
    assert "not leading" not in broker.log


def test_disk_filled_by_another_program_still_records_changes_and_recovers(cluster, wire):
    port, state_dir = free_port(), cluster.dir / "broker"
    broker = cluster.broker("--retention", "1s", port=port)
    admin, client = wire(cluster.admin), cluster.client()
    job_ids = [submit_payload(admin) for _ in range(6)]
    fill_disk(state_dir)
    wait_for(lambda: (status := client.status()).budget_bytes <= status.stored_bytes)
    assert not submit_payload(admin)
    assert client.cancel(job_ids[0]).state == "cancelled"
    assert client.backup(cluster.dir / "backup").size_bytes > 10 * MIB
    assert broker.stop() == 0 and "not leading" not in broker.log

    fill_disk(state_dir)
    broker = cluster.broker("--retention", "1s", port=port)
    for job in list(client.jobs("queued")):
        client.cancel(job.id)
    wait_for(lambda: not list(client.jobs()))
    (state_dir / "other-program").unlink()
    assert wait_for(lambda: submit_payload(admin)) > job_ids[-1]
    assert "not leading" not in broker.log
