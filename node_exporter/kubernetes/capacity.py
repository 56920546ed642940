"""What each Kubernetes node has free, counted as the scheduler counts it."""

import hashlib
import math
import time
from collections import Counter
from dataclasses import dataclass

from kubernetes.utils.quantity import parse_quantity

from edgebroker.limits import MAX_HOSTS_PER_NODE
from edgebroker.v1.nodes_pb2 import HostStatus
from node_exporter.kubernetes.api import Object

MAX_HOST_CHARS = 63
# How long a host gets no work after Kubernetes turned a job away from it.
REST_SECONDS = 60.0
UNITS = {"cpu": 1000, "memory": 1, "pods": 1}

Amounts = Counter[str]


def amounts(resources: Object) -> Amounts:
    return Counter(
        {
            name: math.ceil(parse_quantity(resources[name]) * unit)  # type: ignore[no-untyped-call]
            for name, unit in UNITS.items()
            if name in resources
        }
    )


def requests_of(pod_spec: Object) -> Amounts:
    def asked(part: Object) -> Amounts:
        return amounts(part.get("resources", {}).get("requests", {}))

    # Init containers run one by one. Sidecars are among them, and run on beside all that follow.
    running: Amounts = Counter()
    peak: Amounts = Counter()
    for container in pod_spec.get("initContainers", ()):
        peak |= running + asked(container)
        if container.get("restartPolicy") == "Always":
            running += asked(container)
    peak |= sum(map(asked, pod_spec["containers"]), running)
    return Counter({**peak, **asked(pod_spec)}) + amounts(pod_spec.get("overhead", {}))


def host_name(machine: str) -> str:
    if len(machine) <= MAX_HOST_CHARS:
        return machine
    return f"{machine[: MAX_HOST_CHARS - 9]}-{hashlib.sha256(machine.encode()).hexdigest()[:8]}"


@dataclass(frozen=True)
class Machine:
    """A Kubernetes node."""

    name: str
    allocatable: Amounts
    is_schedulable: bool

    @classmethod
    def of(cls, node: Object) -> "Machine":
        spec, status = node["spec"], node["status"]
        return cls(
            node["metadata"]["name"],
            amounts(status.get("allocatable", {})),
            not spec.get("unschedulable")
            and node["metadata"].get("labels", {}).get("kubernetes.io/os", "linux") == "linux"
            and all(taint["effect"] == "PreferNoSchedule" for taint in spec.get("taints", ()))
            and any(c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions", ())),
        )


@dataclass(frozen=True, slots=True)
class Load:
    """What one pod takes from its host."""

    host: str
    amounts: Amounts

    @classmethod
    def of(cls, pod: Object, own_labels: dict[str, str]) -> "Load":
        # The broker itself subtracts the cores and memory of this node's jobs.
        is_own = own_labels.items() <= pod["metadata"].get("labels", {}).items()
        taken = Counter() if is_own else requests_of(pod["spec"])
        return cls(host_name(pod["spec"].get("nodeName", "")), taken + Counter(pods=1))


class ClusterCapacity:
    def __init__(self) -> None:
        self.machines: dict[str, Machine] = {}
        # By host, how many of this node's attempts are on it.
        self.attempts: Counter[str] = Counter()
        self._taken: dict[str, Amounts] = {}
        self._resting_until: dict[str, float] = {}

    def on_machine(self, old: Machine | None, new: Machine | None) -> None:
        if old:
            self.machines.pop(host_name(old.name), None)
        if new:
            self.machines[host_name(new.name)] = new

    def on_load(self, old: Load | None, new: Load | None) -> None:
        if old and (left := self._taken.pop(old.host) - old.amounts):
            self._taken[old.host] = left
        if new:
            self._taken[new.host] = self._taken.get(new.host, Counter()) + new.amounts

    def rest(self, host: str) -> None:
        self._resting_until[host] = time.monotonic() + REST_SECONDS

    def sample(self) -> None:
        now = time.monotonic()
        self._resting_until = {host: until for host, until in self._resting_until.items() if until > now}

    def hosts(self) -> list[HostStatus]:
        """A host stays while it has jobs, as when it is cordoned: the broker would give them up with it."""
        listed = [
            name for name, machine in self.machines.items() if machine.is_schedulable or self.attempts[name]
        ]
        listed.sort(key=lambda name: (not self.attempts[name], name))
        return [self._status(name) for name in sorted(listed[:MAX_HOSTS_PER_NODE])]

    def _status(self, name: str) -> HostStatus:
        machine = self.machines[name]
        free = machine.allocatable - self._taken.get(name, Counter())
        if not (machine.is_schedulable and free["pods"]) or name in self._resting_until:
            free.clear()
        return HostStatus(
            name=name,
            millicores=machine.allocatable["cpu"],
            offered_millicores=free["cpu"],
            memory_bytes=machine.allocatable["memory"],
            offered_memory_bytes=free["memory"],
        )
