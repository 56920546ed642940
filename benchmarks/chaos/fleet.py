"""The cluster under test: three Redis hosts with Sentinels, two brokers and three nodes."""

import dataclasses

from benchmarks.chaos.clocks import build_clock_prefix
from benchmarks.chaos.greedy_owner import TASK_TOPOLOGY
from benchmarks.chaos.network import Network, mount_small_disk
from tests.cluster.harness import THREE_TIERS, wait_for
from tests.cluster.sentinel import Place, SentinelGroup

STORES = ("redis-1", "redis-2", "redis-3")
BROKERS = ("broker-1", "broker-2")
NODES = {"node-1": "lab", "node-2": "edge", "node-3": "cloud"}
TOPOLOGY = THREE_TIERS + TASK_TOPOLOGY
PORT = 7443
# In the line that a broker logs once it leads or stands by.
READY = "to use it"
NODE_CORES = 2
# Shorter than the longest faults, so that jobs do move to other nodes.
NODE_TIMEOUT = "5s"


class Fleet:
    def __init__(self, cluster):
        self.cluster = cluster
        self.network = network = Network([*STORES, *BROKERS, *NODES])
        self.disks = {host: mount_small_disk(cluster.dir / host, "512m") for host in STORES}
        self.disks |= {host: mount_small_disk(cluster.dir / host, "64m") for host in NODES}
        self.redis = SentinelGroup(
            cluster, [Place(self.disks[host], network.ips[host], network.prefix(host)) for host in STORES]
        )
        self.addresses = tuple(f"{network.ips[host]}:{PORT}" for host in BROKERS)
        self.services = {host: self._start_broker(host) for host in BROKERS}
        self.admin = dataclasses.replace(cluster.admin, addresses=self.addresses)
        self.client = cluster.client(self.admin, outage_timeout=600)
        self.services |= {host: self._start_node(host, site) for host, site in NODES.items()}
        wait_for(self.is_idle)

    def _start_broker(self, host):
        cluster = self.cluster
        flags = ["--state-dir", cluster.dir / "broker", "--topology", cluster.topology_file(TOPOLOGY)]
        flags += ["--store", self.redis.url, "--listen", self.network.ips[host], "--port", PORT]
        flags += ["--node-timeout", NODE_TIMEOUT]
        flags += [flag for address in self.addresses for flag in ("--advertise", address)]
        broker = cluster.spawn(host, "broker", *flags, prefix=self._build_prefix(host))
        broker.wait_for(lambda: READY in broker.log)
        return broker

    def _start_node(self, host, site):
        config = self.cluster.dir / f"{host}.toml"
        self.client.create_credential(host, "node", site=site).save(config)
        flags = ["--config", config, "--state-dir", self.disks[host], "--cores", NODE_CORES]
        flags += ["--as-caller", "--ignore-load", "--no-pause-on-battery"]
        return self.cluster.spawn(host, "node", *flags, prefix=self._build_prefix(host))

    def _build_prefix(self, host):
        return (*self.network.prefix(host), *build_clock_prefix(host))

    def is_idle(self):
        """Every node takes work, and none has a core reserved."""
        free = [host.free_cores for node in self.client.nodes() for host in node.hosts]
        return free == [NODE_CORES] * len(NODES)
