"""ListJobs: a page costs a bounded amount of work, whatever its filter."""

from itertools import islice

from broker.core.lifecycle import TRANSITIONS
from broker.rpc.reading import MAX_JOB_ID, get_owner_filter, read_jobs
from broker.term import Term
from edgebroker.errors import InvalidInput
from edgebroker.limits import BATCH_BYTES, MAX_PAGE_JOBS
from edgebroker.v1.fleet_pb2 import Credential
from edgebroker.v1.jobs_pb2 import ListJobsRequest, ListJobsResponse

DEFAULT_PAGE_JOBS = 100
MAX_SCANNED_JOBS = 5000


def parse_page_token(page_token: str) -> int:
    if not page_token:
        return MAX_JOB_ID
    if not (page_token.isascii() and page_token.isdigit() and len(page_token) <= 16):
        raise InvalidInput("bad page token; pass on next_page_token unchanged", "BAD_PAGE_TOKEN")
    return min(int(page_token), MAX_JOB_ID)


async def list_jobs(term: Term, caller: Credential, request: ListJobsRequest) -> ListJobsResponse:
    size = min(request.page_size or DEFAULT_PAGE_JOBS, MAX_PAGE_JOBS)
    before, states = parse_page_token(request.page_token), set(request.states)
    owner_id = get_owner_filter(caller)
    if states and states <= TRANSITIONS.keys():
        # Unfinished jobs may lie far apart in the store, but they are all in memory.
        scan, live = (
            size + 1,
            term.core.jobs.live_by_owner.get(owner_id, {}) if owner_id else term.core.jobs.live,
        )
        candidates = (
            job_id for job_id in reversed(live) if job_id < before and live[job_id].record.state in states
        )
        ids = list(islice(candidates, scan))
    else:
        scan = MAX_SCANNED_JOBS if states else size + 1
        ids = await term.store.job_ids_before(before, scan, owner_id)
    await term.calls.pace(caller, term.clock(), read=len(ids))

    page, page_bytes = ListJobsResponse(), 0
    async for jobs in read_jobs(term.store, caller, ids):
        for job_id, job in jobs.items():
            if job is not None and (not states or job.state in states):
                if len(page.jobs) == size or page_bytes >= BATCH_BYTES:
                    page.next_page_token = str(job_id + 1)
                    return page
                page.jobs.append(job)
                page_bytes += job.ByteSize()
    if len(ids) == scan:
        page.next_page_token = str(ids[-1])
    return page
