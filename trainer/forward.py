"""The network's forward pass for the compiled simulator, where a call into torch would cost far more."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from agent_runtime.schema import FEATURES, FIRST_SITE, KINDS, SCORES
from agent_runtime.state import State
from trainer.compiling import dense_relu, inner
from trainer.network import CATEGORICAL, CONTINUOUS, JOB_HIDDEN, JOINT, Network

# A layer's last row is its bias.
_LAYERS = {
    "continuous1": (FEATURES + 1, CONTINUOUS),
    "continuous2": (CONTINUOUS + 1, CONTINUOUS),
    "adaptation": (JOINT + 1, JOINT),
    "job1": (JOINT + 1, JOB_HIDDEN),
    "job2": (JOB_HIDDEN + 1, 2),
    "site": (JOINT + 1, 1),
}
_SCRATCH = dict.fromkeys(("inputs", "hidden", "joint", "pooled"), (JOINT,))
WEIGHTS = np.dtype(
    [
        (name, np.float32, shape)
        for name, shape in (_SCRATCH | _LAYERS | {"kinds": (KINDS, CATEGORICAL)}).items()
    ]
)


def frozen_weights(network: Network) -> NDArray[np.void]:
    """One record. It holds scratch space too, so each thread needs its own copy."""
    weights = np.zeros(1, WEIGHTS)
    with torch.no_grad():
        weights["kinds"] = network.kind_table().numpy()
        for name in _LAYERS:
            layer = getattr(network, name)
            weights[name] = torch.vstack([layer.weight.T, layer.bias]).numpy()
    return weights


@inner
def answer(state: State, net: Any) -> None:
    """Scores the jobs that the engine asked about."""
    for row in range(state.asked):
        turn = state.asked_turn + row
        for unit in range(JOINT):
            net.pooled[unit] = 0
        for option in range(state.turns[turn].options):
            for column in range(FEATURES):
                value = state.features[row, option, column]
                net.inputs[column] = value / (np.float32(1) + abs(value))
            dense_relu(net.inputs, net.continuous1, net.hidden)
            dense_relu(net.hidden, net.continuous2, net.joint)
            kind = state.kinds[row, option]
            for unit in range(CATEGORICAL):
                net.joint[CONTINUOUS + unit] = net.kinds[kind, unit]
            dense_relu(net.joint, net.adaptation, net.hidden)
            for unit in range(JOINT):
                net.hidden[unit] += net.joint[unit]
                net.pooled[unit] = max(net.pooled[unit], net.hidden[unit])
            state.scores[turn * SCORES + FIRST_SITE + option] = _output(net.hidden, net.site, 0)
        dense_relu(net.pooled, net.job1, net.hidden)
        for column in range(FIRST_SITE):
            state.scores[turn * SCORES + column] = _output(net.hidden, net.job2, column)


@inner
def _output(inputs: Any, layer: Any, column: int) -> Any:
    units = len(layer) - 1
    even, odd = layer[units, column], np.float32(0)
    for unit in range(0, units, 2):
        even += inputs[unit] * layer[unit, column]
        odd += inputs[unit + 1] * layer[unit + 1, column]
    return even + odd
