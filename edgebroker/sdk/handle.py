"""The future-like handle of a submitted job, and the record of refusals that nobody has read."""

import threading
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakSet

from edgebroker.errors import EdgebrokerError
from edgebroker.sdk.connection import log
from edgebroker.sdk.job import Job, Result
from edgebroker.sdk.spec import Duration, convert_timeout

if TYPE_CHECKING:
    from edgebroker.sdk.pipeline import Pipeline


class UnreadRefusals:
    """Keeps a refusal from passing in silence when its handle is never read."""

    def __init__(self) -> None:
        self._held: WeakSet[Refusal] = WeakSet()
        self._dropped = 0
        self._first_dropped: EdgebrokerError | None = None

    def add(self, error: EdgebrokerError) -> "Refusal":
        refusal = Refusal(error, self)
        self._held.add(refusal)
        return refusal

    def note_dropped(self, error: EdgebrokerError) -> None:
        self._dropped += 1
        self._first_dropped = self._first_dropped or error
        if self._dropped.bit_count() == 1:  # A flood of refusals is not a flood of lines.
            log.warning(
                "edgebroker: a job was refused or never acknowledged (%d so far): %s", self._dropped, error
            )

    def take(self) -> EdgebrokerError | None:
        """One error that stands for all the unread ones."""
        unread = [refusal for refusal in self._held if refusal.unread]
        for refusal in unread:
            refusal.unread = False
        first = self._first_dropped or (unread[0].error if unread else None)
        count, self._dropped, self._first_dropped = self._dropped + len(unread), 0, None
        jobs = "1 job was" if count == 1 else f"{count} jobs were"
        return first and type(first)(f"{jobs} refused or never acknowledged: {first}", first.reason)


class Refusal:
    """Lives as long as its handle."""

    def __init__(self, error: EdgebrokerError, record: UnreadRefusals) -> None:
        self.error = error
        self.unread = True
        self._record = record

    def __del__(self) -> None:
        if self.unread:
            self._record.note_dropped(self.error)


class Handle:
    """A job on its way. Any thread may use it, and asyncio code may await it for its result."""

    # Class-level defaults make a new handle cheap. The pipeline sets these while it holds the lock.
    _id = 0
    _result: Result | None = None
    _error: EdgebrokerError | None = None
    _refusal: Refusal | None = None
    _dismissed = False
    # Most callers want only the result, and need not be woken when the job is accepted.
    _id_wanted = False
    # The program has waited or polled for this job's result.
    _result_requested = False
    _changed: threading.Condition | None = None
    _listeners: list[Callable[[], object]] | None = None

    def __init__(self, pipeline: "Pipeline") -> None:
        self._pipeline = pipeline

    @property
    def id(self) -> int:
        """Blocks until the broker has stored the job. Raises if it was refused."""
        if not self._id:
            self._id_wanted = True
            self._wait(self._answered, None)
            if not self._id:
                raise self._read_error()
        return self._id

    def done(self) -> bool:
        if self._result is not None or self._error is not None:
            return True
        self._pipeline.check_process()
        self._result_requested = True
        return False

    def result(self, timeout: Duration | None = None) -> Result:
        """Return the job once it has ended, in any state; the broker may then evict its copy of the result.

        Raise TimeoutError after `timeout`, or EdgebrokerError if it was refused or its result is gone.
        """
        result = self._wait_for_result(convert_timeout(timeout))
        self._pipeline.mark_read(self)
        return result

    def _wait_for_result(self, timeout_seconds: float | None = None) -> Result:
        """Return the result without counting it as received."""
        if self._result is None and not self._wait(self.done, timeout_seconds):
            raise TimeoutError(f"the job has not ended after {timeout_seconds:g} s; it goes on")
        if self._result is None:
            raise self._read_error()
        return self._result

    def cancel(self) -> Job:
        """Asks for the job to be stopped; `result` tells how it ended."""
        return self._pipeline.cancel_job(self.id)

    def add_done_callback(self, callback: Callable[[Self], object]) -> None:
        """Calls back on the client's own thread, so the callback must not wait for another job."""
        self._when(self.done, lambda: callback(self))

    def __await__(self) -> Generator[Any, None, Result]:
        yield from self._until(self.done).__await__()
        return self.result()

    def __repr__(self) -> str:
        return f"<Handle {self._id or 'unaccepted'}{' done' if self.done() else ''}>"

    def _get_lock(self) -> threading.Lock:
        self._pipeline.check_process()
        return self._pipeline.lock

    def _answered(self) -> bool:
        return bool(self._id) or self._error is not None

    def _dismiss(self) -> None:
        """Its owner knows of the refusal, or of one like it."""
        with self._get_lock():
            self._dismissed = True
            if self._refusal:
                self._refusal.unread = False

    def _read_error(self) -> EdgebrokerError:
        assert self._error
        self._dismiss()
        return self._error.with_traceback(None)

    def _wait(self, reached: Callable[[], bool], timeout: float | None) -> bool:
        with (lock := self._get_lock()):
            self._changed = self._changed or threading.Condition(lock)
            return self._changed.wait_for(reached, timeout)

    def _when(self, reached: Callable[[], bool], action: Callable[[], object]) -> None:
        with self._get_lock():
            if not reached():
                self._listeners = self._listeners or []
                self._listeners.append(lambda: self._when(reached, action))
                return
        action()

    async def _until(self, reached: Callable[[], bool]) -> None:
        if reached():
            return
        import asyncio

        loop, event = asyncio.get_running_loop(), asyncio.Event()
        self._when(reached, lambda: loop.is_closed() or loop.call_soon_threadsafe(event.set))
        await event.wait()

    def _announce(self, due: list[Callable[[], object]]) -> None:
        """Wakes waiting threads, and adds to `due` what must be called once the lock is released."""
        if self._changed:
            self._changed.notify_all()
        if self._listeners:
            due += self._listeners
            self._listeners = None
