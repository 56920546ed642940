"""The virtual environment: stretches of a fleet's own history, cut to fit the compiled simulator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from trainer.workloads import MAX_JOBS, Rng, Workload


@dataclass(frozen=True)
class Split:
    """In order of time: jobs to train on, jobs to choose a candidate on, and jobs for its one trial."""

    training: list[Workload]
    validation: list[Workload]
    test: list[Workload]


def count_jobs(workloads: Sequence[Workload]) -> int:
    return sum(len(workload.jobs) for workload in workloads)


def cut(span: Workload, first: int, end: int) -> Workload:
    """Those jobs, on the hosts as they then stood. Changes go on until the last job could have ended."""
    jobs, changes = span.jobs[first:end], span.changes
    ends = (jobs["arrival"] + jobs["deadline"] + jobs["duration"]).max()
    begun, over = np.searchsorted(changes["time"], [jobs["arrival"][0], ends], "right")
    hosts = list(span.hosts)
    for _, index, millicores in _last_of_each_host(changes[:begun], len(hosts)).tolist():
        hosts[index] = replace(hosts[index], offered_millicores=millicores)
    # A job that still waits after that sees the hosts as they ended up, so a sleeper that woke is not lost.
    later = _last_of_each_host(changes[over:], len(hosts))
    return replace(span, hosts=hosts, jobs=jobs, changes=np.concatenate([changes[begun:over], later]))


def _last_of_each_host(changes: NDArray[np.void], hosts: int) -> NDArray[np.void]:
    last = np.full(hosts, -1)
    np.maximum.at(last, changes["host"], np.arange(len(changes)))
    return changes.take(np.sort(last[last >= 0]))


def pieces(spans: Sequence[Workload]) -> list[Workload]:
    """Every job once, in as few workloads as the simulator takes."""
    return [cut(span, first, end) for span in spans for first, end in piece_edges(len(span.jobs))]


def piece_edges(jobs: int) -> list[tuple[int, int]]:
    return list(pairwise(np.linspace(0, jobs, -(-jobs // MAX_JOBS) + 1).astype(int).tolist()))


def split(spans: Sequence[Workload], validation_share: float, test_share: float) -> Split:
    total = count_jobs(spans)
    marks = [0, round(total * (1 - validation_share - test_share)), round(total * (1 - test_share)), total]
    training, validation, test = (_between(spans, first, end) for first, end in pairwise(marks))
    return Split(training, pieces(validation), pieces(test))


def _between(spans: Sequence[Workload], first: int, end: int) -> list[Workload]:
    parts = []
    for span in spans:
        if max(first, 0) < min(end, len(span.jobs)):
            parts.append(cut(span, max(first, 0), min(end, len(span.jobs))))
        first, end = first - len(span.jobs), end - len(span.jobs)
    return parts


def draw(spans: Sequence[Workload], jobs: int, rng: Rng) -> Workload:
    """Up to so many consecutive jobs. Recent ones are likelier, since the workload may have shifted."""
    position = int(rng.random() ** 0.7 * count_jobs(spans))
    for span in spans:
        if position < len(span.jobs):
            break
        position -= len(span.jobs)
    first = max(0, min(position - jobs // 2, len(span.jobs) - jobs))
    return cut(span, first, first + jobs)
