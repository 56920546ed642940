import pytest

from edgebroker.v1.jobs_pb2 import CRITICAL, JobSpec
from edgebroker.v1.nodes_pb2 import TaskDefinition
from node_exporter.jobs.attempt import Attempt
from node_exporter.jobs.plans import make_local_plan, make_plan
from node_exporter.jobs.queues import (
    MAX_BATCH_PAYLOAD_BYTES,
    MAX_STARTING,
    Queue,
    is_within_share,
    workers_to_add,
)


def make_attempt(payload=b"", task_version=1, owner_id="a", due_at=0, **fields):
    spec = JobSpec(**{"cores": 0.01} | fields)
    plan = make_plan(TaskDefinition(python="m:f"), spec, "", "", {}, owner_id)
    attempt = Attempt((1, 1), make_local_plan(plan, spec, task_version, False), payload, None, None)
    attempt.due_at = due_at
    return attempt


@pytest.mark.parametrize(
    "fields",
    [{"memory_bytes": 1 << 30}, {"payload": bytes(MAX_BATCH_PAYLOAD_BYTES + 1)}],
    ids=["memory", "payload"],
)
def test_a_batch_stops_at_a_job_that_is_not_like_the_others(fields):
    queue = Queue(make_attempt().plan.queue_key)
    queue.add([make_attempt(), make_attempt(env={"A": "b"}), make_attempt(**fields), make_attempt()])
    assert [len(queue.take_batch(100)) for _ in range(3)] == [2, 1, 1]


@pytest.mark.parametrize(
    "fields",
    [{"cores": 1}, {"estimate_seconds": 5}, {"task_version": 2}, {"owner_id": "b"}, {"tolerance": CRITICAL}],
)
def test_a_different_job_has_its_own_queue(fields):
    assert make_attempt(**fields).plan.queue_key != make_attempt().plan.queue_key


def test_a_queue_is_ordered_by_due_time_and_then_by_arrival():
    first, second, urgent, last = (make_attempt(due_at=due_at) for due_at in (5, 5, 1, 5))
    queue = Queue(first.plan.queue_key)
    queue.add([first, second])
    batch = queue.take_batch(2)
    queue.add([last])
    queue.add([urgent])
    queue.put_back(batch)
    assert [*queue.attempts] == [urgent, first, second, last]


@pytest.mark.parametrize("limit", [8, 16, 256, 2048])
def test_an_owner_with_any_number_of_queues_leaves_workers_for_others(limit):
    queue_counts = [0] * 50
    for index in range(len(queue_counts)):
        while is_within_share(limit, sum(queue_counts), sum(queue_counts), queue_counts[index]):
            queue_counts[index] += 1
    assert (queue_counts[0], sum(queue_counts)) == (limit * 3 // 4, limit * 7 // 8)
    assert is_within_share(limit, sum(queue_counts), 0, 0)


@pytest.mark.parametrize(
    ("pool", "added"),
    [
        ({"heavy": 3, "starting": 1}, 2),
        ({"heavy": 500}, MAX_STARTING),
        ({"light": 200}, 2),
        ({"light": 200, "moving": 2}, 0),
        ({"light": 200, "moving": 2, "slow": 2}, 0),
        ({"light": 200, "moving": 1, "slow": 7}, 7),
        ({"light": 1, "slow": 7}, 1),
    ],
)
def test_a_pool_grows_for_heavy_jobs_and_for_light_ones_that_prove_slow(pool, added):
    counts = dict.fromkeys(("heavy", "light", "moving", "slow", "starting"), 0) | pool
    assert workers_to_add(cpus=2, **counts) == added
