"""The warm start: a new network first learns to act much as `thrifty` does."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from agent_runtime.observation import DUE, LATE, QOS_LOST, SIZE
from agent_runtime.schema import FIRST_SITE, PADDING
from trainer.environment import PlacementEnv
from trainer.network import Network

EXAMPLES = 10_000
STEPS_PER_EPISODE = 150
UPDATES = 400


def teacher_scores(features: NDArray[np.float32], kinds: NDArray[np.int32]) -> NDArray[np.float32]:
    """Critical, timely and small jobs first; the best QoS, farthest first; hold rather than lose QoS."""
    tolerance, tier = np.divmod((kinds - 1) // 2, 3)
    job = features[:, 0]
    rank = 0.5 * tolerance[:, 0] - job[:, LATE] - 0.2 * np.tanh(job[:, SIZE])
    sites = 0.75 * features[..., QOS_LOST] + 0.2 * tier
    return np.column_stack([rank, -0.5 - 4 * job[:, DUE], sites]).astype(np.float32)


def imitate(network: Network, seed: int) -> None:
    features, kinds = watch_teacher(seed)
    targets = torch.from_numpy(teacher_scores(features, kinds))
    inputs = torch.from_numpy(features), torch.from_numpy(kinds)
    counts = torch.cat([torch.ones(len(kinds), FIRST_SITE), inputs[1] != PADDING], dim=1)
    optimizer = torch.optim.Adam(network.parameters(), 5e-3)
    for _ in range(UPDATES):
        batch = torch.randint(len(kinds), (256,))
        errors = network(inputs[0][batch], inputs[1][batch]) - targets[batch]
        optimizer.zero_grad()
        torch.autograd.backward((errors**2 * counts[batch]).mean())
        optimizer.step()


def watch_teacher(seed: int) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    environment = PlacementEnv()
    observation, _ = environment.reset(seed=seed)
    features: list[Any] = []
    kinds: list[Any] = []
    while len(kinds) < EXAMPLES:
        for _ in range(STEPS_PER_EPISODE):
            asked = observation["kinds"][:, 0] != PADDING
            features.extend(observation["features"][asked])
            kinds.extend(observation["kinds"][asked])
            observation, _, ended, _, _ = environment.step(teacher_scores(**observation))
            if ended:
                break
        observation, _ = environment.reset()
    return np.array(features), np.array(kinds)
