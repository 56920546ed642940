"""Keeps an owner's queued jobs from the placer while starting them would overfill the store or a node."""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field

from broker.core.plan import LiveJob
from broker.core.roster import Roster
from edgebroker.limits import MIB

# Reserved cores bound the payloads on a node, except for jobs with more payload than this per millicore.
DENSE_PAYLOAD_BYTES_PER_MILLICORE = 32 * 1024
# The payloads of one owner's dense jobs that may be with the placer or on nodes, for each known node.
DENSE_PAYLOAD_BYTES_PER_NODE = 64 * MIB


@dataclass(slots=True)
class _DenseJobs:
    released_sizes: dict[int, int] = field(default_factory=dict)
    released_bytes: int = 0
    held: dict[int, LiveJob] = field(default_factory=dict)
    # Due times and ids. An entry whose id is not in `held` is stale.
    due_order: list[tuple[float, int]] = field(default_factory=list)


class DispatchGate:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        # By owner id, for each owner whose storage is full.
        self.blocked: dict[str, dict[int, LiveJob]] = {}
        self.dense: defaultdict[str, _DenseJobs] = defaultdict(_DenseJobs)

    def enqueue(self, job: LiveJob) -> None:
        """Pass a queued job to the placer, now or once its owner's bounds allow."""
        plan, demand = job.plan, job.demand
        assert demand is not None
        # A reservation has no output.
        if plan.owner_id in self.blocked and not plan.reservation_ttl:
            self.blocked[plan.owner_id][job.id] = job
        elif _is_dense(job):
            dense = self.dense[plan.owner_id]
            dense.held[job.id] = job
            heapq.heappush(dense.due_order, (demand.arrival + demand.deadline, job.id))
        else:
            self._roster.placer.enqueue(demand)

    def withdraw(self, job: LiveJob) -> None:
        """Remove a job that was passed to `enqueue` and has not been placed."""
        owner_id = job.plan.owner_id
        if not self.is_holding(job):
            self._roster.placer.withdraw(job.id)
            self.release_payload(job)
        elif not self.blocked.get(owner_id, {}).pop(job.id, None):
            dense = self.dense[owner_id]
            del dense.held[job.id]
            if len(dense.due_order) > 2 * len(dense.held):
                dense.due_order = sorted({entry for entry in dense.due_order if entry[1] in dense.held})

    def is_holding(self, job: LiveJob) -> bool:
        owner_id = job.plan.owner_id
        return job.id in self.blocked.get(owner_id, ()) or (
            owner_id in self.dense and job.id in self.dense[owner_id].held
        )

    def reserve_payload(self, job: LiveJob) -> None:
        if _is_dense(job):
            dense = self.dense[job.plan.owner_id]
            dense.released_sizes[job.id] = size = job.record.payload_bytes
            dense.released_bytes += size

    def release_payload(self, job: LiveJob) -> None:
        if dense := self.dense.get(job.plan.owner_id):
            dense.released_bytes -= dense.released_sizes.pop(job.id, 0)

    def block_owner(self, owner_id: str, queued_jobs: list[LiveJob]) -> None:
        for job in queued_jobs:
            self.withdraw(job)
        self.blocked[owner_id] = {}
        for job in queued_jobs:
            self.enqueue(job)

    def unblock_owner(self, owner_id: str) -> None:
        for job in self.blocked.pop(owner_id).values():
            self.enqueue(job)

    def release_dense_jobs(self) -> None:
        """Pass held dense jobs to the placer, soonest due first, up to each owner's bound."""
        limit = DENSE_PAYLOAD_BYTES_PER_NODE * max(len(self._roster.nodes), 1)
        for owner_id, dense in [*self.dense.items()]:
            while dense.held and dense.released_bytes < limit:
                if job := dense.held.pop(heapq.heappop(dense.due_order)[1], None):
                    assert job.demand is not None
                    self.reserve_payload(job)
                    self._roster.placer.enqueue(job.demand)
            if not dense.held and not dense.released_sizes:
                del self.dense[owner_id]


def _is_dense(job: LiveJob) -> bool:
    return job.record.payload_bytes > DENSE_PAYLOAD_BYTES_PER_MILLICORE * job.plan.millicores
