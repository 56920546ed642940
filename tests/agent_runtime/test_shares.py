"""Scenario shares and importance hold with no trainer, under the shipped model and under each hand rule."""

import random

import pytest

from agent_runtime.policy import load_policy
from agent_runtime.types import Rails
from edgebroker.domain import Tolerance
from edgebroker.topology import parse_topology
from edgebroker.trace import TraceJob
from trainer.simulator import simulate

POLICIES = ["default", "thrifty", "nearest", "random"]
HALVES = {"major": {"share": "50%"}, "minor": {"share": "50%"}}


def measure_minor_share(policy, scenarios, links=(), tolerance=Tolerance.MODERATE, time_scale=1):
    """Return the share of `minor`, which is a quarter of a load of 3.5 times the near cores."""
    sites = {
        "cloud": {"tier": "cloud", "hosts": 1, "cores": 64},
        "lab": {"tier": "far-edge", "hosts": 1, "cores": 4, "links": links},
    }
    topology, rng = parse_topology({"sites": sites, "scenarios": scenarios}, "test"), random.Random(0)
    jobs = []
    for index in range(7 * 130):
        scenario = "minor" if index % 4 == 0 else "major" if "major" in scenarios else ""
        arrival, duration, deadline = (time_scale * value for value in (index / 7, rng.uniform(1, 3), 5))
        jobs.append(TraceJob(str(index), arrival, duration, 1, "lab", tolerance, deadline, None, scenario))
    runs = simulate(topology, jobs, load_policy(policy), rails=Rails(grace=0)).runs
    # By then, a backlog is over a minute overdue.
    near_runs = [run for run in runs if run.site == "lab" and 80 < run.start / time_scale < 130]
    minor_seconds = sum(run.job.duration for run in near_runs if run.job.scenario == "minor")
    return minor_seconds / sum(run.job.duration for run in near_runs)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    ("scenarios", "options", "expected_share"),
    [
        (HALVES, {}, 0.5),
        (HALVES, {"links": ["cloud"]}, 0.5),
        (HALVES, {"links": ["cloud"], "tolerance": Tolerance.CRITICAL}, 0.5),
        (HALVES, {"time_scale": 10}, 0.5),
        ({"major": {"share": "30%"}, "minor": {}}, {}, 0.7),
        ({"minor": {"share": "60%"}}, {}, 0.6),
    ],
    ids=["backlog", "cloud", "critical", "slow-jobs", "ceiling", "rivals-without-scenario"],
)
def test_share_holds_without_a_trainer(policy, scenarios, options, expected_share):
    assert measure_minor_share(policy, scenarios, **options) == pytest.approx(expected_share, abs=0.06)


@pytest.mark.parametrize("policy", POLICIES)
def test_importance_moves_the_share_without_a_trainer(policy):
    low, normal, high = (
        measure_minor_share(policy, {"major": {}, "minor": {"importance": importance}}, ["cloud"])
        for importance in ("low", "normal", "high")
    )
    assert low + 0.02 < normal < high - 0.02
