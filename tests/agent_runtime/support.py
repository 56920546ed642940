import numpy as np

from agent_runtime.placer import Placer
from agent_runtime.policy import Policy, load_policy
from agent_runtime.schema import FIRST_SITE, HOLD
from agent_runtime.types import Demand, HostOffer, Rails
from edgebroker.topology import parse_topology

TOLERANT, MODERATE, CRITICAL = range(3)
GIB = 1 << 30
TOPOLOGY = parse_topology(
    {
        "sites": {
            "cloud": {"tier": "cloud"},
            "edge": {"tier": "edge", "links": ["cloud"]},
            "far": {"tier": "far-edge", "links": ["cloud", "edge"]},
            "island": {"tier": "far-edge"},
        }
    },
    "test",
)


class Erratic(Policy):
    """A model whose scores are noise, with `hold` added to the score for holding."""

    def __init__(self, hold=0.0):
        super().__init__("erratic")
        self.rng, self.hold, self.questions = np.random.default_rng(0), hold, 0

    def score(self, features, kinds):
        assert np.isfinite(features).all()
        self.questions += 1
        scores = self.rng.normal(size=(len(kinds), FIRST_SITE + kinds.shape[1]))
        scores[:, HOLD] += self.hold
        return scores.tolist()


def host(name, cores, memory=GIB, traits=(), online=True, offered=None):
    offered = cores if offered is None else offered
    site = name.rstrip("0123456789")
    return HostOffer(name, site, cores * 1000, offered * 1000, memory, memory, frozenset(traits), online)


def job(number, cores=1, tolerance=MODERATE, arrival=0.0, deadline=5.0, origin="far", **more):
    return Demand(number, origin, round(cores * 1000), tolerance, arrival, deadline, **more)


def placer_with(policy, *hosts, topology=TOPOLOGY, **rails):
    placer = Placer(topology, load_policy(policy) if isinstance(policy, str) else policy, Rails(**rails))
    for offer in hosts:
        placer.set_host(offer)
    return placer


def decide(placer, now, *arrivals):
    for demand in arrivals:
        placer.enqueue(demand)
    return {placement.demand.id: (placement.host, placement.reason) for placement in placer.decide(now)}
