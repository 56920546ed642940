"""The calls that are open, so that they can be bounded, and ended when their credential or the term does."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from broker.core.accounts import RateLimit
from broker.core.credentials import ended_error, is_valid
from edgebroker.errors import EdgebrokerError, Overloaded
from edgebroker.limits import MIB
from edgebroker.v1.fleet_pb2 import ADMIN, DEVICE, Credential

MAX_OPEN_CALLS = 64
MAX_OPEN_ADMIN_CALLS = 2048
# Stored output that one credential's streams may hold in memory while they wait for it to be read.
MAX_RESPONSE_BYTES = 32 * MIB
MAX_ADMIN_RESPONSE_BYTES = 256 * MIB
# The work that a device may cause, in jobs looked at, and what else costs about as much as one job.
DEVICE_JOBS_PER_SECOND = 5000
BYTES_PER_JOB = 8192
READS_PER_JOB = 4
PACE_BURST_SECONDS = 0.5


class Call:
    def __init__(self, caller: Credential) -> None:
        self.caller = caller
        self.interruption: EdgebrokerError | None = None
        self.task = asyncio.current_task()

    def interrupt(self, error: EdgebrokerError) -> None:
        if self.interruption is None and self.task is not None:
            self.interruption = error
            self.task.cancel()


class Calls:
    def __init__(self) -> None:
        self._open: defaultdict[str, set[Call]] = defaultdict(set)
        self._rates: defaultdict[str, RateLimit] = defaultdict(RateLimit)
        self._paced_until: dict[str, float] = {}
        self._response_bytes: dict[str, int] = {}
        self._response_sent: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    @asynccontextmanager
    async def reserve_response_bytes(self, caller: Credential, size: int) -> AsyncIterator[None]:
        """Wait until the caller's streams may hold `size` more bytes of output, and reserve them."""
        reserved, limit = (
            self._response_bytes,
            MAX_ADMIN_RESPONSE_BYTES if caller.role == ADMIN else MAX_RESPONSE_BYTES,
        )
        while size and reserved.get(caller.id, 0) >= limit:
            await self._response_sent[caller.id].wait()
        reserved[caller.id] = reserved.get(caller.id, 0) + size
        try:
            yield
        finally:
            if remaining := reserved.pop(caller.id, 0) - size:
                reserved[caller.id] = remaining
            if event := self._response_sent.pop(caller.id, None):
                event.set()

    def wait_for_rate(self, caller: Credential, now: float) -> float:
        """0 if the caller may make one more call, or send one more message, now."""
        return self._rates[caller.name].take(caller.quota.rate, now) if caller.role == DEVICE else 0.0

    async def pace(self, caller: Credential, now: float, jobs: int = 0, size: int = 0, read: int = 0) -> None:
        """Slows a device whose calls are few but heavy. A job that is refused costs as much as any other."""
        if caller.role == DEVICE:
            start = max(self._paced_until.get(caller.name, now), now)
            work = jobs + size / BYTES_PER_JOB + read / READS_PER_JOB
            self._paced_until[caller.name] = start + work / max(DEVICE_JOBS_PER_SECOND, 2 * caller.quota.rate)
            if (wait := start - now - PACE_BURST_SECONDS) > 0:
                await asyncio.sleep(wait)

    def check(self, call: Call, now: float) -> None:
        """Once its body has arrived, which may be long after its token did."""
        if not is_valid(call.caller, now):
            raise ended_error(call.caller)
        most = MAX_OPEN_ADMIN_CALLS if call.caller.role == ADMIN else MAX_OPEN_CALLS
        if len(self._open[call.caller.name]) > most:
            raise Overloaded(f"this credential has {most} calls open; close some", "TOO_MANY_CALLS")

    def admit(self, caller: Credential, now: float) -> None:
        if wait := self.wait_for_rate(caller, now):
            raise Overloaded(
                f"this device may make {caller.quota.rate:g} calls a second; slow down",
                "OVER_RATE",
                max(wait, 1.0),
            )

    def open(self, caller: Credential) -> Call:
        call = Call(caller)
        self._open[caller.name].add(call)
        return call

    def close(self, call: Call) -> None:
        # The task refers to the call, and a cycle would keep all that it held until a collection.
        call.task = None
        calls = self._open[name := call.caller.name]
        calls.remove(call)
        if not calls:
            del self._open[name]

    def end_those_without_a_credential(self, now: float, spare: Call | None = None) -> None:
        for calls in self._open.values():
            for call in calls:
                if call is not spare and not is_valid(call.caller, now):
                    call.interrupt(ended_error(call.caller))

    def end_all(self, error: EdgebrokerError) -> None:
        for calls in self._open.values():
            for call in calls:
                call.interrupt(error)
