"""Carries all of a client's jobs and results on one RunJobs stream, and opens it again when it breaks."""

import itertools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator

import grpc

from edgebroker.clock import get_uptime
from edgebroker.errors import EdgebrokerError, Unavailable
from edgebroker.sdk.connection import (
    ROUND_PAUSE,
    STREAM_TIMEOUT,
    WARN_AFTER,
    Connection,
    Link,
    Retry,
    closed_error,
    log,
)
from edgebroker.sdk.handle import Handle
from edgebroker.sdk.job import Job
from edgebroker.sdk.ledger import Ledger, Submission, compute_client_wait
from edgebroker.sdk.receipts import FLUSH_DELAY, RESEND_WINDOW_SECONDS
from edgebroker.sdk.spec import SizedSpec
from edgebroker.v1.jobs_pb2 import RunJobsRequest, RunJobsResponse
from edgebroker.v1.jobs_pb2_grpc import JobsStub

# With only receipts to send, a broken stream is reopened at this interval, and no error is reported.
RECEIPT_RETRY_SECONDS = 1.0
# The longest that `close` waits for the broker to read the last receipts.
RECEIPT_CLOSE_TIMEOUT = 2.0
STORAGE_STALL_WARNING_COUNT = 3
STORAGE_STALL_WARNING = (
    "jobs wait because unread or kept results fill this credential's share of the store; "
    "read them, or delete them with `edgebroker purge`"
)


class Pipeline:
    """Callers add to the ledger, gRPC's thread sends from it, and the pipeline's own thread receives."""

    def __init__(self, connection: Connection, cancel: Callable[[int], Job]) -> None:
        self._connection = connection
        self.cancel_job = cancel
        self.check_process = connection.check_process
        self._ledger = Ledger(connection.overload_timeout)
        self.lock = threading.Lock()
        self._sendable = threading.Condition(self.lock)
        self._progressed = threading.Condition(self.lock)
        self._receiver: threading.Thread | None = None
        self._call: grpc.RpcContext | None = None
        self._stream_number = 0
        self._closing = False
        self._is_probe_due = False
        self._receipt_retry_at = 0.0
        self._warned_reasons: set[str] = set()
        self._last_failure: EdgebrokerError | None = None
        self._request_ids = map(f"{os.urandom(9).hex()}-".__add__, map(str, itertools.count()))

    def new_request_id(self) -> str:
        return next(self._request_ids)

    def submit(
        self, spec: SizedSpec, payload: bytes = b"", request_id: str | None = None, submitted_at: float = 0.0
    ) -> Handle:
        """Queue a job. `submitted_at` is the `get_uptime` of the user's call, if that was not just now."""
        self.check_process()
        handle = Handle(self)
        request_id = request_id or next(self._request_ids)
        size = spec[1] + len(payload)
        submission = (handle, request_id, spec[0], payload, size, submitted_at or get_uptime())
        with self.lock:
            failure = self._last_failure
            if self._closing or not self._receiver or not self._ledger.has_room():
                self._admit()
            if self._ledger.add(submission):
                self._sendable.notify_all()
            # It waited out the outage with the others, and must not begin another wait.
            if self._last_failure and self._last_failure is not failure:
                self._ledger.refuse_newest(self._last_failure)
        return handle

    def attach(self, job_id: int) -> Handle:
        self.check_process()
        handle = Handle(self)
        with self.lock:
            self._admit()
            self._ledger.attach(handle, job_id)
            self._sendable.notify_all()
        return handle

    def mark_read(self, handle: Handle) -> None:
        """Tell the broker, within FLUSH_DELAY, that the program has the result of `handle`."""
        receipts = self._ledger.receipts
        if receipts.mark_read(handle) and not self._connection.is_inherited():
            with self.lock:
                receipts.flush_at = min(receipts.flush_at, get_uptime() + FLUSH_DELAY)
                self._sendable.notify_all()

    def mark_requested(self, job_ids: Iterable[int]) -> None:
        """Record that the program waits for these jobs by another call than their handles'."""
        self.check_process()
        with self.lock:
            self._ledger.mark_requested(job_ids)

    def preserve_unread_results(self) -> None:
        """Never acknowledge a result that was not read, for a program that will not read those it holds."""
        self._ledger.acknowledges_held_results = False

    def list_awaited_ids(self, max_count: int) -> list[int]:
        with self.lock:
            return self._ledger.list_awaited_ids(max_count)

    def has_room(self) -> bool:
        return self._ledger.has_room() or self._closing

    def wait_for_room(self) -> None:
        with self.lock:
            self._admit()

    def _admit(self) -> None:
        # A callback that waited for room would stop the thread that makes it.
        if threading.current_thread() is not self._receiver:
            self._progressed.wait_for(self.has_room)
        if self._closing:
            raise closed_error()
        if not self._receiver:
            self._receiver = threading.Thread(target=self._run, name="edgebroker-results", daemon=True)
            self._receiver.start()

    def flush(self) -> None:
        """Waits until the broker has accepted or refused every job and, best effort, read every receipt."""
        if threading.current_thread() is not self._receiver:
            with self.lock:
                self._progressed.wait_for(lambda: not self._ledger.unaccepted)
                self._flush_receipts()

    def _flush_receipts(self) -> None:
        """Send a probe after the last receipt, and wait for its answer: closing drops unread requests."""
        ledger, now = self._ledger, get_uptime()
        if self._closing or not ledger.receipts.has_activity_since(now - RESEND_WINDOW_SECONDS):
            return
        initial_state = (ledger.probe_answer_count, self._stream_number)
        self._is_probe_due, self._receipt_retry_at = True, 0.0
        self._sendable.notify_all()
        self._progressed.wait_for(
            lambda: (ledger.probe_answer_count, self._stream_number) != initial_state, RECEIPT_CLOSE_TIMEOUT
        )

    def stop(self) -> None:
        """End the stream, so that no more results are downloaded. The connection stays open."""
        with self.lock:
            self._closing = True
            self._sendable.notify_all()
            self._progressed.notify_all()
        if call := self._call:
            call.cancel()

    def close(self) -> EdgebrokerError | None:
        """Closes the connection too. Returns the refusal that nobody has read, if there is one."""
        self.stop()
        self._connection.close()
        if self._receiver and threading.current_thread() is not self._receiver:
            self._receiver.join()
        with self.lock:
            return self._ledger.refusals.take()

    def _run(self) -> None:
        retry = Retry(self._connection)
        while self._wait_for_work(retry):
            try:
                with retry as link:
                    self._exchange(link, retry)
            except EdgebrokerError as error:
                self._fail_all(error)
            except Exception as error:  # Whoever waits must hear of it, and not hang.
                self._fail_all(EdgebrokerError(f"the stream of jobs failed: {error!r}"))
        self._fail_all(closed_error())

    def _wait_for_work(self, retry: Retry) -> bool:
        with self.lock:
            while not self._ledger.unfinished and not self._closing:
                retry.reset()
                delay = self._receipt_retry_at - get_uptime() if self._ledger.receipts.unsent else None
                if delay is not None and delay <= 0:
                    break
                self._sendable.wait(delay)
            return not self._closing

    def _exchange(self, link: Link, retry: Retry) -> None:
        self._call = responses = link.stub(JobsStub).RunJobs(
            self._requests(self._stream_number), metadata=self._connection.metadata, timeout=STREAM_TIMEOUT
        )
        try:
            for response in responses:
                retry.served()
                self._receive(response)
            self._connection.closed.wait(ROUND_PAUSE)
        except grpc.RpcError:
            if not self._closing:
                raise
        finally:
            responses.cancel()
            with self.lock:
                self._stream_number += 1
                self._ledger.rewind()
                self._ledger.receipts.rewind(now := get_uptime())
                self._receipt_retry_at = now + RECEIPT_RETRY_SECONDS
                self._progressed.notify_all()
                self._sendable.notify_all()

    def _receive(self, response: RunJobsResponse) -> None:
        ledger, now = self._ledger, get_uptime()
        with self.lock:
            ledger.receive(response, now)
            if ledger.has_unsent() or ledger.receipts.flush_at <= now:
                self._sendable.notify_all()
            self._progressed.notify_all()
            due, overload = ledger.take_due(), ledger.get_lasting_overload(WARN_AFTER)
        if overload:
            self._warn_once(overload.reason, f"submission waits: {overload}")
        if ledger.storage_stall_count >= STORAGE_STALL_WARNING_COUNT:
            self._warn_once("storage_full", STORAGE_STALL_WARNING)
        _call_all(due)

    def _warn_once(self, reason: str, message: str) -> None:
        if reason not in self._warned_reasons:
            self._warned_reasons.add(reason)
            log.warning("edgebroker: %s", message)

    def _requests(self, stream_number: int) -> Iterator[RunJobsRequest]:
        # gRPC takes the second request only once it has connected, so connecting counts as client wait.
        # A small first request also gives the broker a baseline for the transit time of later ones.
        yield RunJobsRequest(client_time=get_uptime())
        yield from iter(lambda: self._next_request(stream_number), None)

    def _next_request(self, stream_number: int) -> RunJobsRequest | None:
        if not (work := self._next_to_send(stream_number)):
            return None
        batch, await_ids, received_ids = work
        now = get_uptime()
        request = RunJobsRequest(await_ids=await_ids, received_ids=received_ids, client_time=now)
        add = request.submit.add
        for _, request_id, spec, payload, _, submitted_at in batch:
            job = add(request_id=request_id, spec=spec, payload=payload)
            if client_wait := compute_client_wait(submitted_at, now):
                job.client_wait_seconds = client_wait
        return request

    def _next_to_send(self, stream_number: int) -> tuple[list[Submission], list[int], list[int]] | None:
        """Wait for the next request's submissions, awaited ids and received ids."""
        ledger, receipts = self._ledger, self._ledger.receipts
        with self.lock:
            while stream_number == self._stream_number:
                now = get_uptime()
                if ids := ledger.take_ids():
                    return [], ids, ledger.take_received_ids(now)
                if batch := ledger.take_batch(now):
                    return batch, [], ledger.take_received_ids(now)
                if self._is_probe_due:
                    received_ids = ledger.take_received_ids(now)
                    self._is_probe_due = bool(receipts.unsent)
                    return [], [] if self._is_probe_due else ledger.get_probe_ids(), received_ids
                if receipts.flush_at <= now and (received_ids := ledger.take_received_ids(now)):
                    return [], [], received_ids
                wake_at = min(
                    receipts.flush_at, ledger.paused_until if ledger.paused_until > now else math.inf
                )
                self._sendable.wait(None if wake_at == math.inf else wake_at - now)
        return None

    def _fail_all(self, error: EdgebrokerError) -> None:
        with self.lock:
            self._last_failure = error
            self._ledger.fail_all(error)
            if not isinstance(error, Unavailable):
                self._ledger.receipts.discard_unsent()
            self._progressed.notify_all()
            due = self._ledger.take_due()
        _call_all(due)


def _call_all(listeners: list[Callable[[], object]]) -> None:
    for listener in listeners:
        try:
            listener()
        except Exception:
            log.exception("edgebroker: a job's callback failed")
