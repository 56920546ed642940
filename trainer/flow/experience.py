"""Transitions for the agents to learn from: played in the virtual environment, or taken from a live log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from agent_runtime.flow_actors import OBSERVED, PAST_STEPS, Floats, blank_past, within
from agent_runtime.flow_observation import Observer
from agent_runtime.state import TOLERANCES
from edgebroker.domain import Tier
from trainer.flow.onnx_part import Controller
from trainer.flow.playing import Game, Played, Weights, new_game, play_unweighted
from trainer.flow.rewards import step_rewards
from trainer.workloads import Rng, Workload

DISCOUNT = 0.9
# A weight acts through jobs that stay for several steps, so a transition sums the rewards of this many.
RETURN_STEPS = 6
MAX_STEPS = 250
# Exploration drifts, for the same reason. Its size is a share of the bounds' width.
NOISE = 0.15
NOISE_KEPT = 0.92

Transitions = NDArray[np.void]


@dataclass(frozen=True)
class Logged:
    """What a live fleet did. From each of `times` on, it had those `weights`: [scenarios, tolerances]."""

    played: Played
    times: Floats
    weights: Floats


def transition_type(agents: int) -> np.dtype[np.void]:
    """`past` and `observation` hold the state before, then the one RETURN_STEPS later."""
    return np.dtype(
        [
            ("past", np.float32, (2, PAST_STEPS, blank_past(agents).shape[2])),
            ("observation", np.float32, (2, agents, OBSERVED)),
            ("weights", np.float32, (agents, TOLERANCES)),
            ("prices", np.float32, (agents,)),
            ("returns", np.float32, (1 + agents,)),
        ]
    )


class _Recorder:
    """Steps of several fleets, side by side."""

    def __init__(self, workloads: Sequence[Workload], period: float) -> None:
        topology = workloads[0].topology
        self.observer = Observer(topology, list(topology.scenarios), period, len(workloads))
        self._period = period
        self._steps: list[tuple[Floats, ...]] = []

    def record(self, now: Floats, observation: Floats, weights: Floats) -> None:
        past, prices = self.observer.past.swapaxes(0, 1).copy(), self.observer.prices[:, 1:]
        self._steps.append((now, past, observation, weights, prices))
        self.observer.remember(observation, weights)

    def transitions(self, runs: Sequence[Played], baselines: Sequence[Played]) -> Transitions:
        columns = [np.stack(column, axis=1) for column in zip(*self._steps, strict=True)]
        return np.concatenate([self._of_run(*run) for run in zip(runs, baselines, *columns, strict=True)])

    def _of_run(self, played: Played, baseline: Played, *steps: Floats) -> Transitions:
        times, past, seen, weights, prices = steps
        # What follows the last arrival is an emptying fleet, not an end that the agents could foresee.
        times = times[times < played.workload.jobs["arrival"][-1]]
        count = max(0, len(times) - RETURN_STEPS - 1)
        result = np.zeros(count, transition_type(weights.shape[1]))
        if count:
            rewards = step_rewards(played, baseline, times, self._period)
            pairs = np.arange(count)[:, None] + np.array([0, RETURN_STEPS])
            result["past"], result["observation"] = past[pairs], seen[pairs]
            result["weights"], result["prices"] = weights[:count], prices[:count]
            for later in range(RETURN_STEPS):
                result["returns"] += DISCOUNT**later * rewards[later : later + count]
        return result


def _play_in_step(
    workloads: Sequence[Workload], network: Weights, controller: Controller, act: Callable[[Floats], Floats]
) -> tuple[_Recorder, list[Played]]:
    """One call of the actors serves all the games. `act` turns their levels into weights."""
    games = [new_game(workload, network) for workload in workloads]
    recorder, period = _Recorder(workloads, controller.period), controller.period
    weights = np.zeros((len(games), 1 + len(controller.bounds.mean), TOLERANCES))
    due = np.full(len(games), -np.inf)
    while sum(map(Game.play_to, games, due, weights)):
        now, capacity = np.array([(game.now, game.capacity) for game in games]).T
        observation = recorder.observer.observe(np.array([game.reading for game in games]), capacity, now)
        with torch.no_grad():
            levels = controller.agents(
                torch.from_numpy(recorder.observer.past), torch.from_numpy(observation)
            )
        weights[:, 1:] = act(levels.numpy())
        recorder.record(now, observation, weights[:, 1:].copy())
        due = (now // period + 1) * period
        if (now >= [workload.jobs["arrival"][-1] for workload in workloads]).all():
            break
    return recorder, [game.finish() for game in games]


def explore(baselines: Sequence[Played], network: Weights, controller: Controller, rng: Rng) -> Transitions:
    """Plays the baselines' workloads again, under the actors and some noise."""
    bounds = controller.bounds
    noise = rng.normal(size=(len(baselines), *bounds.mean.shape))

    def act(levels: Floats) -> Floats:
        noise[:] = NOISE_KEPT * noise + (1 - NOISE_KEPT**2) ** 0.5 * rng.normal(size=noise.shape)
        weights: Floats = within(bounds.low, bounds.high, (levels + NOISE * noise).clip(0, 1))
        return weights

    recorder, runs = _play_in_step([baseline.workload for baseline in baselines], network, controller, act)
    return recorder.transitions(runs, baselines)


def play_centred(
    workloads: Sequence[Workload], centres: Floats, network: Weights, controller: Controller
) -> list[Played]:
    """Plays each workload under the actors, with their bounds moved to its own centre."""
    bounds = replace(controller.bounds, mean=centres)
    return _play_in_step(workloads, network, controller, partial(within, bounds.low, bounds.high))[1]


def from_log(logged: Logged, network: Weights, period: float) -> Transitions:
    """Rebuilds what the agents would have seen from the logged arrivals, starts and run times."""
    played, workload = logged.played, logged.played.workload
    arrivals = workload.jobs["arrival"]
    times = arrivals[0] + period * np.arange(MAX_STEPS)
    arrived = played.by_layer(1.0 * (arrivals <= times[:, None]))
    waiting = arrived - played.by_layer(1.0 * (played.start < times[:, None]))
    readings = np.stack([arrived, waiting, played.near_use(times)], axis=-1)
    sites = workload.topology.sites
    near = [host.offered_millicores for host in workload.hosts if sites[host.site].tier is not Tier.CLOUD]
    in_force = logged.weights[(np.searchsorted(logged.times, times + period / 2) - 1).clip(0)]
    recorder = _Recorder([workload], period)
    for now, reading, weights in zip(times[:, None], readings, in_force, strict=True):
        recorder.record(
            now, recorder.observer.observe(reading, np.array([sum(near)]), now), weights[None, 1:]
        )
    return recorder.transitions([played], [play_unweighted(workload, network)])
