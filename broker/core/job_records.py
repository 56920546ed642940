"""What a job occupies in the store, which follows from its record alone."""

from collections.abc import Iterable

from broker.core.credentials import FIRST_ADMIN
from broker.core.plan import JOB_OVERHEAD_BYTES
from broker.store.base import make_owner_index_key
from edgebroker.v1.jobs_pb2 import AttemptRecord, Job


def make_attempt_key(job_id: int, attempt: int) -> bytes:
    return b"%d %d" % (job_id, attempt)


def is_indexed(owner_id: str) -> bool:
    """Return False for the first admin, who lists every job and so needs no index of its own."""
    return owner_id != FIRST_ADMIN


def make_index_keys(owner_id: str, job_ids: Iterable[int]) -> list[bytes]:
    return [make_owner_index_key(owner_id, job_id) for job_id in job_ids] if is_indexed(owner_id) else []


def count_attempt_bytes(attempt: AttemptRecord) -> int:
    return attempt.ByteSize() + attempt.output_bytes


def count_result_bytes(job: Job) -> int:
    """Return the bytes that `job` is charged for its output and its earlier attempts."""
    attempts = job.earlier_attempts
    return job.output_bytes + sum(map(count_attempt_bytes, attempts)) if attempts else job.output_bytes


def count_stored_bytes(job: Job) -> int:
    """Return the bytes that `job` is charged, without its payload."""
    return JOB_OVERHEAD_BYTES + job.spec.ByteSize() + count_result_bytes(job)


def has_output(job: Job) -> bool:
    return bool(job.output_bytes) or any(attempt.output_bytes for attempt in job.earlier_attempts)
