"""The guard rails hold under any policy, through random arrivals, ends, cancels and changes of hosts."""

import random

import pytest

from edgebroker.domain import QOS
from tests.agent_runtime.support import GIB, TOPOLOGY, Erratic, host, job, placer_with

HOSTS = ("far0", "far1", "edge0", "edge1", "cloud0", "island0")
HOLD_LIMIT = 2.0


class Fleet:
    """Keeps its own books, apart from the placer's."""

    def __init__(self, policy, seed, starve_after):
        self.rng, self.now, self.count = random.Random(seed), 0.0, 0
        self.placer = placer_with(policy, hold_limit=HOLD_LIMIT, starve_after=starve_after)
        self.offers, self.waiting, self.running = {}, {}, {}

    def happen(self):
        rng, draw = self.rng, self.rng.random()
        if draw < 0.45:
            self.count += 1
            self.waiting[self.count] = demand = job(
                self.count,
                rng.choice([0.25, 1, 1, 2, 4, 6]),
                rng.randrange(3),
                self.now,
                rng.choice([0, 1, 4, 20]),
                rng.choice(["far", "far", "edge", "island"]),
                estimate=rng.choice([0, 0, 1, 30]),
                memory=rng.choice([0, 0, GIB]),
                needs=frozenset(rng.choice([(), (), ["gpu"]])),
            )
            self.placer.enqueue(demand)
        elif draw < 0.8 and self.running:
            self.placer.release(self.running.pop(rng.choice(list(self.running))).demand.id, self.now)
        elif draw < 0.87 and self.waiting:
            self.placer.withdraw(self.waiting.pop(rng.choice(list(self.waiting))).id)
        elif rng.random() < 0.15 and (name := rng.choice(HOSTS)) in self.offers and not self.on(name):
            self.placer.remove_host(self.offers.pop(name).name)
        else:
            name, traits = rng.choice(HOSTS), rng.choice([(), ["gpu"]])
            self.offers[name] = host(name, 8, 2 * GIB, traits, rng.random() < 0.85, rng.choice([2, 4, 8, 8]))
            self.placer.set_host(self.offers[name])

    def on(self, name):
        return [placement.demand for placement in self.running.values() if placement.host == name]

    def free(self, offer):
        return max(
            0, offer.offered_millicores * offer.online - sum(d.millicores for d in self.on(offer.name))
        )

    def hosts_for(self, demand, drained=False):
        return [
            offer
            for offer in self.offers.values()
            if offer.online
            and offer.site in TOPOLOGY.reachable(demand.origin)
            and demand.needs <= offer.traits
            and demand.millicores <= (offer.offered_millicores if drained else self.free(offer))
            and demand.memory + sum(d.memory for d in self.on(offer.name) if not drained) <= offer.memory
        ]

    def decide(self):
        for placement in self.placer.decide(self.now):
            demand = self.waiting.pop(placement.demand.id)
            assert self.offers[placement.host] in self.hosts_for(demand)
            self.running[demand.id] = placement
        wake = self.placer.next_wake()
        assert wake is None or wake > self.now
        assert self.placer.waiting == len(self.waiting)
        assert all(self.placer.free_millicores(name) == self.free(o) for name, o in self.offers.items())

    def check_that_nothing_is_held_wrongly(self):
        def qos(demand, offers):
            return max(QOS[demand.tolerance][TOPOLOGY.sites[offer.site].tier] for offer in offers)

        for demand in self.waiting.values():
            if not (with_room := self.hosts_for(demand)):
                continue
            assert self.now < demand.arrival + demand.deadline
            assert self.placer.next_wake() <= demand.arrival + demand.deadline
            if qos(demand, with_room) == qos(demand, self.hosts_for(demand, drained=True)):
                assert self.now < self.placer.next_wake() <= demand.arrival + HOLD_LIMIT
            assert len(self.waiting) > 1 or not all(map(self.is_quiet, TOPOLOGY.reachable(demand.origin)))

    def is_quiet(self, site):
        offers = [offer for offer in self.offers.values() if offer.site == site and offer.online]
        return sum(map(self.free, offers)) >= 0.75 * sum(offer.offered_millicores for offer in offers)


def make_policy(name):
    return {"erratic": Erratic(), "holder": Erratic(hold=100)}.get(name, name)


POLICIES = ["erratic", "holder", "default", "thrifty", "nearest", "random"]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seed", range(6))
def test_only_eligible_hosts_and_no_job_held_past_its_limits(policy, seed):
    fleet = Fleet(make_policy(policy), seed, starve_after=1e9)
    for _ in range(300):
        for _ in range(fleet.rng.randrange(4)):
            fleet.happen()
        fleet.decide()
        fleet.check_that_nothing_is_held_wrongly()
        fleet.now += fleet.rng.choice([0, 0.1, 0.7])
    assert fleet.placer.fallbacks == 0


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seed", range(6))
def test_with_hosts_kept_every_job_that_can_fit_starts_in_the_end(policy, seed):
    fleet = Fleet(make_policy(policy), seed, starve_after=3)
    for _ in range(400):
        fleet.happen()
        fleet.decide()
        fleet.now += fleet.rng.choice([0, 0.1, 0.7])
    while fleet.running or fleet.placer.next_wake() is not None:
        if fleet.running:
            fleet.placer.release(fleet.running.popitem()[0], fleet.now)
        else:
            fleet.now = max(fleet.now, fleet.placer.next_wake())
        fleet.decide()
    assert not any(fleet.hosts_for(demand, drained=True) for demand in fleet.waiting.values())


@pytest.mark.parametrize("policy", POLICIES)
def test_a_wide_job_does_not_starve_behind_a_stream_of_narrow_ones(policy):
    placer = placer_with(make_policy(policy), host("island0", 4), starve_after=10)
    ends = {}
    for now in range(40):
        for number in [number for number, end in ends.items() if end == now]:
            placer.release(number, now)
        placer.enqueue(job(now, 4 if now == 5 else 1, arrival=now, deadline=0, origin="island"))
        ends |= {placement.demand.id: now + 3 for placement in placer.decide(now)}
    assert ends[5] - 3 <= 5 + 10 + 3


@pytest.mark.parametrize(("backlog", "started"), [(10, []), (300, [0])])
def test_behind_a_backlog_a_critical_job_is_not_held(backlog, started):
    placer = placer_with(Erratic(hold=100), start_when_quiet=False)
    placer.set_host(host("far0", 4))
    for number in range(1, backlog + 1):
        placer.enqueue(job(number, 2, 0, 0.0, 5, "far"))
    placer.enqueue(job(0, 1, 2, 0.0, 5, "far"))
    assert [placement.demand.id for placement in placer.decide(0.0)] == started
