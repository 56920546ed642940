"""`edgebroker topology`."""

from pathlib import Path
from typing import Annotated

from edgebroker.cli.display import counted, print_json, tell
from edgebroker.cli.options import Command, Config, Flag, Json, switch
from edgebroker.sdk.client import Client

File = Annotated[Path, Flag(metavar="FILE", type=Path, help="A topology file.")]


def _contents(file: Path) -> str:
    from edgebroker.topology import load_topology

    topology = load_topology(file)
    counts = {"site": len(topology.sites), "task": len(topology.tasks), "scenario": len(topology.scenarios)}
    return ", ".join(counted(count, noun) for noun, count in counts.items())


def check(file: File) -> None:
    """Check a topology file, without a cluster."""
    print(f"valid: {_contents(file)}")


def apply(
    file: File,
    force: Annotated[bool, switch("--force", "Apply it even if no node can load one of its tasks.")] = False,
    config: Config = None,
) -> None:
    """Replace the cluster's sites, links, tasks and scenarios, with no restart."""
    contents = _contents(file)
    with Client(config) as client:
        unchecked = client.apply_topology(file, force=force)
    print(f"applied: {contents}")
    if unchecked:
        tell(f"not checked, as no suitable node is connected: {', '.join(unchecked)}")


def show(as_json: Json = False, config: Config = None) -> None:
    """Print the topology in force, as a file that `apply` takes."""
    import tomli_w

    from edgebroker.topology import parse_topology

    with Client(config) as client:
        topology = client.status().topology
    if as_json:
        print_json(topology)
    else:
        content = parse_topology(topology, "of the cluster").model_dump(mode="json", exclude_defaults=True)
        print(tomli_w.dumps(content), end="")


COMMANDS: dict[str, Command] = {"show": show, "check": check, "apply": apply}
