"""A client without the SDK: one SubmitJob call for each job, then one WatchJobs call for the results."""

import asyncio
import uuid

import grpc
import uvloop

from benchmarks.speed.measures import NOOP, TIMEOUT_SECONDS
from edgebroker.sdk.job import Job
from edgebroker.transport import CHANNEL_OPTIONS, call_metadata, channel_credentials
from edgebroker.v1.jobs_pb2 import JobSpec, SubmitJobRequest, WatchJobsRequest
from edgebroker.v1.jobs_pb2_grpc import JobsStub

IN_FLIGHT = 32


def aio_channel(credential):
    return grpc.aio.secure_channel(credential.addresses[0], channel_credentials(credential), CHANNEL_OPTIONS)


def run(credential, count, cores):
    return uvloop.run(_run(credential, count, cores))


async def _run(credential, count, cores):
    options = {"metadata": call_metadata(credential), "timeout": TIMEOUT_SECONDS}
    spec, prefix = JobSpec(task=NOOP, cores=cores), uuid.uuid4().hex
    numbers, ids = iter(range(count)), []
    async with aio_channel(credential) as channel:
        stub = JobsStub(channel)

        async def submit():
            for number in numbers:
                request = SubmitJobRequest(request_id=f"{prefix}-{number}", spec=spec)
                ids.append((await stub.SubmitJob(request, **options)).id)

        await asyncio.gather(*(submit() for _ in range(IN_FLIGHT)))
        changes = stub.WatchJobs(WatchJobsRequest(ids=ids), **options)
        latest = {job.id: job async for change in changes for job in change.jobs}
    return [Job(job) for job in latest.values()]
