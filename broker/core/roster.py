"""The sites and nodes that the broker knows, and what each node offers to placement."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from agent_runtime.placer import Placer
from agent_runtime.policy import Policy
from agent_runtime.types import HostOffer
from broker.core.changes import Pending
from broker.core.history import host_change
from broker.core.plan import LiveJob, command_kind, traits
from broker.core.specs import MAX_MEMORY_BYTES, check_labels
from broker.store.base import Table
from broker.store.records_pb2 import NodeRecord
from edgebroker import limits
from edgebroker.domain import MILLICORES_PER_CORE
from edgebroker.errors import InvalidInput, NotFound
from edgebroker.topology import Topology
from edgebroker.v1.nodes_pb2 import NodeStatus

MAX_STATUS_BYTES = 256 * 1024
MAX_NODE_LABELS = 64


@dataclass(slots=True)
class Node:
    record: NodeRecord
    # Silence is counted from here, which is never before this broker last started or woke.
    silent_since: float
    connected: bool = False
    # It has sent a status on its current stream, and is not silent.
    online: bool = False
    reported: bool = False
    offers: dict[str, HostOffer] = field(default_factory=dict)
    jobs: dict[int, LiveJob] = field(default_factory=dict)


def host_name(node: str, host: str) -> str:
    return f"{node}/{host}" if host else node


def offers_of(record: NodeRecord, online: bool) -> dict[str, HostOffer]:
    status = record.status
    has = traits(status.labels, status.tasks, [] if status.tasks_only else [command_kind(status.runs_images)])
    takes_work = online and not (status.paused or status.unhealthy or record.drain)
    offers = (
        HostOffer(
            host_name(record.name, host.name),
            record.site,
            host.millicores,
            min(host.offered_millicores, host.millicores),
            host.memory_bytes,
            min(host.offered_memory_bytes, host.memory_bytes),
            has,
            takes_work,
        )
        for host in status.hosts
    )
    return {offer.name: offer for offer in offers}


def check_status(status: NodeStatus) -> None:
    if status.ByteSize() > MAX_STATUS_BYTES or len(status.hosts) > limits.MAX_HOSTS_PER_NODE:
        raise InvalidInput(f"a node may report {limits.MAX_HOSTS_PER_NODE} hosts, in at most 256 KiB")
    check_labels(status.labels.items(), MAX_NODE_LABELS)
    for host in status.hosts:
        too_many_cores = host.millicores > limits.MAX_CORES * MILLICORES_PER_CORE
        if too_many_cores or host.memory_bytes > MAX_MEMORY_BYTES or len(host.name) > 63:
            raise InvalidInput(
                f"a host has at most {limits.MAX_CORES} cores, 1 PiB, and a name of 63 characters"
            )


class Roster:
    def __init__(self, topology: Topology, policy: Policy, pending: Pending) -> None:
        self.nodes: dict[str, Node] = {}
        self.node_of_host: dict[str, Node] = {}
        # Hosts whose free cores have changed since the last commit.
        self.changed_hosts: set[str] = set()
        self._pending = pending
        self.set_topology(topology, policy)

    def set_topology(self, topology: Topology, policy: Policy) -> None:
        """Makes a new placer, which knows the hosts and no jobs. Each node's site must be in the topology."""
        self.topology = topology
        self.site_names = list(topology.sites)
        self.placer = Placer(topology, policy)
        for offer in self.offers():
            self.placer.set_host(offer)

    def find(self, name: str) -> Node:
        if name not in self.nodes:
            raise NotFound(f"no node is named {name[:64]!r}; see `edgebroker nodes`", "UNKNOWN_NODE")
        return self.nodes[name]

    def offers(self) -> Iterator[HostOffer]:
        return (offer for node in self.nodes.values() for offer in node.offers.values())

    def is_loading(self, task: str) -> bool:
        return any(task in node.record.status.loading_tasks for node in self.nodes.values() if node.connected)

    def publish(self, node: Node) -> None:
        """After any change to a node. Hosts that it no longer has must have no jobs."""
        self.nodes[node.record.name] = node
        self._set_offers(node, offers_of(node.record, node.online))
        self._pending.changes.batch.writes[Table.NODES][node.record.name.encode()] = (
            node.record.SerializeToString()
        )

    def remove(self, node: Node) -> None:
        self._set_offers(node, {})
        del self.nodes[node.record.name]
        self.discard(node.record)

    def discard(self, record: NodeRecord) -> None:
        """Deletes what is stored of a node that is not in the roster."""
        self.changed_hosts.update(offers_of(record, online=False))
        self._pending.changes.batch.writes[Table.NODES][record.name.encode()] = None

    def _set_offers(self, node: Node, offers: dict[str, HostOffer]) -> None:
        logged = self._pending.changes.history.hosts
        for name in node.offers.keys() - offers.keys():
            self.placer.remove_host(name)
            del self.node_of_host[name]
            self.changed_hosts.add(name)
            logged.add(name=name, removed=True)
        for name, offer in offers.items():
            if node.offers.get(name) != offer:
                self.placer.set_host(offer)
                self.node_of_host[name] = node
                self.changed_hosts.add(name)
                logged.append(host_change(offer))
        node.offers = offers

    def free_cores(self, host: str) -> float:
        takes_work = self.node_of_host[host].offers[host].online
        return max(0, self.placer.free_millicores(host)) / MILLICORES_PER_CORE if takes_work else 0.0

    def write_free_cores(self) -> None:
        rows = self._pending.changes.batch.writes[Table.FREE_CORES]
        for host in self.changed_hosts:
            rows[host.encode()] = b"%.9g" % self.free_cores(host) if host in self.node_of_host else None
        self.changed_hosts.clear()
