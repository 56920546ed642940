"""The attempts that wait for a worker, and the rules for sharing workers out."""

import bisect
from collections import deque
from collections.abc import Iterable
from operator import attrgetter

from node_exporter.jobs.attempt import Attempt
from node_exporter.jobs.plans import QueueKey
from node_exporter.jobs.slot import Slot

MAX_BATCH_ATTEMPTS = 256
MAX_BATCH_PAYLOAD_BYTES = 128 * 1024
MAX_STARTING = 16
# An owner gets another worker only while it has fewer than this many for each free one. So one owner has at
# most 7/8 of the limit, the next one 7/8 of the rest, and so on. One queue has at most 3/4.
OWNER_WORKERS_PER_FREE, QUEUE_WORKERS_PER_FREE = 7, 3

get_due_time = attrgetter("due_at")


def is_within_share(limit: int, busy_count: int, owner_count: int, queue_count: int) -> bool:
    """Return whether a queue may occupy one more of `limit` workers."""
    free_count = limit - busy_count
    return (
        owner_count < OWNER_WORKERS_PER_FREE * free_count
        and queue_count < QUEUE_WORKERS_PER_FREE * free_count
    )


def workers_to_add(heavy: int, light: int, cpus: int, moving: int, slow: int, starting: int) -> int:
    """For attempts that found no idle worker. `moving` workers run light jobs that should end soon.

    Each heavy attempt gets a worker. Light ones get one for each CPU, and twice as many each time that
    most workers prove slow.
    """
    for_light = max(cpus - moving, slow if slow > moving and not starting else 0)
    return min(heavy + min(light, for_light), MAX_STARTING) - starting


class Queue:
    def __init__(self, key: QueueKey) -> None:
        self.key = key
        # The earliest due is first.
        self.attempts: deque[Attempt] = deque()
        # Those that run its attempts, or are starting for them.
        self.workers: set[Slot] = set()

    def add(self, attempts: list[Attempt]) -> None:
        """`attempts` are in the order of their due times."""
        waiting = self.attempts
        if not waiting or waiting[-1].due_at <= attempts[0].due_at:
            waiting += attempts
        else:
            for attempt in attempts:
                bisect.insort(waiting, attempt, key=get_due_time)

    def put_back(self, attempts: list[Attempt]) -> None:
        """Return `attempts`, which were taken from the front, ahead of others with the same due time."""
        waiting = self.attempts
        for attempt in reversed(attempts):
            if waiting and waiting[0].due_at < attempt.due_at:
                bisect.insort_left(waiting, attempt, key=get_due_time)
            else:
                waiting.appendleft(attempt)

    def remove_all(self, attempts: Iterable[Attempt]) -> None:
        removed = set(attempts)
        self.attempts = deque(attempt for attempt in self.attempts if attempt not in removed)

    def take_batch(self, max_count: int) -> list[Attempt]:
        waiting = self.attempts
        batch = [waiting.popleft()]
        if self.key.is_light:
            memory_bytes, size = batch[0].plan.memory_bytes, batch[0].payload_size
            for _ in range(min(max_count - 1, MAX_BATCH_ATTEMPTS - 1, len(waiting))):
                size += waiting[0].payload_size
                if size > MAX_BATCH_PAYLOAD_BYTES or waiting[0].plan.memory_bytes != memory_bytes:
                    break
                batch.append(waiting.popleft())
        return batch

    def count_missing_workers(self, cpus: int) -> int:
        starting = sum(not worker.is_ready for worker in self.workers)
        if not self.key.is_light:
            return workers_to_add(len(self.attempts), 0, cpus, 0, 0, starting)
        slow = sum(worker.is_slow for worker in self.workers)
        return workers_to_add(
            0, len(self.attempts), cpus, len(self.workers) - starting - slow, slow, starting
        )
