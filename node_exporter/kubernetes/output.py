"""Copies a pod's log to its attempt. Kubernetes merges both streams, so all of it is stdout."""

import asyncio
from contextlib import suppress

from edgebroker.limits import MAX_OUTPUT_BYTES
from node_exporter.jobs.attempt import STDOUT, Attempt
from node_exporter.kubernetes.api import CALL_SECONDS, LONGEST_PAUSE_SECONDS, Api, ApiError
from node_exporter.kubernetes.manifests import CONTAINER

FOLLOW_SECONDS = 3600.0
# For the end of a stream to arrive, since the log of a deleted pod cannot be asked for again.
LAST_BYTES_SECONDS = 1.0
LAST_READS = 3


class PodOutput:
    def __init__(self, api: Api, pod: str, attempt: Attempt) -> None:
        self._api, self._attempt = api, attempt
        self._path = f"{api.pods}/{pod}/log"
        self._copied = 0
        self._is_streaming = False

    async def follow(self) -> None:
        async with self._api.log_streams.acquire_slot(self._attempt.plan.owner_id):
            while self._copied <= MAX_OUTPUT_BYTES:
                self._is_streaming = True
                with suppress(ApiError):
                    await self._copy("true", FOLLOW_SECONDS)
                self._is_streaming = False
                await asyncio.sleep(LONGEST_PAUSE_SECONDS)

    async def drain(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_BYTES_SECONDS):
                while self._is_streaming:
                    await asyncio.sleep(0.02)

    async def read_rest(self) -> str:
        """Returns why the output may be incomplete, or an empty string."""
        failures = 0
        while self._copied <= MAX_OUTPUT_BYTES:
            try:
                await self._copy("false", CALL_SECONDS)
                break
            except ApiError as error:
                failures += 1
                if not error.may_pass or failures == LAST_READS:
                    return f"its output may be incomplete: {error}"
                await asyncio.sleep(failures)
        return ""

    async def _copy(self, follow: str, seconds: float) -> None:
        """A log has no offsets, so each read starts over. One byte past the cap marks the truncation."""
        query = {"container": CONTAINER, "follow": follow, "limitBytes": str(MAX_OUTPUT_BYTES + 1)}
        position = 0
        async with self._api.open("GET", self._path, query, seconds=seconds) as content:
            async for chunk in content.iter_any():
                position += len(chunk)
                if position > self._copied:
                    self._attempt.write(self._attempt, STDOUT, chunk[self._copied - position :])
                    self._copied = position
