import json

import pytest

from edgebroker import Job, errors
from edgebroker.domain import Tolerance
from edgebroker.replay import run_replay, summarise
from edgebroker.trace import TraceJob
from edgebroker.v1 import jobs_pb2


def trace_job(name, duration=1.0, cores=1.0, origin="lab"):
    return TraceJob(name, 0.0, duration, cores, origin, Tolerance.MODERATE, 5.0)


def test_waits_are_scaled_back_and_a_job_that_never_started_counts():
    start = {"site": "edge", "qos": 0.5, "wait_seconds": 0.1, "reason": "model", "policy": "v"}
    ran = jobs_pb2.Job(state="SUCCEEDED", spec={"tolerance": "CRITICAL"}, first_start=start)
    starved = jobs_pb2.Job(state="CANCELLED", spec={"deadline_seconds": 1}, submitted_at=10, ended_at=12)
    assert summarise([Job(ran), Job(starved)], speed=10).to_json() == {
        "jobs": 2,
        "loss": 1.25,
        "qos": 0.25,
        "late": 0.5,
        "mean_wait": 10.5,
        "p99_wait": 20,
        "states": {"succeeded": 1, "cancelled": 1},
        "sites": {"edge": 1},
        "sites_by_tolerance": {"edge": {"critical": 1}},
        "reasons": {"model": 1},
        "policies": {"v": 1},
    }


def test_the_command_runs_a_trace_at_speed(live, tmp_path):
    (tmp_path / "trace.csv").write_text(
        "id,arrival,duration,cores,origin,tolerance,deadline\n"
        "late,1000020,10,2,lab,critical,6000\n"
        "early,1000000,5,1,lab,moderate,6000\n"
    )
    replay = ("replay", "--trace", tmp_path / "trace.csv", "--speed", 100)
    report = json.loads(live.run(*replay, "--json").stdout)
    assert (report["jobs"], report["loss"], report["sites"]) == (2, 0, {"lab": 2})
    late, early = (job for job in live.client().jobs() if job.name in ("replay late", "replay early"))
    assert (late.name, late.command, late.deadline, late.cores) == (
        "replay late",
        ["sleep", "0.100000"],
        60,
        2,
    )
    assert early.ok
    assert live.run(*replay).stdout.splitlines()[1].split() == ["lab", "2", "1", "1", "0"]


def test_an_unknown_origin_is_found_before_anything_is_submitted(live):
    client = live.client()
    with pytest.raises(errors.InvalidInput, match="'mars'"):
        run_replay(client, [trace_job("unsent"), trace_job("alien", origin="mars")])
    assert not any(job.name == "replay unsent" for job in client.jobs())


def test_a_refused_job_is_named_and_the_rest_are_cancelled(live):
    client = live.client()
    with pytest.raises(errors.InvalidInput, match="trace job huge: "):
        run_replay(client, [trace_job("left", duration=600), trace_job("huge", cores=999)])
    left = next(job for job in client.jobs() if job.name == "replay left")
    assert client.wait(left.id, 60).state == "cancelled"
