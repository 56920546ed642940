"""Probation's loss against the fleet's, on the pure core."""

import pytest

from agent_runtime.policy import load_policy
from edgebroker.v1.jobs_pb2 import RUNNING
from edgebroker.v1.models_pb2 import PushModelRequest
from tests.broker.rig import OPERATOR, Rig, job_request

STEP_SECONDS = 0.25


@pytest.mark.parametrize("burst_seconds", [0.25, 2])
def test_probation_counts_the_late_jobs_of_bursts(burst_seconds):
    rig = Rig("thrifty")
    rig.join(cores=10)

    def run_burst():
        for step in range(int(30 / STEP_SECONDS)):
            for job in [job for job in rig.core.jobs.live.values() if job.record.state == RUNNING]:
                rig.finish(job.id, run_seconds=STEP_SECONDS)
            if step * STEP_SECONDS < burst_seconds:
                rig.admit_together(
                    [job_request(deadline_seconds=3)] * int(400 * STEP_SECONDS / burst_seconds)
                )
            rig.step()
            for job in [job for job in rig.core.jobs.live.values() if job.record.start_pending]:
                rig.core.jobs.record_start(job, rig.now, rig.now)
            rig.wait(STEP_SECONDS)

    run_burst()
    model = rig.core.models.push(PushModelRequest(onnx=b"model"), load_policy("nearest"), OPERATOR, rig.now)
    rig.wait(5)
    for _ in range(4):
        run_burst()
    tally = rig.core.jobs.tally
    fleet_loss = (tally.qos_lost + tally.late) / (tally.on_time + tally.late)
    assert fleet_loss > 0.5
    assert model.probation.windows == 4
    assert [model.probation.loss, model.probation.previous_loss] == pytest.approx([fleet_loss] * 2, abs=0.05)


def test_job_that_starts_at_its_deadline_is_on_time_although_its_report_comes_later():
    rig = Rig()
    rig.join()
    job_id = rig.submit(deadline_seconds=0.7)
    started_at = rig.now + 0.7
    rig.wait(1.5)
    rig.finish(job_id, started_at=started_at)
    assert (rig.core.jobs.tally.on_time, rig.core.jobs.tally.late) == (1, 0)
