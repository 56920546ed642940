"""What the page shows of sites, nodes, flow control and models."""

import asyncio
import heapq
from collections import defaultdict

from broker.core.core import Core
from broker.core.roster import Node
from broker.rpc.fleet import describe, state_of
from broker.term import Term
from broker.web.census import SiteCount, in_pieces, take_census
from broker.web.job_views import as_json, job_row
from broker.web.query import Query
from edgebroker.domain import Tier, Tolerance
from edgebroker.v1.fleet_pb2 import Credential

SITES_PER_TIER = 6
LINKS_SHOWN = 8
NODES_PER_PAGE = 10
HOSTS_SHOWN = 28


def _site(site: SiteCount) -> object:
    return {
        "name": site.name,
        "links": site.links[:LINKS_SHOWN],
        "link_count": len(site.links),
        "hosts": site.hosts,
        "offered_cores": site.offered_cores,
        "free_cores": site.free_cores,
        "running": site.running,
        "waiting": site.waiting,
        "nodes": site.nodes,
        "nodes_online": site.nodes_online,
    }


def _tier(tier: Tier, every_site: list[SiteCount], wanted: str) -> object:
    label = tier.label
    sites = [site for site in every_site if site.tier == label]
    found = [site for site in sites if wanted in site.name.lower()]
    busiest = heapq.nlargest(SITES_PER_TIER, found, key=lambda site: (site.waiting, site.running))
    shown = {site.name for site in busiest}
    return {
        "name": label,
        "site_count": len(sites),
        "hidden": len(found) - len(shown),
        "hosts": sum(site.hosts for site in sites),
        "offered_cores": sum(site.offered_cores for site in sites),
        "free_cores": sum(site.free_cores for site in sites),
        "sites": [_site(site) for site in found if site.name in shown],
    }


def _scenarios(core: Core) -> object:
    layers: defaultdict[str, list[object]] = defaultdict(list)
    for layer in core.placer.layers():
        layers[layer.scenario].append(vars(layer) | {"tolerance": Tolerance(layer.tolerance).label})
    return [
        {"name": name, "importance": wish.importance, "wanted_share": wish.share, "layers": layers[name]}
        for name, wish in core.topology.scenarios.items()
    ]


async def fleet(term: Term, _caller: Credential, query: Query) -> object:
    core, now = term.core, term.clock()
    census = await take_census(core, now)
    return {
        "now": now,
        "fallbacks": core.placer.fallbacks,
        "stored_bytes": core.accounts.stored_bytes,
        "budget_bytes": core.settings.store_budget,
        "store_is_full": core.accounts.store_is_full,
        "tiers": [_tier(tier, census.sites, query.text("site").lower()) for tier in Tier],
        "nodes": census.nodes_by_state,
        "running": census.running,
        "queued": census.queued,
        "waiting": {tolerance.label: census.waiting_by_tolerance[tolerance] for tolerance in Tolerance},
        "longest_wait": census.longest_wait,
        "queue": [job_row(job) for job in census.oldest_queued],
        "scenarios": _scenarios(core),
        "models": [as_json(model) for model in core.models.listing()],
    }


def _node(node: Node, core: Core) -> object:
    described = describe(node, core)
    hosts = described.hosts
    return {
        "name": described.name,
        "site": described.site,
        "tier": described.tier,
        "state": described.state,
        "message": described.message[:200],
        "labels": [f"{key}={value}" for key, value in sorted(described.labels.items())],
        "host_count": len(hosts),
        "cores": sum(host.cores for host in hosts),
        "free_cores": sum(host.free_cores for host in hosts),
        "running": len(node.jobs),
        "hosts": [(host.name, host.free_cores, host.cores) for host in hosts[:HOSTS_SHOWN]],
    }


async def nodes(term: Term, _caller: Credential, query: Query) -> object:
    """Those that are not online come first."""
    roster, wanted = term.core.roster, query.text("find").lower()
    found: list[tuple[bool, str]] = []
    async for piece in in_pieces(list(roster.nodes.items())):
        for name, node in piece:
            state = state_of(node)
            if wanted in f"{name} {node.record.site} {state}".lower():
                found.append((state == "online", name))
    pages = max(1, -(-len(found) // NODES_PER_PAGE))
    page, rows = min(query.number("page"), pages - 1), []
    for _, name in heapq.nsmallest((page + 1) * NODES_PER_PAGE, found)[page * NODES_PER_PAGE :]:
        await asyncio.sleep(0)
        if name in roster.nodes:
            rows.append(_node(roster.nodes[name], term.core))
    return {"nodes": rows, "found": len(found), "page": page, "pages": pages}
