"""The blocking client."""

import atexit
import math
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Self, Unpack

from edgebroker import limits
from edgebroker.credential import Credential, load_credential
from edgebroker.errors import EdgebrokerError, InvalidInput
from edgebroker.sdk import explanation
from edgebroker.sdk.connection import OUTAGE_TIMEOUT, OVERLOAD_TIMEOUT, Connection, log
from edgebroker.sdk.feeds import Feed, log_feed, watch_feed
from edgebroker.sdk.fleet import FleetCalls
from edgebroker.sdk.handle import Handle
from edgebroker.sdk.job import Job, LogChunk, Result
from edgebroker.sdk.pipeline import Pipeline
from edgebroker.sdk.purge import PurgeResult, build_purge_requests, send_purge_requests
from edgebroker.sdk.reservation import Reservation
from edgebroker.sdk.spec import (
    Duration,
    JobId,
    JobOptions,
    SizedSpec,
    build_spec,
    check_attempt_number,
    checked_id,
    checked_payload,
    checked_request_id,
    convert_states,
    convert_timeout,
    seconds,
    spec_fields,
)
from edgebroker.v1 import jobs_pb2
from edgebroker.v1.jobs_pb2_grpc import JobsStub

Config = str | os.PathLike[str] | Credential | None
Command = Sequence[str | os.PathLike[str]]
MAP_IN_FLIGHT = 5000
RESERVATION_TTL = 30.0


def _convert_retry_timeout(timeout: Duration, parameter: str) -> float:
    timeout_seconds = convert_timeout(timeout, parameter)
    return math.inf if timeout_seconds is None else timeout_seconds


def check_submission(
    command: Command | None, task: str | None, payload: bytes, request_id: str | None, options: JobOptions
) -> tuple[SizedSpec, bytes, str | None]:
    """Return the spec, payload and request id for `Pipeline.submit`."""
    return (
        build_spec(spec_fields({"command": command, "task": task, **options})),
        checked_payload(payload),
        None if request_id is None else checked_request_id(request_id),
    )


class Client(FleetCalls):
    """Talks to a cluster. Threads may share one; a forked process needs its own, or it gets WrongState.

    `config` is a credential or its file; by default EDGEBROKER_CONFIG, or the local `dev` cluster.
    Calls ride out `outage_timeout` seconds without a broker, and `overload_timeout` of refusals for load.
    """

    def __init__(
        self,
        config: Config = None,
        *,
        outage_timeout: Duration = OUTAGE_TIMEOUT,
        overload_timeout: Duration = OVERLOAD_TIMEOUT,
    ) -> None:
        credential = config if isinstance(config, Credential) else load_credential(config)
        self._connection = Connection(
            credential,
            _convert_retry_timeout(outage_timeout, "outage_timeout"),
            _convert_retry_timeout(overload_timeout, "overload_timeout"),
        )
        self._pipeline = Pipeline(self._connection, self.cancel)
        atexit.register(self._close_at_exit)

    def submit(
        self,
        command: Command | None = None,
        *,
        task: str | None = None,
        payload: bytes = b"",
        request_id: str | None = None,
        **options: Unpack[JobOptions],
    ) -> Handle:
        """Sends a command or a registered task. Returns at once, unless the client's buffer is full."""
        return self._pipeline.submit(*check_submission(command, task, payload, request_id, options))

    def map(
        self,
        task: str,
        payloads: Iterable[bytes],
        *,
        in_flight: int = MAP_IN_FLIGHT,
        **options: Unpack[JobOptions],
    ) -> Iterator[Result]:
        """Runs the task once for each payload, as it is iterated, and yields the results in order."""
        with Window(self._pipeline, task, in_flight, options) as window:
            for payload in payloads:
                window.submit(payload)
                while window.oldest_is_due():
                    yield window.handles.popleft().result()
            while window.handles:
                yield window.handles.popleft().result()

    def attach(self, job_id: JobId) -> Handle:
        """A handle for a job that was submitted earlier, or by another process."""
        return self._pipeline.attach(checked_id(job_id))

    def wait(self, job_id: JobId, timeout: Duration | None = None) -> Result:
        return self.attach(job_id).result(timeout)

    def get(self, job_id: JobId) -> Job:
        request = jobs_pb2.GetJobRequest(id=checked_id(job_id))
        return Job(self._connection.call(lambda link: link.stub(JobsStub).GetJob, request))

    def cancel(self, job_id: JobId) -> Job:
        """A running job stays running, with `cancel_requested`, until its node has stopped it."""
        request = jobs_pb2.CancelJobRequest(id=checked_id(job_id))
        return Job(self._connection.call(lambda link: link.stub(JobsStub).CancelJob, request))

    def explain(self, job_id: JobId) -> explanation.Explanation:
        """Why the job waits, or why it ran where it did."""
        return self._explain(jobs_pb2.ExplainJobRequest(id=checked_id(job_id)))

    def dry_run(
        self, command: Command | None = None, *, task: str | None = None, **options: Unpack[JobOptions]
    ) -> explanation.Explanation:
        """What would happen to the job if it were submitted now. Raises if it would be refused."""
        spec, _ = build_spec(spec_fields({"command": command, "task": task, **options}))
        return self._explain(jobs_pb2.ExplainJobRequest(dry_run=spec))

    def _explain(self, request: jobs_pb2.ExplainJobRequest) -> explanation.Explanation:
        return explanation.from_wire(
            self._connection.call(lambda link: link.stub(JobsStub).ExplainJob, request)
        )

    def jobs(self, *states: str) -> Iterator[Job]:
        """Jobs in those states, or in any, newest first. Pages are fetched as they are needed."""
        for page in self._pages(states):
            yield from page

    def _pages(self, states: Sequence[str]) -> Iterator[list[Job]]:
        request = jobs_pb2.ListJobsRequest(states=convert_states(states))
        while True:
            page = self._connection.call(lambda link: link.stub(JobsStub).ListJobs, request)
            yield [Job(job) for job in page.jobs]
            if not page.next_page_token:
                return
            request.page_token, request.page_size = page.next_page_token, limits.MAX_PAGE_JOBS

    def watch(self, *job_ids: JobId) -> Iterator[Job]:
        """Each job as it is now, then as it changes, until all have ended."""
        return self._open_watch_feed(job_ids).items

    def _open_watch_feed(self, job_ids: Iterable[JobId]) -> Feed[Job]:
        ids = [checked_id(job_id) for job_id in job_ids]
        self._pipeline.mark_requested(ids)
        return watch_feed(self._connection, ids)

    def logs(self, job_id: JobId, *, follow: bool = False, attempt: int | None = None) -> Iterator[LogChunk]:
        """What the job has written so far or, with `follow`, until it ends. `attempt` selects one attempt."""
        return self._open_log_feed(checked_id(job_id), follow, attempt).items

    def _open_log_feed(self, job_id: int, follow: bool, attempt: int | None) -> Feed[LogChunk]:
        self._pipeline.mark_requested([job_id] if follow else [])
        return log_feed(self._connection, job_id, follow, check_attempt_number(attempt))

    def purge(
        self,
        job_ids: JobId | Iterable[JobId] | None = None,
        *,
        older_than: Duration | None = None,
        owner: str | None = None,
        states: str | Iterable[str] = (),
        include_kept: bool = False,
        dry_run: bool = False,
    ) -> PurgeResult:
        """Delete the finished jobs that match every filter, with their results, read or not.

        `job_ids=None` selects every job that the credential may see, and an empty list selects none.
        A job submitted with `keep` is deleted only if `job_ids` names it, or with `include_kept`.
        """
        requests = build_purge_requests(job_ids, older_than, owner, states, include_kept, dry_run)
        return send_purge_requests(self._connection, requests)

    def reserve(self, *, ttl: Duration = RESERVATION_TTL, **options: Unpack[JobOptions]) -> Reservation:
        """Cores for work that the caller does itself. If it vanishes, they are freed after `ttl`."""
        reservation = {"ttl_seconds": seconds(ttl) or RESERVATION_TTL}
        spec, _ = build_spec(spec_fields(options) | {"reservation": reservation})
        request = jobs_pb2.SubmitJobRequest(request_id=self._pipeline.new_request_id(), spec=spec)
        return Reservation(self._connection, request)

    def close(self) -> None:
        """Waits until every job is accepted, not until it ends. Raises a refusal that nobody has read."""
        if refusal := self._close(flush=True):
            raise refusal

    def _close(self, flush: bool) -> EdgebrokerError | None:
        atexit.unregister(self._close_at_exit)
        # The jobs and the connection are the parent's.
        if self._connection.is_inherited():
            return None
        try:
            if flush:
                self._pipeline.flush()
        finally:
            refusal = self._pipeline.close()
        return refusal

    def _close_and_log(self, flush: bool = True) -> None:
        if refusal := self._close(flush):
            log.error("edgebroker: %s", refusal)

    def _close_at_exit(self) -> None:
        self._pipeline.preserve_unread_results()
        self._close_and_log()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        else:
            self._close_and_log(flush=not isinstance(error, KeyboardInterrupt))


class Window:
    """The jobs of one `map` whose results have yet to be given."""

    def __init__(self, pipeline: Pipeline, task: str, size: int, options: JobOptions) -> None:
        if size < 1:
            raise InvalidInput("in_flight must be at least 1")
        self.handles: deque[Handle] = deque()
        self._pipeline = pipeline
        self._size = size
        self._spec = build_spec(spec_fields({"task": task, **options}))

    def submit(self, payload: bytes, submitted_at: float = 0.0) -> None:
        self.handles.append(self._pipeline.submit(self._spec, checked_payload(payload), None, submitted_at))

    def oldest_is_due(self) -> bool:
        handles = self.handles
        return bool(handles) and (len(handles) >= self._size or handles[0].done())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, EdgebrokerError):
            for handle in self.handles:
                handle._dismiss()
