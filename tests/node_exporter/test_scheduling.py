"""When a job starts on its node, in which order, and how many workers an owner gets."""

import os

import pytest

from edgebroker.v1.jobs_pb2 import CRITICAL
from edgebroker.v1.nodes_pb2 import EXITED, NOT_STARTED, QUEUE_TIMEOUT, Stop
from tests.node_exporter.harness import is_alive, until
from tests.node_exporter.task_fleet import make_task_fleet

SLEEP = "print(os.getpid()); time.sleep(300)"
# The import waits while a file exists.
GATED_IMPORT = """
while os.path.exists(__file__ + ".closed"):
    time.sleep(0.01)
"""
SMALL_LIMITS = """
import node_exporter.jobs.local as local, node_exporter.jobs.pool as pool
local.MAX_PYTHON_WORKERS, pool.MAX_TEMPLATES = 8, 2
"""


@pytest.fixture(scope="module")
def fleet():
    with make_task_fleet() as task_fleet:
        yield task_fleet


@pytest.fixture(scope="module")
def single_worker_fleet():
    with make_task_fleet("--workers", "1") as task_fleet:
        yield task_fleet


@pytest.fixture(scope="module")
def small_fleet():
    with make_task_fleet(prelude=SMALL_LIMITS) as task_fleet:
        yield task_fleet


def count_started(broker, job_ids):
    return len({start.job_id for start in broker.starts} & set(job_ids))


def test_a_critical_job_does_not_wait_for_sleeping_jobs(fleet):
    task, broker = fleet.add_task(), fleet.broker
    sleeping = fleet.start_jobs(task, *[SLEEP] * 48, cores=0.005)
    assert fleet.get_value(task, "value = 'ran'", cores=0.005, tolerance=CRITICAL) == "ran"
    until(lambda: count_started(broker, sleeping) == 48)
    fleet.cancel_jobs(sleeping)


def test_a_job_starts_after_its_import_or_times_out_during_it(fleet):
    task, broker = fleet.add_task(GATED_IMPORT), fleet.broker
    (gate := fleet.directory / f"{task}.py.closed").touch()
    (unlimited,) = fleet.start_jobs(task, "", time_limit_seconds=0.3)
    (reclaimed,) = fleet.start_jobs(task, "")
    expired = fleet.run_job(task, "print('ran')", start_deadline=broker.get_time() + 0.5)
    assert (expired.end, expired.started_at, expired.HasField("output")) == (QUEUE_TIMEOUT, 0, False)
    broker.send(stops=[Stop(job_id=reclaimed, attempt=1, only_if_not_started=True)])
    assert broker.result(reclaimed).end == NOT_STARTED
    opened_at = broker.get_time()
    gate.unlink()
    result = broker.result(unlimited)
    assert (result.end, result.exit_code) == (EXITED, 0)
    # The node's estimate of the broker's clock is behind by one message's latency.
    assert opened_at - 0.2 < result.started_at < broker.get_time()


def test_no_job_of_a_batch_starts_after_its_deadline(single_worker_fleet):
    fleet = single_worker_fleet
    task = fleet.add_task()
    fleet.get_value(task)
    deadline = fleet.broker.get_time() + 0.3
    job_ids = fleet.start_jobs(task, *["time.sleep(0.002)"] * 250, start_deadline=deadline)
    results = [*map(fleet.broker.result, job_ids)]
    assert results[-1].end == QUEUE_TIMEOUT
    assert all(result.end == QUEUE_TIMEOUT or 0 < result.started_at < deadline + 0.001 for result in results)
    assert fleet.broker.run("echo", start_deadline=deadline).end == QUEUE_TIMEOUT


def test_a_running_job_is_not_reclaimed(fleet):
    os.mkfifo(gate := fleet.directory / "gate")
    job_id = fleet.broker.assign("cat", str(gate))
    until(lambda: count_started(fleet.broker, [job_id]))
    fleet.broker.send(stops=[Stop(job_id=job_id, attempt=1, only_if_not_started=True)])
    fleet.broker.run("true")
    gate.write_text("done")
    assert (fleet.broker.result(job_id).end, fleet.broker.result(job_id).output.stdout) == (EXITED, b"done")


def test_critical_and_earlier_due_jobs_start_first(single_worker_fleet):
    fleet = single_worker_fleet
    task = fleet.add_task()
    blocking = fleet.start_jobs(task, SLEEP)
    fleet.broker.printed_pids(*blocking)
    late, other_owner, early, critical = (
        fleet.start_jobs(task, "", **fields)[0]
        for fields in (
            {"deadline_seconds": 900},
            {"deadline_seconds": 600, "owner_id": "b", "cores": 1},
            {"deadline_seconds": 300, "cores": 1},
            {"deadline_seconds": 1200, "tolerance": CRITICAL},
        )
    )
    fleet.cancel_jobs(blocking)
    expected = [critical, early, other_owner, late]
    assert (
        sorted(
            (late, other_owner, early, critical), key=lambda job_id: fleet.broker.result(job_id).started_at
        )
        == expected
    )


def test_no_owner_takes_every_worker(small_fleet):
    fleet, task = small_fleet, small_fleet.add_task()
    sleeping = fleet.start_jobs(task, *[SLEEP] * 12, owner_id="greedy")
    until(lambda: count_started(fleet.broker, sleeping) == 6)
    sleeping += fleet.start_jobs(task, *[SLEEP] * 12, owner_id="greedy", tolerance=CRITICAL)
    until(lambda: count_started(fleet.broker, sleeping) == 7)
    assert fleet.get_value(task, "value = 'ran'", owner_id="other") == "ran"
    assert count_started(fleet.broker, sleeping) == 7
    fleet.cancel_jobs(sleeping)


def test_the_least_recently_used_workers_and_templates_are_evicted(small_fleet):
    fleet, task = small_fleet, small_fleet.add_task()
    pids = [fleet.get_pid(task, owner_id=str(number)) for number in range(8)]
    assert fleet.get_pid(task, owner_id="0") == pids[0]
    fleet.get_pid(task, owner_id="8")
    until(lambda: [is_alive(pid) for pid in pids] == [True, False] + [True] * 6)
    job_ids = [fleet.start_jobs(task, "", owner_id=str(number))[0] for number in range(40)]
    assert {fleet.broker.result(job_id).exit_code for job_id in job_ids} == {0}
    assert fleet.count_imports(task) == 1
    for _ in range(2):
        fleet.get_pid(fleet.add_task())
    until(lambda: len(fleet.node.helper.children()) == 4)
