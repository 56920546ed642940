"""Builds, numbers and bounds the log that retraining reads."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from agent_runtime.types import HostOffer, Placement
from broker.core.plan import LiveJob
from broker.store.base import Batch, Stream
from broker.store.records_pb2 import Ledger
from edgebroker.topology import Topology
from edgebroker.v1.history_pb2 import Arrival, HistoryEntry, HostChange, Snapshot, Transition
from edgebroker.v1.jobs_pb2 import RUNNING

SEGMENTS = 16
SNAPSHOT_EVERY_SECONDS = 60.0
# Listing more would hold up placement.
MAX_SNAPSHOT_JOBS = 3000


def describe_arrival(job: LiveJob, arrival: Arrival) -> None:
    assert job.demand is not None
    arrival.MergeFromString(job.plan.new_arrival)
    arrival.job_id = job.id
    arrival.time = job.demand.arrival
    arrival.estimate_seconds = job.demand.estimate
    arrival.attempts = job.record.attempts


def log_arrivals(alike: Sequence[LiveJob], entry: HistoryEntry) -> None:
    add = entry.arrivals.add
    describe_arrival(alike[0], first := add())
    _repeat(first, alike[1:], add)


def log_starts(
    alike: Sequence[LiveJob], placement: Placement, attempt: int, late: bool, entry: HistoryEntry
) -> None:
    add = entry.transitions.add
    first = add(
        job_id=alike[0].id,
        attempt=attempt,
        site=placement.site,
        host=placement.host,
        reason=placement.reason,
        qos=placement.qos,
        late=late,
    )
    _repeat(first, alike[1:], add)


def _repeat(first: Arrival | Transition, others: Sequence[LiveJob], add: Callable[[], Any]) -> None:
    for job in others:
        line = add()
        line.CopyFrom(first)
        line.job_id = job.id


def host_change(offer: HostOffer) -> HostChange:
    return HostChange(
        name=offer.name,
        site=offer.site,
        millicores=offer.millicores,
        offered_millicores=offer.offered_millicores,
        memory_bytes=offer.memory,
        offered_memory_bytes=offer.offered_memory,
        traits=sorted(offer.traits),
        online=offer.online,
    )


def snapshot(topology: Topology, hosts: Iterable[HostOffer], jobs: Collection[LiveJob]) -> Snapshot:
    state = Snapshot(
        # Tasks are commands, which a trainer may not see.
        topology_json=topology.model_dump_json(exclude={"tasks"}),
        hosts=map(host_change, hosts),
        complete=len(jobs) <= MAX_SNAPSHOT_JOBS,
    )
    for job in jobs if state.complete else ():
        if job.record.state == RUNNING:
            describe_arrival(
                job, state.running.add(host=job.record.host, started_at=job.record.started_at).arrival
            )
        elif job.demand is not None:
            describe_arrival(job, state.waiting.add())
    return state


def append_entry(entry: HistoryEntry, ledger: Ledger, budget: int, batch: Batch) -> None:
    entry.number = ledger.last_history = ledger.last_history + 1
    data = entry.SerializeToString()
    batch.appends[Stream.HISTORY] = (entry.number, data)
    segments = ledger.history_segments
    if not segments or ledger.history_segment_bytes + len(data) > budget / SEGMENTS:
        segments.append(entry.number)
        ledger.history_segment_bytes = 0
        if len(segments) > SEGMENTS:
            del segments[0]
            batch.trims[Stream.HISTORY] = segments[0]
    ledger.history_segment_bytes += len(data)
