"""Trains the agents off-policy with one critic (DDPG), while the cross-entropy method moves their bounds."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from agent_runtime.flow_actors import Actors, within
from agent_runtime.flow_observation import compute_period
from trainer.flow.bounds import Bounds, elites_of
from trainer.flow.experience import (
    DISCOUNT,
    MAX_STEPS,
    RETURN_STEPS,
    Logged,
    Transitions,
    explore,
    from_log,
    play_centred,
)
from trainer.flow.networks import Critic, levels, priced
from trainer.flow.onnx_part import Controller
from trainer.flow.playing import Weights, play_steered, play_unweighted
from trainer.flow.rewards import block_costs
from trainer.workloads import Rng, Workload

EPISODES = 36
EPISODES_PER_STEP = 12
REPLAY_BYTES = 128 << 20
BATCH = 256
UPDATES_PER_STEP = 60
# The critic learns alone at first: until then, its gradients would only mislead the actors.
CRITIC_HEAD_START = 4
CRITIC_RATE = 3e-3
ACTOR_RATE = 1e-3
TARGET_RATE = 0.05
DECODER_WEIGHT = 0.1
# Holds an actor near its untrained form wherever the critic has no clear opinion.
RESTRAINT = 0.01
CEM_EPISODES = 3
CEM_JOBS = 700
CEM_PAIRS = 4
VALIDATE_EVERY = 3


@dataclass(frozen=True)
class Lessons:
    """`export` gives a controller's actors as the broker would load them."""

    network: Weights
    make_workload: Callable[[Rng], Workload]
    validation: Sequence[Workload]
    export: Callable[[Controller], Actors]
    logged: Sequence[Logged] = ()


def period_for(workload: Workload) -> float:
    return compute_period(workload.jobs["duration"].mean())


def learn_flow(
    lessons: Lessons, start: Controller, steps: int, seed: int, move_bounds: bool = True
) -> Controller:
    """Returns the controller that did best on the validation workloads."""
    rng = np.random.default_rng(seed)
    controller = replace(start, agents=copy.deepcopy(start.agents))
    learner = Learner(controller)
    replay = [from_log(logged, lessons.network, start.period) for logged in lessons.logged]

    def episode() -> Workload:
        workload = lessons.make_workload(rng)
        arrivals = workload.jobs["arrival"]
        return replace(workload, jobs=workload.jobs[arrivals <= arrivals[0] + MAX_STEPS * start.period])

    baselines = [
        play_unweighted(episode(), lessons.network) for _ in range(min(EPISODES, steps * EPISODES_PER_STEP))
    ]
    best, best_cost = start, _validate(lessons, start)
    for step in range(1, steps + 1):
        if move_bounds:
            episodes = [episode() for _ in range(CEM_EPISODES)]
            controller = replace(controller, bounds=move(controller, episodes, lessons.network, rng))
        chosen = rng.choice(len(baselines), EPISODES_PER_STEP, replace=False)
        fresh = explore([baselines[number] for number in chosen], lessons.network, controller, rng)
        replay = [np.concatenate([*replay, fresh])[-(REPLAY_BYTES // fresh.itemsize) :]]
        for _ in range(UPDATES_PER_STEP if len(replay[0]) >= BATCH else 0):
            batch = replay[0].take(rng.integers(len(replay[0]), size=BATCH))
            learner.update(batch, controller.bounds, actors_too=step > CRITIC_HEAD_START)
        if (steps - step) % VALIDATE_EVERY == 0:
            steady = replace(controller, agents=copy.deepcopy(learner.steady_agents))
            if (cost := _validate(lessons, steady)) < best_cost:
                best, best_cost = steady, cost
    return best


def _validate(lessons: Lessons, controller: Controller) -> float:
    actors = lessons.export(controller)
    runs = [play_steered(workload, lessons.network, actors) for workload in lessons.validation]
    return float(np.concatenate([block_costs(run) for run in runs]).mean())


def move(controller: Controller, episodes: Sequence[Workload], network: Weights, rng: Rng) -> Bounds:
    """Each episode names its own elites, so the bounds stay wide enough for every mix of load.

    The actors play around each sample. Scored as a fixed weight, it would suit one price only.
    """
    samples = np.array([controller.bounds.sample(rng, CEM_PAIRS) for _ in episodes])
    workloads = [replace(each, jobs=each.jobs[:CEM_JOBS]) for each in episodes for _ in samples[0]]
    runs = play_centred(workloads, np.concatenate(samples), network, controller)
    costs = np.array([block_costs(run).mean() for run in runs]).reshape(len(episodes), -1)
    return controller.bounds.toward(np.concatenate(list(map(elites_of, samples, costs))))


class Learner:
    def __init__(self, controller: Controller) -> None:
        self._agents, self._critic = controller.agents, Critic(len(controller.bounds.mean))
        # Slow copies give the critic's targets. Being averages, they are also what is kept.
        self.steady_agents = copy.deepcopy(self._agents).requires_grad_(False)
        self._steady_critic = copy.deepcopy(self._critic).requires_grad_(False)
        self._parameters = [*self._agents.parameters(), *self._critic.parameters()]
        self._steady_parameters = [*self.steady_agents.parameters(), *self._steady_critic.parameters()]
        groups = [
            {"params": self._agents.parameters(), "lr": ACTOR_RATE},
            {"params": self._critic.parameters(), "lr": CRITIC_RATE},
        ]
        self._optimizer = torch.optim.Adam(groups, fused=True)

    def update(self, batch: Transitions, bounds: Bounds, actors_too: bool) -> None:
        past, next_past = torch.from_numpy(batch["past"].copy()).permute(1, 2, 0, 3)
        seen, next_seen = torch.from_numpy(batch["observation"].copy()).transpose(0, 1)
        weights, prices, returns = (
            torch.from_numpy(batch[name].copy()) for name in ("weights", "prices", "returns")
        )
        low, high = torch.tensor(np.array([bounds.low, bounds.high], np.float32))

        next_message = self.steady_agents.message(next_past)
        next_weights = within(
            low, high, levels(self.steady_agents.adjustments(next_message, next_seen), next_seen)
        )
        target = returns + DISCOUNT**RETURN_STEPS * self._steady_critic(next_message, next_seen, next_weights)

        message = self._agents.message(past)
        objective: Tensor = ((self._critic(message, seen, weights) - target) ** 2).sum(1).mean()
        objective += DECODER_WEIGHT * ((self._critic.decoder(message) - seen.flatten(1)) ** 2).mean()
        if actors_too:
            adjustments = self._agents.adjustments(message, seen)
            chosen = within(low, high, levels(adjustments, seen))
            # The message may raise Q through the actions, but not by flattering the critic.
            objective -= priced(self._steady_critic(message.detach(), seen, chosen), prices).mean()
            objective += RESTRAINT * (adjustments**2).sum((1, 2)).mean()

        self._optimizer.zero_grad()
        torch.autograd.backward(objective)
        self._optimizer.step()
        with torch.no_grad():
            for steady, latest in zip(self._steady_parameters, self._parameters, strict=True):
                steady.lerp_(latest, TARGET_RATE)
