"""Builds and sends the PurgeJobs requests of one `Client.purge`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from edgebroker.errors import InvalidInput
from edgebroker.limits import MAX_BATCH_JOBS
from edgebroker.sdk.connection import Connection
from edgebroker.sdk.spec import Duration, JobId, checked_id, convert_states, seconds, text
from edgebroker.v1.jobs_pb2 import PurgeJobsRequest
from edgebroker.v1.jobs_pb2_grpc import JobsStub

END_STATES = ("succeeded", "failed", "cancelled", "lost")


@dataclass(frozen=True)
class PurgeResult:
    """What a purge deleted or, in a dry run, would delete."""

    job_count: int
    freed_bytes: int


def build_purge_requests(
    job_ids: JobId | Iterable[JobId] | None,
    older_than: Duration | None,
    owner: str | None,
    states: str | Iterable[str],
    include_kept: bool,
    dry_run: bool,
) -> list[PurgeJobsRequest]:
    """Return the requests. On the wire an empty field matches every job, so empty input never becomes one."""
    if owner == "":
        raise InvalidInput("the owner is empty; give a credential's name, or leave it out for every owner")
    filters: dict[str, Any] = {
        "older_than_seconds": 0.0 if older_than is None else seconds(older_than),
        "owner": "" if owner is None else text(owner),
        "states": convert_states([states] if isinstance(states, str) else states, END_STATES),
        "include_kept": include_kept,
        "dry_run": dry_run,
    }
    if job_ids is None:
        return [PurgeJobsRequest(**filters)]
    ids = sorted({checked_id(job_id) for job_id in ([job_ids] if isinstance(job_ids, JobId) else job_ids)})
    return [
        PurgeJobsRequest(ids=ids[start : start + MAX_BATCH_JOBS], **filters)
        for start in range(0, len(ids), MAX_BATCH_JOBS)
    ]


def send_purge_requests(connection: Connection, requests: Iterable[PurgeJobsRequest]) -> PurgeResult:
    job_count = freed_bytes = 0
    for request in requests:
        while True:
            page = connection.call(lambda link: link.stub(JobsStub).PurgeJobs, request)
            job_count += page.job_count
            freed_bytes += page.freed_bytes
            if not page.next_page_token:
                break
            request.page_token = page.next_page_token
    return PurgeResult(job_count, freed_bytes)
