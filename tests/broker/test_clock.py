"""A wrong system clock has no lasting effect."""

from types import SimpleNamespace

import pytest

from broker import clock as clock_module
from broker.clock import BACKWARD_CONFIRMATION_SECONDS, FORWARD_CONFIRMATION_SECONDS, Clock
from broker.store.base import Table
from edgebroker.clock import ClockOffset
from edgebroker.v1.jobs_pb2 import QUEUED, RUNNING
from tests.broker.rig import Rig

YEAR = 365 * 86_400


@pytest.fixture
def machine(monkeypatch):
    machine = SimpleNamespace(uptime=0, offset=1_000_000)
    monkeypatch.setattr(clock_module, "get_uptime", lambda: machine.uptime)
    monkeypatch.setattr(clock_module, "time", SimpleNamespace(time=lambda: machine.uptime + machine.offset))
    return machine


def detect_steps(clock, machine, seconds):
    steps = []
    for _ in range(int(seconds)):
        machine.uptime += 1
        steps.append(clock.detect_step())
    return steps


@pytest.mark.parametrize("step", [YEAR, -YEAR])
def test_a_brief_jump_is_ignored(machine, step):
    clock = Clock()
    for offset_change in (step, -step) * 30:
        machine.offset += offset_change
        assert detect_steps(clock, machine, 3) == [0] * 3
        assert clock() == 1_000_000 + machine.uptime


@pytest.mark.parametrize(
    ("step", "seconds"), [(YEAR, FORWARD_CONFIRMATION_SECONDS), (-YEAR, BACKWARD_CONFIRMATION_SECONDS)]
)
def test_a_lasting_step_is_followed(machine, step, seconds):
    clock = Clock()
    machine.offset += step
    assert detect_steps(clock, machine, seconds + 1) == [0] * int(seconds) + [step]
    clock.apply_step(step)
    assert (clock(), any(detect_steps(clock, machine, 100))) == (machine.offset + seconds + 1, False)


def restart_after_step(rig, step):
    rig.now += step
    rig.restart()
    rig.join()
    rig.delete_expired_jobs()


@pytest.mark.parametrize("step", [YEAR, -YEAR])
def test_a_term_on_a_wrong_clock_changes_neither_retention_nor_retries(step):
    rig = Rig(retention=100)
    rig.now += 2 * YEAR
    rig.restart()
    rig.join()
    rig.finish(before := rig.submit())
    restart_after_step(rig, step)
    rig.finish(during := rig.submit())
    rig.finish(retried := rig.submit(retries=1), exit_code=1)
    restart_after_step(rig, -step)
    rig.wait(2)
    assert rig.job(retried).state == RUNNING
    for seconds, expected_ids in ((90, {before, during, retried}), (10, {retried})):
        rig.wait(seconds)
        restart_after_step(rig, 0)
        assert rig.store.tables[Table.JOBS].keys() == expected_ids


def test_following_a_step_does_not_spend_a_queue_limit():
    rig = Rig()
    job_id = rig.submit(queue_limit_seconds=10)
    rig.core.jobs.shift_times(YEAR)
    rig.step()
    rig.now += YEAR
    rig.restart()
    rig.wait(5)
    assert rig.job(job_id).state == QUEUED


def test_a_job_that_ends_late_delays_the_expiry_of_no_other():
    rig = Rig(retention=10)
    rig.join()
    long_job, short_job = rig.submit(), rig.submit()
    rig.finish(short_job)
    rig.wait(8)
    rig.finish(long_job)
    rig.wait(3)
    rig.delete_expired_jobs()
    assert rig.store.tables[Table.JOBS].keys() == {long_job}


def test_clock_offset_measures_delay_beyond_the_fastest_message():
    offset = ClockOffset()
    delays = [
        offset.observe(sent_at + 500, received_at) for sent_at, received_at in ((0, 1), (2, 2), (3, 23))
    ]
    assert delays == pytest.approx([0, 0, 20], abs=0.02)
