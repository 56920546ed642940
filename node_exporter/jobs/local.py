"""The driver that runs jobs as processes of this machine."""

import asyncio
import itertools
import math
import os
import resource
import time
from collections.abc import Callable
from operator import attrgetter

from edgebroker.limits import MIB
from edgebroker.v1.jobs_pb2 import JobSpec
from edgebroker.v1.nodes_pb2 import TaskDefinition
from node_exporter.collectors import cpu, memory
from node_exporter.jobs.attempt import Attempt, Plan
from node_exporter.jobs.cgroups import Cgroups
from node_exporter.jobs.checks import Checks
from node_exporter.jobs.health import Health
from node_exporter.jobs.launcher import Launcher
from node_exporter.jobs.plans import make_load_request, make_local_plan, make_plan
from node_exporter.jobs.pool import Pool, PoolLimits
from node_exporter.jobs.spawner import Spawner
from node_exporter.settings import Settings
from node_exporter.state_dir import StateDir

MAX_COMMAND_WORKERS = 2048
MAX_PYTHON_WORKERS = 256
MEMORY_BYTES_PER_PYTHON_WORKER = 16 * MIB
# For a task that is unsafe to fork, and for all tasks together while memory is low.
COPIES_PER_CORE, MAX_COPIES = 8, 64
# Of the machine's memory.
MAX_COPY_SHARE, LOW_MEMORY_SHARE = 0.25, 0.1
DESCRIPTORS_PER_WORKER = 8
MAX_DESCRIPTORS = 1 << 16
MIN_MAINTENANCE_INTERVAL_SECONDS = 0.5


def _raise_descriptor_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, MAX_DESCRIPTORS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return max(soft, wanted)


class LocalDriver:
    runs_images = False

    def __init__(
        self,
        settings: Settings,
        state: StateDir,
        spawner: Spawner,
        cgroups: Cgroups,
        may_start: Callable[[str], bool],
    ) -> None:
        self._inherited = {
            "PATH": os.environ.get("PATH", os.defpath),
            "LANG": os.environ.get("LANG", "C.UTF-8"),
        }
        # By name, each task's definition and version.
        self._tasks: dict[str, tuple[TaskDefinition, int]] = {}
        self._versions = itertools.count(1)
        self._maintain_after = 0.0

        cores = math.ceil(settings.host_size.cores * len(settings.host_names))
        cpus = min(cores, math.ceil(cpu.capacity()))
        self._memory_bytes = memory.capacity()
        descriptor_bound = _raise_descriptor_limit() // DESCRIPTORS_PER_WORKER
        max_copies = min(COPIES_PER_CORE * cores, max(MAX_COPIES, cores))
        memory_bound = max(self._memory_bytes // MEMORY_BYTES_PER_PYTHON_WORKER, max_copies)
        self._max_python_workers = settings.workers or min(
            MAX_PYTHON_WORKERS, memory_bound, descriptor_bound // 2
        )
        self._python_limits = PoolLimits(
            max_workers=self._max_python_workers,
            is_strict=bool(settings.workers),
            cpus=cpus,
            max_copies=max_copies,
            max_copy_bytes=int(self._memory_bytes * MAX_COPY_SHARE),
        )
        command_limits = PoolLimits(
            min(MAX_COMMAND_WORKERS, descriptor_bound // 2), is_strict=False, cpus=cpus
        )

        launcher = Launcher(spawner, cgroups)
        self._health = Health(state, launcher, self._retire_idle_workers, self._on_health_change)
        self._checks = Checks(launcher, self._health)
        self._commands = Pool(launcher, self._health, command_limits, may_start)
        self._functions = Pool(launcher, self._health, self._python_limits, may_start)
        self._pools = self._commands, self._functions

    def plan(self, work: TaskDefinition, spec: JobSpec, site: str, host: str, owner_id: str) -> Plan:
        plan = make_plan(work, spec, site, host, self._inherited, owner_id)
        return make_local_plan(plan, spec, self._get_task_version(spec.task, work), work.shared_workers)

    def check(self, work: TaskDefinition, answer: Callable[[str], None]) -> None:
        # The task is new or changed. If it had this definition before, its code may have changed since.
        self._tasks = {name: entry for name, entry in self._tasks.items() if entry[0] != work}
        plan = make_plan(work, JobSpec(), "", "", self._inherited)
        self._checks.add(make_load_request(plan, only_check=True), answer)

    def start(self, attempts: list[Attempt]) -> None:
        now = time.monotonic()
        for plan, group in itertools.groupby(attempts, attrgetter("plan")):
            batch, due_at = [*group], now + plan.due_seconds
            for attempt in batch:
                attempt.due_at = due_at
            self._pool_for(plan).add(batch)

    def stop(self, attempt: Attempt, at_once: bool) -> None:
        self._pool_for(attempt.plan).stop(attempt, at_once)

    def reclaim(self, attempt: Attempt) -> None:
        self._pool_for(attempt.plan).reclaim(attempt)

    def get_fault(self) -> str:
        return self._health.fault

    def tick(self) -> None:
        if time.monotonic() >= self._maintain_after:
            self._maintain_after = time.monotonic() + MIN_MAINTENANCE_INTERVAL_SECONDS
            self._health.probe()
            self._update_worker_limit()
            current_versions = {0, *(version for _, version in self._tasks.values())}
            for pool in self._pools:
                pool.maintain(current_versions)
        for pool in self._pools:
            pool.dispatch()

    def _get_task_version(self, name: str, definition: TaskDefinition) -> int:
        if not name:
            return 0
        if name not in self._tasks or self._tasks[name][0] != definition:
            self._tasks[name] = definition, next(self._versions)
        return self._tasks[name][1]

    def _update_worker_limit(self) -> None:
        limits = self._python_limits
        limits.max_workers = self._max_python_workers
        if not limits.is_strict and memory.available() < self._memory_bytes * LOW_MEMORY_SHARE:
            limits.max_workers = min(limits.max_workers, limits.max_copies)

    def _pool_for(self, plan: Plan) -> Pool:
        return self._functions if plan.function else self._commands

    def _retire_idle_workers(self) -> None:
        for pool in self._pools:
            pool.retire_idle_workers()

    def _on_health_change(self) -> None:
        asyncio.get_running_loop().call_soon(self._checks.dispatch)
        for pool in self._pools:
            pool.dispatch()
