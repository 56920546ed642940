"""Reads jobs from the store, so that a caller only ever sees what is committed, and only what is theirs."""

from collections.abc import AsyncIterator, Sequence

from broker.core.plan import get_owner_id
from broker.store.base import Store, Table
from edgebroker.errors import NotFound
from edgebroker.limits import BATCH_BYTES, MAX_MESSAGE_BYTES, MAX_SPEC_BYTES
from edgebroker.v1.fleet_pb2 import ADMIN, Credential
from edgebroker.v1.jobs_pb2 import Job, Output

# The largest id that every store can hold.
MAX_JOB_ID = 2**53
# So that one read fits a message, with room to spare, even if every spec is as large as allowed.
JOBS_PER_READ = (MAX_MESSAGE_BYTES - 2 * BATCH_BYTES) // MAX_SPEC_BYTES


def may_see(caller: Credential, owner_id: str) -> bool:
    return caller.role == ADMIN or caller.id == owner_id


def get_owner_filter(caller: Credential) -> str:
    """Return the owner id whose jobs `caller` may see, or an empty string for every owner."""
    return "" if caller.role == ADMIN else caller.id


def no_such_job(job_id: int) -> NotFound:
    return NotFound(
        f"there is no job {job_id}, or it has expired, was purged, or was evicted after its result was "
        "delivered, or the store was restored from an earlier backup; see `edgebroker jobs`",
        "UNKNOWN_JOB",
    )


async def read_jobs(
    store: Store, caller: Credential, ids: Sequence[int]
) -> AsyncIterator[dict[int, Job | None]]:
    """In pieces, in the order of `ids`."""
    for start in range(0, len(ids), JOBS_PER_READ):
        piece = ids[start : start + JOBS_PER_READ]
        records = await store.get(Table.JOBS, [min(job_id, MAX_JOB_ID) for job_id in piece])
        jobs = (Job.FromString(record) if record else None for record in records)
        yield {
            job_id: job if job is not None and may_see(caller, get_owner_id(job)) else None
            for job_id, job in zip(piece, jobs, strict=True)
        }


async def read_job(store: Store, caller: Credential, job_id: int) -> Job:
    (jobs,) = [jobs async for jobs in read_jobs(store, caller, [job_id])]
    if (job := jobs[job_id]) is None:
        raise no_such_job(job_id)
    return job


async def read_outputs(store: Store, jobs: Sequence[Job]) -> dict[int, Output]:
    """A job that has output and is missing from the answer has expired, or started again, just now."""
    ids = [job.id for job in jobs if job.output_bytes]
    outputs = await store.get(Table.OUTPUTS, ids) if ids else []
    return {job_id: Output.FromString(data) for job_id, data in zip(ids, outputs, strict=True) if data}
