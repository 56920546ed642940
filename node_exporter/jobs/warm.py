"""The idle workers and the templates, and which of them to evict."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from node_exporter.jobs.plans import TaskKey, WorkerKey
from node_exporter.jobs.slot import Slot

# For a worker that is not the last of its task and owner.
IDLE_SECONDS = 20.0
# For the last of an owner. The last worker of a Python task stays until it is evicted.
OWNER_IDLE_SECONDS = 600.0


@dataclass(eq=False)
class TaskState:
    """What a pool has of one version of one task."""

    function: str
    template: Slot | None = None
    # Set once the task proves unsafe to fork: how many workers may each have a copy of its import.
    max_copies: int = 0
    # In a row.
    fork_failure_count: int = 0
    # Starting, busy and idle, but not the template.
    workers: set[Slot] = field(default_factory=set)
    used_at: float = 0.0
    has_logged_retirement: bool = False


class IdleWorkers:
    def __init__(self) -> None:
        # The last of each list is used first, so that spare workers stay idle and can retire.
        self._by_key: dict[WorkerKey, list[Slot]] = {}
        # Each worker's key and the time since which it is idle, least recently used first.
        self._entries: dict[Slot, tuple[WorkerKey, float]] = {}

    def __iter__(self) -> Iterator[Slot]:
        return iter(self._entries)

    def __contains__(self, worker: Slot) -> bool:
        return worker in self._entries

    def add(self, worker: Slot, key: WorkerKey) -> None:
        self._by_key.setdefault(key, []).append(worker)
        self._entries[worker] = key, time.monotonic()

    def discard(self, worker: Slot) -> None:
        if entry := self._entries.pop(worker, None):
            workers = self._by_key[entry[0]]
            workers.remove(worker)
            if not workers:
                del self._by_key[entry[0]]

    def get_workers(self, key: WorkerKey) -> list[Slot]:
        return self._by_key.get(key, [])

    def list_expired(self, keeps_last_worker: Callable[[TaskKey], bool]) -> list[Slot]:
        now, expired = time.monotonic(), []
        latest = {key.task: worker for worker, (key, _) in self._entries.items()}
        for worker, (key, idle_since) in self._entries.items():
            timeout = OWNER_IDLE_SECONDS if worker is self._by_key[key][-1] else IDLE_SECONDS
            if now - idle_since > timeout and not (
                worker is latest[key.task] and keeps_last_worker(key.task)
            ):
                expired.append(worker)
        return expired
