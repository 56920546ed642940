"""The shipped model against `thrifty`: python -m benchmarks.placement WORKLOADS

WORKLOADS has a folder for each suite, with a reference.csv that lists its topologies, traces and bounds.
"""

import argparse
import csv
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np

from agent_runtime.policy import Policy, load_policy
from agent_runtime.types import Rails
from edgebroker.domain import Score
from edgebroker.topology import Topology, load_topology
from edgebroker.trace import TraceJob, load_trace
from trainer.simulator import SIMULATED_RAILS, rails_for, simulate
from trainer.workloads import MAX_SITES, random_workload


@dataclass(frozen=True)
class Case:
    name: str
    topology: Topology
    jobs: list[TraceJob]
    bound: float | None
    slot: float | None = 1.0
    rails: Rails = SIMULATED_RAILS

    def score(self, policy: Policy) -> Score:
        return simulate(self.topology, self.jobs, policy, self.slot, rails_for(policy, self.rails)).score()

    def with_jobs(self, change: Callable[[TraceJob], TraceJob]) -> "Case":
        return replace(self, jobs=[change(job) for job in self.jobs])


def load_suite(folder: Path) -> list[Case]:
    with (folder / "reference.csv").open() as file:
        rows = list(csv.DictReader(file))
    return [
        Case(
            f"{row['trace']} on {row['topology']}",
            load_topology(folder / row["topology"]),
            load_trace(folder / row["trace"]),
            float(row["bound"]),
        )
        for row in rows
    ]


def in_event_time(case: Case) -> Case:
    rng = random.Random(0)
    spread = case.with_jobs(lambda job: replace(job, arrival=job.arrival + rng.random()))
    return replace(spread, slot=None, bound=None)


def slowed(case: Case, factor: float = 100) -> Case:
    rails = replace(
        case.rails, starve_after=factor * case.rails.starve_after, hold_limit=factor * case.rails.hold_limit
    )
    scaled = case.with_jobs(
        lambda job: replace(
            job, arrival=factor * job.arrival, duration=factor * job.duration, deadline=factor * job.deadline
        )
    )
    return replace(scaled, slot=factor, rails=rails)


def large_fleet(seed: int) -> Case:
    workload = random_workload(np.random.default_rng([2, seed]), sites=10 * MAX_SITES, jobs=50_000)
    jobs = [replace(job, estimate=None) for job in workload.trace()]
    return Case(f"fleet {seed}", workload.topology, jobs, None, slot=None)


def report(title: str, cases: list[Case], policy: Policy) -> list[str]:
    """Prints one row, and returns the cases where the model trails by more than 0.01 and two jobs."""
    thrifty = [case.score(load_policy("thrifty")) for case in cases]
    blind = [case.score(policy) for case in cases]
    informed = [
        case.with_jobs(lambda job: replace(job, estimate=job.duration)).score(policy) for case in cases
    ]
    cells = [
        f"{fmean(s.loss for s in scores):.3f} "
        f"({fmean(s.mean_wait for s in scores):.1f}, {fmean(s.p99_wait for s in scores):.1f})"
        for scores in (thrifty, blind, informed)
    ]
    bounds = [case.bound for case in cases if case.bound is not None]
    print("|", " | ".join([title, *cells, f"{fmean(bounds):.3f}" if bounds else ""]), "|", flush=True)
    return [
        f"{title}, {case.name}: {score.loss:.3f} against {rule.loss:.3f}"
        for case, rule, *scores in zip(cases, thrifty, blind, informed, strict=True)
        for score in scores
        if score.loss - rule.loss > max(0.01, 2 / rule.jobs) + 1e-9
    ]


def main(workloads: Path, policy: str, large_fleets: int) -> None:
    suites = {name: load_suite(workloads / name) for name in ("contended", "real", "paper")}
    rows = {
        "contended": suites["contended"],
        "real": suites["real"],
        **{f"paper, Env {letter}": [case] for letter, case in zip("ABC", suites["paper"], strict=True)},
        "contended, event time": [in_event_time(case) for case in suites["contended"]],
        "real, event time": [in_event_time(case) for case in suites["real"]],
        "contended, times x 100": [slowed(case) for case in suites["contended"]],
        f"{10 * MAX_SITES} sites, event time": [large_fleet(seed) for seed in range(large_fleets)],
    }
    model = load_policy(policy)
    print(f"Mean loss (mean wait, p99 wait, in seconds) of model {model.version}\n")
    print("| workloads | thrifty | model | model, exact estimates | bound |\n|---|---|---|---|---|")
    behind = [line for title, cases in rows.items() if cases for line in report(title, cases, model)]
    print("\nWorse than thrifty by over 0.01 and two jobs:", *behind or ["none"], sep="\n  ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", type=Path)
    parser.add_argument("--policy", default="default")
    parser.add_argument("--large-fleets", type=int, default=3)
    main(**vars(parser.parse_args()))
