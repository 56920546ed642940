"""Notices, in a worker, when the node must look at the memory limit before the next job starts."""

import mmap
import os
from contextlib import suppress

READ_BYTES = 512
# Both are relative to a job's memory limit.
REPORTED_GROWTH, MAX_GROWTH = 1 / 16, 2


class MemoryWatcher:
    def __init__(self, oom_path: str) -> None:
        self._oom_file: int | None = None
        # The node's umask may have closed the cgroup to the job user.
        with suppress(PermissionError):
            self._oom_file = os.open(oom_path, os.O_RDONLY)
        self._statm_file = os.open("/proc/self/statm", os.O_RDONLY)
        self._oom_counters = b""
        self._initial_bytes = self._reported_bytes = self._read_anonymous_bytes()

    def has_changed(self, limit: int) -> bool:
        """Return whether a process may have been killed, or module state has grown by a part of `limit`."""
        if self._oom_file is None:
            return True
        previous, self._oom_counters = self._oom_counters, os.pread(self._oom_file, READ_BYTES, 0)
        size = self._read_anonymous_bytes()
        if has_grown := size - self._reported_bytes > limit * REPORTED_GROWTH:
            self._reported_bytes = size
        return has_grown or self._oom_counters != previous

    def describe_leak(self, limit: int) -> str:
        if self._read_anonymous_bytes() - self._initial_bytes > limit * MAX_GROWTH:
            return f"its jobs retained over {MAX_GROWTH} times their memory limit"
        return ""

    def _read_anonymous_bytes(self) -> int:
        _, resident, shared = os.pread(self._statm_file, READ_BYTES, 0).split()[:3]
        return (int(resident) - int(shared)) * mmap.PAGESIZE
