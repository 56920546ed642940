"""The asyncio client: the blocking one, with every wait taken off the event loop."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from edgebroker.clock import get_uptime
from edgebroker.sdk.client import (
    MAP_IN_FLIGHT,
    RESERVATION_TTL,
    Client,
    Command,
    Config,
    Window,
    check_submission,
)
from edgebroker.sdk.connection import OUTAGE_TIMEOUT, OVERLOAD_TIMEOUT
from edgebroker.sdk.feeds import Feed
from edgebroker.sdk.handle import Handle
from edgebroker.sdk.job import Job, LogChunk, Result
from edgebroker.sdk.reservation import Reservation
from edgebroker.sdk.spec import Duration, JobId, JobOptions, checked_id, convert_timeout

MAX_CONCURRENT_CALLS = 32

Parameters = ParamSpec("Parameters")
Value = TypeVar("Value")


class AsyncHandle:
    """A job on its way. Await it for its result; cancelling that wait leaves the job running."""

    def __init__(self, client: "AsyncClient", handle: Handle) -> None:
        self._client = client
        self._handle = handle

    async def id(self) -> int:
        """Waits until the broker has stored the job. Raises if it was refused."""
        self._handle._id_wanted = True
        await self._handle._until(self._handle._answered)
        return self._handle.id

    def done(self) -> bool:
        return self._handle.done()

    async def result(self, timeout: Duration | None = None) -> Result:
        async with asyncio.timeout(convert_timeout(timeout)):
            return await self._handle

    async def cancel(self) -> Job:
        return await self._client.cancel(await self.id())

    def __await__(self) -> Generator[Any, None, Result]:
        return self._handle.__await__()


def _off_loop(
    method: Callable[Concatenate[Client, Parameters], Value],
) -> Callable[Concatenate["AsyncClient", Parameters], Coroutine[Any, Any, Value]]:
    @functools.wraps(method)
    async def call(self: "AsyncClient", /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Value:
        return await self._run(lambda: method(self._client, *args, **kwargs))

    return call


class AsyncClient:
    """Client's methods as coroutines and async iterators. It is bound to no one loop."""

    def __init__(
        self,
        config: Config = None,
        *,
        outage_timeout: Duration = OUTAGE_TIMEOUT,
        overload_timeout: Duration = OVERLOAD_TIMEOUT,
    ) -> None:
        self._client = Client(config, outage_timeout=outage_timeout, overload_timeout=overload_timeout)
        self._pipeline = self._client._pipeline
        # Its own threads, so that an outage cannot use up those of the application.
        self._callers = ThreadPoolExecutor(MAX_CONCURRENT_CALLS, "edgebroker-call")
        # One thread, so that submitters who wait for room never hold up a cancel.
        self._room_waiter = ThreadPoolExecutor(1, "edgebroker-room")

    get = _off_loop(Client.get)
    cancel = _off_loop(Client.cancel)
    purge = _off_loop(Client.purge)
    explain = _off_loop(Client.explain)
    dry_run = _off_loop(Client.dry_run)
    apply_topology = _off_loop(Client.apply_topology)
    status = _off_loop(Client.status)
    nodes = _off_loop(Client.nodes)
    drain = _off_loop(Client.drain)
    undrain = _off_loop(Client.undrain)
    forget = _off_loop(Client.forget)
    create_credential = _off_loop(Client.create_credential)
    credentials = _off_loop(Client.credentials)
    expire_credential = _off_loop(Client.expire_credential)
    revoke_credential = _off_loop(Client.revoke_credential)
    rotate_credential = _off_loop(Client.rotate_credential)

    async def submit(
        self,
        command: Command | None = None,
        *,
        task: str | None = None,
        payload: bytes = b"",
        request_id: str | None = None,
        **options: Unpack[JobOptions],
    ) -> AsyncHandle:
        submitted_at = get_uptime()
        submission = check_submission(command, task, payload, request_id, options)
        await self._room()
        return AsyncHandle(self, self._pipeline.submit(*submission, submitted_at))

    async def map(
        self,
        task: str,
        payloads: Iterable[bytes] | AsyncIterable[bytes],
        *,
        in_flight: int = MAP_IN_FLIGHT,
        **options: Unpack[JobOptions],
    ) -> AsyncIterator[Result]:
        with Window(self._pipeline, task, in_flight, options) as window:
            async for payload in payloads if isinstance(payloads, AsyncIterable) else _as_async(payloads):
                submitted_at = get_uptime()
                await self._room()
                window.submit(payload, submitted_at)
                while window.oldest_is_due():
                    yield await window.handles.popleft()
            while window.handles:
                yield await window.handles.popleft()

    async def attach(self, job_id: JobId) -> AsyncHandle:
        await self._room()
        return AsyncHandle(self, self._client.attach(job_id))

    async def wait(self, job_id: JobId, timeout: Duration | None = None) -> Result:
        return await (await self.attach(job_id)).result(timeout)

    async def jobs(self, *states: str) -> AsyncIterator[Job]:
        pages = self._client._pages(states)
        while (page := await self._run(lambda: next(pages, None))) is not None:
            for job in page:
                yield job

    def watch(self, *job_ids: JobId) -> AsyncIterator[Job]:
        return _follow(self._client._open_watch_feed(job_ids))

    def logs(
        self, job_id: JobId, *, follow: bool = False, attempt: int | None = None
    ) -> AsyncIterator[LogChunk]:
        return _follow(self._client._open_log_feed(checked_id(job_id), follow, attempt))

    @contextlib.asynccontextmanager
    async def reserve(
        self, *, ttl: Duration = RESERVATION_TTL, **options: Unpack[JobOptions]
    ) -> AsyncIterator[Reservation]:
        reservation = self._client.reserve(ttl=ttl, **options)
        try:
            with _own_thread() as thread:
                await asyncio.wrap_future(thread.submit(reservation.__enter__))
        except asyncio.CancelledError:
            await self._run(reservation._give_up)
            raise
        async with self._leaving(reservation):
            yield reservation

    async def close(self) -> None:
        """Wait until every job is accepted, as `Client.close` does."""
        if not self._client._connection.is_inherited():
            await self._run(self._client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._client._connection.is_inherited():
            await self._run(lambda: self._client.__exit__(kind, error, traceback))

    @contextlib.asynccontextmanager
    async def _leaving(self, reservation: Reservation) -> AsyncIterator[None]:
        try:
            yield
        except BaseException as error:
            await self._run(functools.partial(reservation.__exit__, None, error, None))
            raise
        await self._run(lambda: reservation.__exit__(None, None, None))

    async def _room(self) -> None:
        while not self._pipeline.has_room():
            self._pipeline.check_process()
            await asyncio.wrap_future(self._room_waiter.submit(self._pipeline.wait_for_room))

    async def _run(self, call: Callable[[], Value]) -> Value:
        self._pipeline.check_process()
        return await asyncio.wrap_future(self._callers.submit(call))


async def _as_async(values: Iterable[Value]) -> AsyncIterator[Value]:
    for value in values:
        yield value


@contextlib.contextmanager
def _own_thread() -> Iterator[ThreadPoolExecutor]:
    """For a wait as long as a job, which must not take a thread that calls need."""
    thread = ThreadPoolExecutor(1, "edgebroker-stream")
    try:
        yield thread
    finally:
        thread.shutdown(wait=False)


async def _follow(feed: Feed[Value]) -> AsyncIterator[Value]:
    with _own_thread() as thread:
        try:
            while (
                item := await asyncio.wrap_future(thread.submit(lambda: next(feed.items, None)))
            ) is not None:
                yield item
        finally:
            feed.stop()
