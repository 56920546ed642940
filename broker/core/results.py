"""Decides which finished jobs to delete: those past their retention, and delivered ones under pressure.

Each owner has a delivery log in the store. An eviction deletes the jobs of its oldest entry. If that entry
is too recent for their request ids to be forgotten, it deletes only the outputs of the oldest entry that
has any. All times here are store times; see Ledger.store_time_offset.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from broker.core.accounts import Accounts
from broker.core.changes import Pending
from broker.core.job_records import (
    count_result_bytes,
    count_stored_bytes,
    has_output,
    make_attempt_key,
    make_index_keys,
)
from broker.core.plan import get_owner_id, request_key
from broker.store.base import Key, Table
from broker.store.records_pb2 import Delivery, DeliveryLog
from edgebroker.limits import MIN_REQUEST_ID_SECONDS
from edgebroker.v1.jobs_pb2 import Job

JOBS_PER_DELIVERY = 500
# What an entry of a delivery log is charged besides its value.
DELIVERY_OVERHEAD_BYTES = 96


@dataclass(frozen=True)
class Eviction:
    owner_id: str
    entry_number: int
    outputs_only: bool
    # It stops once it has freed this much.
    size: float

    @property
    def entry_key(self) -> bytes:
        return _make_entry_key(self.owner_id, self.entry_number)


def _make_entry_key(owner_id: str, number: int) -> bytes:
    return f"{owner_id} {number}".encode()


def get_end_time(job: Job) -> float:
    """Return the store time at which `job` ended."""
    return job.ended_at_store_time or job.ended_at


class Results:
    def __init__(
        self, retention: float, stored_logs: Mapping[Key, bytes], accounts: Accounts, pending: Pending
    ) -> None:
        self._retention = retention
        self._accounts = accounts
        self._pending = pending
        self._logs: dict[str, DeliveryLog] = {}
        # Deliveries are logged once a second, or when an eviction needs them, to make fewer entries.
        self._unlogged: defaultdict[str, dict[int, None]] = defaultdict(dict)
        # Owners that may need an eviction.
        self._candidates: set[str] = set()
        for owner_id, data in stored_logs.items():
            assert isinstance(owner_id, bytes)
            self._logs[owner_id.decode()] = DeliveryLog.FromString(data)

    def record_deliveries(self, owner_id: str, job_ids: Iterable[int], now: float) -> None:
        """Record that the owner has received the results of `job_ids`. Others' jobs are ignored later."""
        unlogged = self._unlogged[owner_id]
        unlogged |= dict.fromkeys(job_ids)
        self._candidates.add(owner_id)
        if len(unlogged) >= JOBS_PER_DELIVERY:
            self._log_deliveries(owner_id, now)

    def tick(self, now: float) -> None:
        for owner_id in [*self._unlogged]:
            self._log_deliveries(owner_id, now)
        self._candidates.update(self._logs)

    def note_usage_changes(self) -> None:
        self._candidates |= self._accounts.changed_owners

    def _log_deliveries(self, owner_id: str, now: float) -> None:
        job_ids = [*self._unlogged.pop(owner_id, ())]
        for start in range(0, len(job_ids), JOBS_PER_DELIVERY):
            log = self._logs.setdefault(owner_id, DeliveryLog(first_delivered_at=now))
            data = Delivery(
                delivered_at=now, job_ids=job_ids[start : start + JOBS_PER_DELIVERY]
            ).SerializeToString()
            self._pending.changes.batch.writes[Table.DELIVERIES][
                _make_entry_key(owner_id, log.next_number)
            ] = data
            self._accounts.charge(owner_id, len(data) + DELIVERY_OVERHEAD_BYTES)
            log.next_number += 1
            self._save_log(owner_id)

    def _save_log(self, owner_id: str) -> None:
        log = self._logs[owner_id]
        is_empty = log.first_number == log.next_number
        writes = self._pending.changes.batch.writes[Table.DELIVERY_LOGS]
        writes[owner_id.encode()] = None if is_empty else log.SerializeToString()
        if is_empty:
            del self._logs[owner_id]

    def choose_eviction(self, incoming_bytes: Mapping[str, int], now: float) -> Eviction | None:
        """Return the next eviction, if one is needed before the owners submit `incoming_bytes`."""

        def plan_evictions(owner_ids: Iterable[str]) -> list[Eviction]:
            plans = (
                self._plan_eviction(owner_id, incoming_bytes.get(owner_id, 0), now) for owner_id in owner_ids
            )
            return [*filter(None, plans)]

        evictions = plan_evictions(self._candidates | incoming_bytes.keys())
        self._candidates = {eviction.owner_id for eviction in evictions}
        if not evictions:
            return None
        if self._accounts.is_under_pressure:
            # A larger owner pays first, even if it has been idle.
            evictions = plan_evictions(self._logs)
        return max(evictions, key=lambda eviction: self._accounts.get_usage(eviction.owner_id).stored_bytes)

    def _plan_eviction(self, owner_id: str, incoming_bytes: int, now: float) -> Eviction | None:
        if owner_id not in self._logs and owner_id not in self._unlogged:
            return None
        if excess_bytes := self._accounts.count_excess_bytes(owner_id, incoming_bytes):
            self._log_deliveries(owner_id, now)
        if (log := self._logs.get(owner_id)) is None:
            return None
        age = now - log.first_delivered_at
        if age >= self._retention:
            return Eviction(owner_id, log.first_number, False, float("inf"))
        if excess_bytes and age >= MIN_REQUEST_ID_SECONDS:
            return Eviction(owner_id, log.first_number, False, excess_bytes)
        if excess_bytes and log.output_number < log.next_number:
            return Eviction(owner_id, log.output_number, True, excess_bytes)
        return None

    def evict(self, eviction: Eviction, entry: Delivery, jobs: Iterable[Job]) -> None:
        """Apply `eviction` to its log entry. `jobs` are the entry's finished jobs that are still stored."""
        owner_id, log = eviction.owner_id, self._logs[eviction.owner_id]
        if not eviction.outputs_only and entry.delivered_at > log.first_delivered_at:
            # The eviction was chosen on a lower bound of this time, so it is chosen again.
            log.first_delivered_at = entry.delivered_at
            return
        freed_bytes = 0
        for job in jobs:
            if freed_bytes >= eviction.size:
                return
            if get_owner_id(job) == owner_id and not job.spec.keep:
                freed_bytes += self._evict_output(job) if eviction.outputs_only else self.delete_job(job)
        log.output_number = max(log.output_number, eviction.entry_number + 1)
        if not eviction.outputs_only:
            log.first_number += 1
            self._pending.changes.batch.writes[Table.DELIVERIES][eviction.entry_key] = None
            self._accounts.charge(owner_id, -entry.ByteSize() - DELIVERY_OVERHEAD_BYTES)
        self._save_log(owner_id)

    def _evict_output(self, job: Job) -> int:
        if not has_output(job):
            return 0
        size = count_result_bytes(job)
        self._delete_outputs(job)
        job.output_evicted, job.output_bytes = True, 0
        for attempt in job.earlier_attempts:
            attempt.output_bytes = 0
        self._pending.changes.batch.writes[Table.JOBS][job.id] = job.SerializeToString()
        size -= count_result_bytes(job)
        self._accounts.charge(get_owner_id(job), -size)
        return size

    def _delete_outputs(self, job: Job) -> None:
        writes = self._pending.changes.batch.writes
        if job.output_bytes:
            writes[Table.OUTPUTS][job.id] = None
        for attempt in job.earlier_attempts:
            if attempt.output_bytes:
                writes[Table.ATTEMPT_OUTPUTS][make_attempt_key(job.id, attempt.number)] = None

    def delete_job(self, job: Job) -> int:
        """Delete a finished job with its outputs and its request id. Return the bytes freed."""
        batch, owner_id, size = self._pending.changes.batch, get_owner_id(job), count_stored_bytes(job)
        self._delete_outputs(job)
        batch.writes[Table.JOBS][job.id] = None
        if job.request_id:
            batch.writes[Table.REQUESTS][request_key(owner_id, job.request_id)] = None
        batch.owner_index_removals += make_index_keys(owner_id, [job.id])
        self._accounts.charge(owner_id, -size)
        return size
