"""The two steps that Python does fastest in C. The trainer compiles a loop in place of each."""

import struct
from bisect import bisect_left, insort

import numpy as np
from numpy.typing import NDArray

from agent_runtime.schema import FEATURES, OPTIONS

_ROW = struct.Struct(f"{FEATURES}f")


def replace_sorted(keys: list[int], start: int, end: int, old: int, new: int) -> None:
    """Swaps `old` for `new` within the sorted span `keys[start:end]`."""
    del keys[bisect_left(keys, old, start, end)]
    insort(keys, new, start, end - 1)


def write_row(features: NDArray[np.float32], job: int, option: int, values: tuple[float, ...]) -> None:
    _ROW.pack_into(features.data, (job * OPTIONS + option) * _ROW.size, *values)
