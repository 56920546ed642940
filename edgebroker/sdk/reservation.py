"""Cores that a device uses itself, held for the length of a `with` block."""

import contextlib
import threading
from typing import Self

import grpc

from edgebroker.clock import get_uptime
from edgebroker.errors import EdgebrokerError, Overloaded, Unavailable, WrongState
from edgebroker.sdk.connection import Connection, Link
from edgebroker.sdk.feeds import Feed, watch_feed
from edgebroker.sdk.job import Job
from edgebroker.sdk.ledger import compute_client_wait
from edgebroker.v1 import jobs_pb2
from edgebroker.v1.jobs_pb2_grpc import JobsStub

RENEWALS_PER_TTL = 3


class Reservation:
    """Entering waits for the placement. Leaving releases the cores, and raises if they were not held."""

    id: int
    site: str
    host: str

    def __init__(self, connection: Connection, request: jobs_pb2.SubmitJobRequest) -> None:
        self._connection = connection
        self._request = request
        self._ttl = request.spec.reservation.ttl_seconds
        self._leaving = threading.Event()
        self._placement: Feed[Job] | None = None
        self._ended = False
        self._released = False
        # The wall clock, because it runs on while a laptop sleeps.
        self._held_until = 0.0

    @property
    def lapsed(self) -> bool:
        """True once the broker has taken the cores back, and while a renewal is overdue."""
        return not self._released and (self._ended or get_uptime() > self._held_until)

    def __enter__(self) -> Self:
        self.id = self._submit_request()
        try:
            job = self._await_placement()
        except BaseException as error:
            if not isinstance(error, Unavailable):
                self._cancel()
            raise
        self.site, self.host = job.site or "", job.host or ""
        self._held_until = get_uptime() + self._ttl
        threading.Thread(target=self._keep_renewed, name="edgebroker-renewal", daemon=True).start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._connection.is_inherited():
            return
        self._leaving.set()
        try:
            self._release()
        except EdgebrokerError:
            if error is None:
                raise

    def _submit_request(self) -> int:
        submitted_at = get_uptime()

        def prepare_call(
            link: Link,
        ) -> "grpc.UnaryUnaryMultiCallable[jobs_pb2.SubmitJobRequest, jobs_pb2.Job]":
            # Called before each try, so a resent request counts the outage.
            self._request.client_wait_seconds = compute_client_wait(submitted_at, get_uptime())
            return link.stub(JobsStub).SubmitJob

        return self._connection.call(prepare_call, self._request).id

    def _await_placement(self) -> Job:
        self._placement = feed = watch_feed(self._connection, [self.id])
        with contextlib.closing(feed.items):
            for job in () if self._leaving.is_set() else feed.items:
                if job.state == "running":
                    return job
                if job.ended:
                    raise WrongState(
                        f"reservation {self.id} was not placed: {job.message or job.state}", "NOT_PLACED"
                    )
        raise WrongState(f"reservation {self.id} was given up", "NOT_PLACED")

    def _give_up(self) -> None:
        """Stops an `__enter__` that runs on another thread, or undoes one that has just finished."""
        self._leaving.set()
        if self._placement:
            self._placement.stop()
            self._cancel()

    def _cancel(self) -> None:
        with contextlib.suppress(EdgebrokerError):  # Unrenewed, it lapses by itself.
            self._connection.call(
                lambda link: link.stub(JobsStub).CancelJob, jobs_pb2.CancelJobRequest(id=self.id)
            )

    def _keep_renewed(self) -> None:
        request = jobs_pb2.RenewReservationRequest(id=self.id)
        while not self._ended and not self._leaving.wait(self._ttl / RENEWALS_PER_TTL):
            asked_at = get_uptime()
            try:
                # On the heartbeats' connection, so that no upload can delay it past the ttl.
                job = Job(
                    self._connection.call(
                        lambda link: JobsStub(link.monitor.channel).RenewReservation, request
                    )
                )
                self._ended = job.ended
                self._held_until = asked_at + self._ttl
            except (Unavailable, Overloaded):
                continue
            except EdgebrokerError:
                self._ended = True

    def _release(self) -> None:
        request = jobs_pb2.ReleaseReservationRequest(id=self.id)
        with contextlib.suppress(WrongState):
            if Job(self._connection.call(lambda link: link.stub(JobsStub).ReleaseReservation, request)).ok:
                self._released = True
                return
        self._ended = True
        raise WrongState(
            f"reservation {self.id} lapsed or was cancelled, so its cores were not held to the end",
            "RESERVATION_LAPSED",
        )
