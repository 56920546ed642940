"""Follows one worker: the job that it runs, those queued behind it, and their limits."""

import time
from collections import deque
from typing import Protocol

from edgebroker.clock import get_uptime
from edgebroker.units import format_size
from edgebroker.v1.nodes_pb2 import NODE_FAULT, QUEUE_TIMEOUT
from node_exporter.collectors import own
from node_exporter.jobs.attempt import TIME_LIMIT_EXIT_CODE, Attempt
from node_exporter.jobs.launcher import KILLED, Launcher
from node_exporter.jobs.pipes import Report
from node_exporter.jobs.process import START_SECONDS, Failure, Process, describe_death
from node_exporter.spawn import wire

# How often a batch is looked at. What it has not started may then be taken back and shared out again.
BATCH_SECONDS = 0.01
# A job that has computed for this long no longer counts as about to end.
SLOW_SECONDS = 0.25
BRISK_SECONDS = 0.002
# A job is held to its cores from this age, so a short one never pays for the setting.
THROTTLE_SECONDS = 0.1
# The ages at which a job on its own is looked at.
REVIEW_AGES = 0.03, THROTTLE_SECONDS, SLOW_SECONDS
# Added to the time limit once the job's code has ended, for its leftover processes and its directory.
CLEANUP_SECONDS = 60.0
QUEUE_TIMEOUT_MESSAGE = "queue timeout: no worker was ready within its queue limit"


class Owner(Protocol):
    def on_ready(self, slot: "Slot", fork_hazard: str) -> None: ...
    def on_idle(self, slot: "Slot") -> None: ...
    def on_returned(self, attempts: list[Attempt]) -> None: ...
    def on_gone(self, slot: "Slot") -> None: ...
    def dispatch(self) -> None: ...
    def should_return_batch(self, slot: "Slot") -> bool: ...
    def check_health(self) -> str: ...


class Slot(Process):
    def __init__(
        self, owner: Owner, launcher: Launcher, verb: int, request: wire.LoadRequest, template: "Slot | None"
    ) -> None:
        super().__init__(launcher, verb, request, template.number if template else 0)
        self.template = template
        # The first is running, or about to.
        self.attempts: deque[Attempt] = deque()
        self.ended_count = 0
        # When last looked at, its job was asleep or had run for long. One that is only short of CPU time
        # is not slow: more workers would make that worse.
        self.is_slow = False
        # Why it exits after its current job, if it does.
        self.retirement_reason = ""
        self._owner, self._cgroups = owner, launcher.cgroups
        self._started = 0.0
        self._is_batch = False
        self._is_cleaning_up = False
        self._is_throttled = False
        self._memory_limit = 0
        self._memory_kills = 0
        self._is_out_of_memory = False
        self._drains = 0
        # A retiring worker's last result waits until the job's leftover processes are gone.
        self._last_report: Report | None = None
        # Attempts to be signalled when their turn comes, and whether with KILL.
        self._stopping: dict[Attempt, bool] = {}

    def run(self, attempts: list[Attempt], orders: list[wire.Order]) -> None:
        """They share a memory limit."""
        plan = attempts[0].plan
        if plan.memory_bytes != self._memory_limit:
            self._limit_memory(plan.memory_bytes)
        self._is_batch = len(attempts) > 1
        if self._is_batch:
            self._pipes.issue_tickets(len(attempts) - 1)
        self._pipes.send(wire.frame(orders))
        self.attempts += attempts
        self._started = time.monotonic()
        self._set_timer(BATCH_SECONDS if plan.is_light else THROTTLE_SECONDS, self._review)

    def take_back(self) -> None:
        """Returns to the owner what has not started."""
        if len(self.attempts) > 1 and (count := min(self._pipes.recall_tickets(), len(self.attempts) - 1)):
            self._owner.on_returned([self.attempts.pop() for _ in range(count)][::-1])

    def stop(self, attempt: Attempt, at_once: bool) -> None:
        """Call take_back first. The worker may still be between two jobs, and only this one may be hit."""
        self._stopping[attempt] = at_once or self._stopping.get(attempt, False)
        self._read_reports()

    def enforce_memory_limit(self) -> None:
        """The kernel kills only one process of a job, and the others may wait for that one for ever."""
        if self.attempts and not self.is_doomed and self._memory_limit and self._has_new_memory_kill():
            # The job that is charged must be the current one.
            self.take_back()
            self._read_reports()
            if len(self.attempts) == 1 and self._has_new_memory_kill():
                self.retire()

    def _on_ready(self, fork_hazard: str) -> None:
        if not self.is_doomed:
            self._owner.on_ready(self, fork_hazard)

    def _on_exit(self, code: int, node_fault: str) -> None:
        if self.attempts:
            self._end_last_attempt(code, node_fault)
        unstarted, self.attempts = [*self.attempts], deque()
        for attempt in unstarted:
            attempt.started_at = 0.0
        self._owner.on_returned([attempt for attempt in unstarted if attempt not in self._stopping])
        for attempt in self._stopping.keys() & unstarted:
            attempt.end(attempt, 0, 0.0, b"", "")
        self._owner.on_gone(self)

    def _end_last_attempt(self, code: int, node_fault: str) -> None:
        if self._last_report:
            self._end(*self._last_report)
            return
        self._check_memory_kills()
        is_stopped = self.attempts[0] in self._stopping
        started_at = self._pipes.read_start_time(self.ended_count + 1)
        if not started_at and not self._is_out_of_memory:
            if not is_stopped and not self.failure:
                self.failure = Failure(node_fault or f"cannot start a job: {describe_death(code)}")
            return
        self.failure = None
        if not self._is_out_of_memory and not is_stopped:
            node_fault = node_fault or self._owner.check_health()
        kind, message = (wire.NODE_FAULT, node_fault) if node_fault else (wire.FAILED, describe_death(code))
        self._end(kind, code or 1, started_at, time.monotonic() - self._started, message.encode())

    def _read_reports(self) -> None:
        if not self.is_ready:
            super()._read_reports()
            return
        was_busy = bool(self.attempts)
        for report in self._receive_reports(self._is_batch):
            if not self.attempts:
                self.retire()
            elif report[0] > wire.EXPIRED:
                self._on_notice(report[0], report[4].decode(errors="replace"))
            elif self.retirement_reason:
                self._last_report = report
            else:
                self._end(*report)
        if len(self.attempts) == 1 and self.attempts[0] in self._stopping:
            self._signal_job(self._stopping[self.attempts[0]])
        elif was_busy and not self.attempts:
            self._on_idle()

    def _on_notice(self, kind: int, message: str) -> None:
        if kind in (wire.BROKEN, wire.LOAD_FAILED):
            self.is_doomed, self.failure = True, Failure(f"cannot start a job: {message}")
            return
        self._is_cleaning_up = True
        self._drain_output()
        self._check_memory_kills()
        self._throttle(0)
        if kind == wire.RETIRING:
            self.retirement_reason = message or "unknown"
            self.take_back()
        elif self._memory_limit and self.attempts[0].plan.function:
            # What this job left in module state must not count against the next one.
            self._limit_memory(self._memory_limit)
        self._pipes.send(wire.GO_ON)

    def _on_idle(self) -> None:
        self._cancel_timer()
        self._stopping.clear()
        if self.is_doomed:
            self.retire()
        else:
            self._owner.on_idle(self)

    def _end(self, kind: int, code: int, started_at: float, seconds: float, body: bytes) -> None:
        attempt = self.attempts.popleft()
        attempt.started_at = started_at
        self.ended_count += 1
        self._started, self._is_cleaning_up = time.monotonic(), False
        if self._is_throttled:
            self._throttle(0)
        if self.is_slow and seconds < BRISK_SECONDS:
            self.is_slow = False
        if kind == wire.ENDED and not (attempt.timed_out or self._is_out_of_memory):
            attempt.end(attempt, code, seconds, body, "")
            return
        message = body.decode(errors="replace")
        if attempt.timed_out:
            code, message = (
                TIME_LIMIT_EXIT_CODE,
                f"it ran past its time limit of {attempt.plan.time_limit:g} s",
            )
        elif self._is_out_of_memory:
            code, message = (
                KILLED,
                f"it used more than its {format_size(self._memory_limit)} of memory; ask for more",
            )
        elif kind == wire.EXPIRED:
            attempt.end_kind, message = QUEUE_TIMEOUT, QUEUE_TIMEOUT_MESSAGE
        elif kind == wire.NODE_FAULT:
            attempt.end_kind, message = NODE_FAULT, self._owner.check_health() or message
        self._is_out_of_memory = False
        attempt.end(attempt, code, seconds, b"", message)

    def _has_new_memory_kill(self) -> bool:
        return self._cgroups.memory_kills(self.number) > self._memory_kills

    def _check_memory_kills(self) -> None:
        if self._memory_limit and self._has_new_memory_kill():
            self._memory_kills, self._is_out_of_memory = self._cgroups.memory_kills(self.number), True

    def _read_start_time(self) -> float:
        """Return when the first attempt's code started, or 0."""
        attempt = self.attempts[0]
        if not attempt.started_at and (started_at := self._pipes.read_start_time(self.ended_count + 1)):
            attempt.started_at = started_at
            # Unlike the uptime, the time limit does not count a suspend.
            self._started = max(self._started, time.monotonic() - (get_uptime() - started_at))
        return attempt.started_at

    def _read_output(self) -> None:
        # A worker does not leave a job whose output is unread. So once output is seen and the reports
        # are read, in that order, the output is the first attempt's, unless a DRAIN took it meanwhile.
        if streams := self._pipes.streams_with_output():
            drains = self._drains
            if self._is_batch:
                self._read_reports()
            if drains == self._drains:
                self._pass_on(streams)

    def _drain_output(self) -> None:
        self._drains += 1
        super()._drain_output()

    def _pass_on(self, streams: list[int]) -> None:
        # What a retiring worker's leftovers print is no longer the job's output.
        if not self.attempts or self.retirement_reason:
            super()._pass_on(streams)
            return
        for stream in streams:
            self.attempts[0].write(self.attempts[0], stream, self._pipes.read_output(stream))

    def _review(self) -> None:
        self._timer = None
        left = len(self.attempts)
        self._read_reports()
        if not self.attempts or self._timer or self.is_doomed:
            return
        has_started = bool(self._read_start_time())
        attempt, age = self.attempts[0], time.monotonic() - self._started
        self.is_slow = age >= SLOW_SECONDS or (attempt.plan.is_light and own.is_asleep(self.pid))
        if len(self.attempts) == left or self.is_slow or self._owner.should_return_batch(self):
            self.take_back()
        limit = attempt.plan.time_limit and attempt.plan.time_limit + self._is_cleaning_up * CLEANUP_SECONDS
        if not has_started and age >= START_SECONDS:
            self.retire()
        elif not has_started:
            self._set_timer(max(BATCH_SECONDS, age / 4), self._review)
        elif limit and age >= limit:
            attempt.timed_out = True
            self.take_back()
            self._set_timer(BATCH_SECONDS, self._review)
            self.stop(attempt, at_once=False)
        else:
            if len(self.attempts) > 1:
                self._set_timer(BATCH_SECONDS, self._review)
            elif due := [mark - age for mark in (*REVIEW_AGES, limit) if mark > age]:
                self._set_timer(min(due), self._review)
            if age >= THROTTLE_SECONDS and not self._is_cleaning_up:
                self._throttle(attempt.plan.millicores)
        self._owner.dispatch()

    def _signal_job(self, at_once: bool) -> None:
        # Even dying takes CPU time.
        self._throttle(0)
        if at_once:
            self._cancel_timer()
            self._signal(wire.KILL)
        elif not self.is_doomed:
            self._signal(wire.TERMINATE)
            self._set_timer(wire.GRACE_SECONDS, self.retire)
        self.is_slow = True
        self._owner.dispatch()

    def _throttle(self, millicores: int) -> None:
        if millicores or self._is_throttled:
            self._cgroups.limit_cores(self.number, millicores)
            self._is_throttled = bool(millicores)

    def _limit_memory(self, size: int) -> None:
        inherited = self._cgroups.get_anonymous_bytes(self.template.number) if self.template else 0
        self._cgroups.limit_memory(self.number, size, inherited)
        self._memory_limit, self._memory_kills = size, self._cgroups.memory_kills(self.number)
