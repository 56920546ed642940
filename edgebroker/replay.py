"""Replays a trace on a live cluster, as real sleeping processes, and scores where they ran."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from edgebroker.domain import Score, score
from edgebroker.errors import EdgebrokerError, InvalidInput, Unavailable
from edgebroker.sdk.client import Client
from edgebroker.sdk.handle import Handle
from edgebroker.sdk.job import Job
from edgebroker.topology import Topology, parse_topology
from edgebroker.trace import TraceJob

MIN_SPEED, MAX_SPEED = 0.001, 1_000_000


@dataclass
class Progress:
    total: int
    submitted: int = 0
    ended: int = 0
    late: int = 0
    ended_by_site: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Report:
    """Waits are in the trace's seconds. Sites, reasons and policies count first attempts."""

    score: Score
    states: dict[str, int]
    sites: dict[str, int]
    sites_by_tolerance: dict[str, dict[str, int]]
    reasons: dict[str, int]
    policies: dict[str, int]

    def to_json(self) -> dict[str, Any]:
        content = asdict(self)
        return {**content.pop("score"), **content}


def fleet_topology(client: Client) -> Topology:
    return parse_topology(client.status().topology, "of the cluster")


def fetch_topology_with_hosts(client: Client) -> Topology:
    """Return the cluster's topology, with each site's `hosts` and `cores` taken from its online nodes."""
    topology = fleet_topology(client)
    host_cores: dict[str, list[float]] = {}
    for node in client.nodes():
        if node.state == "online":
            host_cores.setdefault(node.site, []).extend(host.cores for host in node.hosts)
    sites = {
        name: site.model_copy(update={"hosts": len(cores), "cores": max(cores, default=0)})
        for name, site in topology.sites.items()
        for cores in [host_cores.get(name, [])]
    }
    return topology.model_copy(update={"sites": sites})


def summarise(jobs: Sequence[Job], speed: float) -> Report:
    """A job that never started has no QoS, and is late if its deadline passed while it waited."""
    qos, late, waits = [], [], []
    by_tolerance: dict[str, Counter[str]] = {}
    reasons: Counter[str] = Counter()
    policies: Counter[str] = Counter()
    for job in jobs:
        start = job.first_start
        wait = start.wait_seconds if start else (job.ended_at or job.submitted_at) - job.submitted_at
        qos.append(start.qos if start else 0.0)
        late.append(start.late if start else wait > job.deadline)
        waits.append(wait * speed)
        if start:
            by_tolerance.setdefault(start.site, Counter())[job.tolerance] += 1
            reasons[start.reason] += 1
            policies[start.policy] += 1
    return Report(
        score=score(qos, late, waits),
        states=dict(Counter(job.state for job in jobs).most_common()),
        sites={site: counts.total() for site, counts in sorted(by_tolerance.items())},
        sites_by_tolerance={site: dict(counts) for site, counts in sorted(by_tolerance.items())},
        reasons=dict(reasons.most_common()),
        policies=dict(policies.most_common()),
    )


def run_replay(
    client: Client,
    trace: Sequence[TraceJob],
    speed: float = 1.0,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> Report:
    """The first job arrives at once. An interruption or a refusal cancels the jobs that are left."""
    if not MIN_SPEED <= speed <= MAX_SPEED:
        raise InvalidInput(f"the speed must be from {MIN_SPEED} to {MAX_SPEED}; 10 is ten times as fast")
    _check_names(trace, fleet_topology(client))
    run = _Run(client, speed, Progress(len(trace)), on_progress)
    arrivals = sorted(trace, key=lambda job: job.arrival)
    began = time.monotonic()
    try:
        for job in arrivals:
            due = began + (job.arrival - arrivals[0].arrival) / speed
            while (delay := due - time.monotonic()) > 0:
                run.collect(delay)
            run.submit(job)
        while run.unfinished:
            run.collect(None)
    except BaseException as error:
        run.abandon(cancel=not isinstance(error, Unavailable))
        raise
    return summarise(run.ended, speed)


def _check_names(trace: Sequence[TraceJob], topology: Topology) -> None:
    for job in trace:
        for kind, name, known in (
            ("origin", job.origin, topology.sites),
            ("scenario", job.scenario, topology.scenarios),
        ):
            if name and name not in known:
                raise InvalidInput(
                    f"trace job {job.id} has the {kind} {name!r}, and the cluster has only {', '.join(known)}"
                )


class _Run:
    def __init__(
        self, client: Client, speed: float, progress: Progress, on_progress: Callable[[Progress], None]
    ) -> None:
        self.unfinished: dict[Handle, TraceJob] = {}
        self.ended: list[Job] = []
        self._client = client
        self._speed = speed
        self._progress = progress
        self._on_progress = on_progress
        self._done: SimpleQueue[Handle] = SimpleQueue()

    def submit(self, job: TraceJob) -> None:
        handle = self._client.submit(
            ["sleep", f"{job.duration / self._speed:.6f}"],
            cores=job.cores,
            origin=job.origin,
            tolerance=job.tolerance,
            deadline=job.deadline / self._speed,
            estimate=job.estimate and job.estimate / self._speed,
            scenario=job.scenario,
            name=f"replay {job.id[:32]}",
        )
        self.unfinished[handle] = job
        handle.add_done_callback(self._done.put)
        self._progress.submitted += 1

    def collect(self, timeout: float | None) -> None:
        self._on_progress(self._progress)
        try:
            handle = self._done.get(timeout=timeout)
        except Empty:
            return
        trace_job = self.unfinished.pop(handle)
        try:
            job = handle.result()
        except EdgebrokerError as error:
            raise type(error)(f"trace job {trace_job.id}: {error}", error.reason) from None
        self.ended.append(job)
        self._progress.ended += 1
        if start := job.first_start:
            self._progress.late += start.late
            self._progress.ended_by_site[start.site] += 1
        self._on_progress(self._progress)

    def abandon(self, cancel: bool) -> None:
        for handle in self.unfinished:
            handle._dismiss()
        # Newest first, so that queued jobs do not start in the room that running ones leave.
        with contextlib.suppress(Unavailable):
            for handle in reversed(self.unfinished) if cancel else ():
                if not handle.done():
                    self._cancel(handle)

    @staticmethod
    def _cancel(handle: Handle) -> None:
        try:
            handle.cancel()
        except Unavailable:
            raise
        except EdgebrokerError:
            pass  # It was refused, so there is nothing to cancel.
