"""The shared message, the private actors and the central critic."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from agent_runtime.flow_actors import OBSERVED
from agent_runtime.flow_observation import PRICE_COLUMN, USUAL_WEIGHT
from agent_runtime.state import TOLERANCES

MEMORY = 8  # For each direction.
MESSAGE = 2 * MEMORY
HIDDEN = 32
CRITIC_HIDDEN = 64
FIRST_GAIN = 2.0


class Agents(nn.Module):
    """An actor's logit is an offset plus a positive gain times its price, so more price means more weight.

    Untrained, the offsets are 0 and the gains are equal. Each actor is one slice of the stacked layers.
    """

    def __init__(self, count: int, messages: bool = True) -> None:
        super().__init__()
        self.messages = messages
        self.lstm = nn.LSTM(count * (OBSERVED + TOLERANCES), MEMORY, bidirectional=True)
        sizes = (MESSAGE + OBSERVED, HIDDEN, HIDDEN, 2 * TOLERANCES)
        self.weights = nn.ParameterList(
            torch.randn(count, inputs, outputs) * (1.0 if outputs == HIDDEN else 0.0) / inputs**0.5
            for inputs, outputs in pairwise(sizes)
        )
        self.biases = nn.ParameterList(torch.zeros(count, 1, outputs) for outputs in sizes[1:])

    def message(self, past: Tensor) -> Tensor:
        """From [steps, batch, everyone's observations and actions] to [batch, MESSAGE]."""
        if not self.messages:
            return past.new_zeros(past.shape[1], MESSAGE)
        last: Tensor = self.lstm(past)[1][0]
        return last.transpose(0, 1).flatten(1)

    def adjustments(self, message: Tensor, observation: Tensor) -> Tensor:
        """[batch, agents, offsets then logarithms of gains]"""
        value = torch.cat([message.expand(observation.shape[1], -1, -1), observation.transpose(0, 1)], dim=2)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            value = torch.baddbmm(bias, value.relu() if layer else value, weight)
        return value.transpose(0, 1)

    def forward(self, past: Tensor, observation: Tensor) -> Tensor:
        return levels(self.adjustments(self.message(past), observation), observation)


def levels(adjustments: Tensor, observation: Tensor) -> Tensor:
    offset, gain = adjustments.chunk(2, dim=2)
    return torch.sigmoid(offset + FIRST_GAIN * gain.exp() * observation[..., PRICE_COLUMN:])


class Critic(nn.Module):
    """Values each part of the reward apart: the loss saved, then each scenario's share gained.

    Their sum at the prices of the moment is Q, so what it has learned stays true when a price moves.
    """

    def __init__(self, agents: int) -> None:
        super().__init__()
        self.values = nn.Sequential(
            nn.Linear(MESSAGE + agents * (OBSERVED + TOLERANCES), CRITIC_HIDDEN),
            nn.ReLU(),
            nn.Linear(CRITIC_HIDDEN, CRITIC_HIDDEN),
            nn.ReLU(),
            nn.Linear(CRITIC_HIDDEN, 1 + agents),
        )
        # Recovers the next observation from the message, which gives the message something to say early on.
        self.decoder = nn.Linear(MESSAGE, agents * OBSERVED)

    def forward(self, message: Tensor, observation: Tensor, weights: Tensor) -> Tensor:
        inputs = [message, observation.flatten(1), weights.flatten(1) / USUAL_WEIGHT]
        values: Tensor = self.values(torch.cat(inputs, dim=1))
        return values


def priced(values: Tensor, prices: Tensor) -> Tensor:
    return values[:, 0] + (values[:, 1:] * prices).sum(1)
