"""Three scenarios that ask for more than the near sites have, in a mix that keeps changing."""

import numpy as np

from edgebroker.topology import parse_topology
from trainer.simulator import described_hosts
from trainer.workloads import JOB, Workload

SITES = {
    "cloud": {"tier": "cloud", "hosts": 16, "cores": 64},
    "edge": {"tier": "edge", "hosts": 4, "cores": 16},
    "north": {"tier": "far-edge", "hosts": 3, "cores": 8, "links": ["edge", "cloud"]},
    "south": {"tier": "far-edge", "hosts": 3, "cores": 8, "links": ["edge", "cloud"]},
}
NEAR_CORES = 112
LOAD = 1.8
TARGET = 0.4
PHASE_SECONDS = 100
# For broadband, iot and mission-critical: how often a job is tolerant, moderate and critical, and its size.
TOLERANCES = np.array([[0.4, 0.5, 0.1], [0.6, 0.3, 0.1], [0.1, 0.4, 0.5]])
MOST_CORES = np.array([6, 3, 4])
IOT = 2
MEAN_SECONDS = 5.0


def topology(iot):
    scenarios = {"broadband": {}, "iot": iot, "mission-critical": {}}
    return parse_topology({"sites": SITES, "scenarios": scenarios}, "of the benchmark")


def random_mixes(rng, phases):
    """Each scenario's part of the work. Even at its least, iot asks for more than its target."""
    iot, of_rest = rng.uniform(0.36, 0.7, phases), rng.uniform(0.3, 0.7, phases)
    return np.column_stack([(1 - iot) * of_rest, iot, (1 - iot) * (1 - of_rest)])


def workload(rng, mixes, iot=None):
    fleet = topology({"share": TARGET} if iot is None else iot)
    rates = mixes * LOAD * NEAR_CORES / (MEAN_SECONDS * (MOST_CORES + 1) / 2)
    counts = rng.poisson(rates * PHASE_SECONDS)
    phase, scenario = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), 3)
    jobs = np.zeros(len(phase), JOB)
    jobs["arrival"] = (phase + rng.random(len(jobs))) * PHASE_SECONDS
    jobs["duration"] = rng.gamma(4, MEAN_SECONDS / 4, len(jobs))
    jobs["deadline"] = rng.uniform(1, 5, len(jobs))
    jobs["origin"] = rng.integers(2, 4, len(jobs))
    jobs["tolerance"] = (rng.random((len(jobs), 1)) > TOLERANCES.cumsum(1)[scenario, :2]).sum(1)
    jobs["millicores"] = 1000 * rng.integers(1, MOST_CORES[scenario] + 1)
    jobs["scenario"] = scenario + 1
    return Workload(fleet, described_hosts(fleet), np.sort(jobs, order="arrival"))
