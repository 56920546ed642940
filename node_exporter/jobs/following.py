"""Answers the broker's requests for output, at once or when there is some."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from edgebroker.v1.nodes_pb2 import NodeMessage, OutputReply, OutputRequest
from node_exporter.jobs.attempt import Attempt
from node_exporter.outbox import Key, Outbox
from node_exporter.send_queue import DeferredMessage

REPLY_BYTES = 256 * 1024
MAX_WAIT_SECONDS = 60.0
# An owner's further requests are answered at once, and the broker polls for them.
MAX_OWNER_WAITING = 1000


def _count_reply_bytes(request: OutputRequest, attempt: Attempt) -> int:
    offsets = request.stdout_offset, request.stderr_offset
    return sum(
        min(max(stream.size - offset, 0), REPLY_BYTES)
        for stream, offset in zip(attempt.capture, offsets, strict=False)
    )


class Followers:
    def __init__(self, unfinished: Mapping[Key, Attempt], outbox: Outbox) -> None:
        self._unfinished, self._outbox = unfinished, outbox
        self._waiting_counts: Counter[str] = Counter()
        # For each request id: the request, the id of the job's owner, and its timeout.
        self.waiting: dict[Key, dict[int, tuple[OutputRequest, str, asyncio.TimerHandle]]] = {}

    def ask(self, request: OutputRequest, may_wait: bool = True) -> None:
        key = request.job_id, request.attempt
        # A copy, since a reference would keep the broker's whole message in memory, with its payloads.
        request = OutputRequest.FromString(request.SerializeToString())
        if attempt := self._unfinished.get(key):
            owner_id, size = attempt.plan.owner_id, _count_reply_bytes(request, attempt)
            if may_wait and not size and self._add_waiting_request(key, request, owner_id):
                return
        else:
            owner_id, result = self._outbox.results.get(key, ("", b""))
            size = min(len(result), 2 * REPLY_BYTES)
        self._outbox.add_reply(owner_id, DeferredMessage(size, partial(self._build_reply, request)))

    def wake(self, key: Key) -> None:
        """Answer the attempt's waiting requests that have new output, or all of them if it has ended."""
        attempt = self._unfinished.get(key)
        for request, *_ in [*self.waiting.get(key, {}).values()]:
            if attempt is None or _count_reply_bytes(request, attempt):
                self._answer(key, request.request_id)

    def forget_all(self) -> None:
        for requests in self.waiting.values():
            for *_, timer in requests.values():
                timer.cancel()
        self.waiting.clear()
        self._waiting_counts.clear()

    def _add_waiting_request(self, key: Key, request: OutputRequest, owner_id: str) -> bool:
        if not request.wait_seconds > 0 or self._waiting_counts[owner_id] >= MAX_OWNER_WAITING:
            return False
        if request.request_id not in self.waiting.setdefault(key, {}):
            seconds = min(request.wait_seconds, MAX_WAIT_SECONDS)
            timer = asyncio.get_running_loop().call_later(seconds, self._answer, key, request.request_id)
            self.waiting[key][request.request_id] = request, owner_id, timer
            self._waiting_counts[owner_id] += 1
        return True

    def _answer(self, key: Key, request_id: int) -> None:
        request, owner_id, timer = self.waiting[key].pop(request_id)
        timer.cancel()
        self._waiting_counts -= Counter([owner_id])
        if not self.waiting[key]:
            del self.waiting[key]
        self.ask(request, may_wait=False)

    def _build_reply(self, request: OutputRequest) -> bytes:
        key, reply = (request.job_id, request.attempt), OutputReply(request_id=request.request_id)
        stdout_offset, stderr_offset = request.stdout_offset, request.stderr_offset
        if (attempt := self._unfinished.get(key)) and attempt.capture:
            stdout, stderr = attempt.capture
            # The attempt's result reports an unreadable spool file.
            with suppress(OSError):
                reply.stdout = stdout.read_range(stdout_offset, stdout_offset + REPLY_BYTES)
                reply.stderr = stderr.read_range(stderr_offset, stderr_offset + REPLY_BYTES)
        elif result := self._outbox.result(key):
            reply.stdout = result.output.stdout[stdout_offset : stdout_offset + REPLY_BYTES]
            reply.stderr = result.output.stderr[stderr_offset : stderr_offset + REPLY_BYTES]
        return NodeMessage(output_replies=[reply]).SerializeToString()
