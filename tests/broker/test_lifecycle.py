"""One job's way through the core."""

import pytest

from broker.store.base import Table
from edgebroker.errors import WrongState
from edgebroker.v1.jobs_pb2 import CANCELLED, FAILED, LOST, QUEUED, RUNNING, SUCCEEDED, Output
from edgebroker.v1.nodes_pb2 import INTERRUPTED
from tests.broker.rig import GIB, job_request, status


def test_a_job_holds_its_cores_from_placement_to_its_result(rig):
    job_id = rig.admit(job_request(cores=1.5, payload=b"in"))
    ((ordered, attempt, host),) = rig.step().orders["a"].attempts
    assert (ordered.id, attempt, host) == (job_id, 1, "a")
    assert (rig.job(job_id).state, rig.free_cores()) == (RUNNING, 0.5)

    changes = rig.finish(job_id, stdout=b"out", run_seconds=2)
    job = rig.job(job_id)
    assert (job.state, job.exit_code, job.run_seconds, rig.free_cores()) == (SUCCEEDED, 0, 2, 2)
    assert changes.orders["a"].acknowledged_job_ids == [job_id]
    assert Output.FromString(rig.store.tables[Table.OUTPUTS][job_id]).stdout == b"out"
    assert not rig.store.tables[Table.PAYLOADS]


def test_hosts_are_not_overfilled_while_their_reports_lag(rig):
    ids = [rig.submit(cores=0.5) for _ in range(5)]
    rig.core.membership.report(rig.node(), status(), rig.now)
    rig.step()
    assert [rig.job(job_id).state for job_id in ids] == [RUNNING] * 4 + [QUEUED]


def test_memory_and_the_owners_load_keep_a_job_waiting(rig):
    first, second = (rig.submit(memory_bytes=GIB * 3 // 4) for _ in range(2))
    assert rig.job(second).state == QUEUED
    rig.core.membership.report(rig.node(), status(offered=0), rig.now)
    rig.finish(first)
    assert rig.job(second).state == QUEUED
    rig.core.membership.report(rig.node(), status(), rig.now)
    rig.step()
    assert rig.job(second).state == RUNNING


def test_a_wide_job_does_not_starve_behind_narrow_ones(rig):
    running = [rig.submit(), rig.submit()]
    wide = rig.submit(cores=2)
    for _ in range(200):
        running.append(rig.submit())
        rig.wait(1)
        if rig.job(wide).state == RUNNING:
            return
        rig.finish(running.pop(0))
    pytest.fail("the wide job never started")


def test_retries_back_off_and_then_the_job_fails(rig):
    job_id = rig.submit(retries=8)
    for delay in (1, 2, 4, 8, 16, 32, 60, 60):
        rig.finish(job_id, 1, b"oops")
        rig.wait(delay - 0.25)
        assert rig.job(job_id).state == QUEUED
        rig.wait(0.25)
        assert (rig.job(job_id).state, rig.job(job_id).output_bytes) == (RUNNING, 0)
    rig.finish(job_id, 7)
    job = rig.job(job_id)
    assert (job.state, job.exit_code, job.attempts, job.failures) == (FAILED, 7, 9, 9)


def test_a_back_off_survives_a_restart(rig):
    job_id = rig.submit(retries=1)
    rig.finish(job_id, 1)
    rig.restart()
    rig.join()
    rig.wait(0.5)
    assert rig.job(job_id).state == QUEUED
    rig.wait(0.5)
    assert rig.job(job_id).attempts == 2


def test_the_queue_limit_fails_only_a_job_that_still_waits(rig):
    started, waiting = (rig.submit(cores=2, queue_limit_seconds=10) for _ in range(2))
    rig.wait(9.5)
    assert rig.job(waiting).state == QUEUED
    rig.wait(0.5)
    assert (rig.job(started).state, rig.job(waiting).state) == (RUNNING, FAILED)
    assert "queue limit" in rig.job(waiting).message


def test_a_long_job_on_a_live_node_is_never_rerun(rig):
    job_id = rig.submit(estimate_seconds=1)
    rig.wait(3 * 3600)
    assert (rig.job(job_id).state, rig.job(job_id).attempts) == (RUNNING, 1)


def test_cancel_keeps_the_cores_until_the_node_has_stopped_the_job(rig):
    running, queued = rig.submit(cores=2, retries=3), rig.submit()
    rig.cancel(queued)
    assert rig.job(queued).state == CANCELLED
    (stop,) = rig.cancel(running).orders["a"].stops
    assert (stop.job_id, stop.superseded, rig.job(running).state) == (running, False, RUNNING)
    assert rig.free_cores() == 0
    rig.finish(running, 143, end=INTERRUPTED)
    assert (rig.job(running).state, rig.free_cores()) == (CANCELLED, 2)


def test_a_cancel_outlasts_an_outage(rig):
    job_id = rig.submit()
    rig.cancel(job_id)
    rig.restart()
    rig.join(held=[(job_id, 1)])
    assert [stop.job_id for stop in rig.step().orders["a"].stops] == [job_id]


def test_a_late_result_changes_nothing_even_after_clean_up(rig):
    job_id = rig.submit()
    rig.finish(job_id)
    ended = rig.job(job_id)
    assert rig.finish(job_id, 1, b"late").orders["a"].acknowledged_job_ids == [job_id]
    assert rig.job(job_id) == ended
    rig.expire_all()
    rig.restart()
    rig.join(held=[(job_id, 1)])
    assert not rig.step().orders["a"].attempts
    assert not rig.leftovers()
    assert rig.submit() > job_id


def test_a_node_speaks_only_for_its_own_attempts(rig):
    job_id = rig.submit()
    rig.join("b")
    rig.finish(job_id, node="b")
    rig.finish(job_id, attempt=2)
    assert rig.job(job_id).state == RUNNING


def test_a_reservation_lasts_while_it_is_renewed(rig):
    job_id = rig.admit(job_request(reservation={"ttl_seconds": 10}))
    assert not rig.step().orders["a"].attempts
    for _ in range(3):
        rig.wait(9)
        rig.core.jobs.renew(rig.core.jobs.live[job_id], rig.now)
    assert (rig.job(job_id).state, rig.job(job_id).host, rig.free_cores()) == (RUNNING, "a", 1)
    rig.wait(10)
    assert (rig.job(job_id).state, rig.free_cores()) == (LOST, 2)


def test_only_a_placed_reservation_can_be_released(rig):
    placed, command, waiting = rig.submit(reservation={}), rig.submit(), rig.submit(reservation={})
    for job_id, reason in ((command, "NOT_A_RESERVATION"), (waiting, "NOT_PLACED")):
        with pytest.raises(WrongState) as refusal:
            rig.core.jobs.release(rig.core.jobs.live[job_id], rig.now)
        assert refusal.value.reason == reason
    rig.core.jobs.release(rig.core.jobs.live[placed], rig.now)
    rig.step()
    assert (rig.job(placed).state, rig.job(waiting).state) == (SUCCEEDED, RUNNING)


def test_timers_do_not_pile_up(rig):
    reservation = rig.core.jobs.live[rig.submit(reservation={"ttl_seconds": 3600})]
    for _ in range(5000):
        rig.now += 0.001
        rig.core.jobs.renew(reservation, rig.now)
    assert len(rig.core.jobs._timers) < 1100
