"""The Python tasks of edgebroker's side. Nodes import a copy, as a user who may not read this one."""

import os
import time

FLOOD_BYTES = 4_000_000
# So that the reader is attached before the first write, and the job is still running after the last.
MARGIN_SECONDS = 0.2
TICK_SECONDS = 0.005


def clock(payload):
    return repr(time.monotonic())


def echo(payload):
    return payload


def flood(payload):
    data = bytes(FLOOD_BYTES)
    time.sleep(MARGIN_SECONDS)
    began = time.monotonic()
    with open(1, "wb", closefd=False) as stdout:
        stdout.write(data)
    time.sleep(MARGIN_SECONDS)
    return repr(began)


def ticks(payload):
    time.sleep(MARGIN_SECONDS)
    for _ in range(int(payload)):
        os.write(1, b"%r\n" % time.monotonic())
        time.sleep(TICK_SECONDS)
