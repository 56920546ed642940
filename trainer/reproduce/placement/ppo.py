"""PPO with the defaults of Stable-Baselines3. Only rows that hold a job count toward a probability."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent_runtime.padded import ACTIONS, JOBS, SIZE
from edgebroker.topology import Topology
from trainer.reproduce.placement.episodes import CUT_OFF, Episodes
from trainer.reproduce.placement.layers import Floats, Parameter, kernel
from trainer.reproduce.placement.networks import Network
from trainer.reproduce.placement.setups import Source
from trainer.workloads import Rng

ROLLOUT = 2048
AT_ONCE = 16
BATCH = 64
EPOCHS = 10
LEARNING_RATE = 3e-4
DISCOUNT = 0.99
GAE_LAMBDA = 0.95
CLIP = 0.2
VALUE_WEIGHT = 0.5
MAX_GRADIENT_NORM = 0.5
MOMENTUM, VARIANCE_MOMENTUM, EPSILON = 0.9, 0.999, 1e-5

STEP = np.dtype(
    [(name, np.float32) for name in ("log_probability", "value", "advantage")]
    + [("shown", np.int32), ("action", np.int8, (JOBS,))],
    align=True,
)


def learn(network: Network, topology: Topology, source: Source, rng: Rng) -> Iterator[list[float]]:
    """After each ROLLOUT steps, yields the rewards of the episodes that ended in them."""
    episodes, optimiser = Episodes(topology, AT_ONCE), Adam(network.parameters)
    for number in range(AT_ONCE):
        episodes.start(number, source(rng))
    while True:
        observations, steps, totals = _collect(network, episodes, source, rng)
        for _ in range(EPOCHS):
            order = rng.permutation(ROLLOUT)
            batches = steps.take(order).reshape(-1, BATCH)
            widths = batches["shown"].max(axis=1, initial=1).tolist()
            for chosen, batch, rows in zip(order.reshape(-1, BATCH), batches, widths, strict=True):
                logits, values = network(observations.take(chosen, axis=0), rows, dropout=rng)
                network.back(*loss_gradients(logits, values, batch))
                optimiser.step()
        yield totals


def act(network: Network, episodes: Episodes, steps: NDArray[np.void], rng: Rng) -> Floats:
    """Samples an action for each episode, notes it in `steps`, plays it, and returns the rewards."""
    rows = int(episodes.shown.max(initial=1))
    logits, values = network(episodes.observations, rows)
    _sample(logits, values, episodes.shown, rng.random((len(steps), rows)), steps)
    return episodes.step(steps["action"].copy())


def _collect(
    network: Network, episodes: Episodes, source: Source, rng: Rng
) -> tuple[Floats, NDArray[np.void], list[float]]:
    def values_now() -> Floats:
        return network(episodes.observations, int(episodes.shown.max(initial=1)))[1][:, 0]

    shape = (ROLLOUT // AT_ONCE, AT_ONCE)
    observations, steps = np.empty((*shape, SIZE), np.float32), np.zeros(shape, STEP)
    rewards, goes_on, totals = np.empty(shape, np.float32), np.ones(shape, np.float32), []
    for time in range(len(steps)):
        observations[time] = episodes.observations
        rewards[time] = act(network, episodes, steps[time], rng)
        for number in episodes.status.nonzero()[0].tolist():
            if episodes.status[number] == CUT_OFF:  # A time limit is no end state.
                rewards[time, number] += DISCOUNT * values_now()[number]
            goes_on[time, number] = 0
            totals.append(episodes.outcome(number)[0].reward)
            episodes.start(number, source(rng))
    steps["advantage"] = advantages(rewards, np.vstack([steps["value"], values_now()]), goes_on)
    return observations.reshape(ROLLOUT, SIZE), steps.ravel(), totals


def advantages(rewards: Floats, values: Floats, goes_on: Floats) -> Floats:
    """Generalised advantage estimation. `values` has one more row, for the state after the last."""
    result = rewards + DISCOUNT * goes_on * values[1:] - values[:-1]
    for time in reversed(range(len(result) - 1)):
        result[time] += DISCOUNT * GAE_LAMBDA * goes_on[time] * result[time + 1]
    return result


@kernel
def _softmax(logits: Any, sample: int, row: int) -> None:
    first, top, total = row * ACTIONS, logits[sample, row * ACTIONS], np.float32(0)
    for column in range(first, first + ACTIONS):
        top = max(top, logits[sample, column])
    for column in range(first, first + ACTIONS):
        logits[sample, column] = math.exp(max(logits[sample, column] - top, np.float32(-40)))
        total += logits[sample, column]
    for column in range(first, first + ACTIONS):
        logits[sample, column] /= total


@kernel
def _sample(logits: Any, values: Any, shown: Any, draws: Any, steps: Any) -> None:
    for sample in range(len(steps)):
        step = steps[sample]
        step.value, step.shown, step.log_probability = values[sample, 0], shown[sample], 0
        for row in range(step.shown):
            _softmax(logits, sample, row)
            action, left = 0, draws[sample, row] - logits[sample, row * ACTIONS]
            while left > 0 and action < ACTIONS - 1:
                action += 1
                left -= logits[sample, row * ACTIONS + action]
            step.action[row] = action
            step.log_probability += math.log(logits[sample, row * ACTIONS + action])


@kernel
def loss_gradients(logits: Any, values: Any, steps: Any) -> tuple[Floats, Floats]:
    """Of the clipped objective and the critic's squared error, by logits and by values. Overwrites both."""
    count, mean, variance = len(steps), 0.0, 0.0
    for step in steps:
        mean += step.advantage / count
    for step in steps:
        variance += (step.advantage - mean) ** 2 / (count - 1)
    for sample in range(count):
        step = steps[sample]
        values[sample, 0] = 2 * VALUE_WEIGHT * (values[sample, 0] - step.value - step.advantage) / count
        log_ratio = -step.log_probability
        for row in range(step.shown):
            _softmax(logits, sample, row)
            log_ratio += math.log(logits[sample, row * ACTIONS + step.action[row]])
            logits[sample, row * ACTIONS + step.action[row]] -= 1
        ratio, advantage = math.exp(log_ratio), (step.advantage - mean) / (math.sqrt(variance) + 1e-8)
        clipped = ratio > 1 + CLIP if advantage > 0 else ratio < 1 - CLIP
        weight = np.float32(0 if clipped else ratio * advantage / count)
        for column in range(logits.shape[1]):
            logits[sample, column] *= weight * np.float32(column < step.shown * ACTIONS)
    return logits, values


class Adam:
    def __init__(self, parameters: Parameter) -> None:
        self._parameters, self._steps = parameters, 0
        self._mean, self._variance = np.zeros_like(parameters.value), np.zeros_like(parameters.value)

    def step(self) -> None:
        """Clips the gradient's norm, applies it and sets it to zero."""
        self._steps += 1
        _adam(self._parameters.value, self._parameters.gradient, self._mean, self._variance, self._steps)


@kernel
def _adam(values: Any, gradient: Any, mean: Any, variance: Any, steps: int) -> None:
    single = np.float32
    squares = single(0)
    for index in range(len(gradient)):
        squares += gradient[index] * gradient[index]
    scale = single(min(1.0, MAX_GRADIENT_NORM / (math.sqrt(squares) + 1e-6)))
    rate = single(LEARNING_RATE / (1 - MOMENTUM**steps))
    unbias = single(1 / (1 - VARIANCE_MOMENTUM**steps))
    for index in range(len(values)):
        slope = scale * gradient[index]
        first = mean[index] + single(1 - MOMENTUM) * (slope - mean[index])
        second = variance[index] + single(1 - VARIANCE_MOMENTUM) * (slope * slope - variance[index])
        # Left to fade, these would become denormal numbers, which are slow.
        first, second = first * single(abs(first) > single(1e-20)), max(second, single(1e-30))
        mean[index], variance[index], gradient[index] = first, second, 0
        values[index] -= rate * first / (math.sqrt(second * unbias) + single(EPSILON))
