"""The CPU time and memory of trees of processes, on Linux."""

import os
import time
from collections import Counter
from contextlib import suppress

import psutil

from edgebroker.limits import MIB

CLIENT = "client"


def tree(pid):
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def cpu_seconds(process):
    """With its reaped children. The process's own clock is exact, where /proc counts in steps of 10 ms."""
    times = process.cpu_times()
    # The id that clock_getcpuclockid(3) would give.
    return time.clock_gettime(~process.pid << 3 | 2) + times.children_user + times.children_system


def cpu_by_part(parts):
    """`parts` maps names to the pids of their roots. The rest of this process's tree is the client."""
    owners = {process.pid: name for name, pid in parts.items() for process in tree(pid)}
    seconds = Counter()
    for process in tree(os.getpid()):
        with suppress(psutil.NoSuchProcess, OSError):
            seconds[owners.get(process.pid, CLIENT)] += cpu_seconds(process)
    return seconds


def memory(pid):
    """RSS counts a shared page in each process that maps it; PSS divides it among them."""
    total = Counter()
    for process in tree(pid):
        with suppress(psutil.NoSuchProcess):
            info = process.memory_full_info()
            total.update(rss_mib=info.rss / MIB, pss_mib=info.pss / MIB, processes=1)
    return total
