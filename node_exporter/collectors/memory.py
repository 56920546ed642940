"""This machine's memory."""

from pathlib import Path

import psutil

from node_exporter.collectors.cgroup import PROC, memory_limit, read_available_memory


def capacity(proc: Path = PROC) -> int:
    total = psutil.virtual_memory().total
    return min(total, memory_limit(proc) or total)


def available(proc: Path = PROC) -> int:
    machine_bytes, cgroup_bytes = psutil.virtual_memory().available, read_available_memory(proc)
    return machine_bytes if cgroup_bytes is None else min(machine_bytes, cgroup_bytes)
