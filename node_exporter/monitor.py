"""Reads the collectors and keeps the node's offer current."""

import os
import time

from edgebroker.domain import to_millicores
from edgebroker.v1.nodes_pb2 import HostStatus
from node_exporter.collectors import battery, cpu, memory, own
from node_exporter.offer import OwnerUse, after_reading, offered
from node_exporter.settings import Settings

# Over a shorter time the kernel's counters are too coarse to give a load.
MIN_SAMPLE_SECONDS = 0.5


class Monitor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cpus = cpu.allowed_cpus()
        self._total_memory = memory.capacity()
        self._use = OwnerUse()
        self._previous: tuple[float, float] | None = None
        self.on_battery = False
        self.sample()

    def sample(self) -> None:
        if self._settings.pause_on_battery:
            self.on_battery = bool(battery.on_battery())
        now = time.monotonic()
        if self._settings.ignore_load or (self._previous and now - self._previous[0] < MIN_SAMPLE_SECONDS):
            return
        if (cpus := cpu.allowed_cpus()) != self._cpus:
            # After CPU hotplug or a cpuset change, the previous sum covers other CPUs.
            self._cpus, self._previous = cpus, None
        ours = own.usage(os.getpid())
        owner_seconds = cpu.busy_seconds(self._cpus) - ours.cpu_seconds
        load = self._use.smoothed_load
        if self._previous:
            load = (owner_seconds - self._previous[1]) / (now - self._previous[0])
        self._previous = now, owner_seconds
        spare_memory = memory.available() + ours.memory_bytes
        self._use = after_reading(self._use, min(load, len(self._cpus)), spare_memory, self._total_memory)

    def hosts(self) -> list[HostStatus]:
        settings = self._settings
        size = offer = settings.host_size
        if not settings.ignore_load:
            offer = offered(size, len(settings.host_names), len(self._cpus) - settings.keep_cores, self._use)
        return [
            HostStatus(
                name=name,
                millicores=to_millicores(max(size.cores, settings.min_cores)),
                offered_millicores=round(max(offer.cores, settings.min_cores) * 1000),
                memory_bytes=size.memory_bytes,
                offered_memory_bytes=offer.memory_bytes,
            )
            for name in settings.host_names
        ]
