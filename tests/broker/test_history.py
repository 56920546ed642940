"""The log that retraining reads, and the estimates that it shows."""

import pytest

from broker.core import estimates
from broker.store.base import Stream
from edgebroker.v1.jobs_pb2 import CANCELLED, QUEUED, SUCCEEDED
from tests.broker.rig import Rig


def events(rig, kind):
    return [event for entry in rig.history() for event in getattr(entry, kind)]


def test_the_history_tells_each_jobs_story(rig):
    job_id, waiting = rig.submit(cores=2, retries=1, deadline_seconds=9), rig.submit()
    rig.cancel(waiting)
    rig.finish(job_id, 1, run_seconds=3)
    rig.wait(1)
    rig.finish(job_id, 0, run_seconds=4)
    arrivals = [(one.job_id, one.attempts, one.millicores) for one in events(rig, "arrivals")]
    assert arrivals == [(job_id, 0, 2000), (waiting, 0, 1000), (job_id, 1, 2000)]
    starts = [(one.job_id, one.attempt, one.site, one.host, one.qos) for one in events(rig, "transitions")]
    assert starts == [(job_id, 1, "lab", "a", 1), (job_id, 2, "lab", "a", 1)]
    outcomes = [(one.job_id, one.state, one.run_seconds) for one in events(rig, "outcomes")]
    assert outcomes == [(waiting, CANCELLED, 0), (job_id, QUEUED, 3), (job_id, SUCCEEDED, 4)]
    decisions = [entry for entry in rig.history() if entry.transitions]
    assert {(one.policy, one.waiting, sum(one.site_free_millicores)) for one in decisions} == {
        ("nearest", 1, 2000)
    }


def test_changes_of_hosts_are_logged_and_a_quiet_fleet_logs_nothing(rig):
    entries = len(rig.history())
    rig.wait(600)
    assert len(rig.history()) == entries
    rig.core.membership.detach(rig.node())
    rig.core.membership.forget(rig.node(), rig.now)
    rig.step()
    hosts = [(host.name, host.online, host.removed) for host in events(rig, "hosts")]
    assert hosts == [("a", True, False), ("a", False, False), ("a", False, True)]


def test_a_snapshot_comes_at_each_start_and_each_busy_minute(rig):
    running, waiting = rig.submit(cores=2), rig.submit()
    rig.restart()
    rig.step()
    snapshot = rig.history()[-1].snapshot
    assert snapshot.complete and "lab" in snapshot.topology_json
    assert [(job.arrival.job_id, job.host) for job in snapshot.running] == [(running, "a")]
    assert ([job.job_id for job in snapshot.waiting], snapshot.hosts[0].name) == ([waiting], "a")
    for seconds, expected in ((59, False), (1, True)):
        rig.wait(seconds)
        rig.submit()
        assert rig.history()[-1].HasField("snapshot") == expected


def test_the_history_holds_no_commands_payloads_names_or_output(rig):
    private = {"env": {"SECRET": "SECRET"}, "name": "SECRET", "payload": b"SECRET", "request_id": "SECRET"}
    job_id = rig.submit(command={"args": ["SECRET"]}, **private)
    rig.submit(task="shout")
    rig.restart()
    rig.finish(job_id, 1, b"SECRET", message="SECRET")
    logged = b"".join(rig.store.streams[Stream.HISTORY].values())
    assert rig.history()[-1].snapshot.running
    assert b"SECRET" not in logged and b"a-z" not in logged


def test_the_history_is_numbered_without_gaps_and_bounded():
    rig = Rig(history_budget=20_000)
    for number in range(1000):
        rig.cancel(rig.submit())
        if number % 300 == 0:
            rig.restart()
    numbers = [entry.number for entry in rig.history()]
    assert numbers == list(range(numbers[0], rig.core.ledger.last_history + 1))
    assert numbers[-1] >= 2000
    assert 16_000 < sum(map(len, rig.store.streams[Stream.HISTORY].values())) <= 20_000


def estimate_after(rig, run_seconds, args, **spec):
    for seconds in run_seconds:
        rig.finish(rig.submit(command={"args": args}), run_seconds=seconds)
    rig.cancel(rig.submit(command={"args": args}, **spec))
    rig.finish(rig.core.ledger.last_job_id, 1)
    return events(rig, "arrivals")[-1].estimate_seconds


def test_estimates_come_from_earlier_runs_that_agree(rig):
    assert estimate_after(rig, [4], ["python", "steady.py"]) == 0
    assert estimate_after(rig, [9], ["python", "steady.py"]) == pytest.approx(6)
    assert estimate_after(rig, [1, 100, 0.1], ["python", "erratic.py"]) == 0
    assert estimate_after(rig, [], ["python", "steady.py"], estimate_seconds=30) == 30
    rig.wait(1)
    rig.restart()
    rig.join()
    assert estimate_after(rig, [], ["python", "steady.py", "new-file"]) == pytest.approx(6)


def test_estimates_forget_the_least_recently_run(monkeypatch):
    monkeypatch.setattr(estimates, "MAX_PROGRAMS", 2)
    known = estimates.Estimates({})
    for key in (b"a", b"b", b"a", b"c"):
        known.observe((key,), [1])
    assert {key for key, value in known.take_writes().items() if value} == {b"a", b"c"}
