"""Gives a forked worker the random generators that its own import would have given it.

A generator that the module seeded keeps its state. One that the operating system seeded is seeded again, or
else every worker of a task would draw the same numbers.
"""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

from node_exporter.spawn.heap import find_instances

# torch does not record where its seed came from. Its own seeds have 64 bits.
MAX_EXPLICIT_TORCH_SEED = 1 << 32


class RandomGenerators:
    def __init__(self) -> None:
        self._seeded_ids: set[int] = set()
        self._system_entropy: set[int] = set()
        self._is_tracking = False
        self._unseeded: list[random.Random] = []
        self._unseeded_numpy: list[Any] = []
        self._global_state: tuple[Any, ...] | None = None

    @contextmanager
    def track_seeds(self) -> Iterator[None]:
        """Record which seeds the import inside this context sets itself."""
        seed, getrandbits, global_seed = random.Random.seed, random.SystemRandom.getrandbits, random.seed

        def record_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            if self._is_tracking:
                is_explicit = a is not None and not (isinstance(a, int) and a in self._system_entropy)
                (self._seeded_ids.add if is_explicit else self._seeded_ids.discard)(id(generator))
            seed(generator, a, version)

        # NumPy takes its seeds from here, through the secrets module.
        def record_entropy(generator: random.SystemRandom, k: int) -> int:
            bits = getrandbits(generator, k)
            if self._is_tracking and k >= 32:
                self._system_entropy.add(bits)
            return bits

        global_generator = global_seed.__self__  # type: ignore[attr-defined]
        _set_seed_functions(record_seed, record_entropy, MethodType(record_seed, global_generator))
        self._is_tracking = True
        try:
            yield
        finally:
            self._is_tracking = False
            _set_seed_functions(seed, getrandbits, global_seed)
        # Python itself seeds the global generator again after a fork.
        if id(global_generator) in self._seeded_ids:
            self._global_state = random.getstate()

    def find_unseeded(self) -> None:
        self._unseeded = [each for each in find_instances(random.Random) if id(each) not in self._seeded_ids]
        if module := sys.modules.get("numpy.random"):
            for generator in find_instances(module.BitGenerator):
                entropy = getattr(generator._seed_seq, "entropy", None)
                if isinstance(entropy, int) and entropy in self._system_entropy:
                    self._unseeded_numpy.append(generator)

    def reseed(self) -> None:
        if self._global_state:
            random.setstate(self._global_state)
        for generator in self._unseeded:
            generator.seed()
        for bit_generator in self._unseeded_numpy:
            bit_generator.state = type(bit_generator)().state
        torch_generator = getattr(sys.modules.get("torch"), "default_generator", None)
        if torch_generator and torch_generator.initial_seed() > MAX_EXPLICIT_TORCH_SEED:
            torch_generator.seed()


def _set_seed_functions(seed: Any, getrandbits: Any, global_seed: Any) -> None:
    random.Random.seed = seed  # type: ignore[method-assign]
    random.SystemRandom.getrandbits = getrandbits  # type: ignore[method-assign]
    random.seed = global_seed
