"""Tries whether tasks load, each in a process of its own, so that an idle node holds no task's modules."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial

from node_exporter.jobs.health import Health
from node_exporter.jobs.launcher import Launcher
from node_exporter.jobs.process import Check, Failure
from node_exporter.spawn.wire import LoadRequest

MAX_CHECKS = 4

# Receives why the task does not load, or an empty string.
Answer = Callable[[str], None]


class Checks:
    """A check waits while the node is at fault, because its failure would say nothing about the task."""

    def __init__(self, launcher: Launcher, health: Health) -> None:
        self._launcher, self._health = launcher, health
        self._waiting: deque[tuple[LoadRequest, Answer]] = deque()
        self._running_count = 0

    def add(self, request: LoadRequest, answer: Answer) -> None:
        self._waiting.append((request, answer))
        self.dispatch()

    def dispatch(self) -> None:
        while self._waiting and self._running_count < MAX_CHECKS and not self._health.fault:
            request, answer = self._waiting[0]
            created_at = time.monotonic()
            try:
                Check(self._launcher, request, partial(self._on_result, request, answer, created_at))
            except OSError as error:
                self._health.report_failure(f"cannot start a worker: {error}", created_at)
            else:
                self._waiting.popleft()
                self._running_count += 1

    def _on_result(
        self, request: LoadRequest, answer: Answer, created_at: float, failure: Failure | None
    ) -> None:
        self._running_count -= 1
        if failure and (not failure.exit_code or self._health.check()):
            self._waiting.appendleft((request, answer))
            self._health.report_failure(failure.message, created_at)
        else:
            answer(failure.message if failure else "")
        self.dispatch()
