"""The Jobs service."""

from collections.abc import AsyncIterator, Callable, Iterable

from broker.core.job_records import has_output
from broker.core.lifecycle import has_ended
from broker.core.plan import LiveJob, get_owner_id
from broker.rpc.access import current
from broker.rpc.explaining import explain
from broker.rpc.listing import list_jobs
from broker.rpc.logs import LogReader
from broker.rpc.purge import purge_jobs
from broker.rpc.reading import may_see, no_such_job, read_job, read_jobs
from broker.rpc.run_stream import RunStream, check_watched
from broker.rpc.status import Context
from broker.rpc.submitting import check_batch, response_to, submit_and_wait
from broker.store.base import Table
from edgebroker.errors import WrongState
from edgebroker.v1 import jobs_pb2 as pb


class JobsService:
    async def SubmitJob(self, request: pb.SubmitJobRequest, _: Context) -> pb.Job | bytes:
        term, call = current()
        submission, changes = await submit_and_wait(term, [request], call.caller, request.ByteSize())
        if submission.refusals:
            raise submission.refusals[0]
        stored = changes.batch.writes[Table.JOBS].get(submission.ids[0])
        return stored or await read_job(term.store, call.caller, submission.ids[0])

    async def SubmitJobs(self, request: pb.SubmitJobsRequest, _: Context) -> pb.SubmitJobsResponse:
        term, call = current()
        check_batch(request.jobs)
        submission, _changes = await submit_and_wait(
            term, list(request.jobs), call.caller, request.ByteSize()
        )
        return response_to(submission)

    async def RunJobs(self, requests: AsyncIterator[pb.RunJobsRequest], context: Context) -> None:
        term, call = current()
        with term.watchers.open(ends_only=True) as watcher:
            await RunStream(term, call.caller, watcher, context).run(requests)

    async def GetJob(self, request: pb.GetJobRequest, _: Context) -> pb.Job:
        term, call = current()
        job = await read_job(term.store, call.caller, request.id)
        _record_empty_results([job])
        return job

    async def ListJobs(self, request: pb.ListJobsRequest, _: Context) -> pb.ListJobsResponse:
        term, call = current()
        return await list_jobs(term, call.caller, request)

    async def WatchJobs(self, request: pb.WatchJobsRequest, context: Context) -> None:
        term, call = current()
        check_watched(call.caller, len(request.ids))
        await term.calls.pace(call.caller, term.clock(), read=len(request.ids))
        with term.watchers.open() as watcher:
            term.watchers.add(watcher, request.ids)
            watcher.note_changes(request.ids)
            while watcher.job_ids:
                await watcher.wake.wait()
                watcher.wake.clear()
                changed = [job_id for job_id in watcher.take_changed() if job_id in watcher.job_ids]
                async for jobs in read_jobs(term.store, call.caller, changed):
                    response, ended = pb.WatchJobsResponse(), []
                    for job_id, job in jobs.items():
                        if job is None:
                            raise no_such_job(job_id)
                        if has_ended(job):
                            ended.append(job_id)
                        response.jobs.append(job)
                    term.watchers.remove(watcher, ended)
                    await context.write(response)
                    _record_empty_results(response.jobs)

    async def CancelJob(self, request: pb.CancelJobRequest, _: Context) -> pb.Job:
        return await _change(request.id, current()[0].core.jobs.cancel)

    async def ExplainJob(self, request: pb.ExplainJobRequest, _: Context) -> pb.Explanation:
        term, call = current()
        return await explain(term, call.caller, request)

    async def ReadLogs(self, request: pb.ReadLogsRequest, context: Context) -> None:
        term, call = current()
        with term.watchers.open() as watcher:
            job = await LogReader(term, call.caller, request, context).run(watcher)
        if (
            has_ended(job)
            and get_owner_id(job) == call.caller.id
            and request.only_attempt in (0, job.attempts)
        ):
            term.core.record_deliveries(call.caller.id, [job.id], term.clock())

    async def PurgeJobs(self, request: pb.PurgeJobsRequest, _: Context) -> pb.PurgeJobsResponse:
        term, call = current()
        return await purge_jobs(term, call.caller, request)

    async def RenewReservation(self, request: pb.RenewReservationRequest, _: Context) -> pb.Job:
        return _require(pb.RUNNING, await _change(request.id, current()[0].core.jobs.renew))

    async def ReleaseReservation(self, request: pb.ReleaseReservationRequest, _: Context) -> pb.Job:
        return _require(pb.SUCCEEDED, await _change(request.id, current()[0].core.jobs.release))


def _record_empty_results(jobs: Iterable[pb.Job]) -> None:
    """Record the delivery of the caller's finished jobs that have no output besides their records."""
    term, call = current()
    owner_id = call.caller.id
    job_ids = [
        job.id for job in jobs if has_ended(job) and not has_output(job) and get_owner_id(job) == owner_id
    ]
    term.core.record_deliveries(owner_id, job_ids, term.clock())


async def _change(job_id: int, event: Callable[[LiveJob, float], None]) -> pb.Job:
    """Applies the event if the job is unfinished, and returns the job as it is then stored."""
    term, call = current()
    job = term.core.jobs.live.get(job_id)
    if job is not None and may_see(call.caller, job.plan.owner_id):
        event(job, term.clock())
    await term.commit()
    return await read_job(term.store, call.caller, job_id)


def _require(state: pb.JobState, job: pb.Job) -> pb.Job:
    if not job.spec.HasField("reservation"):
        raise WrongState(f"job {job.id} is not a reservation", "NOT_A_RESERVATION")
    if job.state != state:
        how = job.message or f"it is {pb.JobState.Name(job.state).lower()}"
        raise WrongState(f"reservation {job.id} has ended: {how}; reserve again", "RESERVATION_ENDED")
    return job
