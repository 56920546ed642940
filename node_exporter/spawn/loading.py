"""Imports a Python task."""

import importlib
import io
import os
import sys
import traceback
from collections.abc import Callable
from functools import reduce
from types import ModuleType
from typing import IO, Any, NamedTuple

# Loaded here because the job user may be unable to read this package.
import node_exporter.builtin  # noqa: F401
from node_exporter.spawn.environment import replace_environment
from node_exporter.spawn.heap import find_instances
from node_exporter.spawn.seeding import RandomGenerators
from node_exporter.spawn.streams import flush_streams, is_output_stream, open_standard_streams
from node_exporter.spawn.wire import CANNOT_START, NOT_FOUND, LoadError

# Under the process's own directory. They last as long as the process, like the module that may refer to them.
IMPORT_HOME, IMPORT_TMPDIR = "home", "tmp"


class LoadedTask(NamedTuple):
    function: Callable[[bytes], object]
    # The environment variables that the import set.
    variables: dict[str, str]
    # Every Python stream on descriptor 1 or 2.
    output_streams: list[IO[Any]]
    random_generators: RandomGenerators


def load_task(target: str, variables: dict[str, str], directory: str, short_directory: str) -> LoadedTask:
    """Import `target`, which is "module:function". Raise LoadError if that fails."""
    module_name, _, function_name = target.partition(":")
    for name in IMPORT_HOME, IMPORT_TMPDIR:
        os.mkdir(f"{directory}/{name}", 0o700)
    os.chdir(f"{directory}/{IMPORT_TMPDIR}")
    variables = {
        "HOME": f"{directory}/{IMPORT_HOME}",
        "TMPDIR": f"{short_directory}/{IMPORT_TMPDIR}",
        **variables,
    }
    replace_environment(variables)
    sys.argv = [target]
    # multiprocessing's spawn method would import the helper in each child.
    sys.modules["__main__"] = ModuleType("__main__")
    open_standard_streams()
    generators = RandomGenerators()
    try:
        with generators.track_seeds():
            function: object = reduce(getattr, function_name.split("."), importlib.import_module(module_name))
    except BaseException as error:
        flush_streams((sys.stdout, sys.stderr))
        raise LoadError(NOT_FOUND, f"cannot load {target}: {print_traceback(error)}") from None
    if not callable(function):
        raise LoadError(CANNOT_START, f"{target} is not a function")
    streams = find_instances(io.TextIOWrapper, io.BufferedWriter)
    # Or else every fork would write the buffered data again.
    flush_streams(streams)
    output_streams = [stream for stream in streams if is_output_stream(stream)]
    # A text stream flushes its own buffer.
    buffers = [stream.buffer for stream in output_streams if isinstance(stream, io.TextIOWrapper)]
    # The module may have installed objects of its own classes.
    custom = [
        stream for stream in (sys.stdout, sys.stderr) if stream not in streams and hasattr(stream, "flush")
    ]
    return LoadedTask(
        function,
        {name: value for name, value in os.environ.items() if variables.get(name) != value},
        custom + [stream for stream in output_streams if stream not in buffers],
        generators,
    )


def print_traceback(error: BaseException) -> str:
    """Print the traceback without the caller's frame, and return a summary."""
    frames = error.__traceback__.tb_next if error.__traceback__ else None
    with open(2, "w", encoding="utf-8", errors="backslashreplace", closefd=False) as stderr:
        stderr.write("".join(traceback.format_exception(type(error), error, frames)))
    return traceback.format_exception_only(error)[-1]
