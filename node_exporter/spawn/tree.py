"""Finds and ends the descendants of a process."""

import ctypes
import os
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

LIBC = ctypes.CDLL(None)
PARENT_DEATH_SIGNAL, SET_NAME, CHILD_SUBREAPER, NO_NEW_PRIVILEGES = 1, 15, 36, 38
# A template and its workers are siblings that share memory. They have this name, and the template's number.
TEMPLATE_NAME_PREFIX = "task-"
RECHECK_SECONDS = 0.005
# A process in uninterruptible sleep outlasts KILL; nobody waits for it for ever.
KILL_WAIT_SECONDS = 5.0
# They need a kernel with CONFIG_PROC_CHILDREN.
HAS_CHILDREN_FILES = os.path.exists("/proc/thread-self/children")


def set_process_option(option: int, value: int) -> None:
    if sys.platform == "linux":
        LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def set_process_name(name: str) -> None:
    if sys.platform == "linux":
        LIBC.prctl(SET_NAME, name.encode(), *map(ctypes.c_ulong, (0, 0, 0)))


def adopt_orphans() -> None:
    """Keeps a descendant in this process's tree when its parent dies, even in another session."""
    set_process_option(CHILD_SUBREAPER, 1)


def children(pid: int) -> list[int]:
    if not HAS_CHILDREN_FILES:
        return scan_children(pid)
    found: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as file:
                found += map(int, file.read().split())
    return found


def scan_children(pid: int) -> list[int]:
    """Find the children of `pid` by reading the parent of every process."""
    found = []
    with suppress(OSError):
        for name in filter(str.isdecimal, os.listdir("/proc")):
            with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
                # The state and the parent follow the command's name, which may itself hold parentheses.
                if int(file.read().rpartition(b")")[2].split()[1]) == pid:
                    found.append(int(name))
    return found


def with_descendants(pids: Iterable[int]) -> list[int]:
    """Parents come before their children."""
    found = list(pids)
    for pid in found:
        found += children(pid)
    return found


def send_signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def signal_descendants(number: int) -> None:
    send_signal(with_descendants(children(os.getpid())), number)


def has_children() -> bool:
    """Reaps those that have ended."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def end_descendants(grace: float = 0.0) -> None:
    """Gives them `grace` seconds to end by themselves, then kills them."""
    kill_at = time.monotonic() + grace
    while has_children() and (now := time.monotonic()) < kill_at + KILL_WAIT_SECONDS:
        if now >= kill_at:
            signal_descendants(signal.SIGKILL)
        time.sleep(RECHECK_SECONDS)


def exit_code(wait_status: int) -> int:
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else 128 - code
