"""Like jobs move through the core together, and must fare as they would one by one."""

import random

import pytest

from broker.store.base import Table
from broker.term import GATHER_SECONDS, MAX_GATHER_SECONDS, gathering_seconds
from edgebroker.limits import MAX_REQUEST_ID_CHARS
from edgebroker.v1.jobs_pb2 import Output
from edgebroker.v1.nodes_pb2 import EXITED, INTERRUPTED, AttemptResult
from tests.broker.rig import Rig, job_request


def draw_requests(dice):
    requests = []
    for _ in range(dice.randint(1, 3)):
        spec = {"task": "noop", "cores": dice.choice([0.1, 0.5, 9]), "retries": dice.choice([0, 1])}
        for _ in range(dice.randint(1, 8)):
            request_id = dice.choices(
                [str(dice.randrange(500)), "", "x" * (MAX_REQUEST_ID_CHARS + 1)], [30, 10, 1]
            )[0]
            requests.append(job_request(request_id, dice.choice([b"", bytes(900)]), **spec))
    return requests


def draw_results(dice, rig):
    return [
        AttemptResult(
            job_id=job.id,
            attempt=job.record.attempts,
            end=dice.choices([EXITED, INTERRUPTED], [9, 1])[0],
            exit_code=dice.choice([0, 0, 0, 3]),
            run_seconds=2,
            output=Output(stdout=dice.choice([b"", b"done"])),
        )
        for job in rig.node().jobs.values()
        if dice.random() < 0.7
    ]


def play(seed, in_groups):
    def pieces(items):
        return [items] if in_groups else [[item] for item in items]

    dice = random.Random(seed)
    rig = Rig(max_unfinished=dice.choice([20, 1000]))
    rig.join()
    quota = dice.choice([{}, {"jobs": 15}, {"cores": 5}, {"rate": 3}, {"stored_bytes": 40_000}])
    device, outcomes = rig.device(**quota), []
    for _ in range(12):
        for piece in pieces(draw_requests(dice)):
            outcomes += [getattr(one, "reason", one) for one in rig.admit_together(piece, device)]
        rig.wait(1)
        for piece in pieces(draw_results(dice, rig)):
            rig.core.membership.finish(rig.node(), piece, rig.now)
        rig.wait(1)
    tables = [Table.JOBS, Table.UNFINISHED, Table.PAYLOADS, Table.OUTPUTS, Table.REQUESTS, Table.USAGE]
    history = [
        sorted(line.SerializeToString() for entry in rig.history() for line in getattr(entry, kind))
        for kind in ("arrivals", "transitions", "outcomes")
    ]
    return outcomes, [rig.store.tables[table] for table in tables], history, vars(rig.core.jobs.tally)


def test_a_group_fares_as_its_jobs_would_one_by_one():
    reasons = set()
    for seed in range(40):
        together = play(seed, in_groups=True)
        assert together == play(seed, in_groups=False), f"seed {seed}"
        reasons |= {outcome for outcome in together[0] if isinstance(outcome, str)}
    assert reasons >= {"QUEUE_FULL", "OVER_QUOTA", "OVER_RATE", "REQUEST_ID_REUSED", "INVALID_JOB"}


def test_each_job_of_a_group_is_scored_and_logged():
    rig = Rig()
    rig.join()
    ids = rig.admit_together([job_request(cores=0.5, deadline_seconds=1)] * 6)
    rig.wait(1)
    for job_id in ids[:4]:
        rig.report_start(job_id)
    rig.wait(2)
    results = [AttemptResult(job_id=job_id, attempt=1, end=EXITED) for job_id in ids[:4]]
    rig.core.membership.finish(rig.node(), results, rig.now)
    rig.step()
    for job_id in ids[4:]:
        rig.report_start(job_id)
    starts = [(line.job_id, line.late) for entry in rig.history() for line in entry.transitions]
    assert starts == [(job_id, job_id > ids[3]) for job_id in ids]
    assert [rig.job(job_id).first_start.wait_seconds for job_id in ids] == [1] * 4 + [3] * 2
    tally = rig.core.jobs.tally
    assert (tally.on_time, tally.late, tally.wait_seconds, sum(tally.waits)) == (4, 2, 10, 6)


@pytest.mark.parametrize(
    ("callers", "changed_jobs", "running_jobs", "seconds"),
    [
        (1, 1, 0, 0),
        (0, 0, 500, 0),
        (4, 1000, 500, 0),
        (0, 1, 500, GATHER_SECONDS),
        (2, 2, 0, GATHER_SECONDS),
        (90, 90, 0, MAX_GATHER_SECONDS),
    ],
)
def test_a_commit_waits_only_for_company_that_is_sure_to_come(callers, changed_jobs, running_jobs, seconds):
    assert gathering_seconds(callers, changed_jobs, running_jobs) == seconds
