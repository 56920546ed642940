"""PPO-Base and PPO-X. Both leave out the rows past the longest queue of a batch, which hold only zeros."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from agent_runtime.padded import ACTIONS, FIRST_JOB, HOST_FIELDS, HOSTS, JOB_FIELDS, JOBS, SITES, SIZE
from trainer.reproduce.placement.layers import (
    LINEAR,
    RELU,
    TANH,
    Dense,
    Embedding,
    Floats,
    Parameter,
    flatten,
    orthogonal,
    xavier,
)
from trainer.workloads import Rng

HIDDEN = 64
BRANCH = 32
EMBEDDING = 4
DROPOUT = 0.1

# Raw, the free cores of 16 cloud hosts would saturate a tanh.
SCALE = np.reciprocal(np.array([6, 3, 32] * HOSTS + [8, 2, 2, 4] * JOBS, np.float32))
# Free cores, then each job's cores and time until due.
CONTINUOUS = np.flatnonzero([0, 0, 1] * HOSTS + [1, 0, 0, 1] * JOBS)


class Network:
    """An actor and a critic as Stable-Baselines3 makes them: two tanh layers each."""

    def __init__(
        self,
        inputs: int,
        weight: Callable[[int, int, float], NDArray[np.float64]],
        extractor: list[Parameter],
    ) -> None:
        def tower(outputs: int, gain: float) -> list[Dense]:
            hidden = [Dense(weight(size, HIDDEN, 2**0.5), TANH) for size in (inputs, HIDDEN)]
            return [*hidden, Dense(weight(HIDDEN, outputs, gain), LINEAR)]

        self.actor, self.critic = tower(JOBS * ACTIONS, 0.01), tower(1, 1.0)
        self.parameters = flatten([*extractor, *_parameters(*self.actor, *self.critic)])

    def __call__(self, observations: Floats, rows: int, dropout: Rng | None = None) -> tuple[Floats, Floats]:
        """Logits [batch, rows x ACTIONS] and values [batch, 1], for observations of one fleet."""
        features = self._extract(observations, rows, dropout)
        (actor1, actor2, actor3), (critic1, critic2, critic3) = self.actor, self.critic
        return actor3(actor2(actor1(features)), rows * ACTIONS), critic3(critic2(critic1(features)))

    def back(self, logits: Floats, values: Floats) -> None:
        """Takes the gradients of the last outputs. `parameters.gradient` must be zero."""
        (_, actor2, actor3), (_, critic2, critic3) = self.actor, self.critic
        self._back_from_towers(
            actor2.back_to_inputs(actor3.back_to_inputs(logits)),
            critic2.back_to_inputs(critic3.back_to_inputs(values)),
        )

    def _extract(self, observations: Floats, rows: int, dropout: Rng | None) -> Floats:
        raise NotImplementedError

    def _back_from_towers(self, actor: Floats, critic: Floats) -> None:
        raise NotImplementedError


def _parameters(*layers: Dense) -> list[Parameter]:
    return [parameter for layer in layers for parameter in (layer.weight, layer.bias)]


class Base(Network):
    def __init__(self, rng: Rng) -> None:
        super().__init__(SIZE, partial(orthogonal, rng), [])

    def _extract(self, observations: Floats, rows: int, dropout: Rng | None) -> Floats:
        used = FIRST_JOB + rows * JOB_FIELDS
        return observations[:, :used] * SCALE[:used]

    def _back_from_towers(self, actor: Floats, critic: Floats) -> None:
        self.actor[0].back(actor)
        self.critic[0].back(critic)


class Extended(Network):
    """Embedded categories and continuous inputs pass through an MLP each, then a residual layer."""

    def __init__(self, rng: Rng) -> None:
        def tables() -> NDArray[np.float64]:
            return np.stack([xavier(rng, 1 + SITES, EMBEDDING) for _ in range(2)])

        self.host_embedding, self.job_embedding = Embedding(tables(), 0), Embedding(tables(), 1)
        # One layer in two parts: the hosts' categories are the same throughout a batch, so theirs runs once.
        hosts, jobs = np.split(xavier(rng, (HOSTS + JOBS) * 2 * EMBEDDING, HIDDEN), [HOSTS * 2 * EMBEDDING])
        self.host_weight, self.categorical1 = Parameter(hosts), Dense(jobs, RELU)
        self.continuous1 = Dense(xavier(rng, len(CONTINUOUS), HIDDEN), RELU)
        self.categorical2, self.continuous2 = (Dense(xavier(rng, HIDDEN, BRANCH), RELU) for _ in range(2))
        self.adaptation = Dense(xavier(rng, 2 * BRANCH, 2 * BRANCH), RELU)
        layers = self.categorical1, self.categorical2, self.continuous1, self.continuous2, self.adaptation
        super().__init__(
            2 * BRANCH,
            lambda inputs, outputs, _gain: xavier(rng, inputs, outputs),
            [*_parameters(*layers), self.host_weight, self.host_embedding.tables, self.job_embedding.tables],
        )

    def _extract(self, observations: Floats, rows: int, dropout: Rng | None) -> Floats:
        self._hosts = self.host_embedding(observations[:1, :FIRST_JOB].reshape(1, HOSTS, HOST_FIELDS))[0]
        jobs = observations[:, FIRST_JOB : FIRST_JOB + rows * JOB_FIELDS].reshape(-1, rows, JOB_FIELDS)
        offset = self._hosts @ self.host_weight.value + self.categorical1.bias.value
        categorical = self.categorical1(self.job_embedding(np.ascontiguousarray(jobs)), offset=offset)
        columns = CONTINUOUS[: HOSTS + 2 * rows]
        continuous = self.continuous1(observations.take(columns, axis=1) * SCALE[columns])
        if dropout is not None:
            self.kept = dropout_masks(dropout, len(observations))
            categorical, continuous = categorical * self.kept[0], continuous * self.kept[1]
        joint = np.concatenate([self.categorical2(categorical), self.continuous2(continuous)], axis=1)
        return joint + self.adaptation(joint)

    def _back_from_towers(self, actor: Floats, critic: Floats) -> None:
        joint = self.actor[0].back_to_inputs(actor) + self.critic[0].back_to_inputs(critic)
        joint += self.adaptation.back_to_inputs(joint.copy())
        self.continuous1.back(self.continuous2.back_to_inputs(joint[:, BRANCH:].copy()) * self.kept[1])
        categorical = self.categorical2.back_to_inputs(joint[:, :BRANCH].copy()) * self.kept[0]
        self.job_embedding.back(self.categorical1.back_to_inputs(categorical))
        offset = self.categorical1.bias.gradient
        np.dot(self._hosts[:, None], offset[None], out=self.host_weight.gradient)
        self.host_embedding.back(self.host_weight.value @ offset)


def dropout_masks(rng: Rng, batch: int) -> Floats:
    draws = rng.bit_generator.random_raw(2 * batch * HIDDEN // 4).view(np.uint16).reshape(2, batch, HIDDEN)
    return np.asarray((draws >= int(DROPOUT * 2**16)) * np.float32(1 / (1 - DROPOUT)))


AGENTS: dict[str, Callable[[Rng], Network]] = {"PPO-Base": Base, "PPO-X": Extended}
