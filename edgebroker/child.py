"""A service run as a child process that never outlives its parent."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO

from edgebroker.errors import Unavailable

START_SECONDS = 120.0
STOP_SECONDS = 30.0


class Child:
    """It watches its standard input, which closes however the parent ends."""

    def __init__(
        self,
        command: str,
        *arguments: object,
        env: Mapping[str, str] | None = None,
        quiet: bool = False,
        stderr: IO[bytes] | None = None,
    ) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "edgebroker", command, "--exit-with-stdin", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL if quiet else None,
            stderr=stderr,
            env={**os.environ, **(env or {})},
            # Ctrl-C reaches the parent alone, which stops its children in order.
            start_new_session=True,
        )


def wait_until(ready: Callable[[], bool], children: Sequence[Child], what: str) -> None:
    """A child that fails has said why on standard error, so its exit code is all that is passed on."""
    give_up_at = time.monotonic() + START_SECONDS
    while not ready():
        for child in children:
            if (code := child.process.poll()) is not None:
                raise SystemExit(code if code > 0 else f"error: a process ended while waiting for {what}")
        if time.monotonic() > give_up_at:
            raise Unavailable(f"gave up waiting for {what} after {START_SECONDS:g} s")
        time.sleep(0.02)


def stop_children(children: Sequence[Child]) -> None:
    for child in children:
        child.process.terminate()
    for child in children:
        try:
            child.process.communicate(timeout=STOP_SECONDS)
        except subprocess.TimeoutExpired:
            child.process.kill()
            child.process.communicate()
