"""The `edgebroker broker`, `edgebroker dev` and `edgebroker restore` commands."""

import os
import re
import sys
from argparse import SUPPRESS
from pathlib import Path
from typing import Annotated

from edgebroker.cli.options import ExitWithStdin, Flag, between, option, switch
from edgebroker.errors import InvalidInput
from edgebroker.files import state_home
from edgebroker.transport import DEFAULT_PORT
from edgebroker.units import parse_duration, parse_size

STORE_VARIABLE = "EDGEBROKER_STORE"
LINK_TOKEN_VARIABLE = "EDGEBROKER_DEV_LINK_TOKEN"
MIN_NODE_TIMEOUT = 5.0
MIN_BUDGET = 1 << 20

PORT_NUMBER = between(0, 65535)

TopologyFile = Annotated[Path | None, option("--topology", "FILE", "Sites, links and tasks.", type=Path)]
StateDir = Annotated[
    Path | None, option("--state-dir", "DIR", "For its certificate, credential and SQLite store.", type=Path)
]
StoreUrl = Annotated[
    str | None, option("--store", "URL", f"redis://HOST:PORT, or ${STORE_VARIABLE}. Default: SQLite.")
]
TrustStore = Annotated[
    bool, switch("--trust-store", "Do not check that Redis syncs every write and never evicts.")
]
Port = Annotated[int, option("--port", "N", f"Default {DEFAULT_PORT}; 0 picks a free one.", type=PORT_NUMBER)]


def _store_url(flag: str | None) -> str | None:
    if flag and re.search(r"@|password=", flag):
        # Anyone can read a command line, so start again with the password in the environment instead.
        arguments = [argument.replace(flag, "") for argument in sys.orig_argv]
        os.execve(sys.executable, arguments, {**os.environ, STORE_VARIABLE: flag})
    return flag or os.environ.get(STORE_VARIABLE) or None


def _private_directory(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInput(f"cannot make {path}: {error.strerror}; choose another --state-dir") from None
    if not os.access(path, os.W_OK | os.X_OK):
        raise InvalidInput(f"cannot write in {path}; choose another --state-dir")
    return path.resolve()


def broker(
    topology: TopologyFile = None,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    port: Port = DEFAULT_PORT,
    web_port: Annotated[
        int | None,
        option("--web-port", "N", "For the dashboard and metrics. Default: the next port.", type=PORT_NUMBER),
    ] = None,
    listen: Annotated[str, option("--listen", "HOST", "The address to listen on. Default: all.")] = "[::]",
    advertise: Annotated[
        list[str] | None,
        option(
            "--advertise",
            "HOST:PORT",
            "An address for new credentials. One for each broker.",
            action="append",
        ),
    ] = None,
    policy: Annotated[
        str, option("--policy", "P", "default, nearest, thrifty, random, or an ONNX file.")
    ] = "default",
    node_timeout: Annotated[
        str, option("--node-timeout", "TIME", "A node's silence before its jobs run elsewhere. Default 2m.")
    ] = "2m",
    retention: Annotated[
        str, option("--retention", "TIME", "How long finished jobs and request ids are kept. Default 24h.")
    ] = "24h",
    store_budget: Annotated[
        str, option("--store-budget", "SIZE", "For jobs, payloads and output. Default 1GiB.")
    ] = "1GiB",
    history_budget: Annotated[
        str, option("--history-budget", "SIZE", "For the log that retraining reads. Default 64MiB.")
    ] = "64MiB",
    max_queue: Annotated[
        int, option("--max-queue", "N", "The most unfinished jobs. Default 250000.", type=between(1, 10**7))
    ] = 250_000,
    trust_store: TrustStore = False,
    admin_file: Annotated[Path | None, option("--admin-file", "FILE", SUPPRESS, type=Path)] = None,
    exit_with_stdin: ExitWithStdin = False,
) -> None:
    """Accept jobs, place them on nodes, and keep their results."""
    store_url = _store_url(store)

    import uvloop

    from broker.addresses import bracketed
    from broker.core.settings import Settings
    from broker.service import BrokerOptions, serve
    from edgebroker.credential import ADDRESS_RULE, is_address
    from edgebroker.logs import start_logging
    from edgebroker.topology import load_topology

    settings = Settings(
        node_timeout=parse_duration(node_timeout),
        retention=parse_duration(retention),
        store_budget=parse_size(store_budget),
        history_budget=parse_size(history_budget),
        max_unfinished=max_queue,
    )
    if settings.node_timeout < MIN_NODE_TIMEOUT:
        raise InvalidInput(
            f"--node-timeout must be at least {MIN_NODE_TIMEOUT:g}s, when a node counts as silent"
        )
    if settings.retention < 1 or min(settings.store_budget, settings.history_budget) < MIN_BUDGET:
        raise InvalidInput("--retention must be at least 1s, and each budget at least 1MiB")
    for address in advertise or ():
        if not is_address(address):
            raise InvalidInput(f"--advertise {address!r} is not an address; {ADDRESS_RULE}")
    sites = load_topology(topology) if topology else None
    directory = _private_directory(state_dir or state_home() / "broker")
    options = BrokerOptions(
        state_dir=directory,
        admin_file=admin_file or directory / "admin.toml",
        store_url=store_url,
        check_store_settings=not trust_store,
        topology=sites,
        policy=policy,
        settings=settings,
        host=bracketed(listen),
        port=port,
        web_port=(port and port % 65535 + 1) if web_port is None else web_port,
        link_token=os.environ.get(LINK_TOKEN_VARIABLE) or None,
        advertised=tuple(advertise or ()),
        exit_with_stdin=exit_with_stdin,
    )
    start_logging()
    uvloop.run(serve(options))


def restore(
    file: Annotated[Path, Flag(metavar="FILE", type=Path, help="From `edgebroker backup`.")],
    state_dir: Annotated[
        Path, option("--state-dir", "DIR", "Of the broker that will use the store.", type=Path)
    ],
    store: StoreUrl = None,
    force: Annotated[bool, switch("--force", "Replace a store that has data, and another identity.")] = False,
    trust_store: TrustStore = False,
) -> None:
    """Write a backup into a SQLite or Redis store, while its brokers are stopped."""
    store_url = _store_url(store)

    import asyncio

    from broker.backup.restore import RestoreOptions, restore_backup
    from edgebroker.cli.display import format_time, printable

    options = RestoreOptions(file, _private_directory(state_dir), store_url, not trust_store, force)
    result = asyncio.run(restore_backup(options))
    print(printable(f"restored the backup of {format_time(result.backup_created_at)} to {result.store}"))
    print(
        printable(f"start the broker with --state-dir {state_dir}{' and this --store' if store_url else ''}")
    )
    print("credentials that were revoked or rotated after the backup are valid again; repeat those changes")


def dev(
    topology: TopologyFile = None,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    port: Port = DEFAULT_PORT,
    task_path: Annotated[
        list[Path] | None,
        option(
            "--task-path",
            "DIR",
            "Import Python tasks from here. Default: the topology's folder.",
            type=Path,
            action="append",
        ),
    ] = None,
    exit_with_stdin: ExitWithStdin = False,
) -> None:
    """Run a broker and nodes on this machine, with jobs running as you."""
    store_url = _store_url(store)

    from broker.dev import DevCluster

    task_paths = task_path or ([topology.parent] if topology else [])
    node_flags = [flag for path in task_paths for flag in ("--task-path", path.resolve())]
    directory = _private_directory(state_dir or state_home() / "dev")
    DevCluster(directory, topology, store_url, port, node_flags).run(exit_with_stdin)
