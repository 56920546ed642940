"""Follows one process of the helper from its start, through its task's import, to its death."""

import asyncio
import signal
import time
from collections.abc import Callable
from typing import NamedTuple

from node_exporter.jobs.attempt import STDERR, TIME_LIMIT_EXIT_CODE
from node_exporter.jobs.launcher import Launcher
from node_exporter.jobs.pipes import MAX_READS, GarbledReport, Report
from node_exporter.spawn import wire

LOAD_SECONDS = 60.0
# For a process to answer before it runs any of a task's code. On a busy machine it gets little CPU time.
START_SECONDS = 60.0
# After that, for the helper to report its death.
KILL_SECONDS = 30.0
MAX_IMPORT_STDERR_BYTES = 16 * 1024


class Failure(NamedTuple):
    """Why a process could not start a job."""

    message: str
    # 0 if the node is at fault, and otherwise the exit code for the jobs of a task that does not load.
    exit_code: int = 0


def describe_death(code: int) -> str:
    if code > 128 and code - 128 in signal.valid_signals():
        return f"its worker process died: {signal.strsignal(code - 128)}"
    return f"its worker process exited with code {code}"


class Process:
    """A subclass acts on `_on_ready` and `_on_exit`."""

    def __init__(
        self, launcher: Launcher, verb: int, request: wire.LoadRequest, template_number: int = 0
    ) -> None:
        self.created_at = time.monotonic()
        self.pid = 0
        self.is_ready = False
        self.is_template = False
        # It has been signalled or is exiting, and gets no more work.
        self.is_doomed = False
        self.failure: Failure | None = None
        # The end of what it printed there before it was ready.
        self.import_stderr = b""
        self._launcher = launcher
        self._target = request[0]
        self._is_loading = False
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self.number, self._pipes = launcher.start_process(verb, template_number, self._on_death)
        self._pipes.listen(self._read_reports, self._read_output)
        if not template_number:
            self._pipes.send(wire.frame(request))
        self._set_timer(START_SECONDS, self._on_start_timeout)

    def retire(self) -> None:
        self._signal(wire.KILL)

    def _on_ready(self, fork_hazard: str) -> None:
        raise NotImplementedError

    def _on_exit(self, code: int, node_fault: str) -> None:
        raise NotImplementedError

    def _receive_reports(self, expect_quiet: bool = False) -> list[Report]:
        try:
            return self._pipes.read_reports(expect_quiet)
        except GarbledReport:
            self.retire()
            return []

    def _read_reports(self) -> None:
        for kind, code, _, _, body in self._receive_reports():
            text = body.decode(errors="replace")
            if kind == wire.LOADING:
                self._is_loading = True
                self._set_timer(LOAD_SECONDS, self._on_start_timeout)
            elif kind in (wire.READY, wire.TEMPLATE_READY) and not self.failure:
                self.is_ready, self.is_template, self.pid = True, kind == wire.TEMPLATE_READY, code
                self._cancel_timer()
                self._drain_output()
                self._on_ready(text)
            elif kind == wire.LOAD_FAILED:
                self.failure = Failure(text, code)
            elif kind == wire.BROKEN:
                self.failure = Failure(f"cannot start a worker: {text}")

    def _read_output(self) -> None:
        self._pass_on(self._pipes.streams_with_output())

    def _drain_output(self) -> None:
        for _ in range(MAX_READS):
            if not (streams := self._pipes.streams_with_output()):
                return
            self._pass_on(streams)

    def _pass_on(self, streams: list[int]) -> None:
        for stream in streams:
            data = self._pipes.read_output(stream)
            if stream == STDERR and not self.pid:
                self.import_stderr = (self.import_stderr + data)[-MAX_IMPORT_STDERR_BYTES:]

    def _on_start_timeout(self) -> None:
        if self._is_loading:
            self.failure = Failure(
                f"importing {self._target} took over {LOAD_SECONDS:g} s", TIME_LIMIT_EXIT_CODE
            )
        else:
            self.failure = Failure(f"a worker did not start within {START_SECONDS:g} s")
            self._set_timer(KILL_SECONDS, self._launcher.spawner.kill)
        self.retire()

    def _on_death(self, code: int, node_fault: str) -> None:
        self.is_doomed = True
        self._read_reports()
        self._drain_output()
        if not self.is_ready and not self.failure:
            if self._is_loading and not node_fault:
                self.failure = Failure(describe_death(code), code or 1)
            else:
                self.failure = Failure(node_fault or f"cannot start a worker: {describe_death(code)}")
        self._on_exit(code, node_fault)
        self._cancel_timer()
        self._pipes.close()

    def _signal(self, verb: int) -> None:
        self.is_doomed = True
        self._launcher.spawner.request(verb, self.number)

    def _set_timer(self, seconds: float, callback: Callable[[], None]) -> None:
        self._cancel_timer()
        self._timer = self._loop.call_later(max(seconds, 0.001), callback)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


class Check(Process):
    """A process that only tries to load a task. `on_result` receives the failure, or None."""

    def __init__(
        self, launcher: Launcher, request: wire.LoadRequest, on_result: Callable[[Failure | None], None]
    ) -> None:
        super().__init__(launcher, wire.START_WORKER, request)
        self._on_result = on_result

    def _on_ready(self, fork_hazard: str) -> None:
        self.retire()

    def _on_exit(self, code: int, node_fault: str) -> None:
        self._on_result(self.failure)
