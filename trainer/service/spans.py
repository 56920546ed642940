"""Turns logged history into workloads: arrivals, true run times, and what each host offered when."""

import json
import statistics
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from agent_runtime.flow_observation import scenario_numbers
from agent_runtime.state import TOLERANCES
from agent_runtime.types import HostOffer
from edgebroker.domain import Tier, Tolerance
from edgebroker.topology import Topology, parse_topology
from edgebroker.v1 import jobs_pb2
from edgebroker.v1.history_pb2 import Arrival, HistoryEntry, HostChange
from trainer.flow.experience import Logged
from trainer.flow.playing import Played
from trainer.workloads import CHANGE, JOB, Workload
from trainer.world import CAPACITY

MIN_RUN_SECONDS = 0.001


@dataclass(slots=True)
class _Job:
    arrival: Arrival
    start: float | None = None
    site: str = ""
    loss: float = 0.0
    run_seconds: float | None = None
    cancelled_at: float | None = None


class _Span:
    """Unbroken history of one set of sites and scenarios, from a snapshot on."""

    def __init__(self, topology: Topology, most_jobs: int) -> None:
        self.topology = topology
        self._most_jobs = most_jobs
        self._jobs: dict[int, _Job] = {}
        # By site and name, since a host may move: its size, and its latest offer.
        self._sizes: dict[tuple[str, str], int] = {}
        self._offers: dict[tuple[str, str], int] = {}
        self._site_of: dict[str, str] = {}
        self._changes: list[tuple[float, tuple[str, str], int]] = []
        self._weights: dict[int, list[float]] = {}  # By the second.
        self._now = 0.0

    def take(self, entry: HistoryEntry) -> None:
        self._now = max(self._now, entry.time)
        for host in (*entry.hosts, *entry.snapshot.hosts):
            self._note_host(host)
        if entry.HasField("snapshot"):
            for name in self._site_of.keys() - {host.name for host in entry.snapshot.hosts}:
                self._offer((self._site_of.pop(name), name), 0)
        for arrival in entry.arrivals:
            if not arrival.attempts and arrival.job_id not in self._jobs:
                self._jobs[arrival.job_id] = _Job(Arrival.FromString(arrival.SerializeToString()))
        if len(self._jobs) > 2 * self._most_jobs:
            self._jobs = dict(list(self._jobs.items())[-self._most_jobs :])
        for outcome in entry.outcomes:
            if job := self._jobs.get(outcome.job_id):
                if outcome.HasField("run_seconds"):
                    job.run_seconds = outcome.run_seconds
                elif outcome.state != jobs_pb2.QUEUED:
                    job.cancelled_at = outcome.time
        for transition in entry.transitions:
            if (job := self._jobs.get(transition.job_id)) and job.start is None:
                job.start, job.site, job.loss = (
                    self._now,
                    transition.site,
                    1 - transition.qos + transition.late,
                )
        if entry.transitions:
            self._weights[int(self._now)] = list(entry.flow_weights)

    def _note_host(self, host: HostChange) -> None:
        key = (host.site, host.name)
        if (earlier := self._site_of.pop(host.name, None)) and (host.removed or earlier != host.site):
            self._offer((earlier, host.name), 0)
        if not host.removed and host.site in self.topology.sites:
            self._site_of[host.name] = host.site
            self._sizes[key] = max(host.millicores, self._sizes.get(key, 0))
            self._offer(key, host.offered_millicores if host.online else 0)

    def _offer(self, key: tuple[str, str], millicores: int) -> None:
        if self._offers.get(key, 0) != millicores:
            self._offers[key] = millicores
            self._changes.append((self._now, key, millicores))

    def logged(self, most_jobs: int, latest: Topology) -> Logged | None:
        """Its newest jobs, under the latest preferences. None if it has none that could be replayed."""
        known = [job.run_seconds for job in self._jobs.values() if job.run_seconds is not None]
        # One that was cancelled in the queue took nothing, and nobody knows what it would have taken.
        jobs = [job for job in self._jobs.values() if job.start is not None or job.cancelled_at is None]
        topology, hosts = _simulated_part(latest, self._sizes, [job.arrival.origin for job in jobs])
        largest = {
            origin: max((self._sizes[key] for key in hosts if key[0] in reach), default=0)
            for origin in topology.sites
            for reach in [topology.reachable(origin)]
        }
        jobs = [job for job in jobs if job.arrival.millicores <= largest.get(job.arrival.origin, -1)]
        jobs = sorted(jobs, key=lambda job: job.arrival.time)[-most_jobs:]
        if not known or not jobs:
            return None

        began = jobs[0].arrival.time
        offers = [HostOffer(f"{site}/{name}", site, self._sizes[site, name], 0, 0, 0) for site, name in hosts]
        changes = [(time - began, hosts[key], offer) for time, key, offer in self._changes if key in hosts]
        table = self._table(jobs, topology, statistics.median(known), began)
        near = {name for name, site in topology.sites.items() if site.tier is not Tier.CLOUD}
        played = Played(
            Workload(topology, offers, table, np.array(changes, CHANGE)),
            np.array([1.0 if job.start is None else job.loss for job in jobs]),
            np.array([self._now if job.start is None else job.start for job in jobs]) - began,
            np.array([job.site in near for job in jobs]),
        )
        weights = np.zeros((len(self._weights), (1 + len(topology.scenarios)) * TOLERANCES))
        for row, in_force in zip(weights, self._weights.values(), strict=True):
            row[:] = in_force if len(in_force) == len(row) else 0
        shape = (-1, 1 + len(topology.scenarios), TOLERANCES)
        return Logged(played, np.array(list(self._weights)) - began, weights.reshape(shape))

    def _table(self, jobs: list[_Job], topology: Topology, usual: float, began: float) -> np.ndarray:
        sites, scenarios = (
            {name: index for index, name in enumerate(topology.sites)},
            scenario_numbers(topology),
        )
        rows = [
            (
                arrival.time - began,
                max(self._run_time(job, usual), MIN_RUN_SECONDS),
                arrival.deadline_seconds,
                arrival.estimate_seconds,
                sites[arrival.origin],
                Tolerance[jobs_pb2.Tolerance.Name(arrival.tolerance)],
                arrival.millicores,
                scenarios.get(arrival.scenario, 0),
                arrival.signature,
            )
            for job in jobs
            for arrival in [job.arrival]
        ]
        return np.array(rows, JOB)

    def _run_time(self, job: _Job, usual: float) -> float:
        if job.run_seconds is not None:
            return job.run_seconds
        so_far = 0.0 if job.start is None else (job.cancelled_at or self._now) - job.start
        return so_far if job.cancelled_at else max(so_far, job.arrival.estimate_seconds or usual)


def _simulated_part(
    topology: Topology, hosts: Iterable[tuple[str, str]], origins: list[str]
) -> tuple[Topology, dict[tuple[str, str], int]]:
    """The whole fleet if the simulator holds it; otherwise the busiest origins, and all that they reach."""
    by_site = {site: list(keys) for site, keys in groupby(sorted(hosts), key=lambda key: key[0])}
    busy = Counter(origins)
    chosen: set[str] = set()
    for origin in sorted(topology.sites, key=lambda name: -busy[name]):
        wider = chosen.union(_select_reachable_sites(topology, origin, by_site))
        if len(wider) <= CAPACITY["sites"]:
            chosen = wider
    sites = {
        name: site.model_copy(update={"links": tuple(link for link in site.links if link in chosen)})
        for name, site in topology.sites.items()
        if name in chosen
    }
    # Where there are too many hosts, the sites that have most give some up.
    ranked = sorted((rank, key) for site in sites for rank, key in enumerate(by_site.get(site, ())))
    kept = sorted(key for _, key in ranked[: CAPACITY["hosts"]])
    return topology.model_copy(update={"sites": sites}), {key: index for index, key in enumerate(kept)}


def _select_reachable_sites(topology: Topology, origin: str, host_sites: Container[str]) -> Sequence[str]:
    """Return what `origin` reaches; if the simulator cannot hold that, sites with hosts, evenly by tier."""
    _, *linked = reachable = topology.reachable(origin)
    if len(reachable) <= CAPACITY["sites"]:
        return reachable
    by_tier = ([name for name in linked if topology.sites[name].tier is tier] for tier in Tier)
    ranked = sorted(item for names in by_tier for item in enumerate(filter(host_sites.__contains__, names)))
    return [origin, *(name for _, name in ranked)][: CAPACITY["sites"]]


def _shape(topology: Topology) -> object:
    return [(name, site.tier, site.links) for name, site in topology.sites.items()], list(topology.scenarios)


def read_spans(entries: Iterable[tuple[int, HistoryEntry]], most_jobs: int) -> list[Logged]:
    """The newest jobs, in unbroken spans, of the fleet as it now is. Oldest first."""
    spans: list[_Span] = []
    for _, unbroken in groupby(entries, key=lambda numbered: numbered[0]):
        span = None
        for _, entry in unbroken:
            if entry.HasField("snapshot"):
                topology = parse_topology(json.loads(entry.snapshot.topology_json), "in the broker's history")
                if spans and _shape(topology) != _shape(spans[-1].topology):
                    span, spans = None, []
                if span is None:
                    spans.append(span := _Span(topology, most_jobs))
                span.topology = topology
            if span:
                span.take(entry)
    result: list[Logged] = []
    for span in reversed(spans):
        if most_jobs > 0 and (logged := span.logged(most_jobs, spans[-1].topology)):
            result.insert(0, logged)
            most_jobs -= len(logged.played.loss)
    return result
