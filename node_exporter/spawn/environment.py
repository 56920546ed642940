"""Sets a worker's variables without leaking: the C library never frees what `os.putenv` gives it."""

import ctypes
import os
import time

from node_exporter.spawn.tree import LIBC

# The dictionary behind os.environ. Comparing it is thirty times quicker than reading os.environ.
VARIABLES: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]

# By name. Outgrown buffers are kept too, because C code may still point into them.
_buffers: dict[bytes, list["ctypes.Array[ctypes.c_char]"]] = {}


def set_variable(name: bytes, value: bytes) -> None:
    entry = b"%b=%b" % (name, value)
    if not name or b"=" in name or b"\0" in entry:
        raise ValueError("a variable's name is empty or has `=`, or it has a NUL character")
    buffers = _buffers.setdefault(name, [])
    if not buffers or len(buffers[-1]) <= len(entry):
        buffers.append(ctypes.create_string_buffer(2 * len(entry)))
    buffers[-1].value = entry
    LIBC.putenv(buffers[-1])
    VARIABLES[name] = value


def replace_environment(variables: dict[str, str]) -> None:
    os.environ.clear()
    for name, value in variables.items():
        set_variable(os.fsencode(name), os.fsencode(value))
    time.tzset()
