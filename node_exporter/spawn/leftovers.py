"""Finds the threads and processes that a Python job left running."""

import _thread
import os
import sys
import time
from contextlib import suppress
from types import FrameType

from node_exporter.spawn import tree

# Lets a thread finish that has just delivered its result.
THREAD_EXIT_SECONDS = 0.02
THREAD_POLL_SECONDS = 0.0005
# The main functions of the standard thread pools' workers, by module, and the variable that is set while one
# has work.
POOL_WORKERS = {
    ("concurrent.futures.thread", "_worker"): "work_item",
    ("multiprocessing.pool", "worker"): "func",
}
# Libraries start these at first use, and they run none of a job's code.
HOUSEKEEPING_MODULES = {"tqdm._monitor"}


def _is_busy(frame: FrameType | None, is_from_import: bool) -> bool:
    """Return whether the thread whose innermost frame is `frame` may still be working for a job."""
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module in HOUSEKEEPING_MODULES:
            return False
        if work_variable := POOL_WORKERS.get((module, frame.f_code.co_name)):
            variables = frame.f_locals
            queue = variables.get("work_queue") or variables.get("inqueue")
            return variables.get(work_variable) is not None or not (queue is None or queue.empty())
        frame = frame.f_back
    return not is_from_import


def _has_child() -> bool:
    """Reap nothing, because the exit status of a pool's process belongs to that pool."""
    if sys.platform != "linux":
        return tree.has_children()
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _get_multiprocessing_directory() -> str | None:
    """multiprocessing remembers the temporary directory that it made, which is removed with the job's."""
    module = sys.modules.get("multiprocessing.process")
    return module.current_process()._config.get("tempdir") if module else None


class Leftovers:
    """What the task's import started belongs to the worker. So do the threads that C libraries pool."""

    def __init__(self) -> None:
        self._threads = set(sys._current_frames())
        self._children = set(tree.children(os.getpid()))
        self._multiprocessing_directory = _get_multiprocessing_directory()

    def describe(self) -> str:
        """Return what the last job left behind, or an empty string."""
        if (self._children or _has_child()) and self._list_children() != self._children:
            return "a job left a process running, or ended one that the import started"
        if _get_multiprocessing_directory() != self._multiprocessing_directory:
            return "a job created multiprocessing's temporary directory"
        if _thread._count():
            deadline = time.monotonic() + THREAD_EXIT_SECONDS
            while self._has_busy_thread():
                if time.monotonic() > deadline:
                    return "a job left a thread running"
                time.sleep(THREAD_POLL_SECONDS)
        return ""

    def _list_children(self) -> set[int]:
        children = set(tree.children(os.getpid()))
        if not children and _has_child():
            # Without /proc, the pids are unknown.
            return {0}
        for pid in children - self._children:
            with suppress(ChildProcessError):
                if os.waitpid(pid, os.WNOHANG)[0]:
                    children.remove(pid)
        return children

    def _has_busy_thread(self) -> bool:
        frames = sys._current_frames()
        del frames[_thread.get_ident()]
        return any(_is_busy(frame, thread in self._threads) for thread, frame in frames.items())
