"""Replays jobs that a candidate has never seen, and says whether it wins beyond noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from agent_runtime.flow_actors import Actors, Floats
from agent_runtime.policy import RULES, ModelPolicy
from agent_runtime.run_times import RunTimes
from agent_runtime.state import MODEL
from trainer.flow.playing import Weights, play_steered
from trainer.flow.rewards import block_costs, get_block_edges
from trainer.forward import WEIGHTS, frozen_weights
from trainer.onnx_file import from_onnx
from trainer.service.episodes import count_jobs
from trainer.service.run_times import predicted
from trainer.workloads import Workload

CONFIDENCE = 0.975
# A smaller gain is not worth a probation.
MIN_GAIN = 0.002
# Neighbouring blocks share queues and hosts, so they are pooled into at most this many longer stretches.
STRETCHES = 30
_SIGNS = np.random.default_rng(0).choice((1.0, -1.0), (4096, STRETCHES))


@dataclass(frozen=True)
class Result:
    """`costs` are of consecutive blocks of jobs: their loss, adjusted for the operator's preferences."""

    loss: float
    costs: Floats


@dataclass(frozen=True)
class Player:
    network: Weights
    actors: Actors | None = None
    kind: int = MODEL
    run_times: RunTimes | None = None

    def replay(self, workloads: Sequence[Workload]) -> Result:
        if self.run_times:
            workloads = predicted(workloads, [(slice(None), self.run_times)])
        runs = [play_steered(workload, self.network, self.actors, self.kind) for workload in workloads]
        loss = np.concatenate([run.loss for run in runs]).mean()
        # Weighted by their sizes, so that a short span's few jobs count no more than any others.
        blocks = [block_costs(run) for run in runs]
        totals = np.concatenate(
            [costs * np.diff(get_block_edges(len(run.loss))) for costs, run in zip(blocks, runs, strict=True)]
        )
        return Result(float(loss), totals * len(totals) / count_jobs(workloads))


def model_player(model: bytes, source: str) -> Player:
    policy = ModelPolicy(model, source)
    return Player(frozen_weights(from_onnx(model, source)), policy.actors, MODEL, policy.run_times)


def rule_player(name: str) -> Player:
    return Player(np.zeros(1, WEIGHTS), kind=RULES[name])


@dataclass(frozen=True)
class Gain:
    mean: float
    noise: float

    @property
    def is_clear(self) -> bool:
        return self.mean > max(self.noise + 1e-9, MIN_GAIN)


def gain_of(result: Result, other: Result) -> Gain:
    """A paired permutation test: between equals, each stretch of jobs could as well have gone the other way.

    A t-test would take a gain that comes only in the rush hours for noise.
    """
    saved = other.costs - result.costs
    stretches = [part.sum() for part in np.array_split(saved, STRETCHES)]
    noise = np.quantile(_SIGNS @ stretches, CONFIDENCE, method="higher")
    return Gain(float(saved.mean()), float(noise / len(saved)))


def describe_trial(results: Mapping[str, Result], job_count: int, has_preferences: bool) -> str:
    """Return one line that names the figure by which "candidate" was compared with "serving"."""
    gain = gain_of(results["candidate"], results["serving"])
    figure = "cost (loss adjusted for scenario shares and importance)" if has_preferences else "loss"
    costs = ", ".join(f"{name} {result.costs.mean():.3f}" for name, result in results.items())
    summary = f"{figure} on {job_count:,} later jobs: {costs}; gain {gain.mean:.3f}, noise {gain.noise:.3f}"
    losses = ", ".join(f"{name} {result.loss:.3f}" for name, result in results.items())
    return f"{summary}; loss alone: {losses}" if has_preferences else summary
