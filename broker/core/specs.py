"""Checks a submitted job against the limits, the topology and its sender's role; fills in defaults."""

import re
from collections.abc import Iterable

from edgebroker import limits
from edgebroker.domain import DEFAULT_DEADLINE, MILLICORES_PER_CORE, to_millicores
from edgebroker.errors import InvalidInput, PermissionDenied
from edgebroker.topology import Task, Topology
from edgebroker.v1.fleet_pb2 import DEVICE, Credential
from edgebroker.v1.jobs_pb2 import CRITICAL, MODERATE, Job, JobSpec

BUILT_IN_TASKS = {"noop": Task(python="node_exporter.builtin:noop")}
DEFAULT_RESERVATION_TTL = 30.0
RESERVATION_TTLS = (1.0, 3600.0)
MAX_MEMORY_BYTES = 1 << 50
MAX_NAME_CHARS = 200
MAX_LABELS = 32
MAX_LABEL_CHARS = 128

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_IMAGE = re.compile(r"([A-Za-z0-9][A-Za-z0-9_.:/@-]{0,511})?")
_DURATIONS = ("deadline", "estimate", "time_limit", "queue_limit")


def tasks_of(topology: Topology) -> dict[str, Task]:
    return BUILT_IN_TASKS | topology.tasks


def missing_from(topology: Topology, job: Job) -> str | None:
    """What an unfinished job needs and the topology lacks."""
    task = job.spec.task
    if task and task not in topology.tasks and task not in BUILT_IN_TASKS:
        return f"task {task!r}, which job {job.id} needs"
    for site in (job.spec.origin, job.site):
        if site and site not in topology.sites:
            return f"site {site!r}, which job {job.id} needs"
    return None


def unknown(kind: str, name: str, known: Iterable[str]) -> InvalidInput:
    choices = list(known)
    listed = ", ".join(choices[:12]) + (", ..." if len(choices) > 12 else "")
    return InvalidInput(f"unknown {kind} {name[:64]!r}; the topology has {listed}", f"UNKNOWN_{kind.upper()}")


def resolve_site(topology: Topology, named: str, flag: str) -> str:
    site = named or topology.default_origin()
    if site is None:
        raise InvalidInput(f"the topology has several far-edge sites; name one with {flag}", "SITE_NEEDED")
    if site not in topology.sites:
        raise unknown("site", site, topology.sites)
    return site


def check_labels(labels: Iterable[tuple[str, str]], most: int = MAX_LABELS) -> None:
    for count, (key, value) in enumerate(labels, start=1):
        if count > most or not key or "=" in key or len(key) + len(value) > MAX_LABEL_CHARS:
            raise _invalid(f"give at most {most} labels, each KEY=VALUE within {MAX_LABEL_CHARS} characters")


def _invalid(message: str) -> InvalidInput:
    return InvalidInput(message, "INVALID_JOB")


def _check_numbers(spec: JobSpec) -> None:
    # Written so that NaN fails.
    if not 0 <= spec.cores <= limits.MAX_CORES:
        raise _invalid(f"cores must be between 0.001 and {limits.MAX_CORES}, not {spec.cores:g}")
    for name in _DURATIONS:
        if not 0 <= getattr(spec, f"{name}_seconds") <= limits.MAX_SECONDS:
            raise _invalid(f"the {name.replace('_', ' ')} must be between 0 s and 366 days")
    if spec.memory_bytes > MAX_MEMORY_BYTES:
        raise _invalid("memory must be at most 1 PiB; it is counted in bytes")
    if 0 < spec.memory_bytes < limits.MIN_MEMORY_BYTES:
        raise _invalid(
            f"memory_bytes={spec.memory_bytes} is too small for any process; it is counted in bytes, so "
            f"give at least {limits.MIN_MEMORY_BYTES} (1 MiB), or 0 for no limit"
        )
    if spec.retries > limits.MAX_RETRIES:
        raise _invalid(f"retries must be at most {limits.MAX_RETRIES}")
    if spec.retries and spec.at_most_once:
        raise _invalid("an at-most-once job cannot have retries; drop one of the two")
    if not 0 <= spec.tolerance <= CRITICAL:
        raise _invalid("the tolerance must be TOLERANT, MODERATE or CRITICAL")


def _check_work(spec: JobSpec, topology: Topology) -> None:
    match spec.WhichOneof("work"):
        case "command":
            if not _IMAGE.fullmatch(spec.command.image):
                raise _invalid("bad image; write it as in registry.example.org/team/name:tag")
            if not (spec.command.args[0] if spec.command.args else spec.command.image):
                raise _invalid("the command is empty; give a program and its arguments")
            if any("\0" in argument for argument in spec.command.args):
                raise _invalid("an argument holds a NUL character; send binary data as the payload")
        case "task":
            if spec.task not in (tasks := tasks_of(topology)):
                raise unknown("task", spec.task, tasks)
        case "reservation":
            shortest, longest = RESERVATION_TTLS
            if spec.reservation.ttl_seconds and not shortest <= spec.reservation.ttl_seconds <= longest:
                raise _invalid(
                    f"a reservation's ttl must be between {shortest:g} and {longest:g} s; renew it"
                )
            if spec.retries or spec.env:
                raise _invalid("a reservation runs nothing, so it takes no retries or environment")
        case _:
            raise _invalid("the job has no work; give a command, a task or a reservation")
    for name, value in spec.env.items():
        if not _VARIABLE.fullmatch(name) or "\0" in value:
            raise _invalid(f"bad environment variable {name[:64]!r}; use letters, digits and _, and no NUL")


def _check_device(spec: JobSpec, device: Credential, topology: Topology) -> None:
    if spec.HasField("command"):
        raise PermissionDenied("a device may not run commands; register a task and submit that", "TASKS_ONLY")
    if spec.origin not in ("", device.site):
        raise PermissionDenied(
            f"this device submits only from {device.site!r}; leave the origin out", "WRONG_SITE"
        )
    # A variable such as LD_PRELOAD would turn any task into a command.
    if spec.task and (extra := set(spec.env) - set(tasks_of(topology)[spec.task].env)):
        raise PermissionDenied(
            f"a device may not set {min(extra)[:64]}; add it to `env` under [tasks.{spec.task}]",
            "ENV_NOT_ALLOWED",
        )


def complete_spec(submitted: JobSpec, sender: Credential, topology: Topology) -> JobSpec:
    if submitted.ByteSize() > limits.MAX_SPEC_BYTES:
        raise _invalid("the command and environment are over 128 KiB; send large input as the payload")
    _check_numbers(submitted)
    _check_work(submitted, topology)
    check_labels(submitted.labels.items())
    if len(submitted.name) > MAX_NAME_CHARS:
        raise _invalid(f"the name is over {MAX_NAME_CHARS} characters; shorten it")
    if submitted.scenario and submitted.scenario not in topology.scenarios:
        raise unknown("scenario", submitted.scenario, topology.scenarios)
    if sender.role == DEVICE:
        _check_device(submitted, sender, topology)

    spec = JobSpec()
    spec.CopyFrom(submitted)
    # A field from a newer client was not checked, so it must not reach a newer node.
    spec.DiscardUnknownFields()
    spec.origin = resolve_site(topology, spec.origin or sender.site, "--origin")
    spec.cores = to_millicores(spec.cores or 1) / MILLICORES_PER_CORE
    spec.tolerance = spec.tolerance or MODERATE
    if not spec.HasField("deadline_seconds"):
        spec.deadline_seconds = DEFAULT_DEADLINE
    if spec.HasField("reservation"):
        spec.reservation.ttl_seconds = spec.reservation.ttl_seconds or DEFAULT_RESERVATION_TTL
    return spec
