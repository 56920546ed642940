"""The centralised baseline: one double DQN makes every choice, and sees all that the expert sees."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import smooth_l1_loss

from agent_runtime.schema import HOLD, SCORES
from agent_runtime.state import NONE
from trainer.forward import frozen_weights
from trainer.network import Network
from trainer.reproduce.scenarios.choosing import QUESTION
from trainer.reproduce.scenarios.game import Outcome, Player, Questions, next_of_task, watch
from trainer.reproduce.scenarios.physics import Episode
from trainer.reproduce.scenarios.training import BATCH, FORBIDDEN, descend, tensors
from trainer.workloads import Rng

REPLAY = 40_000
REWARD_PER_SECOND = 10.0
FIRST_EPSILON, LAST_EPSILON = 0.1, 0.02
RATE = 5e-3
# The next choice is another task's, so more of its value adds more noise than foresight.
DISCOUNT = 0.3
UPDATES = 20  # In a round, after which the target network catches up.

TRANSITION = np.dtype([("from", QUESTION), ("to", QUESTION), ("reward", np.float32), ("kept", np.float32)])


def transitions(episode: Episode, outcome: Outcome, choices: Questions) -> Questions:
    """A hold leads to the same task's next choice, undiscounted, and costs the wait until then.

    A placement costs the rest of the task's cost, and leads to the next choice that it can affect: that of a
    device in range of the site.
    """
    task, time, held = choices["task"], choices["time"], choices["action"] == HOLD
    count, jobs = len(choices), episode.jobs
    in_range = np.isfinite(episode.usual_seconds)[jobs["origin"][task]]
    upcoming = np.vstack([np.where(in_range, np.arange(count)[:, None], count), [count] * in_range.shape[1]])
    next_in_range = np.minimum.accumulate(upcoming[::-1])[::-1][np.arange(count) + 1, outcome.site[task]]
    following = np.where(held, next_of_task(choices), next_in_range)

    known = (following != NONE) & (following < count)
    following = following.clip(max=count - 1)
    costs = np.where(held, time[following] - time, outcome.loss[task] - (time - jobs["arrival"][task]))
    result = np.zeros(count, TRANSITION)
    result["from"], result["to"] = choices, choices.take(following)
    result["reward"], result["kept"] = -REWARD_PER_SECOND * costs, np.where(held, 1, DISCOUNT)
    return result.compress(known)


class Dqn:
    """The network's scores are the values of holding and of each site."""

    def __init__(self, rng: Rng) -> None:
        self.network = Network()
        self.optimizers = [torch.optim.Adam(self.network.parameters(), RATE, fused=True)]
        self._steady = copy.deepcopy(self.network).requires_grad_(False)
        self._replay, self._stored = np.zeros(REPLAY, TRANSITION), 0
        self._rng = rng

    def player(self, network: Network) -> Player:
        return Player(network=frozen_weights(network))

    def learn_from(self, episode: Episode, progress: float) -> None:
        rng, tasks = self._rng, len(episode.jobs)
        epsilon = max(LAST_EPSILON, FIRST_EPSILON * (1 - 2 * progress))
        noise = 1e6 * rng.random((tasks, SCORES)) * (rng.random((tasks, 1)) < epsilon)
        played = watch(episode, replace(self.player(self.network), noise=noise))
        fresh = transitions(episode, *played)
        self._replay.put(self._stored + np.arange(len(fresh)), fresh, mode="wrap")
        self._stored += len(fresh)
        for _ in range(UPDATES):
            self.update(self._replay.take(rng.integers(min(self._stored, REPLAY), size=BATCH)))
        self._steady.load_state_dict(self.network.state_dict())

    def update(self, batch: Questions) -> None:
        with torch.no_grad():
            features, kinds, allowed, _ = tensors(batch["to"])
            best = self.network(features, kinds).masked_fill(~allowed, FORBIDDEN).argmax(1, keepdim=True)
            reward, kept = (torch.from_numpy(batch[name].copy()) for name in ("reward", "kept"))
            target = reward + kept * self._steady(features, kinds).gather(1, best)[:, 0]
        features, kinds, _, actions = tensors(batch["from"])
        descend(
            self.optimizers[0], smooth_l1_loss(self.network(features, kinds).gather(1, actions)[:, 0], target)
        )
