"""What waits to be sent on one node's stream."""

import asyncio
import itertools
from collections import deque
from collections.abc import AsyncIterator, Callable

from broker.core.changes import Orders
from broker.core.plan import LiveJob
from broker.store.base import Store, Table
from edgebroker.limits import BATCH_BYTES
from edgebroker.v1.nodes_pb2 import Assignment, BrokerMessage, OutputReply, OutputRequest, Welcome

MAX_ATTEMPTS_AT_ONCE = 1000
ACKNOWLEDGEMENT_SECONDS = 0.05
OUTPUT_REPLY_SECONDS = 5.0


class Link:
    """Its queue is bounded by the node's size: it holds only attempts with cores reserved, and their ends."""

    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._store = store
        self._wake = asyncio.Event()
        self._orders: deque[Orders] = deque()
        self._questions: dict[int, OutputRequest] = {}
        self._replies: dict[int, asyncio.Future[OutputReply]] = {}
        self._request_ids = itertools.count(1)
        self._welcome: Welcome | None = None
        self.unacknowledged = 0

    def welcome_again(self, welcome: Welcome) -> None:
        self._welcome = welcome
        self.send(Orders())

    def send(self, orders: Orders) -> None:
        if orders.attempts or orders.stops or self._welcome:
            self._wake.set()
        elif not self._orders:
            # Acknowledgements can wait for a message that has to go anyway.
            asyncio.get_running_loop().call_later(ACKNOWLEDGEMENT_SECONDS, self._wake.set)
        self._orders.append(orders)

    async def messages(self) -> AsyncIterator[BrokerMessage]:
        while True:
            await self._wake.wait()
            self._wake.clear()
            while self._orders or self._questions:
                message = await self._next_message()
                if message.ListFields():
                    message.broker_time = self._clock()
                    yield message

    async def _next_message(self) -> BrokerMessage:
        message, self._welcome = BrokerMessage(welcome=self._welcome), None
        attempts: list[tuple[LiveJob, int, str]] = []
        size = 0
        while self._orders:
            orders = self._orders[0]
            taken = 0
            for job, _, _ in orders.attempts:
                if size >= BATCH_BYTES or len(attempts) + taken >= MAX_ATTEMPTS_AT_ONCE:
                    break
                size += job.plan.stored_bytes + job.record.payload_bytes
                taken += 1
            attempts += orders.attempts[:taken]
            del orders.attempts[:taken]
            if orders.attempts:
                # A stop must not overtake the attempt that it is for.
                break
            self._orders.popleft()
            message.stops.extend(orders.stops)
            message.acknowledged_job_ids.extend(orders.acknowledged_job_ids)
            message.acknowledged_attempts.extend(orders.acknowledged_attempts)
            self.unacknowledged -= len(orders.acknowledged_job_ids)
        message.output_requests.extend(self._questions.values())
        self._questions.clear()

        with_payload = [job.id for job, _, _ in attempts if job.record.payload_bytes]
        payloads = await self._store.get(Table.PAYLOADS, with_payload) if with_payload else []
        payload_of = dict(zip(with_payload, payloads, strict=True))
        add = message.assignments.add
        likeness, template = None, b""
        for job, attempt, host in attempts:
            # The attempt may have been lost since it was ordered, as when its node restarted meanwhile.
            if job.is_running(attempt) and (payload := payload_of.get(job.id, b"")) is not None:
                if likeness != (job.plan, attempt, host):
                    likeness = (job.plan, attempt, host)
                    template = Assignment(
                        attempt=attempt, host=host, spec=job.plan.spec, owner_id=job.plan.owner_id
                    ).SerializeToString()
                assignment = add()
                assignment.MergeFromString(template)
                assignment.job_id, assignment.payload = job.id, payload
                if job.plan.queue_limit:
                    assignment.start_deadline = job.record.queued_at + job.plan.queue_limit
        return message

    async def ask_for_output(
        self, request: OutputRequest, keep_waiting: Callable[[], bool]
    ) -> OutputReply | None:
        """Return None once the reply is overdue, as it may be on a slow link, and not `keep_waiting()`."""
        request_id = request.request_id = next(self._request_ids)
        reply: asyncio.Future[OutputReply] = asyncio.get_running_loop().create_future()
        self._replies[request_id] = reply
        self._questions[request_id] = request
        self._wake.set()
        try:
            await asyncio.wait([reply], timeout=request.wait_seconds + OUTPUT_REPLY_SECONDS)
            while not reply.done() and keep_waiting():
                await asyncio.wait([reply], timeout=OUTPUT_REPLY_SECONDS)
            return reply.result() if reply.done() else None
        finally:
            del self._replies[request_id]
            self._questions.pop(request_id, None)

    def receive_output(self, reply: OutputReply) -> None:
        waiting = self._replies.get(reply.request_id)
        if waiting is not None and not waiting.done():
            waiting.set_result(reply)
