"""Turns a job's specification into what a worker is told."""

import math
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

from edgebroker.domain import DEFAULT_DEADLINE
from edgebroker.v1.jobs_pb2 import MODERATE, JobSpec
from edgebroker.v1.nodes_pb2 import TaskDefinition
from node_exporter.jobs.attempt import Plan
from node_exporter.spawn.wire import LoadRequest

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "ORT_INTRA_OP_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "GOMAXPROCS",
)
LIGHT_MILLICORES = 100
LIGHT_SECONDS = 0.05


class TaskKey(NamedTuple):
    """Jobs with one key can share an import."""

    # Unique for each name and definition. 0 for a command that is no task.
    version: int
    # Libraries size their thread pools at import. 0 for a command.
    thread_count: int


class WorkerKey(NamedTuple):
    """Jobs with one key can share a worker."""

    task: TaskKey
    # None if the task has shared workers.
    owner_id: str | None


class QueueKey(NamedTuple):
    """Jobs with one key wait for each other. Each queue gets workers of its own."""

    worker: WorkerKey
    owner_id: str
    tolerance: int
    has_queue_limit: bool
    is_light: bool
    has_whole_core: bool


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class LocalPlan(Plan):
    queue_key: QueueKey
    # From an attempt's arrival until it is due to start.
    due_seconds: float


def make_plan(
    work: TaskDefinition,
    spec: JobSpec,
    site: str,
    host: str,
    inherited: dict[str, str],
    owner_id: str = "",
) -> Plan:
    millicores = max(round((spec.cores or 1) * 1000), 1)
    variables = {
        **inherited,
        "EDGEBROKER_SITE": site,
        "EDGEBROKER_HOST": host,
        "EDGEBROKER_CORES": f"{millicores / 1000:g}",
        **dict.fromkeys(THREAD_VARIABLES, str(math.ceil(millicores / 1000))),
    }
    if work.python:
        # ONNX Runtime's telemetry opens a database and starts threads at import, which rules out a template.
        variables["ORT_DISABLE_TELEMETRY"] = "1"
    return Plan(
        recipe=(work.python or tuple(work.command), variables, dict(spec.env), spec.memory_bytes),
        function=work.python,
        millicores=millicores,
        memory_bytes=spec.memory_bytes,
        time_limit=spec.time_limit_seconds,
        is_light=millicores < LIGHT_MILLICORES and spec.estimate_seconds < LIGHT_SECONDS,
        owner_id=owner_id,
    )


def make_local_plan(plan: Plan, spec: JobSpec, task_version: int, shared_workers: bool) -> LocalPlan:
    task = TaskKey(task_version, math.ceil(plan.millicores / 1000) if plan.function else 0)
    deadline = spec.deadline_seconds if spec.HasField("deadline_seconds") else DEFAULT_DEADLINE
    plan = replace(plan, task_name=spec.task)
    return LocalPlan(
        **{field.name: getattr(plan, field.name) for field in fields(plan)},
        queue_key=QueueKey(
            worker=WorkerKey(task, None if shared_workers else plan.owner_id),
            owner_id=plan.owner_id,
            tolerance=spec.tolerance or MODERATE,
            has_queue_limit=spec.queue_limit_seconds > 0,
            is_light=plan.is_light,
            has_whole_core=plan.millicores >= 1000,
        ),
        due_seconds=min(deadline, spec.queue_limit_seconds or math.inf),
    )


def make_load_request(plan: Plan, only_check: bool = False) -> LoadRequest:
    """The import outlives the job that caused it, so it sees nothing that is that job's own."""
    target, node_variables, _, _ = plan.recipe
    return target, node_variables | {"EDGEBROKER_CORES": str(math.ceil(plan.millicores / 1000))}, only_check
