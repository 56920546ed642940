"""What follows from a job's spec alone. Jobs with the same spec and owner share one Plan."""

from collections.abc import Iterable, Mapping

from agent_runtime.run_times import signature_of
from agent_runtime.types import Demand
from broker.core.estimates import program_keys
from edgebroker.domain import to_millicores
from edgebroker.v1.history_pb2 import Arrival
from edgebroker.v1.jobs_pb2 import QUEUED, RUNNING, TOLERANT, Job, JobSpec

# What a job costs in the store besides its spec, payload and output: its record, keys and indexes.
JOB_OVERHEAD_BYTES = 512


def traits(labels: Mapping[str, str], tasks: Iterable[str], kinds: Iterable[str]) -> frozenset[str]:
    """What a host offers, or a job needs, in the words that placement compares."""
    return frozenset(
        [
            *(f"label {key}={value}" for key, value in labels.items()),
            *(f"task {task}" for task in tasks),
            *kinds,
        ]
    )


def command_kind(with_image: bool) -> str:
    return "images" if with_image else "commands"


def request_key(owner_id: str, request_id: str) -> bytes:
    return f"{owner_id} {request_id}".encode()


def get_owner_id(job: Job) -> str:
    return job.owner_id or job.owner


class Plan:
    __slots__ = (
        "deadline",
        "estimate",
        "memory",
        "millicores",
        "needs",
        "new_arrival",
        "new_record",
        "origin",
        "owner_id",
        "programs",
        "queue_limit",
        "reservation_ttl",
        "scenario",
        "signature",
        "spec",
        "stored_bytes",
        "tolerance",
    )

    def __init__(self, spec: JobSpec, owner_name: str, owner_id: str) -> None:
        self.spec = spec
        self.owner_id = owner_id
        self.origin = spec.origin
        self.millicores = to_millicores(spec.cores)
        self.tolerance = spec.tolerance - TOLERANT
        self.deadline = spec.deadline_seconds
        self.estimate = spec.estimate_seconds
        self.memory = spec.memory_bytes
        self.scenario = spec.scenario
        self.queue_limit = spec.queue_limit_seconds
        self.reservation_ttl = spec.reservation.ttl_seconds
        kinds = [command_kind(bool(spec.command.image))] if spec.HasField("command") else []
        self.needs = traits(spec.labels, [spec.task] if spec.task else [], kinds)
        self.programs = program_keys(spec)
        self.signature = signature_of(owner_id, self.programs)
        # Parsing these is several times quicker than setting their fields for each job.
        self.new_record = Job(
            state=QUEUED, spec=spec, owner=owner_name, owner_id="" if owner_id == owner_name else owner_id
        ).SerializeToString()
        self.new_arrival = Arrival(
            origin=self.origin,
            millicores=self.millicores,
            tolerance=spec.tolerance,
            deadline_seconds=self.deadline,
            memory_bytes=self.memory,
            needs=sorted(self.needs),
            scenario=self.scenario,
            signature=self.signature,
        ).SerializeToString()
        self.stored_bytes = JOB_OVERHEAD_BYTES + spec.ByteSize()

    def demand(self, job_id: int, arrival: float, estimate: float) -> Demand:
        return Demand(
            job_id,
            self.origin,
            self.millicores,
            self.tolerance,
            arrival,
            self.deadline,
            estimate,
            self.memory,
            self.needs,
            self.scenario,
            self.signature,
            bool(self.reservation_ttl),
        )


class LiveJob:
    """A job that is queued or running."""

    __slots__ = ("demand", "id", "is_scored", "plan", "record", "timer")

    def __init__(self, job_id: int, record: Job, plan: Plan) -> None:
        self.id = job_id
        self.record = record
        self.plan = plan
        # None while it waits out the delay before a retry.
        self.demand: Demand | None = None
        # When that delay, its queue limit or its reservation runs out; 0 if none does.
        self.timer = 0.0
        # False while the tally waits to learn whether its first start is late.
        self.is_scored = True

    def is_running(self, attempt: int) -> bool:
        return self.record.state == RUNNING and self.record.attempts == attempt
