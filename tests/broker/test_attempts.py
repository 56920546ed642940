"""When an attempt starts, what a node's fault costs its job, and what is stored of earlier attempts."""

import math

import pytest

from broker.core.attempts import MAX_EARLIER_ATTEMPTS
from broker.core.lifecycle import MAX_HAND_BACK_DELAY, MAX_LOSSES
from broker.store.base import Table
from edgebroker.v1.jobs_pb2 import CANCELLED, FAILED, LOST, QUEUED, RUNNING, SUCCEEDED
from edgebroker.v1.nodes_pb2 import NODE_FAULT, NOT_STARTED, QUEUE_TIMEOUT
from tests.broker.rig import job_request


def test_a_wait_lasts_until_the_jobs_own_code_starts(rig):
    job_id = rig.submit(deadline_seconds=2)
    assert rig.job(job_id).start_pending
    rig.wait(12)
    rig.finish(job_id, started_at=rig.now - 1)
    job, tally = rig.job(job_id), rig.core.jobs.tally
    assert (job.first_start.wait_seconds, job.first_start.late, job.start_pending) == (11, True, False)
    assert (job.started_at, tally.late, tally.on_time, tally.wait_seconds) == (rig.now - 1, 1, 0, 11)


@pytest.mark.parametrize(("started_at", "expected_wait"), [(0, 0), (math.nan, 0), (1, 0), (math.inf, 3)])
def test_a_reported_start_is_clamped_between_the_placement_and_the_report(rig, started_at, expected_wait):
    job_id = rig.submit()
    rig.wait(3)
    rig.finish(job_id, started_at=started_at)
    assert rig.job(job_id).first_start.wait_seconds == expected_wait


def test_time_in_the_client_counts_towards_the_wait_and_the_queue_limit(rig):
    requests = [job_request(queue_limit_seconds=0.1), job_request()]
    for request in requests:
        request.client_wait_seconds = 20
    expired, late = rig.admit_together(requests)
    rig.step()
    assert (rig.job(expired).state, rig.job(expired).attempts) == (FAILED, 0)
    assert (rig.job(late).first_start.wait_seconds, rig.job(late).first_start.late) == (20, True)


def test_a_queue_timeout_on_the_node_fails_the_job_without_a_retry(rig):
    job_id = rig.submit(queue_limit_seconds=0.1, retries=3)
    rig.finish(job_id, end=QUEUE_TIMEOUT)
    job = rig.job(job_id)
    assert (job.state, job.started_at, "queue limit" in job.message) == (FAILED, 0, True)


@pytest.mark.parametrize("has_started", [False, True])
def test_a_job_has_a_first_start_after_a_queue_timeout_only_if_an_attempt_started(rig, has_started):
    job_id = rig.submit(queue_limit_seconds=10, retries=1)
    if has_started:
        rig.finish(job_id, exit_code=1)
        rig.wait(2)
    rig.finish(job_id, end=QUEUE_TIMEOUT)
    assert (rig.job(job_id).state, rig.job(job_id).HasField("first_start")) == (FAILED, has_started)


def test_a_job_that_is_cancelled_before_its_code_starts_has_no_first_start(rig):
    job_id = rig.submit()
    rig.core.jobs.cancel(rig.core.jobs.live[job_id], rig.now)
    rig.finish(job_id, end=NOT_STARTED)
    assert (rig.job(job_id).state, rig.job(job_id).HasField("first_start")) == (CANCELLED, False)


def test_a_hand_back_spends_nothing_and_the_wait_goes_on(rig):
    job_id = rig.submit(at_most_once=True)
    submitted_at = rig.now
    for _ in range(30):
        rig.finish(job_id, end=NOT_STARTED, message="disk full")
        rig.wait(MAX_HAND_BACK_DELAY)
    rig.finish(job_id, started_at=rig.now)
    job = rig.job(job_id)
    assert (job.state, job.failures, job.losses) == (SUCCEEDED, 0, 0)
    assert (job.first_start.wait_seconds, job.first_start.late) == (rig.now - submitted_at, True)
    assert [attempt.number for attempt in job.earlier_attempts] == [1, *range(32 - MAX_EARLIER_ATTEMPTS, 31)]


def test_repeated_hand_backs_are_delayed_and_keep_the_queue_limit(rig):
    job_id = rig.submit(queue_limit_seconds=10)
    while rig.job(job_id).state == RUNNING:
        rig.finish(job_id, end=NOT_STARTED)
    assert (rig.job(job_id).state, rig.job(job_id).attempts) == (QUEUED, 4)
    rig.now += 10
    rig.step()
    assert rig.job(job_id).state == FAILED


def test_a_job_that_breaks_every_node_spends_no_retry_and_still_ends(rig):
    job_id = rig.submit()
    while rig.job(job_id).state == RUNNING:
        rig.finish(job_id, end=NODE_FAULT, started_at=rig.now, message="disk full")
    job = rig.job(job_id)
    assert (job.state, job.failures, job.attempts) == (LOST, 0, MAX_LOSSES)


def test_outputs_of_attempts_that_are_no_longer_listed_are_deleted(rig):
    job_id = rig.submit(retries=30)
    for _ in range(31):
        rig.finish(job_id, 3, b"failed")
        rig.now += 60
        rig.step()
    assert [attempt.exit_code for attempt in rig.job(job_id).earlier_attempts] == [3] * MAX_EARLIER_ATTEMPTS
    assert len(rig.store.tables[Table.ATTEMPT_OUTPUTS]) == MAX_EARLIER_ATTEMPTS
    rig.expire_all()
    assert (rig.leftovers(), rig.core.accounts.stored_bytes) == ({}, 0)
