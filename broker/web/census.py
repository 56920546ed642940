"""Counts the fleet for the page and the metrics, in pieces, so that placement never waits long."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from broker.core.core import Core
from broker.rpc.fleet import state_of
from edgebroker.domain import MILLICORES_PER_CORE, Tolerance
from edgebroker.v1.jobs_pb2 import QUEUED, Job, JobState

T = TypeVar("T")
ITEMS_AT_ONCE = 2000
OLDEST_JOBS = 8
MAX_NODE_FAULTS = 100
MAX_FAULT_CHARS = 200


@dataclass(slots=True)
class SiteCount:
    name: str
    tier: str
    links: Sequence[str]
    hosts: int
    # Of hosts that take work, less their owners' load.
    offered_cores: float
    free_cores: float
    running: int = 0
    # Jobs from this origin.
    waiting: int = 0
    nodes: int = 0
    nodes_online: int = 0


@dataclass
class Census:
    sites: list[SiteCount]
    queued: int
    running: int
    nodes_by_state: Counter[str] = field(default_factory=Counter)
    # The names of unhealthy nodes, each with its reason.
    node_faults: list[tuple[str, str]] = field(default_factory=list)
    waiting_by_tolerance: list[int] = field(default_factory=lambda: [0] * len(Tolerance))
    oldest_queued: list[Job] = field(default_factory=list)
    # Of those jobs.
    longest_wait: float = 0.0


async def in_pieces(items: Sequence[T]) -> AsyncIterator[Sequence[T]]:
    for start in range(0, len(items), ITEMS_AT_ONCE):
        if start:
            await asyncio.sleep(0)
        yield items[start : start + ITEMS_AT_ONCE]


async def oldest_jobs(core: Core, state: JobState, most: int) -> list[Job]:
    """Unfinished jobs, as they are in memory."""
    found: list[Job] = []
    live = core.jobs.live
    async for piece in in_pieces(list(live) if most else []):
        found += (job.record for job in map(live.get, piece) if job and job.record.state == state)
        if len(found) >= most:
            break
    return found[:most]


async def take_census(core: Core, now: float) -> Census:
    state, nodes, running = core.placer.state, list(core.roster.nodes.values()), core.jobs.running_count
    sites = [
        SiteCount(
            name,
            site.tier.label,
            site.links,
            placed.hosts_end - placed.hosts_start,
            placed.offered / MILLICORES_PER_CORE,
            placed.free / MILLICORES_PER_CORE,
        )
        for (name, site), placed in zip(core.topology.sites.items(), state.sites, strict=True)
    ]
    census = Census(sites, len(core.jobs.live) - running, running)
    by_name = {site.name: site for site in sites}
    async for some_nodes in in_pieces(nodes):
        for node in some_nodes:
            node_state = state_of(node)
            census.nodes_by_state[node_state] += 1
            if node_state == "unhealthy" and len(census.node_faults) < MAX_NODE_FAULTS:
                census.node_faults.append((node.record.name, node.record.status.unhealthy[:MAX_FAULT_CHARS]))
            # The topology may have changed between two pieces.
            if site := by_name.get(node.record.site):
                site.nodes += 1
                site.nodes_online += node_state == "online"
                site.running += len(node.jobs)
    # Alike jobs share a lane, so this does not grow with the backlog.
    async for lanes in in_pieces(state.lanes):
        for lane in lanes:
            if lane.count:
                sites[lane.origin].waiting += lane.count
                census.waiting_by_tolerance[lane.tolerance] += lane.count
    census.oldest_queued = await oldest_jobs(core, QUEUED, min(OLDEST_JOBS, census.queued))
    census.longest_wait = max([0.0, *(now - job.queued_at for job in census.oldest_queued)])
    return census
