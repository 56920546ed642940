"""The CPUs that this process may use, and how busy they are."""

import os
import re
from pathlib import Path

import psutil

from node_exporter.collectors.cgroup import PROC, cpu_quota

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


def allowed_cpus() -> list[int]:
    process = psutil.Process()
    return process.cpu_affinity() if hasattr(process, "cpu_affinity") else [*range(psutil.cpu_count() or 1)]


def capacity(proc: Path = PROC) -> float:
    cpus = len(allowed_cpus())
    return min(cpus, cpu_quota(proc) or cpus)


def busy_seconds(cpus: list[int], proc: Path = PROC) -> float:
    """Return the CPU time used on `cpus` since boot, without interrupts, which may be for our own jobs."""
    seconds = _read_busy_seconds_by_cpu(proc)
    # lxcfs renumbers a container's CPUs from 0, while the affinity mask keeps the host's numbers.
    if len(seconds) <= len(cpus) and [*seconds] == [*range(len(seconds))]:
        return sum(seconds.values())
    return sum(seconds.get(cpu, 0.0) for cpu in cpus)


def _read_busy_seconds_by_cpu(proc: Path) -> dict[int, float]:
    try:
        text = (proc / "stat").read_text()
    except OSError:
        return {cpu: t.user + t.nice + t.system for cpu, t in enumerate(psutil.cpu_times(percpu=True))}
    # Offline CPUs have no line, so an index into psutil's list is not a CPU number.
    lines = re.findall(r"^cpu(\d+) +(\d+) +(\d+) +(\d+)", text, re.MULTILINE)
    return {int(cpu): sum(map(int, ticks)) / TICKS_PER_SECOND for cpu, *ticks in lines}
