"""The commands that look at the fleet and take nodes out of it."""

from dataclasses import asdict
from typing import Annotated

from edgebroker.cli.display import counted, print_json, print_rows, printable, tell
from edgebroker.cli.options import Config, Flag, Json, switch
from edgebroker.sdk.client import Client
from edgebroker.sdk.fleet import Node
from edgebroker.units import format_size

NodeName = Annotated[str, Flag(metavar="NODE", help="A name from `edgebroker nodes`.")]


def _node_row(node: Node) -> tuple[object, ...]:
    memory = sum(host.memory_bytes or 0 for host in node.hosts)
    return (
        node.name,
        node.site,
        node.tier,
        f"{node.state} ({node.message})" if node.message else node.state,
        len(node.hosts),
        sum(host.cores for host in node.hosts),
        round(sum(host.free_cores for host in node.hosts), 3),
        format_size(memory) if memory else None,
        sum(host.running_jobs for host in node.hosts),
        node.labels,
    )


def nodes(as_json: Json = False, config: Config = None) -> None:
    """List the nodes, with their free cores."""
    with Client(config) as client:
        found = client.nodes()
    if as_json:
        print_json([asdict(node) for node in found])
    elif found:
        header = ("NODE", "SITE", "TIER", "STATE", "HOSTS", "CORES", "FREE", "MEMORY", "JOBS", "LABELS")
        print_rows([header, *map(_node_row, found)])
    else:
        tell("no nodes have joined; start one with `edgebroker node`")


def status(as_json: Json = False, config: Config = None) -> None:
    """Show the policy, the queue, the store and the sites."""
    with Client(config) as client:
        fleet = client.status()
    if as_json:
        print_json(asdict(fleet))
        return
    print_rows(
        [
            ("policy", f"{fleet.policy} ({counted(fleet.fallbacks, 'fallback')} to the hand rule)"),
            ("jobs", f"{fleet.queued_jobs:,} queued, {fleet.running_jobs:,} running"),
            ("store", f"{format_size(fleet.stored_bytes)} of {format_size(fleet.budget_bytes)}"),
            ("tasks", sorted({"noop", *fleet.topology.get("tasks", ())})),
        ]
    )
    print()
    sites = ((name, site["tier"], site.get("links")) for name, site in fleet.topology["sites"].items())
    print_rows([("SITE", "TIER", "LINKS"), *sites])


def _print_change(node: Node, change: str, as_json: bool) -> None:
    if as_json:
        print_json(asdict(node))
    else:
        print(printable(f"node {node.name} is {change}"))


def drain(
    node: NodeName,
    let_finish: Annotated[bool, switch("--let-finish", "Let its running jobs finish.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Give a node no new work, and queue its jobs again."""
    with Client(config) as client:
        drained = client.drain(node, let_finish=let_finish)
    _print_change(
        drained, f"{drained.state}; it gets no work until `edgebroker undrain {drained.name}`", as_json
    )


def undrain(node: NodeName, as_json: Json = False, config: Config = None) -> None:
    """Let a drained node take work again."""
    with Client(config) as client:
        undrained = client.undrain(node)
    _print_change(undrained, undrained.state, as_json)


def forget(node: NodeName, as_json: Json = False, config: Config = None) -> None:
    """Remove a node that is offline for good."""
    with Client(config) as client:
        _print_change(client.forget(node), "forgotten", as_json)
