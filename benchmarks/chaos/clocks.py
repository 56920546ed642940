"""A wall clock for each host, which can be set without setting the machine's."""

import os
import struct
import sys
from contextlib import contextmanager
from pathlib import Path

from benchmarks.chaos.network import HUB, run

# /run is private to the run's mount namespace.
CLOCK_DIRECTORY = Path("/run/clocks")
LIBRARY = CLOCK_DIRECTORY / "clock_offset.so"
YEAR_SECONDS = 365 * 86_400


def build_clock_environment(host):
    """Return the variables that put a process on the wall clock of `host`."""
    path = CLOCK_DIRECTORY / host
    if not path.exists():
        path.write_bytes(struct.pack("q", 0))
    return {"LD_PRELOAD": str(LIBRARY), "CLOCK_OFFSET_FILE": str(path)}


def build_clock_prefix(host):
    return ("env", *(f"{name}={value}" for name, value in build_clock_environment(host).items()))


def restart_on_client_clock():
    """Start this command again on the wall clock of the clients' host. Return only there."""
    if os.environ.pop("CLOCK_OFFSET_FILE", None):
        del os.environ["LD_PRELOAD"]
        return
    CLOCK_DIRECTORY.mkdir()
    run("cc", "-shared", "-fPIC", "-O2", "-o", LIBRARY, Path(__file__).with_name("clock_offset.c"), "-ldl")
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | build_clock_environment(HUB))


def _set_offset(host, seconds):
    # In place, because processes have the file mapped.
    with (CLOCK_DIRECTORY / host).open("r+b") as file:
        file.write(struct.pack("q", seconds))


@contextmanager
def offset_clock(host, seconds):
    _set_offset(host, seconds)
    try:
        yield
    finally:
        _set_offset(host, 0)
