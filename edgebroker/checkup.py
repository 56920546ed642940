"""The usual set-up mistakes, as pure functions from what a cluster reports to findings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from edgebroker.cli.display import counted
from edgebroker.domain import Tier
from edgebroker.limits import ADMISSION_SHARE
from edgebroker.sdk.fleet import CredentialInfo, Node, Status
from edgebroker.topology import Topology
from edgebroker.units import format_size

EXPIRY_WARNING_SECONDS = 7 * 86_400
STORE_WARNING_SHARE = 0.6
MOST_NAMED = 5


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "problem"]
    text: str


def _named(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more


def check_nodes(nodes: Sequence[Node]) -> Iterator[Finding]:
    online = [node for node in nodes if node.state == "online"]
    if online:
        yield Finding("ok", f"{counted(len(online), 'node')} online")
    elif not any(node.state == "unhealthy" for node in nodes):
        yield Finding("problem", "no node takes work; start `edgebroker node` with a node credential")
    names_by_fault: dict[str | None, list[str]] = {}
    for node in nodes:
        if node.state == "unhealthy":
            names_by_fault.setdefault(node.message, []).append(node.name)
    for fault, names in names_by_fault.items():
        yield Finding(
            "problem", f"unhealthy: {_named(names)} ({fault}); a node resumes by itself once that is fixed"
        )
    mends = {
        "offline": "start `edgebroker node` there, or `edgebroker forget` a node that is gone",
        "paused": "`edgebroker nodes` says why; --no-pause-on-battery keeps a laptop working",
        "drained": "`edgebroker undrain` brings one back",
    }
    for state, mend in mends.items():
        if names := [node.name for node in nodes if node.state == state]:
            yield Finding("warning", f"{state}: {_named(names)}; {mend}")
    idle_and_full = [
        node.name for node in online if not any(host.free_cores or host.running_jobs for host in node.hosts)
    ]
    if idle_and_full:
        yield Finding(
            "warning", f"other programs use every core of {_named(idle_and_full)}, so no job starts there"
        )


def check_topology(topology: Topology, nodes: Sequence[Node]) -> Iterator[Finding]:
    online = [node for node in nodes if node.state == "online"]
    if not online:
        return
    staffed = {node.site for node in online}
    origins = [name for name, site in topology.sites.items() if site.tier is Tier.FAR_EDGE] or [
        *topology.sites
    ]
    if stranded := [origin for origin in origins if staffed.isdisjoint(topology.reachable(origin))]:
        yield Finding("problem", f"jobs from {_named(stranded)} reach no online node; add a node, or `links`")
    reached = {site for origin in origins for site in topology.reachable(origin)}
    if unlinked := sorted(staffed - reached):
        yield Finding("warning", f"no far-edge site links to {_named(unlinked)}; add it to a site's `links`")
    offered = {task for node in online for task in node.tasks}
    if missing := [task for task in topology.tasks if task not in offered]:
        yield Finding(
            "problem",
            f"no online node can load the task {_named(missing)}; see a node's log, and its --task-path",
        )


def check_broker(status: Status) -> Iterator[Finding]:
    if status.budget_is_reduced:
        is_full = status.stored_bytes >= STORE_WARNING_SHARE * status.budget_bytes
        yield Finding(
            "warning",
            f"the store's disk or memory {'is nearly full: it ' if is_full else ''}limits the budget to "
            f"{format_size(status.budget_bytes)}, of which {format_size(status.stored_bytes)} is used; "
            "free space on SQLite's disk, raise Redis's maxmemory, or run `edgebroker purge`",
        )
    elif status.stored_bytes > STORE_WARNING_SHARE * status.budget_bytes:
        yield Finding(
            "warning",
            f"the store's budget is {status.stored_bytes / status.budget_bytes:.0%} used, and one "
            f"credential may use {ADMISSION_SHARE:.0%}; delete unread results with `edgebroker purge`, or "
            "raise --store-budget",
        )
    if status.blocked_owners:
        yield Finding(
            "warning",
            f"the jobs of {_named(status.blocked_owners)} wait because unread results fill their share of "
            "the store; read those, or delete them with `edgebroker purge --owner NAME`",
        )
    if status.fallbacks:
        yield Finding(
            "warning",
            f"the model gave way to the hand rule {counted(status.fallbacks, 'time')}; "
            "see `edgebroker models list`",
        )


def check_credentials(
    credentials: Sequence[CredentialInfo], topology: Topology, now: float
) -> Iterator[Finding]:
    valid = [info for info in credentials if not info.revoked and (info.expires_at or now) >= now]
    if soon := [
        info.name for info in valid if info.expires_at and info.expires_at < now + EXPIRY_WARNING_SECONDS
    ]:
        yield Finding(
            "warning", f"expiring within a week: {_named(soon)}; use `edgebroker credentials expire --after`"
        )
    if homeless := [info.name for info in valid if info.site and info.site not in topology.sites]:
        yield Finding(
            "problem", f"the topology has lost the site of {_named(homeless)}; revoke and create them again"
        )
