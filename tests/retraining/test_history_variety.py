"""A round reaches a verdict on a history of any kind."""

import math
import random

import pytest

from agent_runtime.policy import ModelPolicy
from agent_runtime.run_times import signature_of
from benchmarks.flow_workload import topology
from edgebroker.limits import MAX_SECONDS
from edgebroker.topology import parse_topology
from edgebroker.v1.jobs_pb2 import CRITICAL, MODERATE, TOLERANT
from tests.retraining.support import FLEET, SHIPPED
from tests.retraining.test_spans import arrives, ends, host, snapshot
from trainer import learning, polishing
from trainer.flow import learning as flow_learning
from trainer.service.retraining import Serving, retrain
from trainer.service.spans import read_spans

JOB_COUNT = 200
WIDE_SITES = {f"edge{number}": {"tier": "edge"} for number in range(100)}
WIDE_FLEET = parse_topology(
    {"sites": {"north": {"tier": "far-edge", "links": [*WIDE_SITES]}, **WIDE_SITES}}, "test"
)
MANY_SCENARIOS = parse_topology(
    {"sites": {"north": {"tier": "far-edge"}}, "scenarios": {f"s{n}": {"share": "3%"} for n in range(32)}},
    "test",
)


def make_history(
    fleet=FLEET, hosts=None, interval=0.5, run_seconds=(0.1, 2), ended_count=JOB_COUNT, **choices
):
    """Each of `choices` lists the values that a field of an arrival is drawn from."""
    rng, entries = random.Random(0), [snapshot(0, fleet, hosts)]
    choices = {"tolerance": [TOLERANT, MODERATE, CRITICAL], "millicores": [1, 1000, 4000], **choices}
    for number in range(JOB_COUNT):
        fields = {name: rng.choice(values) for name, values in choices.items()}
        signature = signature_of(str(rng.randrange(1000)), (str(number).encode(), b"program"))
        entries.append(
            arrives(number, number * interval, number < ended_count, signature=signature, **fields)
        )
        if number < ended_count:
            entries.append(ends(number, number * interval, rng.choice(run_seconds)))
    return [(0, entry) for entry in entries]


def split_at_each_job(entries):
    pairs = zip(entries[1:41:2], entries[2:41:2], strict=True)
    return [(span, entry) for span, pair in enumerate(pairs) for _, entry in (entries[0], *pair)]


BOTH = ["iot", "broadband"]
HISTORIES = {
    "identical-jobs": lambda: make_history(
        run_seconds=[1], tolerance=[TOLERANT], millicores=[1], estimate_seconds=[1]
    ),
    "instant-jobs": lambda: make_history(interval=0, run_seconds=[0], deadline_seconds=[0], scenario=BOTH),
    "extreme-times": lambda: make_history(
        interval=1e4,
        run_seconds=[1e-6, MAX_SECONDS - 1],
        estimate_seconds=[0, 1e-9, MAX_SECONDS],
        deadline_seconds=[0, MAX_SECONDS],
        scenario=BOTH,
    ),
    "one-job-ended": lambda: make_history(ended_count=1, scenario=BOTH),
    "hosts-offline": lambda: make_history(hosts=[host(online=False)], scenario=BOTH),
    "cloud-only": lambda: make_history(hosts=[host(site="cloud")], scenario=BOTH),
    "32-scenarios": lambda: make_history(MANY_SCENARIOS, scenario=["", *MANY_SCENARIOS.scenarios]),
    "origin-with-100-links": lambda: make_history(
        WIDE_FLEET, [host(site=name, name=name) for name in WIDE_SITES]
    ),
    "one-job-spans": lambda: split_at_each_job(make_history(scenario=BOTH)),
    "changed-topology": lambda: (
        make_history(WIDE_FLEET) + make_history(topology({}), scenario=[*BOTH, "gone"])
    ),
}


@pytest.mark.parametrize("name", HISTORIES)
def test_round_reaches_a_verdict(name, monkeypatch):
    for module in (learning, polishing):
        monkeypatch.setattr(module, "WORKLOADS_PER_STEP", 2)
    monkeypatch.setattr(polishing, "PAIRS_PER_WORKLOAD", 1)
    monkeypatch.setattr(flow_learning, "EPISODES_PER_STEP", 2)
    monkeypatch.setattr(flow_learning, "UPDATES_PER_STEP", 2)
    monkeypatch.setattr(flow_learning, "CEM_EPISODES", 1)
    verdict = retrain(read_spans(HISTORIES[name](), JOB_COUNT), Serving("shipped", SHIPPED), steps=1, seed=0)
    assert verdict.evidence.test_jobs > 0
    assert all(math.isfinite(trial.loss) for trial in verdict.evidence.trials)
    assert "nan" not in verdict.evidence.summary
    assert ModelPolicy(verdict.candidate, "test").version
