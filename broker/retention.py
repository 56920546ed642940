"""Reads finished jobs for the core to expire, purge or evict."""

from collections.abc import Mapping, Sequence

from broker.clock import Clock
from broker.core.core import Core
from broker.core.lifecycle import has_ended
from broker.core.results import get_end_time
from broker.store.base import Store, Table
from broker.store.records_pb2 import Delivery
from edgebroker.v1.jobs_pb2 import Job

# One step reads about this many jobs at most, so that it delays no commit for long.
JOBS_PER_STEP = 2000
ENTRIES_PER_STEP = 50
JOBS_PER_READ = 250


class Retention:
    """Call each method only while no commit is under way, or it may read a job that is being deleted."""

    def __init__(self, core: Core, store: Store, clock: Clock) -> None:
        self._core = core
        self._store = store
        self._clock = clock
        self._sweep_cursor = 0

    async def read_finished_jobs(self, job_ids: Sequence[int]) -> list[Job]:
        """Return those of `job_ids` that are stored as finished, with the next commit's deletions applied."""
        live, jobs = self._core.jobs.live, list[Job]()
        candidates = [job_id for job_id in dict.fromkeys(job_ids) if job_id not in live]
        for start in range(0, len(candidates), JOBS_PER_READ):
            ids = candidates[start : start + JOBS_PER_READ]
            stored = await self._store.get(Table.JOBS, ids)
            records = map(self._core.get_pending_writes(Table.JOBS).get, ids, stored)
            jobs += filter(has_ended, map(Job.FromString, filter(None, records)))
        return jobs

    async def evict_delivered_results(self, incoming_bytes: Mapping[str, int]) -> bool:
        """Make capacity for `incoming_bytes`, by owner id. Return True if there may be more to evict."""
        core, job_count = self._core, 0
        for _ in range(ENTRIES_PER_STEP):
            eviction = core.results.choose_eviction(incoming_bytes, core.get_store_time(self._clock()))
            if eviction is None:
                return False
            data = core.get_pending_writes(Table.DELIVERIES).get(eviction.entry_key)
            if data is None:
                (data,) = await self._store.get(Table.DELIVERIES, [eviction.entry_key])
            entry = Delivery.FromString(data or b"")
            core.results.evict(eviction, entry, await self.read_finished_jobs(entry.job_ids))
            if (job_count := job_count + len(entry.job_ids)) >= JOBS_PER_STEP:
                break
        return True

    async def delete_expired_jobs(self) -> bool:
        """Continue the sweep through the jobs in order of submission. Return True if it is not complete."""
        core = self._core
        cutoff = core.get_store_time(self._clock()) - core.settings.retention
        job_ids = await self._store.job_ids_after(self._sweep_cursor, JOBS_PER_READ)
        is_complete = len(job_ids) < JOBS_PER_READ
        for job in await self.read_finished_jobs(job_ids):
            end_time = get_end_time(job)
            if end_time <= cutoff:
                core.results.delete_job(job)
            elif end_time - max(job.ended_at - job.submitted_at, 0) > cutoff:
                # It was submitted after the cutoff, and so was every later job.
                is_complete = True
                break
        self._sweep_cursor = 0 if is_complete else job_ids[-1]
        return not is_complete
