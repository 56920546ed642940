"""Hands submissions to the commit loop, and words its answers."""

import asyncio
from collections.abc import Sequence

from broker.core.changes import Changes
from broker.rpc.status import refusal
from broker.term import Submission, Term
from edgebroker.errors import InvalidInput
from edgebroker.limits import MAX_BATCH_JOBS
from edgebroker.v1.fleet_pb2 import Credential
from edgebroker.v1.jobs_pb2 import SubmitJobRequest, SubmitJobsResponse


def check_batch(requests: Sequence[SubmitJobRequest]) -> None:
    if len(requests) > MAX_BATCH_JOBS:
        raise InvalidInput(f"a batch has at most {MAX_BATCH_JOBS} jobs; split it", "BATCH_TOO_LARGE")


def response_to(submission: Submission) -> SubmitJobsResponse:
    refusals = {position: refusal(error) for position, error in submission.refusals.items()}
    return SubmitJobsResponse(ids=submission.ids, refusals=refusals)


async def submit_and_wait(
    term: Term, requests: Sequence[SubmitJobRequest], sender: Credential, size: int
) -> tuple[Submission, Changes]:
    stored: asyncio.Future[Changes] = asyncio.get_running_loop().create_future()

    def on_stored(_: Submission, changes: Changes) -> None:
        if not stored.done():
            stored.set_result(changes)

    await term.submit(submission := Submission(requests, sender, size, on_stored, term.clock()))
    return submission, await stored
