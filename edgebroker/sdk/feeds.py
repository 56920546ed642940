"""A job's changes and its output as iterators that carry on where a broken stream stopped."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from edgebroker.sdk.connection import Connection, Stream
from edgebroker.sdk.job import Job, LogChunk
from edgebroker.v1 import jobs_pb2
from edgebroker.v1.jobs_pb2_grpc import JobsStub

Item = TypeVar("Item")


@dataclass(frozen=True)
class Feed(Generic[Item]):
    """`stop` ends `items`, even while another thread waits for the next."""

    items: Generator[Item, None, None]
    stop: Callable[[], None]


def watch_feed(connection: Connection, ids: Iterable[int]) -> Feed[Job]:
    unfinished: dict[int, jobs_pb2.Job | None] = dict.fromkeys(ids)
    stream = Stream(
        connection,
        lambda link: link.stub(JobsStub).WatchJobs,
        lambda: jobs_pb2.WatchJobsRequest(ids=unfinished),
    )

    def changes() -> Generator[Job, None, None]:
        for response in stream if unfinished else ():
            for message in response.jobs:
                # A new stream starts with each job as it is, which may be as it was.
                if unfinished.get(message.id, message) != message:
                    unfinished[message.id] = message
                    if (job := Job(message)).ended:
                        del unfinished[job.id]
                    yield job
            if not unfinished:
                return

    return Feed(changes(), stream.close)


def log_feed(connection: Connection, job_id: int, follow: bool, attempt: int = 0) -> Feed[LogChunk]:
    position = jobs_pb2.ReadLogsRequest(id=job_id, follow=follow, only_attempt=attempt)
    stream = Stream(
        connection,
        lambda link: link.stub(JobsStub).ReadLogs,
        lambda: position,
        probe=lambda: connection.call(
            lambda link: link.stub(JobsStub).GetJob, jobs_pb2.GetJobRequest(id=job_id)
        ),
    )

    def chunks() -> Generator[LogChunk, None, None]:
        has_value = False
        for chunk in stream:
            if chunk.attempt != position.attempt:
                position.attempt, position.stdout_offset, position.stderr_offset = chunk.attempt, 0, 0
                has_value = False
            position.stdout_offset += len(chunk.output.stdout)
            position.stderr_offset += len(chunk.output.stderr)
            # The value has no offset, so a stream that breaks at its very end would bring it twice.
            if not has_value:
                has_value = bool(chunk.output.value)
                yield LogChunk(chunk.attempt, chunk.output)

    return Feed(chunks(), stream.close)
