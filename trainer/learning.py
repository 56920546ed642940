"""PPO with per-job credit: compare choices in forked worlds, then favour the one that cost less."""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from agent_runtime.schema import RANK
from agent_runtime.state import MODEL, THRIFTY
from trainer.credit import COMPARISON, compare_choices
from trainer.forward import frozen_weights
from trainer.network import Network
from trainer.workloads import Rng, Workload, random_workload
from trainer.world import COST, LOSS, play

WORKLOADS_PER_STEP = 32
REPLAY_SIZE = 120_000
BATCH = 768
UPDATES_PER_STEP = 24
LEARNING_RATE = 2.5e-3
FINE_TUNING_RATE = 1.2e-3
WEIGHT_DECAY = 0.02
CLIP = 0.2
# Keeps the gap between two scores in proportion to the evidence for it.
GAP_PENALTY = 0.002
SLOWEST_AVERAGING = 0.003
VALIDATIONS = 10
STEPS_BETWEEN_VALIDATIONS = 25  # At least, or on a slow machine they would take most of the time.
VALIDATION_WORKLOADS = 600
_TRAINING_STREAM, _VALIDATION_STREAM = range(2)


@dataclass(frozen=True)
class Progress:
    """Losses are means over the validation workloads. `best` is the network with the lowest cost so far."""

    step: int
    loss: float | None  # None unless this step was validated.
    best_loss: float
    thrifty_loss: float
    best: Network


class Replay:
    """The latest comparisons."""

    def __init__(self, size: int) -> None:
        self._items = np.zeros(size, COMPARISON)
        self._added = 0

    def add(self, comparisons: NDArray[np.void]) -> None:
        self._items[(self._added + np.arange(len(comparisons))) % len(self._items)] = comparisons
        self._added += len(comparisons)

    def __len__(self) -> int:
        return min(self._added, len(self._items))

    def sample(self, rng: Rng, count: int) -> NDArray[np.void]:
        return self._items.take(rng.integers(len(self), size=count))


def validation_workloads(count: int) -> list[Workload]:
    """The same for every seed, and from a stream that training never draws on."""
    return [random_workload(np.random.default_rng([_VALIDATION_STREAM, number])) for number in range(count)]


def validate(
    pool: ThreadPoolExecutor, workloads: Sequence[Workload], network: Network, policy: int
) -> NDArray[np.float64]:
    """The mean LOSS, COST and WAIT."""
    weights = frozen_weights(network)
    means = list(pool.map(lambda workload: play(workload, weights, policy).mean(axis=0), workloads))
    return np.asarray(np.mean(means, axis=0))


def learn(
    network: Network,
    seed: int,
    share_done: Callable[[int], float],
    make_workload: Callable[[Rng], Workload] = random_workload,
    validation: Sequence[Workload] | None = None,
    threads: int = 2,
    learning_rate: float = LEARNING_RATE,
) -> Iterator[Progress]:
    """Yields after each step, until `share_done(step)` reaches 1. The result does not depend on `threads`."""
    workloads = validation_workloads(VALIDATION_WORKLOADS) if validation is None else validation
    rng = np.random.default_rng(seed)
    replay = Replay(REPLAY_SIZE)
    optimizer = torch.optim.AdamW(network.parameters(), learning_rate, weight_decay=WEIGHT_DECAY, fused=True)
    # The average of recent weights is steadier than the latest, so it is what plays and what is kept.
    average = copy.deepcopy(network).requires_grad_(False)

    def explore(weights: NDArray[np.void], step: int, number: int) -> NDArray[np.void]:
        own = np.random.default_rng([_TRAINING_STREAM, seed, step, number])
        return compare_choices(make_workload(own), weights, int(own.integers(1 << 31)))

    with ThreadPoolExecutor(threads) as pool:
        thrifty_loss = validate(pool, workloads, average, THRIFTY)[LOSS]
        best, best_outcome = copy.deepcopy(average), validate(pool, workloads, average, MODEL)
        updates = validations = 0
        for step in itertools.count(1):
            weights = frozen_weights(average)
            pending = [pool.submit(explore, weights, step, number) for number in range(WORKLOADS_PER_STEP)]
            optimizer.param_groups[0]["lr"] = learning_rate * max(0.03, 1 - share_done(step - 1))
            for _ in range(min(UPDATES_PER_STEP, len(replay) // (BATCH // 4))):
                _update(network, optimizer, replay.sample(rng, BATCH))
                updates += 1
                _move_toward(average, network, max(SLOWEST_AVERAGING, 10 / (10 + updates)))
            for future in pending:
                replay.add(future.result())

            loss, done = None, min(1.0, share_done(step))
            if done == 1 or (int(done * VALIDATIONS) > validations and step % STEPS_BETWEEN_VALIDATIONS == 0):
                validations, outcome = int(done * VALIDATIONS), validate(pool, workloads, average, MODEL)
                loss = outcome[LOSS]
                if outcome[COST] < best_outcome[COST]:
                    best, best_outcome = copy.deepcopy(average), outcome
            yield Progress(step, loss, best_outcome[LOSS], thrifty_loss, best)
            if done == 1:
                return


def _update(network: Network, optimizer: torch.optim.Optimizer, batch: NDArray[np.void]) -> None:
    optimizer.zero_grad()
    torch.autograd.backward(_objective(network, batch))
    torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
    optimizer.step()


def _move_toward(average: Network, network: Network, share: float) -> None:
    for averaged, latest in zip(average.parameters(), network.parameters(), strict=True):
        averaged.lerp_(latest.detach(), share)


def _objective(network: Network, batch: NDArray[np.void]) -> Tensor:
    """PPO's clipped objective over a pair of allowed choices; the clip is on the change of probability."""
    two_jobs = np.flatnonzero(batch["columns"][:, 0] == RANK)
    features = np.concatenate([batch["features"][:, 0], batch["features"][two_jobs, 1]])
    kinds = np.concatenate([batch["kinds"][:, 0], batch["kinds"][two_jobs, 1]])
    scores = network(torch.from_numpy(features), torch.from_numpy(kinds))
    first = np.arange(len(batch))
    second = first.copy()
    second[two_jobs] = len(batch) + np.arange(len(two_jobs))
    columns = torch.tensor(batch["columns"])
    gap = scores[first, columns[:, 0]] - scores[second, columns[:, 1]]
    advantage = torch.tensor(batch["regret"] * batch["weight"])
    shift = torch.sigmoid(gap) - torch.sigmoid(torch.tensor(batch["gap"].copy()))
    gain = torch.minimum(shift * advantage, shift.clamp(-CLIP, CLIP) * advantage)
    return torch.mean(GAP_PENALTY * gap**2 - gain)
