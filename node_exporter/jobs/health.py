"""Decides whether the node is at fault, repairs what it can, and probes for recovery."""

import math
import time
from collections.abc import Callable

from node_exporter.jobs.launcher import Launcher
from node_exporter.jobs.process import Check, Failure
from node_exporter.spawn.wire import LoadRequest
from node_exporter.state_dir import StateDir

# A worker that fails although it was created within this time after a repair shows that the repair failed.
REPAIR_WINDOW_SECONDS = 5.0
# Starts a worker, which starts a process.
PROBE_REQUEST: LoadRequest = (), {"PATH": ""}, True


class Health:
    def __init__(
        self,
        state: StateDir,
        launcher: Launcher,
        free_resources: Callable[[], None],
        on_change: Callable[[], None],
    ) -> None:
        self._state, self._launcher = state, launcher
        self._free_resources, self._on_change = free_resources, on_change
        self._repaired_at = -math.inf
        self._is_probing = False
        # Why the node cannot run jobs, or an empty string.
        self.fault = self._repair()

    def check(self) -> str:
        """Repair the directories, cgroups and helper. Set and return the fault that remains, if any."""
        if fault := self._repair():
            self._set_fault(fault)
        return fault

    def report_failure(self, reason: str, created_at: float) -> None:
        """Record that a worker, created at the monotonic time `created_at`, could not start any job."""
        if self.check():
            return
        if 0 <= created_at - self._repaired_at < REPAIR_WINDOW_SECONDS:
            self._set_fault(reason)
        elif created_at > self._repaired_at:
            self._free_resources()
            self._repaired_at = time.monotonic()

    def probe(self) -> None:
        """Look for a new fault, and clear the current one if a worker starts."""
        if not self.check() and self.fault and not self._is_probing:
            try:
                Check(self._launcher, PROBE_REQUEST, self._on_probe_result)
                self._is_probing = True
            except OSError as error:
                self._set_fault(f"cannot start a worker: {error}")

    def _repair(self) -> str:
        directory_fault, launcher_fault = self._state.repair_job_root(), self._launcher.repair()
        return directory_fault or launcher_fault

    def _on_probe_result(self, failure: Failure | None) -> None:
        self._is_probing = False
        if not failure:
            self._set_fault(self._repair())

    def _set_fault(self, fault: str) -> None:
        if fault != self.fault:
            self.fault = fault
            self._on_change()
