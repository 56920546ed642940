"""Runs the jobs of an `async def` task."""

import warnings
from collections.abc import Awaitable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from node_exporter.spawn.wire import LEFTOVER_GRACE_SECONDS

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Handle, Task


def _get_or_create_loop() -> "AbstractEventLoop":
    """Return the loop that the task's import set, if it is still open."""
    import asyncio

    with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
        if not (loop := asyncio.get_event_loop()).is_closed():
            return loop
    return asyncio.new_event_loop()


def _get_pending_callbacks(loop: "AbstractEventLoop") -> set["Handle"]:
    handles = (*getattr(loop, "_scheduled", ()), *getattr(loop, "_ready", ()))
    return {handle for handle in handles if not handle.cancelled()}


class CoroutineRunner:
    """One event loop serves all of a worker's jobs, because clients and locks in a module bind to a loop."""

    def __init__(self) -> None:
        self._loop: AbstractEventLoop | None = None
        self._import_tasks: set[Task[Any]] = set()
        self._import_callbacks: set[Handle] = set()
        self.has_leftovers = False

    def run(self, awaitable: Awaitable[object]) -> object:
        # Imported late, to keep other workers small.
        import asyncio

        if (loop := self._loop) is None:
            loop = self._loop = _get_or_create_loop()
            self._import_tasks, self._import_callbacks = asyncio.all_tasks(loop), _get_pending_callbacks(loop)
        asyncio.set_event_loop(loop)
        try:
            return loop.run_until_complete(awaitable)
        finally:
            if tasks := asyncio.all_tasks(loop) - self._import_tasks:
                for task in tasks:
                    task.cancel()
                loop.run_until_complete(asyncio.wait(tasks, timeout=LEFTOVER_GRACE_SECONDS))
            # A callback would run during the next job.
            self.has_leftovers = bool(tasks or _get_pending_callbacks(loop) - self._import_callbacks)
