"""The one clock that judges deadlines."""

import time

from edgebroker.clock import get_uptime

MIN_STEP_SECONDS = 2.0
# How long the system clock must disagree before the broker follows it. A clock that is ahead ends
# credentials and queue limits, so the broker is slow to move forward and quick to move back.
FORWARD_CONFIRMATION_SECONDS = 60.0
BACKWARD_CONFIRMATION_SECONDS = 5.0


class Clock:
    """Unix time that advances with the machine's uptime, so it counts a suspend and never jumps by itself."""

    def __init__(self) -> None:
        self._offset = time.time() - get_uptime()
        self._observed_step = 0.0
        self._observed_since = 0.0

    def __call__(self) -> float:
        return get_uptime() + self._offset

    def detect_step(self) -> float:
        """Return the seconds by which the system clock was set, once that has lasted, and otherwise 0."""
        uptime = get_uptime()
        step = time.time() - uptime - self._offset
        if abs(step - self._observed_step) >= MIN_STEP_SECONDS:
            self._observed_step, self._observed_since = step, uptime
        required_seconds = FORWARD_CONFIRMATION_SECONDS if step > 0 else BACKWARD_CONFIRMATION_SECONDS
        is_confirmed = abs(step) >= MIN_STEP_SECONDS and uptime - self._observed_since >= required_seconds
        return step if is_confirmed else 0.0

    def apply_step(self, seconds: float) -> None:
        """Move the clock by `seconds`. Call this only between terms: the core's time never goes back."""
        self._offset += seconds
        self._observed_step -= seconds
