"""PurgeJobs: a call deletes the matching jobs among a bounded number."""

from broker.core.job_records import count_stored_bytes
from broker.core.plan import get_owner_id
from broker.core.results import get_end_time
from broker.rpc.listing import parse_page_token
from broker.rpc.reading import MAX_JOB_ID, get_owner_filter, may_see, read_job
from broker.term import Term
from edgebroker.errors import InvalidInput, WrongState
from edgebroker.limits import MAX_BATCH_JOBS, MAX_SECONDS
from edgebroker.v1.fleet_pb2 import Credential
from edgebroker.v1.jobs_pb2 import Job, PurgeJobsRequest, PurgeJobsResponse

MAX_SCANNED_JOBS = 2000


def matches_purge(job: Job, request: PurgeJobsRequest, store_time: float, now: float) -> bool:
    # Store time leaves out downtime, which counts towards the age that a person means.
    age = max(now - job.ended_at, store_time - get_end_time(job))
    return (
        age >= request.older_than_seconds
        and request.owner in ("", job.owner)
        and (not request.states or job.state in request.states)
        and (not job.spec.keep or request.include_kept or bool(request.ids))
    )


async def purge_jobs(term: Term, caller: Credential, request: PurgeJobsRequest) -> PurgeJobsResponse:
    if len(request.ids) > MAX_BATCH_JOBS:
        raise InvalidInput(f"a purge names at most {MAX_BATCH_JOBS} jobs; split it", "BATCH_TOO_LARGE")
    if not 0 <= request.older_than_seconds <= MAX_SECONDS:
        raise InvalidInput(f"older_than_seconds is {request.older_than_seconds:g}; expected 0 s to 366 days")
    core, response = term.core, PurgeJobsResponse()
    job_ids = [min(job_id, MAX_JOB_ID) for job_id in request.ids]
    for job_id in job_ids:
        if job_id in core.jobs.live:
            await read_job(term.store, caller, job_id)
            raise WrongState(
                f"job {job_id} has not ended; wait for it or cancel it, then purge it", "NOT_ENDED"
            )
    if not job_ids:
        owner_id = get_owner_filter(caller)
        job_ids = await term.store.job_ids_before(
            parse_page_token(request.page_token), MAX_SCANNED_JOBS, owner_id
        )
        if len(job_ids) == MAX_SCANNED_JOBS:
            response.next_page_token = str(job_ids[-1])
    await term.calls.pace(caller, term.clock(), jobs=len(job_ids))
    async with term.commit_lock:
        jobs, now = await term.retention.read_finished_jobs(job_ids), term.clock()
        for job in jobs:
            if may_see(caller, get_owner_id(job)) and matches_purge(
                job, request, core.get_store_time(now), now
            ):
                response.job_count += 1
                response.freed_bytes += (
                    count_stored_bytes(job) if request.dry_run else core.results.delete_job(job)
                )
    await term.commit()
    return response
