"""Tracks which results the program has received, for RunJobsRequest.received_ids."""

import math
from collections import deque
from contextlib import suppress
from weakref import ref

from edgebroker import limits
from edgebroker.sdk.handle import Handle

# The longest that a receipt waits for another request to carry it.
FLUSH_DELAY = 0.2
# The broker does not answer a receipt, so those of a broken stream's last requests are sent again.
MAX_RESENT_REQUESTS = 64
RESEND_WINDOW_SECONDS = 30.0


class Receipts:
    """Has no I/O and no clock. `mark_read` needs no lock; the other methods need the pipeline's."""

    def __init__(self) -> None:
        # When the unsent receipts need a request of their own.
        self.flush_at = math.inf
        self.unsent: deque[int] = deque(maxlen=limits.MAX_WATCHED_JOBS)
        self._sent: deque[tuple[float, list[int]]] = deque(maxlen=MAX_RESENT_REQUESTS)
        # A result whose handle was dropped unread never reached the program, so it gets no receipt.
        unread: dict[ref[Handle], int] = {}
        self._unread = unread
        self._discard_unread = lambda reference: unread.pop(reference, None)

    def add_unread(self, handle: Handle, job_id: int) -> None:
        self._unread[ref(handle, self._discard_unread)] = job_id

    def mark_read(self, handle: Handle) -> bool:
        """Queue the receipt for `handle`, once. Return whether the caller must schedule a flush."""
        if not (job_id := self._unread.pop(ref(handle), 0)):
            return False
        self.unsent.append(job_id)
        return self.flush_at == math.inf

    def mark_all_read(self, now: float) -> None:
        """Queue a receipt, due at once, for every result that a live handle holds."""
        with suppress(KeyError):
            while True:
                self.unsent.append(self._unread.popitem()[1])
        if self.unsent:
            self.flush_at = now

    def has_activity_since(self, start_time: float) -> bool:
        """Return whether a receipt is unsent, or was sent after `start_time`."""
        return bool(self.unsent) or (bool(self._sent) and self._sent[-1][0] > start_time)

    def take_ids(self, now: float) -> list[int]:
        """Return the job ids for one request."""
        # Reset first: a receipt that another thread adds meanwhile is either taken or scheduled.
        # A flush that is not due stays scheduled, so a busy client wakes the sender once per FLUSH_DELAY.
        if self.flush_at <= now:
            self.flush_at = math.inf
        job_ids = [self.unsent.popleft() for _ in range(min(len(self.unsent), limits.MAX_BATCH_JOBS))]
        if job_ids:
            self._sent.append((now, job_ids))
        if self.unsent:
            self.flush_at = now
        return job_ids

    def rewind(self, now: float) -> None:
        """Queue again the receipts that a broken stream may have lost."""
        while self._sent:
            sent_at, job_ids = self._sent.popleft()
            if now - sent_at < RESEND_WINDOW_SECONDS:
                self.unsent.extend(job_ids)
                self.flush_at = now

    def discard_unsent(self) -> None:
        self.flush_at = math.inf
        self.unsent.clear()
