"""The runs of training, each kept on disk with its weights."""

import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from edgebroker.errors import InvalidInput
from trainer.reproduce.placement.networks import AGENTS, Network
from trainer.reproduce.placement.ppo import ROLLOUT, learn
from trainer.reproduce.placement.setups import FLEETS, HOME, LOADS, Load
from trainer.reproduce.results import SEEDS, Result, kept

BASE, EXTENDED = AGENTS


@dataclass(frozen=True)
class Form:
    """`early` rollouts are the start of a run, over which transfer is judged. `traces` are for testing."""

    name: str
    seeds: range
    rollouts: int
    early: int
    traces: int


FULL = Form("full", SEEDS, rollouts=-(-600_000 // ROLLOUT), early=49, traces=30)
QUICK = Form("quick", range(2), rollouts=2, early=1, traces=2)


@dataclass(frozen=True)
class Run:
    """Away from HOME, it starts from the weights learned there, unless it is a control from `scratch`."""

    load: Load
    agent: str
    fleet: str
    seed: int
    scratch: bool = False

    @property
    def name(self) -> str:
        start = " from scratch" if self.scratch else ""
        return f"{self.load.name} {self.agent} Env {self.fleet}{start} seed {self.seed}"

    def rollouts(self, form: Form) -> int:
        return form.early if self.scratch else form.rollouts


def all_runs(form: Form) -> Iterator[Run]:
    for load, seed, fleet in itertools.product(LOADS, form.seeds, FLEETS):
        yield from (Run(load, agent, fleet, seed) for agent in AGENTS)
        if fleet != HOME:
            yield Run(load, EXTENDED, fleet, seed, scratch=True)


class Runs:
    def __init__(self, out: Path, form: Form) -> None:
        self.form, self.folder = form, out / "runs" / form.name

    def result(self, run: Run, on_rollout: Callable[[], None] = lambda: None) -> Result:
        """Its `curve` has the mean reward of the episodes of each rollout."""
        return kept(self.folder, run.name, self._train, run, on_rollout)

    def curves(self, load: Load, agent: str, fleet: str, scratch: bool = False) -> NDArray[np.float64]:
        """A row for each seed."""
        runs = (Run(load, agent, fleet, seed, scratch) for seed in self.form.seeds)
        return np.array([self.result(run)["curve"] for run in runs])

    def network(self, run: Run) -> Network:
        network, path = AGENTS[run.agent](np.random.default_rng(0)), self._weights(run)
        try:
            network.parameters.value[:] = np.load(path)
        except (OSError, ValueError, EOFError):
            raise InvalidInput(
                f"cannot read the weights in {path}; delete {path.with_suffix('.json')}, and it is run again"
            ) from None
        return network

    def _weights(self, run: Run) -> Path:
        return self.folder / f"{run.name}.npy".replace(" ", "-")

    def _train(self, run: Run, on_rollout: Callable[[], None]) -> Result:
        rng = np.random.default_rng(zlib.crc32(run.name.encode()))
        fresh = run.scratch or run.fleet == HOME
        network = AGENTS[run.agent](rng) if fresh else self.network(replace(run, fleet=HOME))
        ended = []
        learning = learn(network, FLEETS[run.fleet], run.load.training(run.fleet), rng)
        for rewards in itertools.islice(learning, run.rollouts(self.form)):
            ended.append(rewards)
            on_rollout()
        self.folder.mkdir(parents=True, exist_ok=True)
        np.save(self._weights(run), network.parameters.value)
        return {"curve": curve_of(ended)}


def curve_of(rewards: Sequence[Sequence[float]]) -> list[float]:
    """An agent that is stuck may end no episode in a rollout. The last mean stands in, or else the first."""
    curve = [fmean(next(filter(None, rewards)))]
    for rollout in rewards:
        curve.append(fmean(rollout) if rollout else curve[-1])
    return curve[1:]
