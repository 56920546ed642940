"""Workloads for the retraining benchmark. All times are whole seconds, so the bound holds in event time."""

import gzip
import heapq
from functools import partial

import numpy as np

from agent_runtime.run_times import signature_of
from broker.core.estimates import Estimates, program_keys
from edgebroker.topology import parse_topology
from edgebroker.v1.jobs_pb2 import JobSpec
from trainer.flow.experience import Logged
from trainer.flow.playing import Played
from trainer.simulator import described_hosts
from trainer.workloads import JOB, Workload, random_workload

SITES = {
    "cloud": {"tier": "cloud", "hosts": 16, "cores": 64},
    "edge": {"tier": "edge", "hosts": 3, "cores": 16},
    "north": {"tier": "far-edge", "hosts": 2, "cores": 8, "links": ["edge", "cloud"]},
    "south": {"tier": "far-edge", "hosts": 2, "cores": 8, "links": ["edge", "cloud"]},
}
NEAR_CORES = 80
LOAD = 1.6


def assemble(rng, cores, durations, estimates=0.0, arrivals=None):
    """Draws origins, tolerances and deadlines, and stretches the arrivals to LOAD times the near cores."""
    jobs = np.zeros(len(cores), JOB)
    jobs["millicores"], jobs["duration"], jobs["estimate"] = 1000 * cores, np.ceil(durations), estimates
    arrivals = np.sort(rng.random(len(jobs))) if arrivals is None else arrivals / arrivals[-1]
    jobs["arrival"] = np.floor(arrivals * (cores @ jobs["duration"]) / (LOAD * NEAR_CORES))
    jobs["origin"] = rng.integers(2, 4, len(jobs))
    jobs["tolerance"] = rng.choice(3, len(jobs), p=[0.2, 0.45, 0.35])
    jobs["deadline"] = rng.integers(0, 6, len(jobs))
    topology = parse_topology({"sites": SITES}, "of the benchmark")
    return Workload(topology, described_hosts(topology), jobs)


def submitted(workload, users=None, commands=None):
    """Adds what a broker adds: signatures, and for a job without an estimate, one from its earlier runs.

    By default one user runs one program.
    """
    jobs, known, running = workload.jobs, Estimates({}), []
    for number, (arrival, duration) in enumerate(jobs[["arrival", "duration"]].tolist()):
        while running and running[0][0] <= arrival:
            known.observe(*heapq.heappop(running)[1:])
        keys = program_keys(JobSpec(command={"args": commands[number] if commands else ["work"]}))
        jobs["signature"][number] = signature_of("user" if users is None else str(users[number]), keys)
        jobs["estimate"][number] = jobs["estimate"][number] or known.estimate(keys)
        heapq.heappush(running, (arrival + duration, keys, [duration]))
    return workload


def as_log(workload):
    """As if every job had started at once, on a near site."""
    count = len(workload.jobs)
    played = Played(workload, np.zeros(count), workload.jobs["arrival"], np.ones(count, bool))
    return [Logged(played, np.zeros(1), np.zeros((1, 4, 3)))]


def narrow_jobs_linger(seed, count, logs):
    """Long sessions of one or two cores, among wide bursts that are soon over. No estimates."""
    rng = np.random.default_rng(seed)
    session = rng.random(count) < 0.25
    cores = np.where(session, rng.integers(1, 3, count), rng.integers(3, 7, count))
    return submitted(assemble(rng, cores, np.where(session, 40, 2) * rng.uniform(0.5, 1.5, count)))


def misleading_estimates(seed, count, logs):
    """Short jobs give a timeout of a minute as their estimate. Long ones are optimists."""
    rng = np.random.default_rng(seed)
    long = rng.random(count) < 0.25
    durations = np.where(long, 20, 2.5) * rng.uniform(0.5, 1.5, count)
    estimates = np.where(long, 0.4 * durations, 60)
    return submitted(assemble(rng, rng.integers(1, 7, count), durations, estimates))


def read_log(path):
    with gzip.open(path) as file:
        return np.loadtxt(file, comments=";")


def from_log(rng, table, as_submitted=True):
    """Arrivals, run times and sizes, rescaled; and as submitted, the user, program and requested time."""
    arrivals, seconds, processors, requested, user, program = table[:, [1, 3, 4, 8, 11, 13]].T
    # Nights and weekends are cut short, or the fleet would be either idle or swamped.
    gaps = np.diff(arrivals, prepend=arrivals[0])
    gaps = np.minimum(gaps, np.quantile(gaps, 0.9))
    scale = 2 / np.median(seconds)
    cores, durations = 1 + np.log2(processors).round(), np.clip(seconds * scale, 1, 40)
    workload = assemble(rng, cores, durations, arrivals=gaps.cumsum())
    if not as_submitted:
        return workload
    workload.jobs["estimate"] = requested.clip(0) * scale
    # A job whose program the log does not name runs its user's own.
    names = (
        f"program{number}" if number >= 0 else f"own{who}" for number, who in zip(program, user, strict=True)
    )
    return submitted(
        workload, user, [[name, str(size)] for name, size in zip(names, processors, strict=True)]
    )


def nasa(seed, count, logs, as_submitted=True):
    """The whole log, which is shorter than `count`. Seeds differ only in what is drawn at random."""
    table = read_log(logs / "NASA-iPSC-1993-3.1-cln.swf.gz")
    return from_log(np.random.default_rng(seed), table[-count:], as_submitted)


def lcg(seed, count, logs):
    """Seeds 0 to 4 take five stretches that do not overlap. Later ones, for development, end elsewhere."""
    end = 52_000 + 34_000 * (seed % 5) - 16_000 * (seed >= 5)
    return from_log(np.random.default_rng(seed), read_log(logs / "LCG.swf.gz")[:end][-count:])


def unshifted(seed, count, logs):
    """From the generator that the shipped model was trained on: its first contended draw in whole seconds."""
    rng = np.random.default_rng(seed)
    while True:
        workload = random_workload(rng, sites=4, jobs=count)
        jobs, sites = workload.jobs, workload.topology.sites.values()
        near = sum(site.hosts * site.cores for site in sites if site.tier.label != "cloud")
        load = jobs["millicores"] @ jobs["duration"] / (1000 * near * jobs["arrival"][-1])
        in_seconds = not (jobs["arrival"] % 1).any() and jobs["deadline"].max() <= 5
        if in_seconds and load > 1 and any(site.tier.label == "cloud" for site in sites):
            return submitted(workload)


WORKLOADS = {
    "narrow jobs linger": narrow_jobs_linger,
    "misleading estimates": misleading_estimates,
    "LCG log": lcg,
    "NASA log": nasa,
    "NASA log, bare": partial(nasa, as_submitted=False),
    "unshifted": unshifted,
}
