"""Layers that work out their own gradients. At PPO's batch of 64, autograd costs several times the sums.

Each remembers its last input. `back` takes the gradient of its last output, and stores that of its weights.
"""

from collections.abc import Sequence
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

from trainer.compiling import Function
from trainer.workloads import Rng

Floats = NDArray[np.float32]
LINEAR, TANH, RELU = range(3)


def kernel(function: Function) -> Function:
    """Compiled, with sums in any order so that they are vectorised."""
    return cast(Function, numba.njit(cache=True, error_model="numpy", fastmath=True)(function))


class Parameter:
    def __init__(self, value: NDArray[Any]) -> None:
        self.value: Floats = value.astype(np.float32)
        self.gradient = np.zeros_like(self.value)


def flatten(parameters: Sequence[Parameter]) -> Parameter:
    """Makes each a view of one vector, so that the optimiser takes them all in one pass."""
    whole = Parameter(np.concatenate([parameter.value.ravel() for parameter in parameters]))
    start = 0
    for parameter in parameters:
        span, shape = slice(start, start + parameter.value.size), parameter.value.shape
        parameter.value = whole.value[span].reshape(shape)
        parameter.gradient = whole.gradient[span].reshape(shape)
        start = span.stop
    return whole


def xavier(rng: Rng, inputs: int, outputs: int) -> NDArray[np.float64]:
    return np.asarray(np.sqrt(6 / (inputs + outputs)) * rng.uniform(-1, 1, (inputs, outputs)))


def orthogonal(rng: Rng, inputs: int, outputs: int, gain: float) -> NDArray[np.float64]:
    left, _, right = np.linalg.svd(rng.standard_normal((inputs, outputs)), full_matrices=False)
    return np.asarray(gain * left @ right)


class Dense:
    """Inputs left off the end count as zeros, and outputs left off are not computed."""

    def __init__(self, weight: NDArray[np.float64], activation: int) -> None:
        self.weight, self.bias = Parameter(weight), Parameter(np.zeros(weight.shape[1]))
        self.activation = activation

    def __call__(self, inputs: Floats, outputs: int | None = None, offset: Floats | None = None) -> Floats:
        """`offset` stands in for the bias, and must include it."""
        self._inputs, self._weight = inputs, self.weight.value[: inputs.shape[1], :outputs]
        result = self._outputs = inputs @ self._weight
        _add_bias(result, self.bias.value if offset is None else offset, self.activation)
        return np.tanh(result, out=result) if self.activation == TANH else result

    def back(self, gradient: Floats) -> None:
        """Overwrites `gradient` with that before the activation."""
        _through_activation(gradient, self._outputs, self.activation, self.bias.gradient)
        inputs, outputs = self._weight.shape
        np.matmul(self._inputs.T, gradient, out=self.weight.gradient[:inputs, :outputs])

    def back_to_inputs(self, gradient: Floats) -> Floats:
        self.back(gradient)
        return gradient @ self._weight.T


@kernel
def _add_bias(values: Any, bias: Any, activation: int) -> None:
    least = np.float32(0 if activation == RELU else -1e30)
    for row in range(len(values)):
        for unit in range(values.shape[1]):
            values[row, unit] = max(values[row, unit] + bias[unit], least)


@kernel
def _through_activation(gradient: Any, outputs: Any, activation: int, bias_gradient: Any) -> None:
    for row in range(len(gradient)):
        for unit in range(gradient.shape[1]):
            output, value = outputs[row, unit], gradient[row, unit]
            if activation == TANH:
                value *= np.float32(1) - output * output
            elif activation == RELU:
                value *= np.float32(output > 0)
            gradient[row, unit] = value
            bias_gradient[unit] += value


class Embedding:
    """For rows with two categories side by side. Each has its own table, and category 0 is all zeros."""

    def __init__(self, tables: NDArray[np.float64], first_field: int) -> None:
        self.tables, self.first_field = Parameter(tables), first_field
        self.tables.value[:, 0] = 0

    def __call__(self, rows: Floats) -> Floats:
        """From [batch, rows, fields] to [batch, rows x 2 x width]."""
        self._rows = rows
        vectors = np.zeros((*rows.shape[:2], 2, self.tables.value.shape[2]), np.float32)
        _look_up(rows, self.first_field, self.tables.value, vectors, False)
        return vectors.reshape(len(rows), -1)

    def back(self, gradient: Floats) -> None:
        vectors = gradient.reshape(*self._rows.shape[:2], 2, -1)
        _look_up(self._rows, self.first_field, self.tables.gradient, vectors, True)


@kernel
def _look_up(rows: Any, first_field: int, tables: Any, vectors: Any, backward: bool) -> None:
    for sample in range(len(rows)):
        for row in range(rows.shape[1]):
            for field in range(2):
                category = int(rows[sample, row, first_field + field])
                for unit in range(tables.shape[2] if category else 0):
                    if backward:
                        tables[field, category, unit] += vectors[sample, row, field, unit]
                    else:
                        vectors[sample, row, field, unit] = tables[field, category, unit]
