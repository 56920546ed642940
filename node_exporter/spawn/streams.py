"""The standard streams of a Python worker."""

import io
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, Any

from node_exporter.spawn import tree

STREAM_OPTIONS = "encoding", "errors", "line_buffering", "write_through"


class _UnclosableBuffer(io.BufferedWriter):
    """A task's own wrapper around sys.stdout.buffer closes that buffer when it is garbage-collected."""

    def close(self) -> None:
        self.flush()


class _UnclosableStream(io.TextIOWrapper):
    """Logging handlers and other module state keep references to the streams from one job to the next."""

    is_reconfigured = False

    def reconfigure(self, **options: Any) -> None:
        _UnclosableStream.is_reconfigured = True
        super().reconfigure(**options)

    def close(self) -> None:
        self.flush()


def open_standard_streams() -> None:
    stdin = _UnclosableStream(io.BufferedReader(io.FileIO(0, closefd=False)), "utf-8")
    stdout, stderr = (
        _UnclosableStream(
            _UnclosableBuffer(io.FileIO(descriptor, "w", closefd=False)),
            "utf-8",
            "backslashreplace",
            line_buffering=True,
        )
        for descriptor in (1, 2)
    )
    for name, stream in ("stdin", stdin), ("stdout", stdout), ("stderr", stderr):
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def flush_streams(streams: Iterable[IO[Any]]) -> None:
    for stream in streams:
        with suppress(Exception):
            stream.flush()
    # What C extensions printed.
    tree.LIBC.fflush(None)


def is_output_stream(stream: IO[Any]) -> bool:
    try:
        return stream.fileno() in (1, 2)
    except (OSError, ValueError):
        return False


class StandardStreams:
    """Gives each job the streams that the task's import left, and flushes them when the job ends."""

    def __init__(self, pipes: tuple[int, int], output_streams: list[IO[Any]]) -> None:
        self._pipes = pipes
        self._streams = sys.stdin, sys.stdout, sys.stderr
        self._output_streams = output_streams
        self._options = [
            (stream, {name: getattr(stream, name) for name in STREAM_OPTIONS})
            for stream in output_streams
            if isinstance(stream, _UnclosableStream)
        ]
        self.is_broken = False

    def restore(self) -> None:
        stdin, stdout, stderr = self._streams
        if sys.stdin is not stdin or sys.stdout is not stdout or sys.stderr is not stderr:
            flush_streams((sys.stdout, sys.stderr))
            # Before dup2, because dropping the job's own stream may close its descriptor.
            sys.stdin, sys.stdout, sys.stderr = self._streams
        tree.LIBC.fflush(None)
        is_flushed = self._flush()
        os.dup2(self._pipes[0], 1)
        os.dup2(self._pipes[1], 2)
        # The first flush also fails if the job only closed a descriptor.
        self.is_broken = not (is_flushed or self._flush())
        if _UnclosableStream.is_reconfigured and not self.is_broken:
            for stream, options in self._options:
                stream.reconfigure(**options)
            _UnclosableStream.is_reconfigured = False

    def _flush(self) -> bool:
        is_flushed = True
        for stream in self._output_streams:
            try:
                stream.flush()
            except Exception:
                is_flushed = False
        return is_flushed
