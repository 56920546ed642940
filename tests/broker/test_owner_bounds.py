"""One owner's excess slows that owner alone, and every accepted job can end."""

import pytest

from broker.core.dispatch_gate import DENSE_PAYLOAD_BYTES_PER_NODE
from broker.store.base import Table
from edgebroker.errors import Overloaded
from edgebroker.limits import MIB, MIN_REQUEST_ID_SECONDS
from edgebroker.v1.jobs_pb2 import FAILED, QUEUED, RUNNING, SUCCEEDED
from edgebroker.v1.nodes_pb2 import NOT_STARTED
from tests.broker.rig import OPERATOR, Rig, job_request

OUTPUT = bytes(50_000)


@pytest.fixture
def rig():
    rig = Rig(store_budget=4 * MIB)
    rig.join()
    rig.step()
    return rig


def run_job(rig, owner, stdout=OUTPUT, **spec):
    job_id = rig.submit(owner, task="noop", **spec)
    rig.finish(job_id, stdout=stdout)
    return job_id


def run_and_read_jobs(rig, owner, job_count, stdout=OUTPUT, **spec):
    job_ids = []
    for _ in range(job_count):
        job_ids.append(run_job(rig, owner, stdout, **spec))
        rig.deliver(owner, job_ids[-1])
        rig.wait(0.05)
    return job_ids


def finish_running_jobs(rig, **result):
    while running := [*rig.node().jobs]:
        rig.finish(running[0], **result)


def get_stored_bytes(rig, owner):
    return rig.core.accounts.get_usage(owner.id).stored_bytes


def test_failing_jobs_with_large_outputs_all_end_across_restarts(rig):
    job_ids = [rig.submit(payload=bytes(16_000), retries=10) for _ in range(200)]
    unread = set(job_ids)
    for _ in range(400):
        finish_running_jobs(rig, exit_code=1, stdout=bytes(32_000))
        ended = unread - rig.core.jobs.live.keys()
        assert all((rig.job(job_id).state, rig.job(job_id).attempts) == (FAILED, 11) for job_id in ended)
        rig.deliver(OPERATOR, *ended)
        if not (unread := unread - ended):
            break
        rig.wait(1)
        rig.now += 60
        rig.restart()
        rig.join()
        rig.step()
    assert not unread


def test_retries_store_only_the_start_of_their_output_when_storage_is_short(rig):
    job_ids = [rig.submit(retries=10) for _ in range(20)]
    for _ in range(10):
        finish_running_jobs(rig, exit_code=1, stdout=bytes(400_000))
        assert rig.core.accounts.stored_bytes < 3 * MIB
        rig.now += 60
        rig.wait(1)
    assert [rig.job(job_id).failures for job_id in job_ids] == [10] * 20


def test_unread_results_block_only_their_owner_until_they_are_read(rig):
    greedy, other = rig.device("greedy", stored_bytes=MIB), rig.device("other")
    job_ids = [rig.submit(greedy, task="noop") for _ in range(60)]
    finish_running_jobs(rig, stdout=OUTPUT)
    rig.restart()
    rig.join()
    rig.wait(2)
    finished = [job_id for job_id in job_ids if rig.job(job_id).state == SUCCEEDED]
    assert get_stored_bytes(rig, greedy) < MIB + 2 * len(OUTPUT)
    assert rig.store.tables[Table.OUTPUTS].keys() == set(finished)
    assert rig.job(job_ids[-1]).state == QUEUED
    assert rig.job(run_job(rig, other)).state == SUCCEEDED
    for _ in range(10):
        rig.deliver(greedy, *job_ids)
        finish_running_jobs(rig, stdout=OUTPUT)
    assert {rig.job(job_id).state for job_id in job_ids} == {SUCCEEDED}


def test_a_blocked_owners_unstarted_attempts_are_reclaimed_from_the_node(rig):
    greedy = rig.device(stored_bytes=MIB)
    first, started, waiting = (
        rig.submit(greedy, task="noop", cores=0.1, at_most_once=True) for _ in range(3)
    )
    rig.report_start(started)
    stops = rig.finish(first, stdout=bytes(MIB)).orders["a"].stops
    assert [(stop.job_id, stop.only_if_not_started) for stop in stops] == [(waiting, True)]
    rig.finish(waiting, end=NOT_STARTED)
    rig.wait(5)
    assert rig.job(waiting).state == QUEUED
    rig.deliver(greedy, first)
    assert rig.job(waiting).state == RUNNING


def test_output_past_the_whole_budget_refuses_no_other_owner(rig):
    job_ids = [rig.submit(cores=0.1) for _ in range(3)]
    for job_id in job_ids:
        rig.finish(job_id, stdout=bytes(4 * MIB))
    rig.restart()
    rig.join()
    with pytest.raises(Overloaded, match="edgebroker purge"):
        rig.submit()
    assert rig.job(run_job(rig, rig.device())).state == SUCCEEDED


def test_many_full_owners_leave_storage_for_an_owner_that_reads_its_results(rig):
    for number in range(30):
        greedy = rig.device(f"greedy-{number}")
        with pytest.raises(Overloaded, match="share of the store"):
            while True:
                run_job(rig, greedy, stdout=bytes(rig.core.accounts.get_storage_limit(greedy.id) // 10))
    job_ids = run_and_read_jobs(rig, rig.device("reader"), 10, stdout=bytes(4000))
    assert {rig.job(job_id).state for job_id in job_ids} == {SUCCEEDED}
    assert rig.core.accounts.stored_bytes < 1.25 * rig.core.accounts.budget


@pytest.mark.parametrize("fields", [{"payload": bytes(9000)}, {}, {"name": "x" * 200}])
def test_owners_that_submit_without_limit_leave_capacity_for_the_next(fields):
    rig = Rig(store_budget=4 * MIB, max_unfinished=2000, max_spec_memory=200_000)
    for owner in (OPERATOR, rig.device("a"), rig.device("b")):
        outcomes = rig.admit_together([job_request(task="noop", **fields)] * 2000, owner)
        assert isinstance(outcomes[0], int)
        assert isinstance(outcomes[-1], Overloaded)


def test_an_owner_that_reads_its_results_is_never_refused(rig):
    camera = rig.device(stored_bytes=MIB)
    unread, kept = run_job(rig, camera), run_and_read_jobs(rig, camera, 1, keep=True)[0]
    job_ids = run_and_read_jobs(rig, camera, 300, payload=OUTPUT)
    evicted = [job_id for job_id in job_ids if rig.job(job_id).output_evicted]
    assert evicted == job_ids[: len(evicted)]
    assert 5 < len(job_ids) - len(evicted) < 20
    assert rig.store.tables[Table.OUTPUTS].keys() == {unread, kept, *job_ids[len(evicted) :]}
    rig.restart()
    rig.expire_all()
    assert (rig.leftovers(), rig.core.accounts.stored_bytes) == ({}, 0)


def test_nothing_is_evicted_without_pressure(rig):
    job_ids = run_and_read_jobs(rig, OPERATOR, 30)
    rig.wait(MIN_REQUEST_ID_SECONDS + 5)
    assert rig.store.tables[Table.OUTPUTS].keys() == set(job_ids)


def test_the_largest_owner_is_evicted_first_even_when_it_is_idle(rig):
    large, small = rig.device("large"), rig.device("small")
    large_ids, small_ids = run_and_read_jobs(rig, large, 35), run_and_read_jobs(rig, small, 15)
    rig.wait(2)
    assert rig.job(large_ids[0]).output_evicted
    assert not any(rig.job(job_id).output_evicted for job_id in (large_ids[-1], *small_ids))


def test_only_a_submitters_receipt_of_a_finished_job_counts(rig):
    camera, other = rig.device(stored_bytes=MIB), rig.device("other", stored_bytes=MIB)
    job_id = rig.submit(camera, task="noop")
    rig.deliver(camera, job_id, job_id + 1)
    rig.finish(job_id, stdout=OUTPUT)
    run_job(rig, camera)
    rig.deliver(other, job_id, job_id + 1)
    for owner in (camera, other):
        run_and_read_jobs(rig, owner, 40)
    assert {job_id, job_id + 1} <= rig.store.tables[Table.OUTPUTS].keys()


def test_a_request_id_outlasts_pressure_for_its_minimum_time(rig):
    camera = rig.device(stored_bytes=20_000)
    job_id = run_and_read_jobs(rig, camera, 1, b"", request_id="first")[0]
    with pytest.raises(Overloaded):
        run_and_read_jobs(rig, camera, 100, b"")
    rig.wait(MIN_REQUEST_ID_SECONDS - 10)
    assert rig.submit(camera, task="noop", request_id="first") == job_id
    rig.wait(15)
    assert job_id not in rig.store.tables[Table.JOBS]
    assert rig.submit(camera, task="noop", request_id="first") > job_id


def test_small_jobs_that_are_read_run_indefinitely_in_bounded_storage(rig):
    camera = rig.device(stored_bytes=100_000)
    for _ in range(600):
        run_and_read_jobs(rig, camera, 1, b"")
        rig.wait(2.9)
    assert len(rig.store.tables[Table.JOBS]) < 150
    assert len(rig.store.tables[Table.DELIVERIES]) < 150


def test_a_small_disk_is_shared_like_a_small_budget():
    rig = Rig()
    rig.core.accounts.set_free_bytes(MIB)
    outcomes = rig.admit_together([job_request(payload=OUTPUT)] * 30)
    assert "more memory or disk" in str(outcomes[-1])
    rig.submit(rig.device(), task="noop", payload=OUTPUT)


def test_payloads_on_a_node_are_bounded_for_each_owner():
    rig = Rig()
    rig.join()
    payload = bytes(4_000_000)
    job_ids = [rig.submit(payload=payload, cores=0.005) for _ in range(40)]
    rig.cancel(job_ids.pop())
    rig.restart()
    rig.join()
    assert rig.job(rig.submit(rig.device(), task="noop", payload=payload, cores=0.005)).state == RUNNING
    while running := [job_id for job_id in rig.node().jobs if job_id in job_ids]:
        assert (len(running) - 1) * len(payload) < DENSE_PAYLOAD_BYTES_PER_NODE
        rig.finish(running[0])
    assert {rig.job(job_id).state for job_id in job_ids} == {SUCCEEDED}
