"""Tells streams which of their jobs have changed, without ever waiting for a slow one."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby

from broker.core.changes import Changes
from broker.store.base import Table
from edgebroker.limits import BATCH_BYTES

# A job's id and owner id, then its record and its output as they are stored.
Result = tuple[int, str, bytes, bytes]


class Watcher:
    def __init__(self, ends_only: bool) -> None:
        self.ends_only = ends_only
        self.job_ids: set[int] = set()
        self.wake = asyncio.Event()
        # Results are handed over while they are few and small. For the rest, the stream reads the store.
        self._results: list[Result] = []
        self._result_bytes = 0
        self._changed: dict[int, None] = {}

    def note_changes(self, job_ids: Iterable[int]) -> None:
        self._changed |= dict.fromkeys(job_ids)
        self.wake.set()

    def note_ends(self, job_ids: list[int], changes: Changes) -> None:
        records, outputs = changes.batch.writes[Table.JOBS], changes.batch.writes[Table.OUTPUTS]
        for job_id in job_ids:
            job, record, output = changes.jobs[job_id], records[job_id] or b"", outputs.get(job_id) or b""
            size = self._result_bytes + len(record) + len(output)
            # An earlier commit may have stored its output.
            if size <= BATCH_BYTES and len(output) == job.record.output_bytes:
                self._results.append((job_id, job.plan.owner_id, record, output))
                self._result_bytes = size
            else:
                self._changed[job_id] = None
        self.wake.set()

    def take_results(self) -> list[Result]:
        results, self._results, self._result_bytes = self._results, [], 0
        return results

    def take_changed(self) -> list[int]:
        changed, self._changed = list(self._changed), {}
        return changed


class Watchers:
    def __init__(self) -> None:
        self._of_job: dict[int, tuple[Watcher, ...]] = {}

    @contextmanager
    def open(self, ends_only: bool = False) -> Iterator[Watcher]:
        watcher = Watcher(ends_only)
        try:
            yield watcher
        finally:
            self.remove(watcher, watcher.job_ids)

    def add(self, watcher: Watcher, job_ids: Iterable[int]) -> None:
        new, of_job, alone = set(job_ids) - watcher.job_ids, self._of_job, (watcher,)
        watcher.job_ids |= new
        for job_id in new:
            of_job[job_id] = of_job.get(job_id, ()) + alone

    def remove(self, watcher: Watcher, job_ids: Iterable[int]) -> set[int]:
        """Returns those that it was watching."""
        watched, of_job = watcher.job_ids.intersection(job_ids), self._of_job
        watcher.job_ids -= watched
        for job_id in watched:
            if len(watchers := of_job.pop(job_id)) > 1:
                of_job[job_id] = tuple(other for other in watchers if other is not watcher)
        return watched

    def publish(self, changes: Changes) -> None:
        for watchers, group in groupby(changes.jobs, self._of_job.get):
            job_ids = [*group]
            for watcher in watchers or ():
                if not watcher.ends_only:
                    watcher.note_changes(job_ids)
                elif ended := [*filter(changes.ended.__contains__, job_ids)]:
                    watcher.note_ends(ended, changes)
