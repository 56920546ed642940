"""Runs a job that is a Python function, in this process."""

import os
import sys
from collections.abc import Awaitable
from contextvars import copy_context

from node_exporter.spawn.coroutines import CoroutineRunner
from node_exporter.spawn.directories import JobDirectory
from node_exporter.spawn.environment import VARIABLES, replace_environment, set_variable
from node_exporter.spawn.leftovers import Leftovers
from node_exporter.spawn.loading import LoadedTask, print_traceback
from node_exporter.spawn.process_state import ProcessState
from node_exporter.spawn.streams import StandardStreams
from node_exporter.spawn.wire import CANNOT_START, Order, Outcome, Recipe


class Functions:
    def __init__(
        self, task: LoadedTask, directory: JobDirectory, pipes: tuple[int, int], max_value_bytes: int
    ) -> None:
        self._task = task
        self._directory = directory
        self._max_value_bytes = max_value_bytes
        self._pid = os.getpid()
        self._recipe: Recipe | None = None
        self._home = ""
        self._environment: dict[bytes, bytes] = {}
        self._coroutines = CoroutineRunner()
        self._streams = StandardStreams(pipes, task.output_streams)
        self._state = ProcessState()
        self._leftovers = Leftovers()

    def run(self, order: Order) -> Outcome:
        recipe, job_id, attempt, _, payload = order
        try:
            self._set_environment(recipe, job_id, attempt)
        except (OSError, ValueError) as error:
            return CANNOT_START, f"cannot set the job's environment: {error}"
        try:
            try:
                value = copy_context().run(self._task.function, payload)
                if value is not None and type(value) is not bytes and isinstance(value, Awaitable):
                    value = self._coroutines.run(value)
            finally:
                self._state.cancel_timers()
                self._streams.restore()
            return (0, b"") if value is None else self._encode(value)
        except SystemExit as request:
            if request.code is None or isinstance(request.code, int):
                return (request.code or 0) & 0xFF, b""
            return 1, str(request.code)
        except BaseException as error:
            return 1, print_traceback(error)
        finally:
            # A task that forked comes back here twice.
            if os.getpid() != self._pid:
                os._exit(0)

    def reset(self) -> str:
        """Undo the last job's changes to the process. Return why the worker must be replaced, if it must."""
        if self._streams.is_broken:
            return "a job closed or detached a standard stream"
        if self._coroutines.has_leftovers:
            return "a job left an asyncio task or callback pending"
        try:
            return self._state.restore() or self._leftovers.describe()
        except Exception as error:
            return f"cannot reset the process after a job: {error!r}"

    def _set_environment(self, recipe: Recipe, job_id: int, attempt: int) -> None:
        directory = self._directory
        same_recipe = recipe is self._recipe or recipe == self._recipe
        if not same_recipe or self._home is not directory.path or self._environment != VARIABLES:
            self._recipe, self._home = None, directory.path
            paths = {"HOME": directory.path, "TMPDIR": directory.short_path}
            replace_environment(paths | recipe[1] | self._task.variables | recipe[2])
            self._environment = VARIABLES.copy()
        self._recipe = recipe
        for name, value in (b"EDGEBROKER_JOB_ID", b"%d" % job_id), (b"EDGEBROKER_ATTEMPT", b"%d" % attempt):
            if self._environment.get(name) != value:
                set_variable(name, value)
                self._environment[name] = value
        # tempfile remembers the TMPDIR that it first saw.
        if tempfile := sys.modules.get("tempfile"):
            tempfile.tempdir = None  # type: ignore[attr-defined]

    def _encode(self, value: object) -> Outcome:
        if isinstance(value, str):
            value = value.encode()
        if not isinstance(value, bytes | bytearray | memoryview):
            return 1, f"the task returned {type(value).__name__}; return bytes, str or None"
        data = bytes(value)
        if len(data) > self._max_value_bytes:
            return 1, (
                f"the task returned {len(data):,} bytes, over the limit of {self._max_value_bytes:,}; "
                "store the result elsewhere and return its address"
            )
        return 0, data
