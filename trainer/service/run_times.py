"""Learns how long a fleet's jobs run from who submits them, what they run and what they ask for."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from agent_runtime.flow_actors import Floats
from agent_runtime.run_times import MAX_EFFECTS, RunTimes, RunTimesPart, features_of
from trainer.service.episodes import count_jobs
from trainer.workloads import Workload

SWEEPS = 5
# An effect is drawn toward none as if this many more jobs had shown none.
PRIOR_JOBS = 10.0
FOLDS = 6
# One job that hung must not set the run time of its like.
MAX_RATIO = 20.0


class Sample:
    """Jobs in order of time, with their features numbered."""

    def __init__(self, spans: Sequence[Workload]) -> None:
        self.spans = spans
        numbers: dict[str, int] = {}
        rows = (features_of(*job) for span in spans for job in _described(span))
        self._columns = np.array([[numbers.setdefault(name, len(numbers)) for name in row] for row in rows]).T
        self._names = np.array(list(numbers))
        jobs = np.concatenate([span.jobs for span in spans])
        self._seconds, self._has_estimate = jobs["duration"], jobs["estimate"] > 0
        self._hints = np.log(np.where(self._has_estimate, jobs["estimate"], 1))

    def fit(self, left_out: slice = slice(0)) -> RunTimesPart:
        """Of mean run times, not typical ones: it is the mean that fills a site."""
        used = np.ones(len(self._seconds), bool)
        used[left_out] = False
        seconds, columns, hints = self._seconds[used], self._columns[:, used], self._hints[used]
        slope, offsets = _trend(hints, np.log(seconds), self._has_estimate[used])
        base = math.log(np.mean(seconds / np.exp(offsets)))
        expected, factors = np.exp(base + offsets), np.ones(len(self._names))
        for _ in range(SWEEPS):
            for column in columns:
                expected /= factors[column]
                ratios = np.minimum(seconds / expected, MAX_RATIO * factors[column])
                totals, counts = (np.bincount(column, each, len(factors)) for each in (ratios, None))
                factors = np.where(counts, (totals + PRIOR_JOBS) / (counts + PRIOR_JOBS), factors)
                expected *= factors[column]

        counts = np.bincount(columns.ravel(), minlength=len(factors))
        # The most frequent features, less one for "estimate none", which is always set.
        kept = np.argsort(-counts, kind="stable")[: min(MAX_EFFECTS - 1, np.count_nonzero(counts))]
        effects = dict(zip(self._names[kept].tolist(), np.log(factors[kept]).tolist(), strict=True))
        centre = _mean(hints[self._has_estimate[used]])
        effects["estimate none"] = effects.get("estimate none", 0) + slope * centre
        return RunTimesPart(base=base - slope * centre, slope=slope, effects=effects)

    def folds(self) -> list[tuple[slice, RunTimesPart]]:
        """For each stretch of jobs, a fit that never saw it."""
        edges = np.linspace(0, len(self._seconds), FOLDS + 1).astype(int).tolist()
        return [(part, self.fit(part)) for part in map(slice, edges, edges[1:])]

    @property
    def usual_seconds(self) -> float:
        return float(self._seconds.mean())


def _trend(hints: Floats, logarithms: Floats, given: Any) -> tuple[float, Floats]:
    """How run times follow estimates, and what that adds for each job."""
    offsets = given * (hints - _mean(hints[given]))
    slope = float(np.clip(offsets @ logarithms / (offsets @ offsets + PRIOR_JOBS), 0, 1))
    return slope, slope * offsets


def _mean(values: Floats) -> float:
    return float(values.sum() / max(1, len(values)))


def stretched(part: RunTimesPart, usual_seconds: float, spread: float, scale: float) -> RunTimesPart:
    """Raises each run time's ratio to the usual one to the power `spread`, then multiplies it by `scale`."""
    usual = math.log(usual_seconds)
    return RunTimesPart(
        base=usual + math.log(scale) + spread * (part.base - usual),
        slope=spread * part.slope,
        effects={name: round(spread * effect, 3) for name, effect in part.effects.items()},
    )


def predicted(spans: Sequence[Workload], parts: Sequence[tuple[slice, RunTimes]]) -> list[Workload]:
    """The spans with the estimates that a placer would use. Slices count jobs across all spans."""
    jobs = [job for span in spans for job in _described(span)]
    estimates = np.zeros(count_jobs(spans))
    for part, run_times in parts:
        estimates[part] = [run_times.predict(*job) for job in jobs[part]]
    result = [replace(span, jobs=span.jobs.copy()) for span in spans]
    for span in result:
        span.jobs["estimate"], estimates = np.split(estimates, [len(span.jobs)])
    return result


def _described(span: Workload) -> list[tuple[int, int, int, str, str, float]]:
    sites, scenarios = list(span.topology.sites), ["", *span.topology.scenarios]
    columns = span.jobs[["signature", "millicores", "tolerance", "origin", "scenario", "estimate"]].tolist()
    return [
        (signature, millicores, tolerance, sites[origin], scenarios[scenario], estimate)
        for signature, millicores, tolerance, origin, scenario, estimate in columns
    ]
