"""Decides how much of a machine to offer, from what its owner uses."""

from dataclasses import dataclass, replace

IGNORED_LOAD_CORES = 0.5
LOAD_STEP_CORES = 0.25
MEMORY_STEPS = 32
# The weight of a new reading. The owner gets cores back sooner than jobs do.
RISE, FALL = 0.6, 0.3


@dataclass(frozen=True)
class Size:
    cores: float
    memory_bytes: int


@dataclass(frozen=True)
class OwnerUse:
    """`load` and `spare_memory` move in steps, so that noise causes no new status."""

    smoothed_load: float = 0.0
    load: float = 0.0
    spare_memory: float | None = None


def settle(current: float, reading: float, step: float) -> float:
    """The multiple of `step` nearest to the reading, unless that is still close to the current one."""
    return current if abs(reading - current) < 0.75 * step else round(reading / step) * step


def after_reading(use: OwnerUse, load: float, spare_memory: int, total_memory: int) -> OwnerUse:
    load = max(load, 0.0)
    smoothed = use.smoothed_load + (RISE if load > use.smoothed_load else FALL) * (load - use.smoothed_load)
    # Once noticed, a load must fall a little further before it is ignored again.
    noticed = smoothed >= IGNORED_LOAD_CORES - (LOAD_STEP_CORES / 2 if use.load else 0)
    return replace(
        use,
        smoothed_load=smoothed,
        load=settle(use.load, smoothed, LOAD_STEP_CORES) if noticed else 0.0,
        spare_memory=settle(use.spare_memory or 0, spare_memory, total_memory / MEMORY_STEPS),
    )


def offered(host: Size, hosts: int, usable_cpus: float, use: OwnerUse) -> Size:
    """A host smaller than its machine shrinks only once the owner needs more than the rest of the machine."""
    cores = min(host.cores, max(usable_cpus - use.load, 0) / hosts)
    if use.spare_memory is None:
        return Size(cores, host.memory_bytes)
    return Size(cores, min(host.memory_bytes, int(use.spare_memory / hosts)))
