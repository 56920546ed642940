"""What the operator asked of this node, checked."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from edgebroker.errors import InvalidInput
from edgebroker.limits import MAX_CORES, MIB
from edgebroker.units import format_size
from node_exporter.offer import Size

MAX_LABELS = 64


@dataclass(frozen=True)
class Settings:
    host_names: tuple[str, ...]
    host_size: Size
    keep_cores: float
    ignore_load: bool
    pause_on_battery: bool
    labels: dict[str, str]
    tasks_only: bool
    workers: int | None
    task_paths: tuple[str, ...]
    exit_with_stdin: bool
    metrics_address: tuple[str, int] | None = None
    # Each host offers at least this, whatever the machine's load.
    min_cores: float = 0


@dataclass(frozen=True)
class ClusterSettings:
    """For a node that offers a Kubernetes cluster."""

    namespace: str
    node_selector: str
    # For command tasks that name no image. Without one, they are not offered.
    task_image: str
    # How long a pod may go unscheduled, or its image fail to pull.
    patience: float

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", self.namespace):
            raise InvalidInput("bad --namespace; use up to 63 lower-case letters, digits and dashes")
        if not re.fullmatch(r"[A-Za-z0-9_.:/@-]{0,512}", self.task_image):
            raise InvalidInput("bad --task-image; write it as in registry.example.org/team/name:tag")
        if not 1 <= self.patience <= 600:
            raise InvalidInput("--patience must be from 1s to 10m")


def refuse_flags(flags: Mapping[str, object], why: str) -> None:
    if given := [name for name, value in flags.items() if value]:
        raise InvalidInput(f"--{given[0]} {why}")


def parse_labels(pairs: list[str]) -> dict[str, str]:
    if len(pairs) > MAX_LABELS:
        raise InvalidInput(f"{len(pairs)} labels are too many; give at most {MAX_LABELS}")
    for pair in pairs:
        if not re.fullmatch(r"[^=\s]{1,63}=.{0,63}", pair) or not pair.isprintable():
            raise InvalidInput(f"bad label {pair[:140]!r}; write it as KEY=VALUE, each at most 63 characters")
    return {key: value for key, _, value in (pair.partition("=") for pair in pairs)}


def check_task_paths(paths: list[Path]) -> tuple[str, ...]:
    for path in paths:
        if not path.is_dir():
            raise InvalidInput(f"--task-path {path} is not a directory; name the one that holds your modules")
    return tuple(str(path.resolve()) for path in paths)


def size_hosts(
    machine: Size, hosts: int, cores: float | None, memory: int | None, keep_cores: float, may_exceed: bool
) -> Size:
    """The size of each host. By default they share the machine."""
    if not 0 <= keep_cores <= machine.cores - 0.001:
        raise InvalidInput(f"--keep-cores must be from 0 to less than this machine's {machine.cores:g} cores")
    share = Size((machine.cores - keep_cores) / hosts, machine.memory_bytes // hosts)
    if cores is not None and not 0.001 <= cores <= MAX_CORES:
        raise InvalidInput(f"--cores must be from 0.001 to {MAX_CORES}")
    if memory is not None and not MIB <= memory < 1 << 60:
        raise InvalidInput("--memory must be at least 1MiB, and a size that a machine can have")
    size = Size(cores or share.cores, memory or share.memory_bytes)
    if not may_exceed and size.cores > share.cores:
        raise InvalidInput(f"--cores {size.cores:g} is more than there is; give at most {share.cores:g}")
    if not may_exceed and size.memory_bytes > share.memory_bytes:
        raise InvalidInput(f"--memory is more than there is; give at most {format_size(share.memory_bytes)}")
    return size
