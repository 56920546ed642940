"""Undoes what a Python job changed in its process, so that the next job starts as the first did."""

# The C modules are several times quicker than their wrappers, and this runs after every job.
import _locale
import _signal  # type: ignore[import-not-found]
import _socket
import gc
import os
import resource
import signal
import sys
import warnings
from collections.abc import Callable
from functools import partial
from operator import call
from typing import Any, NamedTuple

from node_exporter.spawn.log_handlers import LogHandlers

SIGNALS = sorted(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))
TIMERS = signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF
RESOURCE_LIMITS = "AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK"
SYS_ATTRIBUTES = "excepthook", "unraisablehook", "dont_write_bytecode", "tracebacklimit"
# A descriptor that a job left open may be cached in module state, so it cannot be closed.
MAX_LEAKED_DESCRIPTORS = 256


class Setting(NamedTuple):
    name: str
    get: Callable[[], Any]
    # None if the worker must be replaced after a change.
    set: Callable[[Any], object] | None = None


def _set_sys_attribute(name: str, value: object) -> None:
    if value is None:
        delattr(sys, name)
    else:
        setattr(sys, name, value)


def _list_settings() -> list[Setting]:
    settings = [
        Setting("niceness", partial(os.getpriority, os.PRIO_PROCESS, 0)),
        # Unblocking would deliver the job's pending signals.
        Setting("signal mask", partial(_signal.pthread_sigmask, signal.SIG_BLOCK.value, ())),
        Setting("recursion limit", sys.getrecursionlimit, sys.setrecursionlimit),
        Setting("switch interval", sys.getswitchinterval, sys.setswitchinterval),
        Setting("integer digit limit", sys.get_int_max_str_digits, sys.set_int_max_str_digits),
        Setting("trace function", sys.gettrace, sys.settrace),
        Setting("profile function", sys.getprofile, sys.setprofile),
        Setting("garbage collector", gc.isenabled, lambda enabled: gc.enable() if enabled else gc.disable()),
        Setting("garbage collector", gc.get_threshold, lambda thresholds: gc.set_threshold(*thresholds)),
        Setting("socket timeout", _socket.getdefaulttimeout, _socket.setdefaulttimeout),
        Setting(
            "locale", partial(_locale.setlocale, _locale.LC_ALL), partial(_locale.setlocale, _locale.LC_ALL)
        ),
    ]
    for name in RESOURCE_LIMITS:
        limit = getattr(resource, f"RLIMIT_{name}")
        settings.append(
            Setting(f"RLIMIT_{name}", partial(resource.getrlimit, limit), partial(resource.setrlimit, limit))
        )
    for name in SYS_ATTRIBUTES:
        settings.append(
            Setting(f"sys.{name}", partial(vars(sys).get, name), partial(_set_sys_attribute, name))
        )
    for descriptor in 1, 2:
        settings.append(
            Setting(
                "blocking mode", partial(os.get_blocking, descriptor), partial(os.set_blocking, descriptor)
            )
        )
    if sys.platform == "linux":
        settings.append(
            Setting("CPU affinity", partial(os.sched_getaffinity, 0), partial(os.sched_setaffinity, 0))
        )
    return settings


def _get_free_descriptor() -> int:
    os.close(descriptor := os.dup(0))
    return descriptor


class ProcessState:
    """The state after the task's import, which every job starts from."""

    def __init__(self) -> None:
        self._settings = _list_settings()
        self._getters = [setting.get for setting in self._settings]
        self._values = [*map(call, self._getters)]
        self._handlers = [*map(_signal.getsignal, SIGNALS)]
        self._unused_timers = [timer for timer in TIMERS if not any(signal.getitimer(timer))]
        os.umask(umask := os.umask(0))
        self._umask = umask
        self._argv, self._path, self._filters = [*sys.argv], [*sys.path], [*warnings.filters]
        self._module_count = len(sys.modules)
        self._log_handlers = LogHandlers()
        # A copy of the context variables still shares this mutable object.
        self._decimal_context = (
            sys.modules["decimal"].getcontext().copy() if "decimal" in sys.modules else None
        )
        self._stdin = os.dup(0)
        self._max_descriptor = _get_free_descriptor() + MAX_LEAKED_DESCRIPTORS

    def cancel_timers(self) -> None:
        for timer in self._unused_timers:
            signal.setitimer(timer, 0)

    def restore(self) -> str:
        """Return what the job changed that cannot be restored, or an empty string."""
        os.umask(self._umask)
        os.dup2(self._stdin, 0)
        if sys.argv != self._argv:
            sys.argv = [*self._argv]
        if sys.path != self._path:
            sys.path = [*self._path]
        self._restore_warnings()
        self._log_handlers.remove_duplicates()
        if self._decimal_context:
            sys.modules["decimal"].setcontext(self._decimal_context.copy())
        if [*map(_signal.getsignal, SIGNALS)] != self._handlers:
            for number, handler in zip(SIGNALS, self._handlers, strict=True):
                if _signal.getsignal(number) != handler:
                    if handler is None:
                        return f"a job replaced a C library's handler for signal {number}"
                    _signal.signal(number, handler)
        if [*map(call, self._getters)] != self._values and (name := self._restore_settings()):
            return f"a job changed its process's {name}"
        if _get_free_descriptor() > self._max_descriptor:
            return f"jobs left over {MAX_LEAKED_DESCRIPTORS} file descriptors open"
        return ""

    def _restore_settings(self) -> str:
        """Return the name of the first setting that cannot be restored, or an empty string."""
        for setting, value in zip(self._settings, self._values, strict=True):
            if setting.get() != value:
                if setting.set is None:
                    return setting.name
                try:
                    setting.set(value)
                except (OSError, ValueError):
                    return setting.name
        return ""

    def _restore_warnings(self) -> None:
        if len(sys.modules) != self._module_count:
            # A module that the job imported adds its filters only once.
            self._module_count, self._filters = len(sys.modules), [*warnings.filters]
        elif warnings.filters != self._filters:
            warnings.filters[:] = self._filters  # type: ignore[index]
        # Forgets which warnings were shown already.
        warnings._filters_mutated()  # type: ignore[attr-defined]
