"""A host that is kept for a starving job: its timeout, its backfill and the limits on each owner."""

import heapq
import math
from dataclasses import replace

import pytest

from agent_runtime.explaining import preview
from agent_runtime.run_times import signature_of
from edgebroker.topology import parse_topology
from tests.agent_runtime.support import CRITICAL, MODERATE, TOPOLOGY, host, job, placer_with

POLICIES = ["thrifty", "default"]
GREEDY, VICTIM = (signature_of(name, (b"program",)) for name in ("greedy", "victim"))


class Simulation:
    def __init__(self, policy, *hosts, topology=TOPOLOGY):
        self.placer = placer_with(policy, *hosts, topology=topology)
        self.demands, self.durations, self.starts, self.hosts = [], [], {}, {}
        self._arrivals, self._ends = [], []

    def submit(self, arrival, cores, duration, owner, tolerance=MODERATE, origin="island", **options):
        job_id = len(self.demands)
        self.demands.append(job(job_id, cores, tolerance, arrival, 5.0, origin, signature=owner, **options))
        self.durations.append(duration)
        heapq.heappush(self._arrivals, (arrival, job_id))
        return job_id

    def submit_stream(self, end, interval, *arguments, **options):
        return [self.submit(time, *arguments, **options) for time in range(1, end, interval)]

    def run_until(self, end):
        while True:
            times = [queue[0][0] for queue in (self._arrivals, self._ends) if queue]
            now = min([*times, math.inf if self.placer.next_wake() is None else self.placer.next_wake()])
            if now > end:
                return
            while self._ends and self._ends[0][0] <= now:
                self.placer.release(heapq.heappop(self._ends)[1], now)
            while self._arrivals and self._arrivals[0][0] <= now:
                self.placer.enqueue(self.demands[heapq.heappop(self._arrivals)[1]])
            for placement in self.placer.decide(now):
                job_id = placement.demand.id
                self.starts[job_id], self.hosts[job_id] = now, placement.host
                heapq.heappush(self._ends, (now + self.durations[job_id], job_id))

    def get_waits(self, job_ids):
        return [self.starts.get(job_id, math.inf) - self.demands[job_id].arrival for job_id in job_ids]


@pytest.mark.parametrize("policy", POLICIES)
def test_renewed_reservation_and_wide_job_delay_no_other_job(policy):
    simulation = Simulation(policy, host("island0", 4))
    simulation.submit(0, 0.1, 1000, GREEDY, renewable=True)
    wide_id = simulation.submit(0.5, 4, 1, GREEDY, CRITICAL)
    narrow_ids = simulation.submit_stream(1200, 5, 1, 1, VICTIM)
    simulation.run_until(1300)
    assert max(simulation.get_waits(narrow_ids)) <= 5
    assert 1000 <= simulation.starts[wide_id] <= 1002


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("blocker_owner", [GREEDY, VICTIM])
@pytest.mark.parametrize("narrow_owner", [GREEDY, VICTIM])
def test_endless_job_costs_one_timeout(policy, blocker_owner, narrow_owner):
    simulation = Simulation(policy, host("island0", 4))
    simulation.submit(0, 0.1, math.inf, blocker_owner)
    for _ in range(5):
        simulation.submit(0.5, 4, 1, GREEDY, CRITICAL)
    narrow_ids = simulation.submit_stream(1000, 10, 1, 1, narrow_owner)
    simulation.run_until(1100)
    waits = simulation.get_waits(narrow_ids)
    assert 5 < max(waits) <= 30
    assert max(waits[10:]) <= 5


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    ("options", "cores", "backfills"),
    [({"estimate": 1}, 2, True), ({"estimate": 100}, 2, False), ({}, 2, False), ({}, 1, True)],
    ids=["short", "long", "no-estimate", "fits-beside"],
)
def test_backfill_takes_only_jobs_that_cannot_delay_the_starving_job(policy, options, cores, backfills):
    simulation = Simulation(policy, host("island0", 8))
    simulation.submit(0, 2, 90, VICTIM)
    wide_id = simulation.submit(0.5, 7, 1, GREEDY)
    narrow_id = simulation.submit(70, cores, options.get("estimate", 100), VICTIM, **options)
    simulation.run_until(200)
    assert (simulation.starts[narrow_id] <= 75) == backfills
    assert simulation.starts[wide_id] == 90


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("duration", [4, 100, 4000])
@pytest.mark.parametrize("estimate", [0, 0.1])
@pytest.mark.parametrize("narrow_owners", [[VICTIM], [GREEDY], [GREEDY, VICTIM]])
def test_wide_job_starts_behind_narrow_jobs_of_any_duration(policy, duration, estimate, narrow_owners):
    simulation, end = Simulation(policy, host("island0", 4)), 200 + 8 * duration
    for index, arrival in enumerate(range(0, end, duration // 4)):
        simulation.submit(
            arrival, 0.9, duration, narrow_owners[index % len(narrow_owners)], estimate=estimate
        )
    wide_id = simulation.submit(0.5, 4, 1, GREEDY)
    simulation.run_until(end)
    assert wide_id in simulation.starts


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("own_cores", [1, 2], ids=["same-lane", "other-lane"])
def test_owner_cannot_extend_the_timeout_with_its_own_overlapping_jobs(policy, own_cores):
    simulation = Simulation(policy, host("island0", 4))
    simulation.submit_stream(6000, 50, own_cores, 1, GREEDY)
    for arrival in range(0, 6000, 500):
        simulation.submit(arrival, 0.1, 900, GREEDY, CRITICAL)
    for _ in range(50):
        simulation.submit(0.5, 4, 1, GREEDY)
    narrow_ids = simulation.submit_stream(6000, 10, 1, 1, VICTIM)
    simulation.run_until(6100)
    waits = simulation.get_waits(narrow_ids)
    assert max(waits) <= 35
    assert sum(wait > 5 for wait in waits) < 0.1 * len(waits)


@pytest.mark.parametrize("policy", POLICIES)
def test_owner_keeps_one_host_at_a_time_for_a_quarter_of_the_time(policy):
    names = [f"site{letter}" for letter in "abcdef"]
    topology = parse_topology({"sites": {name: {"tier": "far-edge"} for name in names}}, "test")
    simulation = Simulation(policy, *(host(f"{name}0", 4) for name in names), topology=topology)
    for name in names:
        simulation.submit(0, 0.1, math.inf, GREEDY, origin=name)
        simulation.submit(0.5, 4, 1, GREEDY, CRITICAL, origin=name)
        simulation.submit_stream(900, 10, 1, 1, VICTIM, origin=name)
    kept_counts = []
    for now in range(720):
        simulation.run_until(now)
        kept_counts.append(sum(site.kept_host >= 0 for site in simulation.placer.state.sites))
    assert max(kept_counts) == 1
    assert sum(kept_counts) == 6 * 30


def test_cancelling_a_starving_job_does_not_reset_the_cooldown():
    simulation = Simulation("thrifty", host("island0", 4))
    simulation.submit(0, 0.1, math.inf, GREEDY)
    wide_ids = [simulation.submit(0.5, 4, 1, GREEDY, CRITICAL) for _ in range(40)]
    narrow_ids = simulation.submit_stream(1000, 2, 0.1, 1, VICTIM)
    for index, wide_id in enumerate(wide_ids):
        simulation.run_until(85 + 25 * index)
        simulation.placer.withdraw(wide_id)
    waits = simulation.get_waits(narrow_ids)
    assert max(waits) <= 30
    assert sum(wait > 0 for wait in waits) <= 0.3 * len(waits)


def test_owners_longest_overdue_job_gets_its_one_host():
    simulation = Simulation("thrifty", host("far0", 4), host("island0", 4))
    simulation.submit_stream(600, 1, 1, 3, VICTIM)
    wide_id = simulation.submit(5, 4, 1, GREEDY)
    for _ in range(1000):
        simulation.submit(6, 4, 10, GREEDY, origin="far")
    simulation.run_until(600)
    assert simulation.starts[wide_id] <= 75


def test_preview_agrees_with_backfill():
    simulation = Simulation("thrifty", host("island0", 4))
    simulation.submit(0, 1, math.inf, VICTIM)
    simulation.submit(0.5, 4, 1, GREEDY)
    simulation.run_until(70)
    placer, demand = simulation.placer, job(9, arrival=75.5, origin="island", signature=VICTIM)
    blocked, backfilled = (
        preview(placer.state, placer.policy, replace(demand, estimate=estimate), 3, 0.0, False, 75.5)
        for estimate in (0, 1)
    )
    assert blocked.view.sites[0].obstacle.endswith("kept for a starving job, with a timeout in 20 s")
    assert (blocked.site, backfilled.site) == (None, 3)
