"""Keeps a task that adds a logging handler in each job from printing each line once for every earlier job.

A handler cannot simply be removed after its job, because many tasks configure logging only in their first.
So it stays until a later job adds an equivalent one to the same logger.
"""

import sys
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logging import Handler, Logger, LogRecord


def _get_destination(handler: "Handler") -> tuple[type, object]:
    return type(handler), getattr(handler, "baseFilename", None) or getattr(handler, "stream", None)


def _list_handlers() -> list[tuple["Logger", "Handler"]]:
    if not (logging := sys.modules.get("logging")):
        return []
    loggers = logging.root, *logging.root.manager.loggerDict.values()
    return [(logger, handler) for logger in loggers for handler in getattr(logger, "handlers", ())]


def _get_newest_handler() -> list[object]:
    return getattr(sys.modules.get("logging"), "_handlerList", [])[-1:]


class LogHandlers:
    def __init__(self) -> None:
        self._from_import = {handler for _, handler in _list_handlers()}
        self._from_jobs: set[tuple[Logger, Handler]] = set()
        self._newest_handler = _get_newest_handler()

    def remove_duplicates(self) -> None:
        """Call this after each job."""
        if _get_newest_handler() == self._newest_handler:
            return
        for logger, handler in self._from_jobs:
            if not self._is_current(logger, handler):
                logger.removeHandler(handler)
        from_jobs = {pair for pair in _list_handlers() if pair[1] not in self._from_import}
        for logger, handler in from_jobs - self._from_jobs:
            handler.addFilter(partial(self._is_current, logger, handler))
        self._from_jobs, self._newest_handler = from_jobs, _get_newest_handler()

    def _is_current(self, logger: "Logger", handler: "Handler", _record: "LogRecord | None" = None) -> bool:
        """Return False if the latest job has added a handler with the same destination to `logger`."""
        return not any(
            other not in self._from_import
            and (logger, other) not in self._from_jobs
            and _get_destination(other) == _get_destination(handler)
            for other in logger.handlers
        )
