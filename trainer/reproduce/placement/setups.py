"""The paper's three fleets, and workloads drawn as its text describes them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgebroker.domain import MILLICORES_PER_CORE, Tier
from edgebroker.topology import Site, Topology
from trainer.workloads import JOB, Rng

Jobs = NDArray[np.void]
Source = Callable[[Rng], Jobs]

EPISODE_JOBS = 50
EDGE_CORES = 16
_REPEATED_STREAM, _UNSEEN_STREAM = 101, 102


def _fleet(cloud: bool, denmark: bool) -> Topology:
    """A site has the same number in each fleet that has it."""
    clouds = ("rotterdam",) if cloud else ()
    edge = Site(tier=Tier.EDGE, hosts=8, cores=EDGE_CORES, links=clouds)
    sites = {
        "ucd": Site(tier=Tier.FAR_EDGE, hosts=3, cores=6, links=("dublin", *clouds)),
        "dcu": Site(tier=Tier.FAR_EDGE, hosts=2, cores=6, links=("dublin", *clouds)),
        "dublin": edge,
    }
    if cloud:
        sites["rotterdam"] = Site(tier=Tier.CLOUD, hosts=16, cores=64)
    if denmark:
        sites["aau"] = Site(tier=Tier.FAR_EDGE, hosts=3, cores=6, links=("copenhagen", *clouds))
        sites["copenhagen"] = edge
    return Topology(sites=sites)


# The agents learn on the first, and are transferred to the others.
FLEETS = {"B": _fleet(True, False), "A": _fleet(False, False), "C": _fleet(True, True)}
HOME = "B"
ORIGINS = {
    name: np.flatnonzero([site.tier is Tier.FAR_EDGE for site in fleet.sites.values()])
    for name, fleet in FLEETS.items()
}


@dataclass(frozen=True)
class Load:
    """`stretch` multiplies the paper's run times. `repeated`: every episode of training plays one trace."""

    name: str
    stretch: int
    repeated: bool

    def draw(self, fleet: str, rng: Rng) -> Jobs:
        jobs = np.zeros(EPISODE_JOBS, JOB)
        rate, duration, deadline, cores, tolerance, origin = rng.integers(
            (1, 3, 0, 1, 0, 0), (5, 6, 6, 21, 3, len(ORIGINS[fleet])), (EPISODE_JOBS, 6)
        ).T
        jobs["arrival"] = np.arange(EPISODE_JOBS).repeat(rate)[:EPISODE_JOBS]
        jobs["duration"], jobs["deadline"] = self.stretch * duration, deadline
        jobs["origin"], jobs["tolerance"] = ORIGINS[fleet][origin], tolerance
        # No host of Env A could run a job wider than an edge host, so it becomes two.
        parts = 1 + (cores > EDGE_CORES)
        jobs["millicores"] = cores // parts * MILLICORES_PER_CORE
        split = jobs.repeat(parts)
        split["millicores"][parts.cumsum() - 1] += cores % parts * MILLICORES_PER_CORE
        return split

    def trace(self, fleet: str) -> Jobs:
        """The one that is repeated. A and B have the same origins, and so share it."""
        return self.draw(fleet, np.random.default_rng([_REPEATED_STREAM, len(ORIGINS[fleet])]))

    def training(self, fleet: str) -> Source:
        trace = self.trace(fleet)
        return lambda rng: trace if self.repeated else self.draw(fleet, rng)

    def unseen(self, fleet: str, count: int) -> list[Jobs]:
        return [self.draw(fleet, np.random.default_rng([_UNSEEN_STREAM, number])) for number in range(count)]


PAPER = Load("paper", stretch=1, repeated=True)
CONTENDED = Load("contended", stretch=2, repeated=False)
LOADS = (PAPER, CONTENDED)
