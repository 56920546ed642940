"""Plays a workload in the compiled simulator, with a pause in each period to set the layers' weights."""

import math
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent_runtime.flow import create_steering
from agent_runtime.flow_actors import Actors, Floats
from agent_runtime.state import MODEL, TOLERANCES
from agent_runtime.trends import read_flows
from trainer.compiling import compiled
from trainer.forward import answer
from trainer.workloads import Workload
from trainer.world import LOSS, WAIT, new_world, run, step

Weights = NDArray[np.void]


@dataclass(frozen=True)
class Played:
    """For each job: its loss, its start, and whether it ran on a near site."""

    workload: Workload
    loss: Floats
    start: Floats
    near: NDArray[np.bool_]

    def by_layer(self, amounts: Floats) -> Floats:
        """Sums [times, jobs] of shares or seconds to [times, scenarios, tolerances], times millicores."""
        jobs = self.workload.jobs
        sizes = np.zeros((len(jobs), 1 + len(self.workload.topology.scenarios), TOLERANCES))
        sizes[np.arange(len(jobs)), jobs["scenario"], jobs["tolerance"]] = jobs["millicores"]
        return np.tensordot(amounts, sizes, 1)

    def near_use(self, times: Floats) -> Floats:
        """Each layer's millicore-seconds on near sites, up to each time."""
        return self.by_layer(
            (times[:, None] - self.start).clip(0, self.workload.jobs["duration"] * self.near)
        )


class Game:
    def __init__(self, workload: Workload, network: Weights, policy: int = MODEL) -> None:
        self.workload = workload
        self.reading = np.zeros(((1 + len(workload.topology.scenarios)) * TOLERANCES, 3))
        self.capacity = self.now = 0.0
        self._worlds = new_world(workload, policy)
        self._network = network.copy()

    def play_to(self, time: float, weights: Floats) -> bool:
        """Stops before the first decision from `time` on. False if every job had started by then."""
        jobs, changes = self.workload.jobs, self.workload.changes
        going, self.now, self.capacity = _play_to(
            self._worlds, jobs, changes, self._network, weights.ravel(), time, self.reading
        )
        return going

    def finish(self) -> Played:
        jobs = self.workload.jobs
        outcomes = np.zeros((len(jobs), 3))
        run(self._worlds, jobs, self.workload.changes, self._network, outcomes, False)
        near = self._worlds["state"]["jobs"]["near"][0, : len(jobs)].copy()
        return Played(self.workload, outcomes[:, LOSS], jobs["arrival"] + outcomes[:, WAIT].clip(0), near)


@singledispatch
def new_game(workload: Workload, network: Weights, policy: int = MODEL) -> Game:
    """An experiment with its own kind of workload registers its own kind of game."""
    return Game(workload, network, policy)


@compiled
def _play_to(
    worlds: Any, jobs: Any, changes: Any, network: Any, weights: Any, until: float, reading: Any
) -> tuple[bool, float, float]:
    world = worlds[0]
    state = world.state
    for layer in range(len(weights)):
        state.flows[layer].weight = weights[layer]
    while True:
        was_deciding = world.deciding
        going = step(world, jobs, changes)
        if state.asked:
            answer(state, network[0])
        if not going or (not was_deciding and state.now >= until):
            return going, state.now, float(read_flows(state, state.now, reading))


def play_fixed(workload: Workload, network: Weights, weights: Floats) -> Played:
    """`weights` is [scenarios, tolerances], with a first row for jobs that have no scenario."""
    game = new_game(workload, network)
    game.play_to(math.inf, weights)
    return game.finish()


def play_unweighted(workload: Workload, network: Weights) -> Played:
    return new_game(workload, network).finish()


def play_steered(
    workload: Workload, network: Weights, actors: Actors | None = None, policy: int = MODEL
) -> Played:
    """Play with the broker's own flow control: `actors`, or else the built-in controller."""
    game = new_game(workload, network, policy)
    if steering := create_steering(workload.topology, actors):
        run_time = workload.jobs["duration"].mean()
        while game.play_to(steering.due, steering.weights):
            steering.step(game.reading, game.capacity, game.now, run_time)
    return game.finish()
