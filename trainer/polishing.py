"""Evolution strategies on the output layers: slower than PPO, but they judge whole workloads.

PPO's credit stops at a horizon and weighs one choice at a time, which leaves a little on the table.
"""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from agent_runtime.schema import HOLD, PADDING, RANK
from agent_runtime.state import MODEL, THRIFTY
from trainer import learning
from trainer.forward import frozen_weights
from trainer.imitation import watch_teacher
from trainer.learning import Progress
from trainer.network import JOB_HIDDEN, JOINT, Network
from trainer.workloads import Rng, Workload, random_workload
from trainer.world import COST, LOSS, new_world, run

WORKLOADS_PER_STEP = 32
PAIRS_PER_WORKLOAD = 6
MAX_JOBS = 600
STEP_SIZE = 2.0
# How far one trial moves each kind of score.
SITE_NOISE, HOLD_NOISE, RANK_NOISE = 0.5, 0.5, 1.0
VALIDATIONS = 2
_STREAM = 4

Vector = NDArray[np.float64]


def _generic_workload(rng: Rng) -> Workload:
    """Cut short, a workload also shows how to act when a rush starts and ends."""
    workload = random_workload(rng)
    count = min(MAX_JOBS, int(len(workload.jobs) * rng.uniform(0.2, 0.8)))
    return replace(workload, jobs=workload.jobs[:count])


def polish(
    network: Network,
    seed: int,
    share_done: Callable[[int], float],
    threads: int,
    make_workload: Callable[[Rng], Workload] = _generic_workload,
    validation: Sequence[Workload] | None = None,
) -> Iterator[Progress]:
    """Yields after each step, as `learning.learn` does."""
    workloads = (
        learning.validation_workloads(learning.VALIDATION_WORKLOADS) if validation is None else validation
    )
    directions = _directions(network, seed)
    with ThreadPoolExecutor(threads) as pool:
        thrifty_loss = learning.validate(pool, workloads, network, THRIFTY)[LOSS]
        best, best_outcome = copy.deepcopy(network), learning.validate(pool, workloads, network, MODEL)
        validations = 0
        for step in itertools.count(1):
            rngs = (
                np.random.default_rng([_STREAM, seed, step, number]) for number in range(WORKLOADS_PER_STEP)
            )
            slopes = list(pool.map(partial(_slope, frozen_weights(network), directions, make_workload), rngs))
            step_size = STEP_SIZE * max(0.03, 1 - share_done(step - 1))
            _shift_outputs(network, -step_size * np.mean(slopes, axis=0) @ directions)

            loss, done = None, min(1.0, share_done(step))
            if int(done * VALIDATIONS) > validations:
                validations = int(done * VALIDATIONS)
                outcome = learning.validate(pool, workloads, network, MODEL)
                loss = outcome[LOSS]
                if outcome[COST] < best_outcome[COST]:
                    best, best_outcome = copy.deepcopy(network), outcome
            yield Progress(step, loss, best_outcome[LOSS], thrifty_loss, best)
            if done == 1:
                return


def _directions(network: Network, seed: int) -> Vector:
    """Rows of changes to the output layers, whose effects on the scores are unrelated and equally large."""
    features, kinds = map(torch.from_numpy, watch_teacher(seed))
    seen: list[torch.Tensor] = []
    probe = copy.deepcopy(network).requires_grad_(False)
    for layer in (probe.job2, probe.site):
        layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    probe(features, kinds)
    job, site = _whitened(seen[0].numpy()), _whitened(seen[1][kinds != PADDING].numpy())
    job_noise = np.zeros(2)
    job_noise[[RANK, HOLD]] = RANK_NOISE, HOLD_NOISE
    blocks = torch.from_numpy(SITE_NOISE * site), torch.from_numpy(np.kron(job, np.diag(job_noise)))
    return np.asarray(torch.block_diag(*blocks))  # type: ignore[no-untyped-call]


def _whitened(activations: NDArray[np.float32]) -> Vector:
    inputs = np.column_stack([activations, np.ones(len(activations))])
    powers, axes = np.linalg.eigh(inputs.T @ inputs / len(inputs))
    alive = powers > 1e-3 * powers.mean()
    # Faint directions get a smaller share: they mostly stand for rare states.
    scales = 1 / np.sqrt(powers[alive] + 0.05 * powers.mean())
    return np.asarray((axes[:, alive] * scales).T / np.sqrt(powers[alive] @ scales**2))


def _as_layers(change: Vector) -> tuple[Vector, Vector]:
    """For `site` and `job2`, each with its bias as the last row."""
    return change[: JOINT + 1].reshape(JOINT + 1, 1), change[JOINT + 1 :].reshape(JOB_HIDDEN + 1, 2)


def _shift_outputs(network: Network, change: Vector) -> None:
    for layer, shift in zip((network.site, network.job2), _as_layers(change), strict=True):
        layer.weight.data += torch.from_numpy(shift[:-1].T).float()
        layer.bias.data += torch.from_numpy(shift[-1]).float()


def _slope(
    weights: NDArray[np.void], directions: Vector, make_workload: Callable[[Rng], Workload], rng: Rng
) -> Vector:
    """How the cost of one workload rises along each direction, from trials in mirrored pairs."""
    workload = make_workload(rng)
    start = new_world(workload)
    worlds, outcomes = np.empty_like(start), np.zeros((len(workload.jobs), 3))

    def cost(change: Vector) -> float:
        trial = weights.copy()
        site, job = _as_layers(change)
        trial["site"] += site
        trial["job2"] += job
        worlds.view(np.uint8)[:] = start.view(np.uint8)
        run(worlds, workload.jobs, workload.changes, trial, outcomes, False)
        return float(outcomes[:, COST].mean())

    noise = rng.normal(size=(PAIRS_PER_WORKLOAD, len(directions)))
    rises = np.array([cost(change) - cost(-change) for change in noise @ directions])
    return np.asarray(rises @ noise / len(rises) / (0.01 + np.sqrt(np.mean(rises**2))))
