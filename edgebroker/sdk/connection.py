"""Finds the active broker among a credential's addresses, and keeps calls going through an outage."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Generic, TypeVar

import grpc

from edgebroker.credential import Credential
from edgebroker.errors import EdgebrokerError, Overloaded, Unavailable, WrongState
from edgebroker.liveness import HEARTBEAT_TIMEOUT, NO_HEARTBEAT, BrokerMonitor
from edgebroker.sdk.status import UNKNOWN_HOST, UNREACHABLE, error_from_rpc
from edgebroker.transport import call_metadata, open_channel, resolve_address

OUTAGE_TIMEOUT = 120.0
OVERLOAD_TIMEOUT = 60.0
# Until a broker has served this client, a wrong address is likelier than an outage.
FIRST_CONTACT_TIMEOUT = 3.0
# A standby has answered, so the address is right: this covers a takeover.
TAKEOVER_TIMEOUT = 8.0
# Enough for the largest message on a slow link. A failed broker is detected by its missing heartbeats.
CALL_TIMEOUT = 900.0
# A stream that reaches its deadline is opened again, like any that breaks.
STREAM_TIMEOUT = 3600.0
ROUND_PAUSE = 0.1
# A wait longer than a failover is logged, so that it does not look like a hang.
WARN_AFTER = 6.0
POLLER_VARIABLE = "GRPC_POLL_STRATEGY"

log = logging.getLogger("edgebroker")

Request = TypeVar("Request")
Response = TypeVar("Response")
Stub = TypeVar("Stub")


def closed_error() -> WrongState:
    return WrongState("the client is closed", "CLIENT_CLOSED")


@contextmanager
def _use_fork_safe_poller() -> Iterator[None]:
    """Select poll() if gRPC starts inside this context. Its epoll poller can abort any forked child.

    The variable is removed again, because a broker started by this process needs epoll for its many sockets.
    """
    is_set_by_user = POLLER_VARIABLE in os.environ
    os.environ.setdefault(POLLER_VARIABLE, "poll")
    try:
        yield
    finally:
        if not is_set_by_user:
            with suppress(KeyError):
                del os.environ[POLLER_VARIABLE]


class Link:
    """The channel to one address, and the monitor of its broker."""

    def __init__(
        self,
        credential: Credential,
        address: str,
        on_failure: Callable[["Link", str | None], None],
        ip_address: str | None = None,
    ) -> None:
        self.address = address
        self.ip_address = ip_address
        self.channel = open_channel(credential, ip_address or address)
        self.monitor = BrokerMonitor(credential, address, partial(on_failure, self), ip_address)
        self.is_closed = False
        self._stubs: dict[object, Any] = {}

    def close(self) -> None:
        """End the open calls too."""
        self.is_closed = True
        self.monitor.close()
        self.channel.close()

    def stub(self, kind: Callable[[grpc.Channel], Stub]) -> Stub:
        if kind not in self._stubs:
            self._stubs[kind] = kind(self.channel)
        stub: Stub = self._stubs[kind]
        return stub


class Connection:
    """Safe to share between threads. It stays with an address for as long as that works."""

    def __init__(
        self,
        credential: Credential,
        outage_timeout: float = OUTAGE_TIMEOUT,
        overload_timeout: float = OVERLOAD_TIMEOUT,
    ) -> None:
        self.credential = credential
        self.metadata = call_metadata(credential)
        self.outage_timeout = outage_timeout
        self.overload_timeout = overload_timeout
        self.was_served = False
        self._process_id = os.getpid()
        self.closed = threading.Event()
        self._lock = threading.Lock()
        self._addresses = list(dict.fromkeys(credential.addresses))
        with _use_fork_safe_poller():
            self.links = {
                address: Link(credential, address, self._replace_link) for address in self._addresses
            }
        self.link = self.links[self._addresses[0]]

    def move_on_from(self, failed: Link, leader_address: str | None = None) -> None:
        with self._lock:
            if self.link is failed:
                next_index = (self._addresses.index(failed.address) + 1) % len(self._addresses)
                self.link = self.links[leader_address or self._addresses[next_index]]

    def _replace_link(self, failed: Link, leader_address: str | None) -> None:
        """Close a link whose broker has stopped sending heartbeats, so that its calls are retried."""
        self.move_on_from(failed, leader_address)
        self.reopen_link(failed)

    def reopen_link(self, old: Link, ip_address: str | None = None) -> None:
        with self._lock:
            if self.closed.is_set() or self.links[old.address] is not old:
                return
            self.links[old.address] = Link(self.credential, old.address, self._replace_link, ip_address)
            self.link = self.links[self.link.address]
        old.close()

    def is_inherited(self) -> bool:
        """Return whether this process is a fork of the one that made the connection."""
        return os.getpid() != self._process_id

    def check_process(self) -> None:
        """Raise in a forked child, which has the parent's sockets and request ids but not its threads."""
        if self.is_inherited():
            raise WrongState(
                f"this client was made in process {self._process_id}, before a fork; "
                "make a new Client in the child, and pass job ids to it instead of handles",
                "CLIENT_FORKED",
            )

    def call(
        self, method: "Callable[[Link], grpc.UnaryUnaryMultiCallable[Request, Response]]", request: Request
    ) -> Response:
        """Makes a call that is safe to repeat."""
        retry = Retry(self)
        while True:
            with retry as link:
                response = method(link)(request, metadata=self.metadata, timeout=CALL_TIMEOUT)
                retry.served()
                return response

    def close(self) -> None:
        with self._lock:
            self.closed.set()
        for link in self.links.values():
            link.close()


class Retry:
    """Wraps each try of one call: `while True: with retry as link: ...`.

    A failure that may pass is swallowed, after a pause. Any other is raised as an EdgebrokerError.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._failing_since: float | None = None
        self._causes: dict[str, EdgebrokerError] = {}
        self._warned = False

    def served(self) -> None:
        """A broker has answered, so the next failure starts a new outage."""
        self._connection.was_served = True
        self.reset()

    def reset(self) -> None:
        self._failing_since = None
        self._causes.clear()
        self._warned = False

    def __enter__(self) -> Link:
        self._connection.check_process()
        self._link = self._connection.link
        self._link.monitor.begin_call()
        self._started_at = time.monotonic()
        return self._link

    def __exit__(self, kind: object, failure: BaseException | None, traceback: object) -> bool:
        connection, link = self._connection, self._link
        link.monitor.end_call()
        # gRPC raises ValueError for a call on a closed channel.
        if isinstance(failure, grpc.RpcError | ValueError) and connection.closed.is_set():
            raise closed_error() from None
        if isinstance(failure, grpc.RpcError | ValueError) and link.is_closed:
            error: EdgebrokerError = Unavailable(NO_HEARTBEAT, UNREACHABLE)
        elif isinstance(failure, grpc.RpcError):
            error = error_from_rpc(failure)
        else:
            return False
        # A long upload gets no response until it ends, but the time that it took was no outage.
        if link.monitor.last_heartbeat_at > self._started_at + HEARTBEAT_TIMEOUT:
            self.served()
        if self._failing_since is None:
            silent_since = max(self._started_at, link.monitor.last_heartbeat_at)
            self._failing_since = silent_since if link.is_closed else time.monotonic()
        failing_for = time.monotonic() - self._failing_since
        if isinstance(error, Overloaded) and failing_for + error.retry_after < connection.overload_timeout:
            connection.closed.wait(error.retry_after)
        elif isinstance(error, Unavailable):
            self._try_elsewhere(error, failing_for)
        else:
            raise error from None
        return True

    def _try_elsewhere(self, error: Unavailable, failing_for: float) -> None:
        connection, link = self._connection, self._link
        # GRPC_DNS_RESOLVER has no effect in a program that used gRPC before it imported edgebroker.
        if (
            str(error) == UNKNOWN_HOST
            and not link.ip_address
            and (ip_address := resolve_address(link.address))
        ):
            connection.reopen_link(link, ip_address)
            return
        self._causes[link.address] = error
        connection.move_on_from(link)
        if link.ip_address and error.reason == UNREACHABLE:
            # The name may have moved to another IP address.
            connection.reopen_link(link)
        if len(self._causes) < len(connection.links):
            return
        causes = "; ".join(f"{address} ({cause})" for address, cause in self._causes.items())
        if failing_for >= self._patience():
            waited = f" for {failing_for:.0f} s" if connection.was_served else ""
            raise Unavailable(f"cannot reach a broker{waited} at {causes}", error.reason) from None
        if connection.was_served and failing_for > WARN_AFTER and not self._warned:
            self._warned = True
            log.warning("edgebroker: no broker at %s; trying for up to %.0f s", causes, self._patience())
        connection.closed.wait(ROUND_PAUSE / len(connection.links))

    def _patience(self) -> float:
        if self._connection.was_served:
            return self._connection.outage_timeout
        answered = any(cause.reason != UNREACHABLE for cause in self._causes.values())
        return min(self._connection.outage_timeout, TAKEOVER_TIMEOUT if answered else FIRST_CONTACT_TIMEOUT)


class Stream(Generic[Request, Response]):
    """A server stream that is opened again when it breaks. `close` may come from any thread.

    `resume` gives the request for each opening. A stream that may stay silent needs a `probe`: a call that
    is made before each reopening, to tell that the outage is over.
    """

    def __init__(
        self,
        connection: Connection,
        method: "Callable[[Link], grpc.UnaryStreamMultiCallable[Request, Response]]",
        resume: Callable[[], Request],
        probe: Callable[[], object] | None = None,
    ) -> None:
        self._connection = connection
        self._method = method
        self._resume = resume
        self._probe = probe
        self._call: grpc.RpcContext | None = None
        self._closed = False

    def __iter__(self) -> Iterator[Response]:
        retry = Retry(self._connection)
        try:
            while not self._closed:
                if self._call and self._probe:
                    self._probe()
                    retry.served()
                with retry as link:
                    self._call = call = self._method(link)(
                        self._resume(), metadata=self._connection.metadata, timeout=STREAM_TIMEOUT
                    )
                    # `close` may have come before there was a call to cancel.
                    for response in () if self._closed else call:
                        retry.served()
                        yield response
                        self._connection.check_process()
                    return
        finally:
            self.close()

    def close(self) -> None:
        self._closed = True
        if self._call and not self._connection.is_inherited():
            self._call.cancel()
