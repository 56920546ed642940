"""Measures elapsed time, and converts times between two machines, without using either wall clock."""

import math
import sys
import time
from functools import partial

# Clocks drift apart by far less than this many seconds per second.
MAX_DRIFT_RATE = 0.0005

# Seconds on a clock that is never set and that counts a suspend, which time.monotonic does only on Windows.
if sys.platform == "linux":
    get_uptime = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
elif sys.platform == "darwin":
    get_uptime = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
else:
    get_uptime = time.monotonic


class ClockOffset:
    """Estimates a remote clock from the timestamps on one stream's messages.

    The message with the least delay gives the estimate, so it is behind by about one network latency.
    """

    def __init__(self) -> None:
        # Remote time minus local time.
        self.seconds = -math.inf
        self._observed_at = 0.0

    def observe(self, remote_time: float, local_time: float) -> float:
        """Record a message sent at `remote_time` and received at `local_time`. Return its extra delay."""
        drift = MAX_DRIFT_RATE * max(local_time - self._observed_at, 0.0)
        self.seconds = max(self.seconds - drift, remote_time - local_time)
        self._observed_at = local_time
        return self.seconds - (remote_time - local_time)
