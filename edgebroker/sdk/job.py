"""Jobs as the SDK shows them. They are views of the wire messages, so a field costs nothing until read."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from operator import attrgetter
from typing import Any, Literal, get_args

from edgebroker.errors import WrongState
from edgebroker.v1 import jobs_pb2

State = Literal["queued", "running", "succeeded", "failed", "cancelled", "lost"]
STATES: tuple[State, ...] = get_args(State)
_STATE_NAMES = {jobs_pb2.JobState.Value(state.upper()): state for state in STATES}
NO_OUTPUT = jobs_pb2.Output()


@dataclass(frozen=True)
class FirstStart:
    """How a job's first attempt was placed, which is what the loss counts."""

    site: str
    wait_seconds: float
    qos: float
    late: bool
    reason: str
    policy: str


def _first_start(start: jobs_pb2.FirstStart) -> FirstStart | None:
    if not start.site:
        return None
    return FirstStart(start.site, start.wait_seconds, start.qos, start.late, start.reason, start.policy)


@dataclass(frozen=True)
class Attempt:
    """An attempt that ended without ending its job. What is absent is None."""

    number: int
    site: str | None
    host: str | None
    started_at: float | None
    ended_at: float | None
    exit_code: int | None
    message: str | None
    run_seconds: float | None


def _convert_attempts(records: Iterable[jobs_pb2.AttemptRecord]) -> list[Attempt]:
    return [
        Attempt(
            number=record.number,
            site=record.site or None,
            host=record.host or None,
            started_at=record.started_at or None,
            ended_at=record.ended_at or None,
            exit_code=record.exit_code if record.HasField("exit_code") else None,
            message=record.message or None,
            run_seconds=record.run_seconds or None,
        )
        for record in records
    ]


def build_eviction_error(job: jobs_pb2.Job) -> WrongState:
    state = _STATE_NAMES.get(job.state)
    return WrongState(
        f"the output of job {job.id} ({state}) was evicted to free storage after its submitter had received "
        "it; submit with --keep (keep=True) to store a result for the whole retention",
        "RESULT_EVICTED",
    )


def _view(path: str, convert: Callable[[Any], object] | None = None) -> Any:
    read = attrgetter(path)
    return property(read if convert is None else lambda self: convert(read(self)))


def _optional(path: str) -> Any:
    """The wire has no null: it sends zero or empty text."""
    return _view(path, lambda value: value or None)


class Job:
    """A job at one moment. Times are Unix seconds on the broker's clock; what is absent is None."""

    __slots__ = ("_job",)

    id: int = _view("_job.id")
    state: State = _view("_job.state", _STATE_NAMES.get)
    name: str | None = _optional("_job.spec.name")
    kind: Literal["command", "task", "reservation"] = _view("_job.spec", lambda spec: spec.WhichOneof("work"))
    command: list[str] | None = _view("_job.spec.command.args", lambda args: list(args) or None)
    image: str | None = _optional("_job.spec.command.image")
    task: str | None = _optional("_job.spec.task")
    site: str | None = _optional("_job.site")
    host: str | None = _optional("_job.host")
    exit_code: int | None = _view("_job", lambda job: job.exit_code if job.HasField("exit_code") else None)
    message: str | None = _optional("_job.message")
    attempts: int = _view("_job.attempts")
    failures: int = _view("_job.failures")
    losses: int = _view("_job.losses")
    cancel_requested: bool = _view("_job.cancel_requested")
    owner: str = _view("_job.owner")
    request_id: str | None = _optional("_job.request_id")
    cores: float = _view("_job.spec.cores")
    memory: int | None = _optional("_job.spec.memory_bytes")
    origin: str = _view("_job.spec.origin")
    tolerance: str = _view("_job.spec.tolerance", lambda value: jobs_pb2.Tolerance.Name(value).lower())
    deadline: float = _view("_job.spec.deadline_seconds")
    estimate: float | None = _optional("_job.spec.estimate_seconds")
    scenario: str | None = _optional("_job.spec.scenario")
    time_limit: float | None = _optional("_job.spec.time_limit_seconds")
    queue_limit: float | None = _optional("_job.spec.queue_limit_seconds")
    retries: int = _view("_job.spec.retries")
    at_most_once: bool = _view("_job.spec.at_most_once")
    keep: bool = _view("_job.spec.keep")
    labels: dict[str, str] = _view("_job.spec.labels", dict)
    submitted_at: float = _view("_job.submitted_at")
    start_pending: bool = _view("_job.start_pending")
    # While the start is pending, the message holds the time of placement.
    started_at: float | None = _view(
        "_job", lambda job: None if job.start_pending else job.started_at or None
    )
    ended_at: float | None = _optional("_job.ended_at")
    expires_at: float | None = _optional("_job.expires_at")
    run_seconds: float | None = _optional("_job.run_seconds")
    first_start: FirstStart | None = _view("_job.first_start", _first_start)
    output_evicted: bool = _view("_job.output_evicted")
    earlier_attempts: list[Attempt] = _view("_job.earlier_attempts", _convert_attempts)

    def __init__(self, job: jobs_pb2.Job) -> None:
        self._job = job

    @property
    def ended(self) -> bool:
        return self._job.state not in (jobs_pb2.QUEUED, jobs_pb2.RUNNING)

    @property
    def ok(self) -> bool:
        return self._job.state == jobs_pb2.SUCCEEDED

    def to_json(self) -> dict[str, Any]:
        """Every field of a Job. The id is a string, as some JSON readers round large numbers."""
        fields = {field: getattr(self, field) for field in Job.__annotations__}
        start = fields["first_start"]
        return fields | {
            "id": str(self.id),
            "first_start": start and asdict(start),
            "earlier_attempts": [asdict(attempt) for attempt in fields["earlier_attempts"]],
        }

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.state} site={self.site} exit_code={self.exit_code}>"


class _HasOutput:
    __slots__ = ()

    stdout: bytes = _view("_output.stdout")
    stderr: bytes = _view("_output.stderr")
    value: bytes = _view("_output.value")
    stdout_truncated: bool = _view("_output.stdout_truncated")
    stderr_truncated: bool = _view("_output.stderr_truncated")


class Result(Job, _HasOutput):
    """A job that has ended, with what its last attempt wrote and returned."""

    __slots__ = ("_output",)

    def __init__(self, job: jobs_pb2.Job, output: jobs_pb2.Output) -> None:
        self._job = job
        self._output = output


class LogChunk(_HasOutput):
    """The next bytes of a job's output. When `attempt` changes, the output starts again."""

    __slots__ = ("_output", "attempt")

    def __init__(self, attempt: int, output: jobs_pb2.Output) -> None:
        self.attempt = attempt
        self._output = output
