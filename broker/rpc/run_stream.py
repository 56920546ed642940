"""RunJobs: submissions in, acknowledgements and results out."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence

from broker.core.changes import Changes
from broker.core.lifecycle import has_ended
from broker.rpc.reading import may_see, read_jobs, read_outputs
from broker.rpc.status import Context
from broker.rpc.submitting import check_batch, response_to
from broker.store.records_pb2 import StoredResults
from broker.term import Submission, Term
from broker.watchers import Watcher
from edgebroker.clock import ClockOffset
from edgebroker.errors import Overloaded
from edgebroker.limits import BATCH_BYTES, MAX_BATCH_JOBS, MAX_SECONDS, MAX_WATCHED_JOBS
from edgebroker.v1.fleet_pb2 import ADMIN, Credential
from edgebroker.v1.jobs_pb2 import Job, RunJobsRequest, RunJobsResponse, SubmitJobsResponse

MAX_DEVICE_WATCHED_JOBS = 10_000
STORAGE_CHECK_SECONDS = 1.0


def check_watched(caller: Credential, count: int) -> None:
    most = MAX_WATCHED_JOBS if caller.role == ADMIN else max(MAX_DEVICE_WATCHED_JOBS, caller.quota.jobs)
    if count > most:
        raise Overloaded(
            f"one stream follows at most {most} jobs; read some results first", "TOO_MANY_WATCHED"
        )


class RunStream:
    def __init__(self, term: Term, caller: Credential, watcher: Watcher, context: Context) -> None:
        self._term = term
        self._caller = caller
        self._watcher = watcher
        self._context = context
        self._answers: deque[SubmitJobsResponse] = deque()
        # Jobs that were read from the stream and whose answer has not been sent.
        self._unanswered = 0
        self._answered = asyncio.Event()
        self._receiving = True
        self._open = True
        self._client_clock = ClockOffset()
        self._storage_full = False

    async def run(self, requests: AsyncIterator[RunJobsRequest]) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._receive(requests))
                storage_check = tasks.create_task(self._check_storage())
                await self._send()
                storage_check.cancel()
        finally:
            self._open = False

    async def _check_storage(self) -> None:
        while True:
            await asyncio.sleep(STORAGE_CHECK_SECONDS)
            if self._watcher.job_ids and self._term.core.jobs.gate.blocked.get(self._caller.id):
                self._storage_full = True
                self._watcher.wake.set()

    async def _receive(self, requests: AsyncIterator[RunJobsRequest]) -> None:
        term, watcher = self._term, self._watcher
        async for request in requests:
            sent_at = term.clock()
            if request.client_time and math.isfinite(request.client_time):
                sent_at -= min(self._client_clock.observe(request.client_time, sent_at), MAX_SECONDS)
            check_batch(request.submit)
            check_watched(self._caller, len(request.received_ids))
            check_watched(self._caller, len(watcher.job_ids) + len(request.await_ids))
            await term.calls.pace(
                self._caller, term.clock(), read=len(request.await_ids) + len(request.received_ids)
            )
            if request.received_ids:
                term.core.record_deliveries(self._caller.id, request.received_ids, term.clock())
                if term.core.jobs.gate.blocked.get(self._caller.id):
                    term.wake()
            if request.await_ids:
                self._await(request.await_ids)
            if request.submit:
                self._unanswered += len(request.submit)
                await term.submit(
                    Submission(
                        list(request.submit), self._caller, request.ByteSize(), self._on_stored, sent_at
                    )
                )
            # Reading no further is what slows a client that is fast, or that does not read its answers.
            while self._unanswered >= MAX_BATCH_JOBS:
                self._answered.clear()
                await self._answered.wait()
            while wait := term.calls.wait_for_rate(self._caller, term.clock()):
                await asyncio.sleep(wait + 0.001)
        self._receiving = False
        watcher.wake.set()

    def _await(self, job_ids: Sequence[int]) -> None:
        """For jobs that may have ended already."""
        self._term.watchers.add(self._watcher, job_ids)
        self._watcher.note_changes(job_ids)

    def _on_stored(self, submission: Submission, changes: Changes) -> None:
        if not self._open:
            return
        self._term.watchers.add(self._watcher, filter(None, submission.ids))
        self._watcher.note_changes(
            [job_id for job_id in submission.ids if job_id and job_id not in changes.jobs]
        )
        self._answers.append(response_to(submission))

    async def _send(self) -> None:
        watcher = self._watcher
        while self._receiving or self._unanswered or watcher.job_ids:
            await watcher.wake.wait()
            watcher.wake.clear()
            # Taken together, so that no result can overtake the answer that names its job.
            answers, results, changed = list(self._answers), watcher.take_results(), watcher.take_changed()
            self._answers.clear()
            responses = [StoredResults(submitted=answer) for answer in answers] or [StoredResults()]
            hidden = {
                owner for owner in {result[1] for result in results} if not may_see(self._caller, owner)
            }
            # Another's job ended before the store was asked, which will call it unknown.
            changed += [job_id for job_id, owner, _, _ in results if owner in hidden]
            due = self._settle(job_id for job_id, owner, _, _ in results if owner not in hidden)
            responses[-1].ended.extend([record for job_id, _, record, _ in results if job_id in due])
            responses[-1].outputs.update(
                {job_id: output for job_id, _, _, output in results if output and job_id in due}
            )
            for response in responses:
                await self._write(response)
            self._unanswered -= sum(len(answer.ids) for answer in answers)
            self._answered.set()
            await self._send_from_store(changed)
            if self._storage_full:
                self._storage_full = False
                await self._write(RunJobsResponse(storage_full=True))

    async def _send_from_store(self, ids: Sequence[int]) -> None:
        store = self._term.store
        async for jobs in read_jobs(store, self._caller, ids):
            due = self._settle(job_id for job_id, job in jobs.items() if job is None or has_ended(job))
            unknown = [job_id for job_id, job in jobs.items() if job is None and job_id in due]
            ended = [job for job_id, job in jobs.items() if job is not None and job_id in due]
            for group in _fitting_one_message(ended):
                unknown += await self._send_results(group)
            await self._write(RunJobsResponse(unknown_ids=unknown))

    async def _send_results(self, jobs: list[Job]) -> list[int]:
        """Send finished jobs with their outputs. Return the ids of those that were deleted meanwhile."""
        size = sum(job.output_bytes for job in jobs)
        async with self._term.calls.reserve_response_bytes(self._caller, size):
            outputs = await read_outputs(self._term.store, jobs)
            deleted = [job.id for job in jobs if job.output_bytes and job.id not in outputs]
            response = RunJobsResponse(ended=[job for job in jobs if job.id not in deleted], outputs=outputs)
            # A write can block for long, so only the serialized copy stays in memory.
            data = response.SerializeToString()
            del outputs, response
            if data:
                await self._context.write(data)
        return deleted

    def _settle(self, job_ids: Iterable[int]) -> set[int]:
        """Those that were still awaited, so that a job's result is sent once."""
        return self._term.watchers.remove(self._watcher, job_ids)

    async def _write(self, response: RunJobsResponse | StoredResults) -> None:
        if response.ListFields():
            await self._context.write(response)


def _fitting_one_message(jobs: list[Job]) -> Iterator[list[Job]]:
    group: list[Job] = []
    size = 0
    for job in jobs:
        group.append(job)
        size += job.ByteSize() + job.output_bytes
        if size >= BATCH_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
