"""The paper's method: a device's policy learned by adversarial imitation, steered by the flow agents."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import softplus

from agent_runtime.flow_actors import Actors, Floats
from agent_runtime.policy import DEFAULT_MODEL, ModelPolicy
from agent_runtime.schema import SCORES
from agent_runtime.state import NONE
from edgebroker.topology import DEFAULT_SCENARIOS, Topology
from trainer.flow.bounds import Bounds
from trainer.flow.learning import Lessons, learn_flow
from trainer.flow.networks import Agents
from trainer.flow.onnx_part import Controller, with_flow
from trainer.flow.playing import Weights
from trainer.forward import frozen_weights
from trainer.network import Network
from trainer.reproduce.scenarios.choosing import LOCAL_INPUTS, QUESTION
from trainer.reproduce.scenarios.game import EXPERT_PLAYER, Player, Questions, next_of_task, watch
from trainer.reproduce.scenarios.physics import Episode
from trainer.reproduce.scenarios.training import BATCH, FORBIDDEN, descend, tensors
from trainer.workloads import Rng

FLOW_PERIOD = 0.1
# Little momentum, or the two networks chase each other in circles.
BETAS = (0.5, 0.99)
POLICY_RATE, DISCRIMINATOR_RATE = 3e-4, 3e-3
ENTROPY = 0.03
DISCOUNT = 0.9
UPDATES = 12  # Of each network, in a round.


def later_rewards(rewards: Floats, following: NDArray[np.int64], discount: float) -> Floats:
    """For each choice, the discounted rewards of its task's later ones."""
    later = np.zeros_like(rewards)
    for index in np.flatnonzero(following != NONE)[::-1]:
        later[index] = discount * (rewards[following[index]] + later[following[index]])
    return later


class Gail:
    """The discriminator's logit says how much likelier a choice is from the expert, and is the reward.

    Neither network sees more than a device does. All devices share the policy.
    """

    def __init__(self, rng: Rng) -> None:
        self.network, self.discriminator = Network(), Network()
        self.optimizers = [
            torch.optim.Adam(self.network.parameters(), POLICY_RATE, BETAS, fused=True),
            torch.optim.Adam(self.discriminator.parameters(), DISCRIMINATOR_RATE, BETAS, fused=True),
        ]
        self._rng = rng

    def player(self, network: Network) -> Player:
        weights = frozen_weights(network)
        weights["continuous1"][0, LOCAL_INPUTS:-1] = 0
        return Player(network=weights)

    def learn_from(self, episode: Episode, progress: float) -> None:
        # The highest score after Gumbel noise is a draw from the softmax.
        drawing = replace(self.player(self.network), noise=self._rng.gumbel(size=(len(episode.jobs), SCORES)))
        shown, own = watch(episode, EXPERT_PLAYER)[1], watch(episode, drawing)[1]
        shown["features"][..., LOCAL_INPUTS:] = own["features"][..., LOCAL_INPUTS:] = 0
        with torch.no_grad():
            features, kinds, _, actions = tensors(own)
            rewards = self.discriminator(features, kinds).gather(1, actions)[:, 0].numpy()
        later = torch.from_numpy(later_rewards(rewards, next_of_task(own), DISCOUNT))
        for _ in range(UPDATES):
            theirs, mine = (self._rng.integers(len(each), size=BATCH) for each in (shown, own))
            self._update(shown.take(theirs), own.take(mine), later[mine])

    def _update(self, shown: Questions, own: Questions, later: Tensor) -> None:
        features, kinds, allowed, actions = tensors(np.concatenate([shown, own], dtype=QUESTION))
        logits, mine = self.discriminator(features, kinds), slice(len(shown), None)
        judged = logits.gather(1, actions)
        descend(self.optimizers[1], softplus(-judged[: len(shown)]).mean() + softplus(judged[mine]).mean())

        # Every option's reward is known, so only the later rewards' part of the gradient is sampled.
        logs = self.network(features[mine], kinds[mine]).masked_fill(~allowed[mine], FORBIDDEN).log_softmax(1)
        gain = logs.exp() * (logits[mine].detach() - ENTROPY * logs)
        descend(self.optimizers[0], -(gain.sum(1) + later * logs.gather(1, actions[mine])[:, 0]).mean())


def actors_of(controller: Controller, topology: Topology) -> Actors:
    """As the broker would load them, but for the period, which a model's file keeps to a second or more."""
    model = with_flow(DEFAULT_MODEL.read_bytes(), replace(controller, period=1.0), topology)
    actors = ModelPolicy(model, "the flow agents").actors
    assert actors
    actors.part = actors.part.model_copy(update={"period": controller.period})
    return actors


def train_flow_agents(
    policy: Weights, make: Callable[[Rng], Episode], validation: Sequence[Episode], steps: int, seed: int
) -> Actors:
    def export(controller: Controller) -> Actors:
        return actors_of(controller, validation[0].topology)

    agents = len(DEFAULT_SCENARIOS)
    start = Controller(Agents(agents), Bounds.first(agents), FLOW_PERIOD)
    return export(learn_flow(Lessons(policy, make, validation, export), start, steps, seed))
