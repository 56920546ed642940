"""Real brokers, nodes and Redis servers on loopback, for tests and benchmarks."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import redis

from edgebroker import Client
from edgebroker.credential import load_credential

EDGEBROKER = [sys.executable, "-m", "edgebroker"]
DURABLE = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
THREE_TIERS = """
[sites.cloud]
tier = "cloud"

[sites.edge]
tier = "edge"

[sites.lab]
tier = "far-edge"
links = ["edge", "cloud"]

[sites.field]
tier = "far-edge"
links = ["edge"]

[tasks.shout]
command = ["tr", "a-z", "A-Z"]
env = ["LANGUAGE"]

[tasks.nap]
command = ["sleep", "600"]
"""


def wait_for(condition, timeout=60):
    """Returns the first true value of `condition()`."""
    give_up_at = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > give_up_at:
            raise TimeoutError(f"still false after {timeout} s: {condition}")
        time.sleep(0.03)
    return value


def free_port():
    """Below the range that the system hands out, so that nothing takes it while its server restarts."""
    while True:
        port = 12_000 + int.from_bytes(os.urandom(2)) % 20_000
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Process:
    """A server that can be killed, frozen and started again with the same command."""

    def __init__(self, command, log, env=None):
        self.command = [str(part) for part in command]
        self.log_path = log
        self.env = env
        self.start()

    def start(self):
        with self.log_path.open("ab") as log:
            self.popen = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.env
            )

    @property
    def pid(self):
        return self.popen.pid

    @property
    def log(self):
        return self.log_path.read_text()

    def wait_for(self, condition, timeout=60):
        def check():
            value = condition()
            assert value or self.popen.poll() is None, self.log
            return value

        return wait_for(check, timeout)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def freeze(self):
        self.popen.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.popen.send_signal(signal.SIGCONT)

    def stop(self):
        self.popen.terminate()
        self.thaw()
        try:
            return self.popen.wait(30)
        except subprocess.TimeoutExpired:
            self.kill()
            raise


class RedisServer(Process):
    def __init__(self, directory, *flags, durable=True, password=None, port=None):
        directory.mkdir(parents=True, exist_ok=True)
        self.port = port or free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port, password=password, protocol=2, retry=None)
        command = ["redis-server", "--bind", "127.0.0.1", "--port", self.port, "--dir", directory]
        login = ["--requirepass", password] if password else []
        super().__init__([*command, *(DURABLE if durable else []), *login, *flags], directory / "redis.log")

    def start(self):
        super().start()
        self.wait_for(self._answers)

    def _answers(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()
        return False


class Cluster:
    """Starts nothing until asked, and stops all that it started."""

    def __init__(self, directory):
        self.dir = Path(directory)
        self.dir.mkdir(parents=True, exist_ok=True)
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("EDGEBROKER_")}
        self.env["XDG_STATE_HOME"] = str(self.dir / "state-home")
        self.admin_file = self.dir / "broker" / "admin.toml"
        self.processes = []
        self.clients = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            for client in self.clients:
                client.__exit__(KeyboardInterrupt, KeyboardInterrupt(), None)
        finally:
            for process in reversed(self.processes):
                process.stop()

    def keep(self, process):
        self.processes.append(process)
        return process

    def spawn(self, name, *arguments, prefix=()):
        return self.keep(Process([*prefix, *EDGEBROKER, *arguments], self.dir / f"{name}.log", self.env))

    def redis(self, *flags, name="redis", **options):
        return self.keep(RedisServer(self.dir / name, *flags, **options))

    def topology_file(self, text):
        path = self.dir / "topology.toml"
        path.write_text(text)
        return path

    def broker(self, *flags, topology=THREE_TIERS, store=None, name="broker", port=None):
        """Brokers share one state directory, and so one identity."""
        port = port or free_port()
        arguments = ["--state-dir", self.dir / "broker", "--listen", "127.0.0.1", "--port", port]
        arguments += ["--web-port", 0, *flags]
        arguments += ["--topology", self.topology_file(topology)] if topology else []
        arguments += ["--store", store] if store else []
        (self.dir / f"{name}.log").unlink(missing_ok=True)
        broker = self.spawn(name, "broker", *arguments)
        broker.address = f"127.0.0.1:{port}"
        broker.wait_for(lambda: "to use it" in broker.log)
        return broker

    def dev(self, *flags, topology=None):
        self.admin_file = self.dir / "dev" / "admin.toml"
        self.admin_file.unlink(missing_ok=True)
        arguments = ["--topology", self.topology_file(topology)] if topology else []
        dev = self.spawn(
            "dev", "dev", "--state-dir", self.dir / "dev", "--port", free_port(), *arguments, *flags
        )
        dev.wait_for(lambda: self.admin_file.exists() and "Ctrl-C" in dev.log)
        return dev

    def client(self, credential=None, **options):
        self.clients.append(Client(credential or self.admin_file, **options))
        return self.clients[-1]

    @property
    def admin(self):
        return load_credential(self.admin_file)

    def credential(self, name, role, **options):
        with Client(self.admin_file) as client:
            return client.create_credential(name, role, **options)

    def node(self, name, *flags, site="lab", cores=2, wait=True, prefix=()):
        config = self.dir / f"{name}.toml"
        if not config.exists():
            self.credential(name, "node", site=site).save(config)
        arguments = ["--config", config, "--state-dir", self.dir / name, "--cores", cores, *flags]
        arguments += ["--as-caller", "--ignore-load", "--no-pause-on-battery"]
        node = self.spawn(name, "node", *arguments, prefix=prefix)
        if wait:
            node.wait_for(lambda: self.node_state(name) == "online")
        return node

    def node_state(self, name):
        with Client(self.admin_file) as client:
            return next((node.state for node in client.nodes() if node.name == name), None)

    def run(self, *arguments, config=True, **options):
        """Runs an edgebroker command to its end."""
        env = {**self.env, "EDGEBROKER_CONFIG": str(self.admin_file)} if config else self.env
        options = {"capture_output": True, "text": True, "timeout": 120, "env": env, **options}
        return subprocess.run([*EDGEBROKER, *map(str, arguments)], **options)


class Gated:
    """A job that has started, notes each start in a file, and runs until it is let go."""

    def __init__(self, cluster, client, name="gated", at_most_once=True):
        self._starts, self._gate = cluster.dir / f"{name}.starts", cluster.dir / f"{name}.open"
        script = 'echo $$ >> "$0"; until [ -e "$1" ]; do sleep 0.2; done; echo done'
        command = ["sh", "-c", script, self._starts, self._gate]
        self.handle = client.submit(command, origin="lab", at_most_once=at_most_once)
        self.id = self.handle.id
        wait_for(self.starts)

    def _pids(self):
        return list(map(int, self._starts.read_text().split())) if self._starts.exists() else []

    def starts(self):
        return len(self._pids())

    def is_running(self):
        return any(map(is_alive, self._pids()))

    def open(self):
        self._gate.touch()

    def assert_ends_well_and_ran_once(self):
        self.open()
        result = self.handle.result(60)
        assert (result.state, result.stdout, result.attempts, self.starts()) == ("succeeded", b"done\n", 1, 1)
