"""Holds the attempts that have no worker yet, and ends those that wait past their start deadline."""

import asyncio
import math
from typing import cast

from edgebroker.clock import get_uptime
from edgebroker.v1.nodes_pb2 import QUEUE_TIMEOUT, AttemptEnd
from node_exporter.jobs.attempt import Attempt
from node_exporter.jobs.plans import LocalPlan, QueueKey, TaskKey
from node_exporter.jobs.queues import Queue
from node_exporter.jobs.slot import QUEUE_TIMEOUT_MESSAGE

# Each check of the start deadlines reads every waiting attempt.
MIN_EXPIRY_INTERVAL_SECONDS = 0.02


def get_queue_key(attempt: Attempt) -> QueueKey:
    return cast(LocalPlan, attempt.plan).queue_key


def end_unstarted(attempts: list[Attempt], end_kind: AttemptEnd, message: str) -> None:
    for attempt in attempts:
        attempt.end_kind = end_kind
        attempt.end(attempt, 0, 0.0, b"", message)


class Backlog:
    def __init__(self) -> None:
        # Those that have attempts or workers.
        self.queues: dict[QueueKey, Queue] = {}
        self._expiry_timer: asyncio.TimerHandle | None = None
        self._expiry_at = math.inf

    def add(self, attempts: list[Attempt], are_returned: bool = False) -> None:
        """`attempts` have one queue key."""
        key = get_queue_key(attempts[0])
        if not (queue := self.queues.get(key)):
            queue = self.queues[key] = Queue(key)
        (queue.put_back if are_returned else queue.add)(attempts)
        if deadlines := [attempt.start_deadline for attempt in attempts if attempt.start_deadline]:
            self._schedule_expiry(min(deadlines))

    def remove(self, attempt: Attempt) -> bool:
        """Return whether it was waiting."""
        try:
            self.queues[get_queue_key(attempt)].attempts.remove(attempt)
        except (KeyError, ValueError):
            return False
        return True

    def take_all(self, task: TaskKey | None = None) -> list[Attempt]:
        """Remove and return the attempts of `task`, or of every task."""
        attempts: list[Attempt] = []
        for key, queue in self.queues.items():
            if task in (None, key.worker.task):
                attempts += queue.attempts
                queue.attempts.clear()
        return attempts

    def list_waiting_queues(self) -> list[Queue]:
        """Return the queues that have attempts, and forget those that are unused."""
        for key in [key for key, queue in self.queues.items() if not (queue.attempts or queue.workers)]:
            del self.queues[key]
        return [queue for queue in self.queues.values() if queue.attempts]

    def _schedule_expiry(self, deadline: float) -> None:
        if deadline < self._expiry_at:
            if self._expiry_timer:
                self._expiry_timer.cancel()
            self._expiry_at = deadline
            delay = max(deadline - get_uptime(), MIN_EXPIRY_INTERVAL_SECONDS)
            self._expiry_timer = asyncio.get_running_loop().call_later(delay, self._expire_attempts)

    def _expire_attempts(self) -> None:
        self._expiry_timer, self._expiry_at = None, math.inf
        now, next_deadline, expired = get_uptime(), math.inf, []
        for queue in self.queues.values():
            deadlines = [attempt.start_deadline for attempt in queue.attempts if attempt.start_deadline > now]
            next_deadline = min([next_deadline, *deadlines])
            if late := [attempt for attempt in queue.attempts if 0 < attempt.start_deadline <= now]:
                queue.remove_all(late)
                expired += late
        self._schedule_expiry(next_deadline)
        end_unstarted(expired, QUEUE_TIMEOUT, QUEUE_TIMEOUT_MESSAGE)
