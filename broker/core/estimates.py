"""Run-time estimates from earlier runs of the same task or program."""

import hashlib
import math
from collections.abc import Mapping, Sequence

from broker.store.base import Key
from broker.store.records_pb2 import RunTimes
from edgebroker.v1.jobs_pb2 import JobSpec

MAX_PROGRAMS = 10_000
# The mean follows about this many of the latest runs.
MEMORY_RUNS = 20
# Of runs that are reported together, any before so many would hardly show in it.
HEEDED_RUNS = 3 * MEMORY_RUNS
MIN_RUNS = 2
# Runs that typically differ by more than a factor of two say too little about the next one.
MAX_LOG_VARIANCE = math.log(2) ** 2
SHORTEST_RUN = 1e-4


def program_keys(spec: JobSpec) -> tuple[bytes, ...]:
    """Most telling first: `python3 resize.py` says more than `python3`."""
    if spec.task:
        return (f"task {spec.task}".encode(),)
    arguments = [*filter(None, [spec.command.image]), *spec.command.args[:3]]
    prefixes = ("\0".join(arguments[:length]) for length in range(len(arguments), 0, -1))
    return tuple(hashlib.blake2b(prefix.encode(), digest_size=12).digest() for prefix in prefixes)


class Estimates:
    def __init__(self, stored: Mapping[Key, bytes]) -> None:
        self._programs: dict[Key, tuple[int, float, float]] = {}
        self._changed: set[Key] = set()
        for key, value in stored.items():
            times = RunTimes.FromString(value)
            self._programs[key] = (times.runs, times.log_mean, times.log_variance)

    def estimate(self, keys: tuple[bytes, ...]) -> float:
        """Seconds, or 0 if nothing useful is known."""
        for key in keys:
            runs, mean, variance = self._programs.get(key, (0, 0.0, 0.0))
            if runs >= MIN_RUNS:
                return math.exp(mean) if variance <= MAX_LOG_VARIANCE else 0.0
        return 0.0

    def observe(self, keys: tuple[bytes, ...], run_seconds: Sequence[float]) -> None:
        logarithms = [math.log(max(seconds, SHORTEST_RUN)) for seconds in run_seconds[-HEEDED_RUNS:]]
        for key in keys:
            # Taking it out and putting it back keeps the least recently run first.
            runs, mean, variance = self._programs.pop(key, (0, 0.0, 0.0))
            for logarithm in logarithms:
                runs = min(runs + 1, MEMORY_RUNS)
                error = logarithm - mean
                mean += error / runs
                variance = (1 - 1 / runs) * (variance + error * error / runs)
            self._programs[key] = (runs, mean, variance)
            self._changed.add(key)

    def take_writes(self) -> dict[Key, bytes | None]:
        writes: dict[Key, bytes | None] = {}
        for key in self._changed:
            runs, mean, variance = self._programs[key]
            writes[key] = RunTimes(runs=runs, log_mean=mean, log_variance=variance).SerializeToString()
        self._changed.clear()
        if len(self._programs) > MAX_PROGRAMS:
            for key in list(self._programs)[:-MAX_PROGRAMS]:
                del self._programs[key]
                writes[key] = None
        return writes
