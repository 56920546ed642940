"""Shares attempts out among workers of one kind, and starts and retires those workers."""

import asyncio
import logging
import math
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass

from edgebroker.v1.nodes_pb2 import NOT_STARTED
from node_exporter.collectors import own
from node_exporter.jobs.attempt import STDERR, Attempt
from node_exporter.jobs.backlog import Backlog, end_unstarted, get_queue_key
from node_exporter.jobs.health import Health
from node_exporter.jobs.launcher import Launcher
from node_exporter.jobs.plans import TaskKey, make_load_request
from node_exporter.jobs.process import Failure
from node_exporter.jobs.queues import MAX_STARTING, Queue, is_within_share
from node_exporter.jobs.slot import Slot
from node_exporter.jobs.warm import IdleWorkers, TaskState
from node_exporter.spawn import wire

log = logging.getLogger(__name__)

MAX_TEMPLATES = 32
MAX_FORK_FAILURES = 3
MIN_COPIES = 2


@dataclass
class PoolLimits:
    max_workers: int
    # Whether max_workers also binds jobs of a whole core, which the node's cores bound anyway.
    is_strict: bool
    cpus: int
    # For each task that is unsafe to fork.
    max_copies: int = 0
    max_copy_bytes: int = 0


class Pool:
    def __init__(
        self, launcher: Launcher, health: Health, limits: PoolLimits, may_start: Callable[[str], bool]
    ) -> None:
        self._launcher, self._health, self._limits, self._may_start = launcher, health, limits, may_start
        self._backlog = Backlog()
        self._idle = IdleWorkers()
        self._tasks: dict[TaskKey, TaskState] = {}
        # Every worker that is starting, busy or idle.
        self._workers: dict[Slot, TaskState] = {}
        # Those that are starting or busy, and their number for each owner.
        self._busy: dict[Slot, Queue] = {}
        self._busy_counts: Counter[str] = Counter()
        # Those that start without an import. They take milliseconds.
        self._forking: set[Slot] = set()
        # Those that became ready since the last dispatch, which must not evict them unused.
        self._new_workers: set[Slot] = set()
        self._has_starved_queue = False
        self._is_dispatch_scheduled = False

    def add(self, attempts: list[Attempt]) -> None:
        """`attempts` have one plan."""
        self._backlog.add(attempts)
        self.dispatch()

    def stop(self, attempt: Attempt, at_once: bool) -> None:
        if worker := self._recall_attempt(attempt):
            worker.stop(attempt, at_once)
        elif self._backlog.remove(attempt):
            attempt.end(attempt, 0, 0.0, b"", "")

    def reclaim(self, attempt: Attempt) -> None:
        if not attempt.started_at and not self._recall_attempt(attempt) and self._backlog.remove(attempt):
            end_unstarted([attempt], NOT_STARTED, "")

    def dispatch(self) -> None:
        """Schedule a dispatch. One serves all events of a loop iteration, and never runs inside another."""
        if not self._is_dispatch_scheduled:
            self._is_dispatch_scheduled = True
            asyncio.get_running_loop().call_soon(self._dispatch_queues)

    def maintain(self, current_versions: Container[int]) -> None:
        """Enforce memory limits, and retire what is spare, outdated, broken or over the limit."""
        for worker in [*self._busy]:
            worker.enforce_memory_limit()
        self._retire_workers(self._idle.list_expired(lambda key: bool(key.thread_count)))
        self._retire_workers([*self._idle][: max(len(self._workers) - self._limits.max_workers, 0)])
        keys_in_use = {
            key.worker.task for key, queue in self._backlog.queues.items() if queue.attempts or queue.workers
        }
        for key, task in [*self._tasks.items()]:
            is_outdated = key.version not in current_versions and key not in keys_in_use
            if is_outdated or (task.template and not self._has_directory(task.template)):
                self._unload_task(task)
            if not (task.workers or task.template or key in keys_in_use):
                del self._tasks[key]

    def retire_idle_workers(self) -> None:
        self._retire_workers(self._idle)

    def on_ready(self, slot: Slot, fork_hazard: str) -> None:
        task = self._workers[slot]
        if slot.is_template:
            self._remove_worker(slot)
            self.dispatch()
            return
        if slot is task.template:
            task.template = None
            log.warning("each worker of %s must import it again, because %s", task.function, fork_hazard)
        if task.function and not slot.template:
            copy_bytes = max(own.usage(slot.pid).memory_bytes, 1)
            task.max_copies = max(
                min(self._limits.max_copies, self._limits.max_copy_bytes // copy_bytes), MIN_COPIES
            )
        task.fork_failure_count = 0
        self._forking.discard(slot)
        self._new_workers.add(slot)
        self.on_idle(slot)

    def on_idle(self, slot: Slot) -> None:
        if slot.template and slot.template.is_doomed:
            # Its module may refer to the template's directory, which is removed.
            self._retire_workers([slot])
        else:
            self._idle.add(slot, self._release_worker(slot).key.worker)
        self.dispatch()

    def on_returned(self, attempts: list[Attempt]) -> None:
        if attempts:
            self._backlog.add(attempts, are_returned=True)
            self.dispatch()

    def on_gone(self, slot: Slot) -> None:
        self.dispatch()
        if slot.is_template:
            for task in [task for task in self._tasks.values() if task.template is slot]:
                self._unload_task(task)
        if slot not in self._workers:
            return
        task, queue = self._workers[slot], self._busy.get(slot)
        self._remove_worker(slot)
        if slot is task.template:
            task.template = None
        if slot.retirement_reason and not task.has_logged_retirement:
            task.has_logged_retirement = True
            log.info("replaced a worker of %s, because %s", task.function, slot.retirement_reason)
        if slot.failure and queue:
            self._on_failure(slot, slot.failure, task, queue)

    def should_return_batch(self, slot: Slot) -> bool:
        """Return whether the rest of a batch that makes progress is better shared out again."""
        waiting = self._busy[slot].attempts
        is_overtaken = bool(waiting) and waiting[0].due_at < slot.attempts[-1].due_at
        has_spare_cpu = len(self._busy) < min(self._limits.cpus, self._limits.max_workers)
        return has_spare_cpu or is_overtaken or self._has_starved_queue or bool(self._health.fault)

    def check_health(self) -> str:
        return self._health.check()

    def _recall_attempt(self, attempt: Attempt) -> Slot | None:
        """Move `attempt` from a batch to the backlog. Return its worker if it is too late for that."""
        queue = self._backlog.queues.get(get_queue_key(attempt))
        for worker in queue.workers if queue else ():
            if attempt in worker.attempts:
                worker.take_back()
                return worker if attempt in worker.attempts else None
        return None

    def _dispatch_queues(self) -> None:
        self._is_dispatch_scheduled = self._has_starved_queue = False
        queues = self._backlog.list_waiting_queues()
        if len(queues) > 1:
            queues.sort(key=self._get_priority)
        for queue in queues:
            if not self._health.fault and self._may_start(queue.key.owner_id):
                self._feed_idle_workers(queue)
                if queue.attempts:
                    self._add_workers(queue)
                    self._has_starved_queue |= not queue.workers
        self._new_workers.clear()
        if self._health.fault:
            end_unstarted(self._backlog.take_all(), NOT_STARTED, self._health.fault)

    def _get_priority(self, queue: Queue) -> tuple[int, int, float]:
        """The most critical first, then the owner with the fewest workers, then the earliest due."""
        return -queue.key.tolerance, self._busy_counts[queue.key.owner_id], queue.attempts[0].due_at

    def _may_occupy_worker(self, queue: Queue, task: TaskState) -> bool:
        key, limits = queue.key, self._limits
        if key.has_whole_core:
            return not limits.is_strict or len(self._busy) < limits.max_workers
        if task.max_copies:
            owner_ids = [self._busy[worker].key.owner_id for worker in task.workers if worker in self._busy]
            if not is_within_share(
                task.max_copies, len(owner_ids), owner_ids.count(key.owner_id), len(queue.workers)
            ):
                return False
        return is_within_share(
            limits.max_workers, len(self._busy), self._busy_counts[key.owner_id], len(queue.workers)
        )

    def _feed_idle_workers(self, queue: Queue) -> None:
        while queue.attempts and (idle := self._idle.get_workers(queue.key.worker)):
            worker, task = idle[-1], self._workers[idle[-1]]
            if worker.is_doomed:
                self._remove_worker(worker)
                continue
            if not self._may_occupy_worker(queue, task):
                return
            attempts, orders = _read_orders(queue.take_batch(math.ceil(len(queue.attempts) / len(idle))))
            if attempts:
                self._idle.discard(worker)
                self._occupy_worker(worker, queue)
                task.used_at = time.monotonic()
                worker.run(attempts, orders)

    def _add_workers(self, queue: Queue) -> None:
        key = queue.key.worker.task
        if not (task := self._tasks.get(key)):
            task = self._tasks[key] = TaskState(queue.attempts[0].plan.function)
        for _ in range(queue.count_missing_workers(self._limits.cpus)):
            if not (self._may_start_process(task) and self._may_occupy_worker(queue, task)):
                return
            is_at_copy_limit = 0 < task.max_copies <= len(task.workers)
            if is_at_copy_limit or len(self._workers) >= self._limits.max_workers:
                candidates = task.workers if is_at_copy_limit else self._workers
                is_exempt = queue.key.has_whole_core and (
                    not self._limits.is_strict or len(self._workers) < self._limits.max_workers
                )
                if not self._evict_worker(candidates) and not is_exempt:
                    return
            created_at = time.monotonic()
            try:
                self._start_worker(queue, task)
            except OSError as error:
                self._health.report_failure(f"cannot start a worker: {error}", created_at)
                self.dispatch()
                return

    def _may_start_process(self, task: TaskState) -> bool:
        if task.template or not task.function:
            return (not task.template or task.template.is_ready) and len(self._forking) < MAX_STARTING
        return sum(not worker.is_ready for worker in task.workers) < max(self._limits.cpus, MIN_COPIES)

    def _start_worker(self, queue: Queue, task: TaskState) -> None:
        template, verb = task.template, wire.START_WORKER
        if template:
            verb = wire.FORK_WORKER
        elif task.function and not task.max_copies and self._reserve_template(task):
            verb = wire.START_TEMPLATE
        worker = Slot(self, self._launcher, verb, make_load_request(queue.attempts[0].plan), template)
        if verb == wire.START_TEMPLATE:
            task.template = worker
        elif template or not task.function:
            self._forking.add(worker)
        self._workers[worker], task.used_at = task, time.monotonic()
        task.workers.add(worker)
        self._occupy_worker(worker, queue)

    def _reserve_template(self, task: TaskState) -> bool:
        """Return whether `task` may have a template, and evict another if that is necessary."""
        if sys.platform != "linux" or task.fork_failure_count >= MAX_FORK_FAILURES:
            return False
        loaded = [other for other in self._tasks.values() if other.template]
        if len(loaded) >= MAX_TEMPLATES:
            if not (unused := [other for other in loaded if self._busy.keys().isdisjoint(other.workers)]):
                return False
            self._unload_task(min(unused, key=lambda other: other.used_at))
        return True

    def _evict_worker(self, candidates: Container[Slot]) -> bool:
        """Retire the least recently used idle worker among `candidates`. Return whether there was one."""
        for worker in self._idle:
            if worker in candidates and worker not in self._new_workers:
                self._retire_workers([worker])
                return True
        # The new workers may be evicted next time.
        if self._new_workers:
            self.dispatch()
        return False

    def _on_failure(self, slot: Slot, failure: Failure, task: TaskState, queue: Queue) -> None:
        if failure.exit_code and not self._health.check():
            self._fail_attempts(slot, failure, task, queue)
        elif slot.template and not slot.is_ready and not self._health.check():
            # If the node is at fault and not the template, the next import will show it.
            if slot.template is task.template:
                task.fork_failure_count += 1
                self._unload_task(task)
        elif slot.ended_count:
            # Its own jobs may have broken it.
            self._health.check()
        else:
            self._health.report_failure(failure.message, slot.created_at)

    def _fail_attempts(self, slot: Slot, failure: Failure, task: TaskState, queue: Queue) -> None:
        """Fail what waited for an import, or only one attempt if the task has other workers."""
        if task.workers:
            attempts = [queue.attempts.popleft()] if queue.attempts else []
        else:
            attempts = self._backlog.take_all(queue.key.worker.task)
        for attempt in attempts:
            if slot.import_stderr:
                attempt.write(attempt, STDERR, slot.import_stderr)
            attempt.end(attempt, failure.exit_code, 0.0, b"", failure.message)

    def _has_directory(self, template: Slot) -> bool:
        return not template.is_ready or os.path.isdir(self._launcher.get_directory(template.number))

    def _unload_task(self, task: TaskState) -> None:
        self._retire_workers(worker for worker in task.workers if worker in self._idle)
        if task.template:
            task.template.retire()
            task.template = None

    def _retire_workers(self, workers: Iterable[Slot]) -> None:
        for worker in [*workers]:
            self._remove_worker(worker)
            worker.retire()

    def _occupy_worker(self, worker: Slot, queue: Queue) -> None:
        self._busy[worker] = queue
        self._busy_counts[queue.key.owner_id] += 1
        queue.workers.add(worker)

    def _release_worker(self, worker: Slot) -> Queue:
        queue = self._busy.pop(worker)
        queue.workers.remove(worker)
        self._busy_counts[owner_id := queue.key.owner_id] -= 1
        if not self._busy_counts[owner_id]:
            del self._busy_counts[owner_id]
        return queue

    def _remove_worker(self, worker: Slot) -> None:
        self._workers.pop(worker).workers.remove(worker)
        self._idle.discard(worker)
        self._forking.discard(worker)
        if worker in self._busy:
            self._release_worker(worker)


def _read_orders(batch: list[Attempt]) -> tuple[list[Attempt], list[wire.Order]]:
    """Return the attempts whose payloads can be read, with their orders. Hand the others back."""
    attempts, orders = [], []
    for attempt in batch:
        try:
            orders.append((attempt.plan.recipe, *attempt.key, attempt.start_deadline, attempt.read_payload()))
            attempts.append(attempt)
        except OSError as error:
            end_unstarted([attempt], NOT_STARTED, f"cannot read the payload from the node's disk: {error}")
    return attempts, orders
