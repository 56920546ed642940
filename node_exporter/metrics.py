"""The node's Prometheus metrics, read at each scrape."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edgebroker.domain import MILLICORES_PER_CORE
from edgebroker.metrics import serve_metrics
from edgebroker.v1.nodes_pb2 import NodeStatus

SCRAPE_SECONDS = 10.0

# Gives the arguments of `_gauges`.
Read = Callable[[], Coroutine[None, None, tuple[bool, NodeStatus, int, int]]]


class _NodeCollector(Collector):
    def __init__(self, read: Read) -> None:
        self._read = read
        self._loop = asyncio.get_running_loop()

    def describe(self) -> list[Metric]:
        """Or registering would collect, and wait on the very loop that it blocks."""
        return []

    def collect(self) -> Iterator[Metric]:
        return _gauges(*asyncio.run_coroutine_threadsafe(self._read(), self._loop).result(SCRAPE_SECONDS))


def start(host: str, port: int, read: Read) -> None:
    REGISTRY.register(_NodeCollector(read))
    serve_metrics(host, port)


def _gauges(connected: bool, status: NodeStatus, running: int, unacknowledged: int) -> Iterator[Metric]:
    offered = (
        0 if status.paused or status.unhealthy else sum(host.offered_millicores for host in status.hosts)
    )
    for name, meaning, value in (
        ("connected", "1 while it has a stream to a broker.", connected),
        ("healthy", "0 while a fault stops it from running jobs.", not status.unhealthy),
        (
            "offered_cores",
            "Its cores, less its owner's load. 0 while paused.",
            offered / MILLICORES_PER_CORE,
        ),
        ("running_jobs", "Jobs that it has been given and that have not ended.", running),
        ("unacknowledged_results", "Results that no broker has stored yet.", unacknowledged),
    ):
        yield GaugeMetricFamily(f"edgebroker_node_{name}", meaning, value)
