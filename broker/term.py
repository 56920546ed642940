"""One spell as leader: the loop that commits the core's changes in groups, then acts on them."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby, islice

from broker.calls import Call, Calls
from broker.clock import Clock
from broker.core.changes import Changes
from broker.core.core import Core
from broker.core.plan import JOB_OVERHEAD_BYTES, request_key
from broker.links import Link
from broker.retention import Retention
from broker.store.base import Key, Store, Stream, Table
from broker.watchers import Watchers
from edgebroker.errors import EdgebrokerError
from edgebroker.limits import MAX_BATCH_JOBS, MIB
from edgebroker.v1.fleet_pb2 import Credential
from edgebroker.v1.jobs_pb2 import SubmitJobRequest

# A commit takes no more submissions once it has this much, so that none holds up placement for long.
COMMIT_BYTES = 16 * MIB
MAX_WAITING_BYTES = 64 * MIB
GATHERED_JOBS = 100
CROWD_JOBS = 32
GATHER_SECONDS = 0.002
# About what a call costs the broker, so only a crowd that nearly fills it keeps up a long wait.
SECONDS_PER_CALLER = 0.0004
MAX_GATHER_SECONDS = 0.01
# Time in transit is rounded down to a multiple of this, so that one sender's requests are admitted together.
TRANSIT_RESOLUTION_SECONDS = 0.02


def gathering_seconds(callers: int, changed_jobs: int, running_jobs: int) -> float:
    """After a commit. A small one costs nearly as much as a large one, so wait if company is sure to come."""
    if not 0 < changed_jobs < GATHERED_JOBS or (callers < 2 and running_jobs < CROWD_JOBS):
        return 0.0
    return min(max(GATHER_SECONDS, callers * SECONDS_PER_CALLER), MAX_GATHER_SECONDS)


@dataclass(slots=True)
class Submission:
    requests: Sequence[SubmitJobRequest]
    sender: Credential
    size: int
    # Called once these jobs are stored, before any watcher hears of that commit.
    on_stored: Callable[["Submission", Changes], None]
    # When the client sent it, as far as the broker can tell.
    sent_at: float
    # By position; 0 where the job was refused.
    ids: list[int] = field(default_factory=list)
    refusals: dict[int, EdgebrokerError] = field(default_factory=dict)

    def take(self, outcomes: Iterable[int | EdgebrokerError]) -> None:
        for outcome in outcomes:
            if isinstance(outcome, int):
                self.ids.append(outcome)
            else:
                self.refusals[len(self.ids)] = outcome
                self.ids.append(0)


class Term:
    def __init__(self, core: Core, store: Store, clock: Clock, addresses: Sequence[str]) -> None:
        self.core = core
        self.store = store
        self.clock = clock
        self.addresses = addresses
        self.calls = Calls()
        # Counted apart, so that heartbeats use none of a caller's limits.
        self.liveness_calls = Calls()
        self.watchers = Watchers()
        self.retention = Retention(core, store, clock)
        # Its holder reads a store that matches the core: no commit starts until it is released.
        self.commit_lock = asyncio.Lock()
        self.links: dict[str, tuple[Link, Call]] = {}
        # The newest history entry that is safely stored, and an event that is replaced at each one.
        self.stored_history = 0
        self.history_grew = asyncio.Event()
        self._submissions: deque[Submission] = deque()
        self._waiting_bytes = 0
        self._gathering_seconds = 0.0
        # Callers that were just answered tend to call again. Once all have, there is nothing to wait for.
        self._expected_submissions = 0
        self._gathered = asyncio.Event()
        self._wake = asyncio.Event()
        self._next_commit = asyncio.Event()

    def wake(self) -> None:
        """After any event that changed the core."""
        self._wake.set()

    async def commit(self) -> None:
        """Returns once all that the core has been told so far is stored."""
        self._wake.set()
        await self._next_commit.wait()

    async def submit(self, submission: Submission) -> None:
        """Returns once the submission has joined the line for a commit."""
        await self.calls.pace(submission.sender, self.clock(), len(submission.requests), submission.size)
        while self._waiting_bytes >= MAX_WAITING_BYTES:
            await self.commit()
        self._submissions.append(submission)
        self._waiting_bytes += submission.size
        if len(self._submissions) == self._expected_submissions:
            self._gathered.set()
        self._wake.set()

    async def run(self) -> None:
        """Ends only by raising. After that the core may be ahead of the store, and must not be used."""
        loop = asyncio.get_running_loop()
        while True:
            if not self._submissions:
                # The loop's timers are coarse; without the extra millisecond it would wake early and spin.
                timer = loop.call_later(self.core.next_wake() - self.clock() + 0.001, self._wake.set)
                await self._wake.wait()
                timer.cancel()
            await self.cycle()
            if self._gathering_seconds:
                self._gathered.clear()
                timer = loop.call_later(self._gathering_seconds, self._gathered.set)
                await self._gathered.wait()
                timer.cancel()

    async def expire_finished_jobs(self) -> None:
        while True:
            async with self.commit_lock:
                has_more = await self.retention.delete_expired_jobs()
            await self.commit()
            if not has_more:
                await asyncio.sleep(self.core.settings.retention_resolution)

    async def cycle(self) -> None:
        async with self.commit_lock:
            await self._run_commit_cycle()

    async def _run_commit_cycle(self) -> None:
        submissions = self._take_submissions()
        incoming_bytes: Counter[str] = Counter()
        for submission in submissions:
            incoming_bytes[submission.sender.id] += submission.size + JOB_OVERHEAD_BYTES * len(
                submission.requests
            )
        has_more_to_evict = await self.retention.evict_delivered_results(incoming_bytes)
        stored = await self._earlier_requests(submissions)
        self._admit(submissions, stored)
        if not has_more_to_evict:
            self._wake.clear()
        committed, self._next_commit = self._next_commit, asyncio.Event()
        changes = self.core.step(self.clock())
        if changes.batch:
            await self.store.commit(changes.batch)
        else:
            await asyncio.sleep(0)

        callers = len(submissions) + len(self._submissions)
        self._gathering_seconds = gathering_seconds(callers, len(changes.jobs), self.core.jobs.running_count)
        self._expected_submissions = callers if callers > 1 else 0
        for name, orders in changes.orders.items():
            if attached := self.links.get(name):
                attached[0].send(orders)
        for submission in submissions:
            submission.on_stored(submission, changes)
        self.watchers.publish(changes)
        committed.set()
        if appended := changes.batch.appends.get(Stream.HISTORY):
            self.stored_history = appended[0]
            self.history_grew.set()
            self.history_grew = asyncio.Event()

    def _take_submissions(self) -> list[Submission]:
        taken: list[Submission] = []
        jobs = size = 0
        while self._submissions and jobs < MAX_BATCH_JOBS and size < COMMIT_BYTES:
            taken.append(submission := self._submissions.popleft())
            jobs += len(submission.requests)
            size += submission.size
        self._waiting_bytes -= size
        return taken

    async def _earlier_requests(self, submissions: list[Submission]) -> dict[Key, bytes]:
        """No commit is under way, so the store knows every request id that was ever acknowledged."""
        keys = [
            request_key(owner, request_id)
            for submission in submissions
            for owner in [submission.sender.id]
            for request in submission.requests
            if (request_id := request.request_id)
        ]
        values = await self.store.get(Table.REQUESTS, keys) if keys else []
        return {key: value for key, value in zip(keys, values, strict=True) if value}

    def _admit(self, submissions: list[Submission], stored: Mapping[Key, bytes | None]) -> None:
        now = self.clock()
        # Together, since one sender's single calls are often alike.
        batches = groupby(
            submissions, lambda item: (id(item.sender), (now - item.sent_at) // TRANSIT_RESOLUTION_SECONDS)
        )
        for (_, transit_steps), from_one in batches:
            transit_seconds = transit_steps * TRANSIT_RESOLUTION_SECONDS
            together = [*from_one]
            requests = chain.from_iterable(submission.requests for submission in together)
            outcomes = iter(
                self.core.intake.submit(requests, together[0].sender, stored, now, transit_seconds)
            )
            for submission in together:
                submission.take(islice(outcomes, len(submission.requests)))
