"""What the two learners share: batches of questions, the training loop, and when it has converged."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from trainer.network import Network
from trainer.reproduce.scenarios.game import Player, Questions, measures, play
from trainer.reproduce.scenarios.physics import Episode

BATCH = 128
FORBIDDEN = -1e9
CHECKS = 24
# A learner has converged at its first check within this share of its lowest cost.
CONVERGED_WITHIN = 0.02
# The learning rate falls in a straight line to this share of its first value.
LAST_RATE = 0.1
# What is checked and kept is an average of the weights over about this share of the rounds so far.
AVERAGED = 0.15


class Learner(Protocol):
    network: Network
    optimizers: list[torch.optim.Adam]

    def learn_from(self, episode: Episode, progress: float) -> None:
        """`progress` goes from 0 to 1 over the whole training."""

    def player(self, network: Network) -> Player:
        """With no exploration."""


@dataclass(frozen=True)
class Trained:
    """At each check: the CPU seconds of learning so far, and the validation cost. `player` had the lowest."""

    player: Player
    seconds: list[float]
    costs: list[float]

    def seconds_to_converge(self) -> float:
        near_best = np.array(self.costs) <= (1 + CONVERGED_WITHIN) * min(self.costs)
        return self.seconds[near_best.argmax()]


def train(
    learner: Learner, next_episode: Callable[[], Episode], rounds: int, validation: Sequence[Episode]
) -> Trained:
    """One episode a round. Checks are closer early on, where the cost moves most."""
    checks = np.ceil(rounds * np.linspace(0, 1, CHECKS + 1) ** 2)
    schedules = [
        torch.optim.lr_scheduler.LinearLR(optimizer, 1, LAST_RATE, rounds) for optimizer in learner.optimizers
    ]
    average = copy.deepcopy(learner.network)
    players, seconds, costs, spent = [], [], [], 0.0
    for number in range(1, rounds + 1):
        started = time.process_time()
        learner.learn_from(next_episode(), number / rounds)
        _follow(average, learner.network, min(1, 1 / (AVERAGED * number)))
        spent += time.process_time() - started
        for schedule in schedules:
            schedule.step()
        if number in checks:
            players.append(learner.player(average))
            seconds.append(spent)
            costs.append(measures([play(episode, players[-1]) for episode in validation])["cost"])
    return Trained(players[np.argmin(costs)], seconds, costs)


def tensors(questions: Questions) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Their features, kinds, allowed scores, and actions as a column."""
    features, kinds, allowed, actions = (
        torch.from_numpy(questions[name].copy()) for name in ("features", "kinds", "allowed", "action")
    )
    return features, kinds, allowed.bool(), actions[:, None]


def _follow(steady: Network, latest: Network, rate: float) -> None:
    with torch.no_grad():
        for average, weights in zip(steady.parameters(), latest.parameters(), strict=True):
            average.lerp_(weights, rate)


def descend(optimizer: torch.optim.Adam, objective: Tensor) -> None:
    optimizer.zero_grad()
    torch.autograd.backward(objective)
    optimizer.step()
