"""Replays a trace through the broker's own placer, with no clock and no processes."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from agent_runtime.placer import Placer
from agent_runtime.policy import Policy
from agent_runtime.state import MODEL
from agent_runtime.types import Demand, HostOffer, Rails
from edgebroker.domain import Score, score, to_millicores
from edgebroker.errors import InvalidInput
from edgebroker.topology import Topology
from edgebroker.trace import TraceJob

# A simulated job starts the moment that it is placed, so it needs no grace.
SIMULATED_RAILS = Rails(grace=0.0)
MAX_HOSTS = 200_000
_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True)
class Run:
    """`host` counts from 0 within its site."""

    job: TraceJob
    start: float
    end: float
    site: str
    host: int
    qos: float
    reason: str

    @property
    def late(self) -> bool:
        return self.start > self.job.arrival + self.job.deadline + _ROUNDING


class SlotRatios(NamedTuple):
    """Sums over slots of placed/waiting, QoS/placed and overdue/waiting, and how many slots have each."""

    placed: float
    qos: float
    overdue: float
    waiting_slots: float
    placing_slots: float

    @property
    def reward(self) -> float:
        return (self.placed + self.qos - self.overdue) / 3


@dataclass(frozen=True)
class Schedule:
    """`runs` are in the trace's order."""

    runs: list[Run]
    slot: float | None
    fallbacks: int

    def score(self) -> Score:
        return score(
            [run.qos for run in self.runs],
            [run.late for run in self.runs],
            [run.start - run.job.arrival for run in self.runs],
        )

    def reasons(self) -> dict[str, int]:
        return dict(Counter(run.reason for run in self.runs))

    def slot_reward(self) -> float:
        """The sum over slots of (placed/waiting + QoS/placed - overdue/waiting) / 3."""
        return self.slot_ratios().reward

    def slot_ratios(self) -> SlotRatios:
        times = np.array(
            [(run.job.arrival, run.job.arrival + run.job.deadline, run.start) for run in self.runs]
        )
        joins, due, starts = np.ceil(times / (self.slot or 1.0) - _ROUNDING).T
        # Nothing changes between these slots, so each stands for all up to the next.
        slots = np.unique(np.concatenate([joins, due, starts, starts + 1]))

        def total(at: np.ndarray, weights: Sequence[float] | None = None) -> np.ndarray:
            return np.bincount(np.searchsorted(slots, at), weights, len(slots))

        placed = total(starts)
        waiting = np.cumsum(total(joins) - total(starts + 1))
        overdue = np.cumsum(total(np.minimum(due, starts)) - placed)
        qos = total(starts, [run.qos for run in self.runs]) / np.maximum(placed, 1)
        each = (
            placed / np.maximum(waiting, 1),
            qos,
            overdue / np.maximum(waiting, 1),
            waiting > 0,
            placed > 0,
        )
        return SlotRatios(*(float(values[:-1] @ np.diff(slots)) for values in each))


def rails_for(policy: Policy, rails: Rails = SIMULATED_RAILS) -> Rails:
    """Hand rules run as published: no host is kept for a starving job, and a quiet fleet is no exception."""
    return rails if policy.kind == MODEL else replace(rails, starve_after=math.inf, start_when_quiet=False)


def described_hosts(topology: Topology) -> list[HostOffer]:
    if sum(site.hosts for site in topology.sites.values()) > MAX_HOSTS:
        raise InvalidInput(f"the topology has over {MAX_HOSTS:,} hosts, too many to simulate; use fewer")
    return [
        HostOffer(f"{name}/{number}", name, to_millicores(site.cores), to_millicores(site.cores), 0, 0)
        for name, site in topology.sites.items()
        for number in range(site.hosts)
    ]


def to_demand(number: int, job: TraceJob) -> Demand:
    millicores, estimate = to_millicores(job.cores), job.estimate or 0.0
    return Demand(
        number,
        job.origin,
        millicores,
        int(job.tolerance),
        job.arrival,
        job.deadline,
        estimate,
        scenario=job.scenario,
        signature=job.signature,
    )


def simulate(
    topology: Topology,
    jobs: Sequence[TraceJob],
    policy: Policy,
    slot: float | None = None,
    rails: Rails | None = None,
    on_progress: Callable[[int], None] = lambda started: None,
) -> Schedule:
    """Decides on events, or once a `slot`. `on_progress` hears how many more jobs have started."""
    placer = Placer(topology, policy, rails or rails_for(policy))
    for offer in described_hosts(topology):
        placer.set_host(offer)
    arrivals = sorted(_demands(topology, jobs, placer), key=lambda demand: demand.arrival)[::-1]

    def on_grid(time: float) -> float:
        if not slot or time == math.inf:
            return time
        # Never a hair before `time`, or what falls due then would wait for a whole slot more.
        return max(time, math.ceil(time / slot - _ROUNDING) * slot)

    runs: dict[int, Run] = {}
    ends: list[tuple[float, int]] = []
    steer_at = -math.inf if placer.has_flow_control else math.inf
    while arrivals or placer.waiting:
        wake = placer.next_wake()
        now = on_grid(
            min(
                arrivals[-1].arrival if arrivals else math.inf,
                ends[0][0] if ends else math.inf,
                math.inf if wake is None else wake,
            )
        )
        while ends and ends[0][0] <= now + _ROUNDING:
            placer.release(heapq.heappop(ends)[1], now)
        while arrivals and arrivals[-1].arrival <= now:
            placer.enqueue(arrivals.pop())
        if now >= steer_at:
            placer.steer(now)
            steer_at = now // 1 + 1
        for placement in placer.decide(now):
            number = placement.demand.id
            job = jobs[number]
            end = now + (max(slot, on_grid(job.duration)) if slot else job.duration)
            host = int(placement.host.rpartition("/")[2])
            runs[number] = Run(job, now, end, placement.site, host, placement.qos, placement.reason)
            heapq.heappush(ends, (end, number))
            if len(runs) % 1000 == 0:
                on_progress(1000)
    return Schedule([runs[number] for number in range(len(jobs))], slot, placer.fallbacks)


def _demands(topology: Topology, jobs: Sequence[TraceJob], placer: Placer) -> list[Demand]:
    for origin in dict.fromkeys(job.origin for job in jobs):
        if not any(topology.sites[name].hosts for name in topology.reachable(origin)):
            raise InvalidInput(
                f"jobs arrive at {origin}, which reaches no host; add `hosts` and `cores` to the topology"
            )
    demands = [to_demand(number, job) for number, job in enumerate(jobs)]
    for demand, job in zip(demands, jobs, strict=True):
        if refusal := placer.refusal(demand):
            raise InvalidInput(f"job {job.id[:64]!r} of the trace cannot run: {refusal}")
    return demands
