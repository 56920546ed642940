"""What the node, its helper and its jobs use."""

from contextlib import suppress
from typing import NamedTuple

import psutil

from node_exporter.collectors.cgroup import PROC
from node_exporter.spawn.tree import TEMPLATE_NAME_PREFIX, with_descendants

# A process flag in /proc/PID/stat.
PF_FORKNOEXEC = 0x40


class Usage(NamedTuple):
    cpu_seconds: float
    memory_bytes: int


def usage(pid: int) -> Usage:
    """A job that came and went between two readings counts too, as its worker's children's time."""
    seconds, memory = 0.0, 0
    anonymous_bytes: dict[int, int] = {}
    template_pids: dict[str, int] = {}
    for member in with_descendants([pid]):
        with suppress(psutil.Error):
            process = psutil.Process(member)
            times, pages = process.cpu_times(), process.memory_info()
            seconds += times.user + times.system + times.children_user + times.children_system
            anonymous_bytes[member] = pages.rss - getattr(pages, "shared", 0)
            # A fork's RSS includes its parent's copy-on-write pages. PSS is exact, but too slow to poll.
            origin = _get_fork_parent(member)
            if (name := process.name()).startswith(TEMPLATE_NAME_PREFIX):
                origin = template_pids.get(name, origin)
                template_pids.setdefault(name, member)
            inherited_bytes = anonymous_bytes.get(origin, 0)
            memory += max(anonymous_bytes[member] - inherited_bytes, 0)
    return Usage(seconds, memory)


def _get_fork_parent(pid: int) -> int:
    """Return the parent's id if process `pid` has not called exec since its fork, and otherwise 0."""
    try:
        fields = (PROC / f"{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return 0
    return int(fields[1]) if fields and int(fields[6]) & PF_FORKNOEXEC else 0


def is_asleep(pid: int) -> bool:
    """Whether the process and all its descendants wait for something other than a CPU."""
    try:
        # Children first: when one ends, its parent is awake.
        members = reversed(with_descendants([pid]))
        return all(psutil.Process(member).status() == psutil.STATUS_SLEEPING for member in members)
    except psutil.Error:
        return False
