"""The node reports start times, and applies start deadlines, on the broker's clock."""

from edgebroker.v1.nodes_pb2 import EXITED, NOT_STARTED, QUEUE_TIMEOUT, Stop
from tests.node_exporter.harness import until
from tests.node_exporter.test_health import start_one_of_two_jobs

# The node's estimate of the broker's clock is behind by the delay of its fastest message.
CLOCK_TOLERANCE_SECONDS = 2


def test_a_start_is_reported_on_the_clock_of_each_new_stream(rig):
    broker = rig.broker
    earliest = broker.get_time() - CLOCK_TOLERANCE_SECONDS
    _, running, waiting = start_one_of_two_jobs(rig)
    (start,) = until(lambda: broker.starts)
    assert start.job_id == running and earliest < start.started_at < broker.get_time()

    broker.stop()
    broker.clock_offset -= 1000
    broker.start()
    until(lambda: len(broker.starts) == 2)
    assert abs(broker.starts[1].started_at + 1000 - start.started_at) < CLOCK_TOLERANCE_SECONDS

    broker.send(
        stops=[Stop(job_id=job_id, attempt=1, only_if_not_started=True) for job_id in (running, waiting)]
    )
    assert (broker.result(waiting).end, broker.result(waiting).started_at) == (NOT_STARTED, 0)
    assert broker.run("true").end == EXITED and running not in broker.results


def test_a_job_starts_only_before_its_deadline(rig):
    rig.join()
    broker, marker = rig.broker, rig.directory / "started"
    now = broker.get_time()
    late = broker.run("touch", str(marker), start_deadline=now - CLOCK_TOLERANCE_SECONDS)
    assert (late.end, late.started_at, marker.exists()) == (QUEUE_TIMEOUT, 0, False)
    timely = broker.run("true", start_deadline=now + 300)
    assert timely.end == EXITED and now - CLOCK_TOLERANCE_SECONDS < timely.started_at < broker.get_time()
