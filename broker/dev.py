"""`edgebroker dev`: a broker and its nodes on loopback, as child processes."""

import contextlib
import fcntl
import getpass
import json
import os
import secrets
import select
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from broker.addresses import DASHBOARD_FILE, LOOPBACK
from broker.cli import LINK_TOKEN_VARIABLE, STORE_VARIABLE
from broker.core.credentials import FIRST_ADMIN
from edgebroker.child import Child, stop_children, wait_until
from edgebroker.cli.display import counted
from edgebroker.credential import Credential, dev_link, load_credential
from edgebroker.errors import Conflict
from edgebroker.logs import LEVEL_VARIABLE
from edgebroker.sdk.client import Client
from edgebroker.topology import Topology, load_topology

ONE_MACHINE_TOML = '[sites.local]\ntier = "far-edge"\n'
WATCH_SECONDS = 0.5


def node_flags(topology: Topology) -> dict[str, list[object]]:
    """By site. If the topology describes no host, this machine joins it, with at least one core."""
    described: dict[str, list[object]] = {
        name: ["--hosts", site.hosts, "--cores", site.cores, "--ignore-load"]
        for name, site in topology.sites.items()
        if site.hosts
    }
    return described or {topology.default_origin() or next(iter(topology.sites)): ["--always-offer-core"]}


class DevCluster:
    def __init__(
        self,
        state_dir: Path,
        topology_file: Path | None,
        store: str | None,
        port: int,
        node_extra: Sequence[object],
    ) -> None:
        self._dir = state_dir
        self._admin_file = state_dir / "admin.toml"
        self._topology_file = topology_file or state_dir / "topology.toml"
        self._has_topology = topology_file is not None
        self._store = store
        self._port = port
        self._dashboard = ""
        self._link_token = secrets.token_urlsafe(24)
        self._node_extra = node_extra
        # Nodes get no word of the store, whose address may hold a password.
        self._env = {LEVEL_VARIABLE: os.environ.get(LEVEL_VARIABLE, "warning"), STORE_VARIABLE: ""}
        self._broker: list[Child] = []
        self._nodes: list[Child] = []

    def run(self, exit_with_stdin: bool) -> None:
        with (self._dir / "dev.lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Conflict(
                    f"`edgebroker dev` is already running from {self._dir}; use that one, "
                    "or give this one its own --state-dir and --port"
                ) from None
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, _interrupt_once)
            try:
                self._start()
                self._supervise(exit_with_stdin)
            except KeyboardInterrupt:
                pass
            finally:
                if dev_link().resolve() == self._admin_file:
                    dev_link().unlink()
                # Nodes first, so that the broker records the jobs that they hand back.
                stop_children(self._nodes)
                stop_children(self._broker)

    def _start(self) -> None:
        self._admin_file.unlink(missing_ok=True)
        self._outwait_orphans()
        if not self._has_topology:
            self._topology_file.write_text(ONE_MACHINE_TOML)
        topology = load_topology(self._topology_file)
        flags = node_flags(topology)
        admin = self._start_broker()
        with Client(admin) as client:
            client.apply_topology(self._topology_file)
            names = {self._start_node(client, site, site_flags) for site, site_flags in flags.items()}
            self._note_children()

            def all_joined() -> bool:
                return names <= {node.name for node in client.nodes() if node.state != "offline"}

            wait_until(all_joined, self._broker + self._nodes, "the nodes to join")
            hosts = [host for node in client.nodes() if node.name in names for host in node.hosts]
        admin.save(self._admin_file)
        dev_link().parent.mkdir(parents=True, exist_ok=True)
        dev_link().unlink(missing_ok=True)
        dev_link().symlink_to(self._admin_file)
        nearest = min(topology.sites, key=lambda name: topology.sites[name].tier)
        origin = "" if topology.default_origin() else f"--origin {nearest} "
        print(
            f"edgebroker is ready on {admin.addresses[0]}: {counted(len(flags), 'site')}, "
            f"{counted(len(hosts), 'host')}, {sum(host.cores for host in hosts):g} cores.\n"
            f"Jobs run as {getpass.getuser()}, and can read that user's files.\n"
            f"Credential: {self._admin_file}\n"
            f"Dashboard: {self._dashboard}#token={self._link_token}\n"
            f"In another terminal, try: edgebroker submit {origin}--wait -- echo hello\n"
            "Ctrl-C stops it.",
            flush=True,
        )

    def _start_broker(self) -> Credential:
        ready = self._dir / "broker-ready.toml"
        ready.unlink(missing_ok=True)
        arguments = ["--state-dir", self._dir, "--topology", self._topology_file, "--admin-file", ready]
        env = self._env | {STORE_VARIABLE: self._store or "", LINK_TOKEN_VARIABLE: self._link_token}
        ports = ["--port", self._port, "--web-port", urlsplit(self._dashboard).port or 0]
        self._broker = [Child("broker", *arguments, "--listen", LOOPBACK, *ports, env=env)]
        self._note_children()
        wait_until(ready.exists, self._broker, "the broker to start")
        admin = load_credential(ready)
        ready.unlink()
        self._dashboard = (self._dir / DASHBOARD_FILE).read_text().strip()
        self._port = int(admin.addresses[0].rpartition(":")[2])
        return admin

    def _start_node(self, client: Client, site: str, flags: list[object]) -> str:
        name = f"{site}-node" if site == FIRST_ADMIN else site
        directory = self._dir / "nodes" / name
        directory.mkdir(parents=True, exist_ok=True)
        config = directory / "credential.toml"
        _issue_node_credential(client, name, site).save(config)
        arguments = ["--config", config, "--state-dir", directory, "--as-caller", "--no-pause-on-battery"]
        self._nodes.append(Child("node", *arguments, *flags, *self._node_extra, env=self._env))
        return name

    def _supervise(self, exit_with_stdin: bool) -> None:
        while not select.select([sys.stdin] if exit_with_stdin else [], [], [], WATCH_SECONDS)[0]:
            if self._broker[0].process.poll() is not None:
                print("the broker ended; starting it again", file=sys.stderr, flush=True)
                self._start_broker()

    def _note_children(self) -> None:
        started = []
        for child in self._broker + self._nodes:
            with contextlib.suppress(psutil.Error):
                started.append((child.process.pid, psutil.Process(child.process.pid).create_time()))
        (self._dir / "children.json").write_text(json.dumps(started))

    def _outwait_orphans(self) -> None:
        """The children of a `dev` that was killed are stopping, but may still hold its port and its locks."""
        orphans = []
        with contextlib.suppress(OSError, ValueError):
            for pid, started_at in json.loads((self._dir / "children.json").read_text()):
                with contextlib.suppress(psutil.Error):
                    if (process := psutil.Process(pid)).create_time() == started_at:
                        orphans.append(process)
        wait_until(lambda: not any(map(_is_running, orphans)), [], "the processes of an earlier `dev` to end")


def _issue_node_credential(client: Client, name: str, site: str) -> Credential:
    """Rotate the node's credential if it exists, because a new one would not inherit the node's attempts."""
    if existing := next((info for info in client.credentials() if info.name == name), None):
        if (existing.role, existing.site) == ("node", site):
            return client.rotate_credential(name, overlap=0)
        client.revoke_credential(name)
    return client.create_credential(name, "node", site=site)


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _interrupt_once(_number: int, _frame: object) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
