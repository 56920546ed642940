"""Slow links, a leader that nodes cannot reach, and names that only the system resolves."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import pytest

from edgebroker.errors import Unavailable
from edgebroker.v1.jobs_pb2 import GetJobRequest, RunJobsRequest
from tests.broker.rig import job_request
from tests.cluster.harness import Gated, free_port, wait_for
from tests.cluster.test_chaos import can_make_namespaces
from tests.cluster.wire import refused


def test_transfers_cross_a_slow_link_and_a_frozen_broker_is_left():
    if not can_make_namespaces():
        pytest.skip("it needs root and iproute2")
    # Each transfer takes 10 s, which is longer than both the heartbeat timeout and the node timeout.
    flags = ["--bytes", "300000", "--queues", "2s:cubic", "--max-leave-seconds", "30"]
    flags += ["--transfers", "node-duplex", "node-logs", "cli-logs", "cli-model-push"]
    command = [sys.executable, "-m", "benchmarks.slow_link", *flags]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=170)
    assert (done.returncode, done.stdout.count(" ok\n")) == (0, 4), done.stdout + done.stderr


def test_leader_that_no_node_reaches_hands_over_once(cluster):
    redis = cluster.redis()
    leader, standby = (cluster.broker(store=redis.url, name=name) for name in ("leader", "standby"))
    client = cluster.client(dataclasses.replace(cluster.admin, addresses=(leader.address, standby.address)))
    credential = client.create_credential("lab-1", "node", site="lab")
    # The node has a dead address for the leader.
    addresses = (f"127.0.0.1:{free_port()}", standby.address)
    dataclasses.replace(credential, addresses=addresses).save(cluster.dir / "lab-1.toml")
    cluster.node("lab-1", wait=False)

    wait_for(lambda: [node.state for node in client.nodes()] == ["online"])
    Gated(cluster, client).assert_ends_well_and_ran_once()
    assert "handed over to a standby" in leader.log
    assert (leader.log.count("INFO leading"), standby.log.count("INFO leading")) == (1, 1)
    wait_for(lambda: not redis.client.exists("edgebroker:takeover-offer"))


def test_client_leaves_a_frozen_broker_that_has_no_standby(cluster):
    broker = cluster.broker()
    client = cluster.client(outage_timeout=1)
    client.status()
    broker.freeze()
    with pytest.raises(Unavailable, match="no answer"):
        client.status()
    broker.thaw()
    assert client.nodes() == []


def test_names_are_resolved_by_the_system(cluster):
    # getaddrinfo reads this as 127.0.0.1. Like a name from mDNS, it is in neither /etc/hosts nor DNS.
    address = cluster.broker().address.replace("127.0.0.1", "0x7f.1")
    cluster.env.pop("GRPC_DNS_RESOLVER", None)
    node_credential = cluster.credential("lab-1", "node", site="lab")
    dataclasses.replace(node_credential, addresses=(address,)).save(cluster.dir / "lab-1.toml")
    cluster.node("lab-1")
    config = cluster.dir / "named.toml"
    dataclasses.replace(cluster.admin, addresses=(address,)).save(config)
    assert "lab-1" in cluster.run("nodes", "--config", config).stdout


def test_names_are_resolved_by_the_system_in_a_program_that_used_grpc_first(tmp_path):
    if not can_make_namespaces():
        pytest.skip("it needs root and iproute2")
    script = """
import dataclasses, grpc, sys
grpc.insecure_channel("127.0.0.1:1").close()
from edgebroker.v1.jobs_pb2 import GetJobRequest, RunJobsRequest
from tests.broker.rig import job_request
from tests.cluster.harness import Cluster
with Cluster(sys.argv[1]) as cluster:
    address = cluster.broker().address.replace("127.0.0.1", "0x7f.1")
    print(cluster.client(dataclasses.replace(cluster.admin, addresses=(address,))).nodes())
"""
    # With only loopback, the DNS query that fails first goes nowhere.
    command = [
        "unshare",
        "--net",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "sh",
        "env",
        "-u",
        "GRPC_DNS_RESOLVER",
    ]
    command += [sys.executable, "-c", script, tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120)
    assert done.stdout == "[]\n", done.stderr


def test_broker_logs_no_traceback_if_a_client_leaves_before_reading_an_error(cluster, wire):
    broker = cluster.broker()
    cluster.node("lab-1")
    # Without this, the client's flow-control window grows until it holds the whole result.
    device = wire(cluster.credential("camera", "device", site="lab"), options=[("grpc.http2.bdp_probe", 0)])
    job_id = device.jobs.SubmitJob(job_request(task="shout", payload=bytes(4_000_000))).id
    device.ended(job_id)
    stream = device.jobs.RunJobs(iter([RunJobsRequest(await_ids=[job_id])]), timeout=60)
    stream.initial_metadata()
    # The broker's error status is queued behind the unread result.
    cluster.client().revoke_credential("camera")
    with refused("UNAUTHENTICATED"):
        device.jobs.GetJob(GetJobRequest(id=job_id))
    stream.cancel()
    cluster.client().status()
    assert broker.stop() == 0
    assert "Traceback" not in broker.log
