"""Two real nodes, of which one has a full disk."""

import errno
from pathlib import Path

import pytest

from tests.cluster.harness import Cluster, wait_for
from tests.deploy.isolation import need_namespaces

MOUNT_TMPFS = 'mount -t tmpfs -o size=8m,mode=711 tmpfs "$0" && exec "$@"'


def fill_disk(path):
    with pytest.raises(OSError) as error, path.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(65536))
    assert error.value.errno == errno.ENOSPC


def run_jobs(client, job_count):
    """Return the hosts on which the jobs ran. Each job writes a file, and has no retry."""
    command = ["sh", "-c", "cat > file && cat file"]
    jobs = [client.submit(command, payload=b"data", origin="lab") for _ in range(job_count)]
    results = [job.result(120) for job in jobs]
    assert {(result.state, result.stdout) for result in results} == {("succeeded", b"data")}
    return {result.host for result in results}


def test_a_full_disk_fails_no_job_and_the_node_resumes(tmp_path):
    need_namespaces()
    with Cluster(tmp_path) as cluster:
        cluster.broker(topology='[sites.lab]\ntier = "far-edge"')
        cluster.node("healthy")
        (state_directory := tmp_path / "full").mkdir()
        # The mount is private to the node, and ends with it.
        node = cluster.node("full", prefix=["unshare", "--mount", "sh", "-c", MOUNT_TMPFS, state_directory])
        fill_disk(filler := Path(f"/proc/{node.pid}/root{state_directory}/filler"))
        client = cluster.client()

        assert run_jobs(client, 200) == {"healthy"}
        wait_for(lambda: "unhealthy (disk full" in cluster.run("nodes").stdout)
        report = cluster.run("doctor")
        assert report.returncode == 1
        assert f"unhealthy: full (disk full at {state_directory})" in report.stdout

        filler.unlink()
        wait_for(lambda: cluster.node_state("full") == "online")
        client.drain("healthy")
        assert run_jobs(client, 4) == {"full"}
    assert "Traceback" not in node.log
