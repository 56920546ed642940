"""Brokers that die, freeze and hand over."""

import dataclasses
import json
import subprocess

import pytest

from edgebroker.v1 import jobs_pb2 as pb
from tests.broker.rig import job_request
from tests.cluster.harness import EDGEBROKER, Gated, free_port, wait_for
from tests.cluster.wire import refused


def test_standbys_take_over_and_a_paused_old_leader_changes_nothing(cluster, wire):
    redis, ports = cluster.redis(), (free_port(), free_port())
    advertise = [flag for port in ports for flag in ("--advertise", f"127.0.0.1:{port}")]
    first, second = (
        cluster.broker(*advertise, store=redis.url, name=f"b{port}", port=port) for port in ports
    )
    cluster.node("lab-1")
    client = cluster.client(dataclasses.replace(cluster.admin, addresses=(first.address, second.address)))
    job = Gated(cluster, client)
    old = wire(cluster.admin, first.address)
    old.jobs.GetJob(pb.GetJobRequest(id=job.id))
    with refused("UNAVAILABLE", "NOT_LEADER"):
        wire(cluster.admin, second.address).jobs.GetJob(pb.GetJobRequest(id=job.id))

    first.freeze()
    stale_calls = [
        old.jobs.CancelJob.future(pb.CancelJobRequest(id=job.id)),
        old.jobs.SubmitJob.future(job_request(name="stale")),
    ]
    assert client.submit(["true"], origin="lab").result(60).ok
    assert "INFO leading" in second.log
    first.thaw()
    for call in stale_calls:
        with refused("UNAVAILABLE"):
            call.result()
    wait_for(lambda: "is a standby" in first.log)

    second.kill()
    assert client.submit(["true"], origin="lab").result(60).ok
    job.assert_ends_well_and_ran_once()
    assert "stale" not in [job.name for job in client.jobs()]

    # Having once lost its lease, it still stops when asked, and hands the lease back.
    assert first.stop() == 0
    assert not redis.client.exists("edgebroker:lease")


@pytest.mark.parametrize("store", ["redis", "sqlite"])
def test_sigkill_during_a_replay_loses_no_job_and_repeats_none(cluster, store):
    url = cluster.redis().url if store == "redis" else None
    broker = cluster.broker(store=url)
    cluster.node("lab-1", cores=4)
    trace = cluster.dir / "trace.csv"
    rows = (f"{number},{number * 0.04:.2f},0.2,1,lab,tolerant,2\n" for number in range(60))
    trace.write_text("id,arrival,duration,cores,origin,tolerance,deadline\n" + "".join(rows))
    client = cluster.client()
    witness = Gated(cluster, client)
    command = [*EDGEBROKER, "replay", "--trace", trace, "--json", "--config", cluster.admin_file]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as replay:
        wait_for(lambda: len(list(client.jobs())) > 15)
        broker.kill()
        broker.start()
        report = json.loads(replay.communicate(timeout=120)[0])
    assert (replay.returncode, report["jobs"], report["states"]) == (0, 60, {"succeeded": 60})
    witness.assert_ends_well_and_ran_once()
    jobs = list(client.jobs())
    assert len({job.name for job in jobs}) == len(jobs) == 61
    assert {(job.state, job.attempts) for job in jobs} == {("succeeded", 1)}


def test_a_frozen_nodes_job_runs_elsewhere_and_its_late_result_is_ignored(cluster):
    cluster.broker("--node-timeout", "5s")
    sleeper = cluster.node("sleeper")
    client = cluster.client()
    moves, once = Gated(cluster, client, "moves", at_most_once=False), Gated(cluster, client, "once")
    sleeper.freeze()
    cluster.node("other")
    assert once.handle.result(60).state == "lost"
    wait_for(lambda: moves.starts() == 2)
    moves.open()
    result = moves.handle.result(60)
    assert (result.state, result.host, result.attempts) == ("succeeded", "other", 2)
    sleeper.thaw()
    wait_for(lambda: cluster.node_state("sleeper") == "online" and not once.is_running())
    assert (client.get(moves.id).to_json(), once.starts()) == (result.to_json(), 1)


def test_a_node_adopts_its_rotated_token_and_its_job_goes_on(cluster):
    cluster.broker()
    node = cluster.node("lab-1")
    job = Gated(cluster, cluster.client())
    cluster.run(
        "credentials", "rotate", "lab-1", "--overlap", 0, "--out", cluster.dir / "lab-1.toml", check=True
    )
    node.wait_for(lambda: "using the new token" in node.log)
    job.assert_ends_well_and_ran_once()
