"""The broker's Prometheus metrics, read from the core at each scrape. docs/monitoring.md lists them."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from agent_runtime.types import REASONS
from broker.core.core import Core
from broker.core.tally import WAIT_BOUNDS
from broker.term import Term
from broker.web.census import Census, in_pieces, take_census
from edgebroker.domain import Tolerance
from edgebroker.v1.jobs_pb2 import CANCELLED, FAILED, LOST, SUCCEEDED, JobState

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4
NODE_STATES = ("online", "paused", "unhealthy", "draining", "drained", "offline")
# These start at 0, so that an alert sees the first refusal as an increase.
OVERLOAD_REASONS = ("QUEUE_FULL", "STORE_FULL")

# One number, or numbers by the value of a label, or by a tuple of several.
Values = float | Mapping[Any, float]


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Values) -> Metric:
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        family.add_metric([key] if isinstance(key, str) else key, value)
    return family


def _counter(name: str, meaning: str, values: Values, *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"edgebroker_{name}", meaning, labels=labels), values)


def _gauge(name: str, meaning: str, values: Values, *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"edgebroker_{name}", meaning, labels=labels), values)


def _leading(leads: bool) -> Metric:
    return _gauge("leading", "1 if this broker leads, 0 if it does not.", leads)


@dataclass
class Starts:
    """First starts, summed along each label apart: their product would be too many series."""

    by_site: Counter[str]
    by_layer: Counter[tuple[str, str]]
    by_reason: Counter[str]


async def _count_starts(core: Core) -> Starts:
    labels = [tolerance.label for tolerance in Tolerance]
    layers = {(scenario, label): 0 for scenario in core.topology.scenarios for label in labels}
    starts = Starts(Counter(), Counter(layers), Counter(dict.fromkeys(REASONS, 0)))
    async for piece in in_pieces(list(core.jobs.tally.starts.items())):
        for (scenario, tolerance, site, reason), count in piece:
            starts.by_site[site] += count
            starts.by_layer[scenario, labels[tolerance]] += count
            starts.by_reason[reason] += count
    return starts


@dataclass
class BrokerCollector(Collector):
    core: Core
    census: Census
    starts: Starts

    def collect(self) -> Iterator[Metric]:
        yield _leading(True)
        yield from self._jobs()
        yield from self._score()
        yield from self._fleet()
        yield from self._placement()
        yield from PROCESS_COLLECTOR.collect()

    def _jobs(self) -> Iterator[Metric]:
        core, census, tally = self.core, self.census, self.core.jobs.tally
        refused = Counter(dict.fromkeys(OVERLOAD_REASONS, 0))
        for reason, count in tally.refused.items():
            refused[reason or "OTHER"] += count
        ends = (SUCCEEDED, FAILED, CANCELLED, LOST)
        ended = {JobState.Name(state).lower(): tally.ended.get(state, 0) for state in ends}
        yield _counter("jobs_submitted", "Jobs accepted.", tally.submitted)
        yield _counter("jobs_refused", "Jobs refused.", refused, "reason")
        yield _counter("jobs_started", "First starts.", self.starts.by_layer, "scenario", "tolerance")
        yield _counter("jobs_ended", "Jobs that reached an end state.", ended, "state")
        yield _gauge("jobs_queued", "Jobs that are queued.", census.queued)
        yield _gauge("jobs_running", "Jobs that are running.", census.running)
        yield _gauge("jobs_limit", "The most unfinished jobs.", core.settings.max_unfinished)
        yield _gauge(
            "oldest_wait_seconds", "How long the oldest queued jobs have waited.", census.longest_wait
        )
        yield _gauge(
            "store_used_bytes", "Jobs, payloads and output in the store.", core.accounts.stored_bytes
        )
        yield _gauge("store_budget_bytes", "The store's budget.", core.accounts.budget)
        yield _gauge(
            "owners_blocked", "Owners whose unread results hold back their jobs.", len(core.jobs.gate.blocked)
        )
        yield _gauge("store_full", "1 if the store is out of memory or disk.", core.accounts.store_is_full)

    def _score(self) -> Iterator[Metric]:
        tally = self.core.jobs.tally
        yield _counter("qos_lost", "The sum of 1 - QoS over first starts.", tally.qos_lost)
        outcomes = {"met": tally.on_time, "missed": tally.late}
        yield _counter("deadlines", "Jobs that started in time, or no longer can.", outcomes, "outcome")
        buckets = list(zip([*map(str, WAIT_BOUNDS), "+Inf"], accumulate(tally.waits), strict=True))
        yield HistogramMetricFamily(
            "edgebroker_wait_seconds", "From arrival to first start.", buckets, tally.wait_seconds
        )

    def _fleet(self) -> Iterator[Metric]:
        nodes = {state: self.census.nodes_by_state[state] for state in NODE_STATES}
        yield _gauge("nodes", "Nodes that the broker knows.", nodes, "state")
        faults = dict.fromkeys(self.census.node_faults, 1)
        yield _gauge(
            "node_fault_info", "1 for each unhealthy node, with the reason.", faults, "node", "reason"
        )
        sites = {(site.name, site.tier): site for site in self.census.sites}
        for name, field, meaning in (
            ("site_hosts", "hosts", "Known hosts, online or not."),
            (
                "site_offered_cores",
                "offered_cores",
                "Cores of hosts that take work, less their owners' load.",
            ),
            ("site_free_cores", "free_cores", "Offered cores that no job has reserved."),
            ("site_running_jobs", "running", "Jobs that run at the site."),
            ("site_waiting_jobs", "waiting", "Jobs from this origin that wait for a host."),
        ):
            values = {key: getattr(site, field) for key, site in sites.items()}
            yield _gauge(name, meaning, values, "site", "tier")
        started = {key: self.starts.by_site[site.name] for key, site in sites.items()}
        yield _counter("site_jobs_started", "First starts at the site.", started, "site", "tier")

    def _placement(self) -> Iterator[Metric]:
        placer = self.core.placer
        yield _counter("placements", "First starts, by what decided them.", self.starts.by_reason, "reason")
        yield _counter("model_fallbacks", "Times that the model gave way to the rule.", placer.fallbacks)
        layers = {(layer.scenario, Tolerance(layer.tolerance).label): layer for layer in placer.layers()}
        for name, field, meaning in (
            ("layer_share_ratio", "share", "Its share of the far-edge and edge cores in use."),
            ("layer_weight", "weight", "The flow weight that steers it."),
            ("layer_weight_low", "low", "The lower CEM bound on that weight."),
            ("layer_weight_high", "high", "The upper CEM bound on that weight."),
        ):
            values = {key: getattr(layer, field) for key, layer in layers.items()}
            yield _gauge(name, meaning, values, "scenario", "tolerance")
        models = self.core.models
        serving = models.find("")
        yield _gauge(
            "model_info", "The policy in service.", {(serving.version, serving.state): 1}, "version", "state"
        )
        yield _counter("model_rollbacks", "Models taken out of service.", models.rollbacks)


@dataclass
class _OneFamily(Collector):
    family: Metric

    def collect(self) -> Iterable[Metric]:
        return [self.family]


async def expose(term: Term | None) -> bytes:
    """A family at a time, so that a large fleet's scrape does not hold up placement."""
    families: Iterable[Metric] = [_leading(False)]
    if term is not None:
        core = term.core
        families = BrokerCollector(
            core, await take_census(core, term.clock()), await _count_starts(core)
        ).collect()
    parts = []
    for family in families:
        parts.append(generate_latest(_OneFamily(family)))
        await asyncio.sleep(0)
    return b"".join(parts)
