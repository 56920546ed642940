"""Random fleets and workloads, for training and validation."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from agent_runtime.types import HostOffer, Rails
from edgebroker.domain import DEFAULT_DEADLINE, MILLICORES_PER_CORE, Tier, Tolerance
from edgebroker.topology import Site, Topology
from edgebroker.trace import TraceJob
from trainer.simulator import SIMULATED_RAILS

MAX_SITES = 50
MAX_JOBS = 2048

# Origins and hosts are indexes into the topology's sites and the workload's hosts. No estimate is 0.
# Scenarios count from 1, in the topology's order. No signature is 0.
JOB = np.dtype(
    [(name, np.float64) for name in ("arrival", "duration", "deadline", "estimate")]
    + [(name, np.int64) for name in ("origin", "tolerance", "millicores", "scenario", "signature")]
)
CHANGE = np.dtype([("time", np.float64), ("host", np.int64), ("millicores", np.int64)])
Rng = np.random.Generator


@dataclass(frozen=True)
class Workload:
    """`jobs` and `changes` (of what a host offers) are in order of time."""

    topology: Topology
    hosts: list[HostOffer]
    jobs: NDArray[np.void]
    changes: NDArray[np.void] = field(default_factory=lambda: np.zeros(0, CHANGE))
    rails: Rails = SIMULATED_RAILS

    def trace(self) -> list[TraceJob]:
        names, scenarios = list(self.topology.sites), ["", *self.topology.scenarios]
        return [
            TraceJob(
                str(number),
                arrival,
                duration,
                millicores / MILLICORES_PER_CORE,
                names[origin],
                Tolerance(tolerance),
                deadline,
                estimate or None,
                scenarios[scenario],
                signature,
            )
            for number, (
                arrival,
                duration,
                deadline,
                estimate,
                origin,
                tolerance,
                millicores,
                scenario,
                signature,
            ) in enumerate(self.jobs.tolist())
        ]


def random_workload(rng: Rng, sites: int | None = None, jobs: int | None = None) -> Workload:
    """With `sites`, a fleet of just that many, all of it as its topology describes it."""
    topology = random_topology(rng, sites) if sites else _random_shape(rng)
    hosts = _hosts(rng, topology, unequal=not sites and rng.random() < 0.25)
    table = _jobs(
        rng, topology, hosts, jobs or min(MAX_JOBS, int(rng.integers(80, 240)) * len(topology.sites))
    )
    if sites or rng.random() < 0.85:
        return Workload(topology, hosts, table)
    return Workload(topology, hosts, table, _comings_and_goings(rng, hosts, float(table["arrival"][-1])))


def _log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _random_shape(rng: Rng) -> Topology:
    """Mostly small fleets: they teach the same lessons for less work."""
    draw = rng.random()
    if draw < 0.04:
        tier = Tier(rng.choice(3, p=[0.7, 0.2, 0.1]))
        alone = Site(tier=tier, hosts=int(rng.integers(1, 4)), cores=int(rng.choice([2, 4, 8, 16])))
        return Topology(sites={"only": alone})
    most = 5 if draw < 0.8 else 10 if draw < 0.98 else MAX_SITES
    return random_topology(rng, int(rng.integers(2 if rng.random() < 0.3 else 3, most + 1)))


def random_topology(rng: Rng, count: int) -> Topology:
    """Groups of far-edge sites around an edge site, often under one cloud, sometimes with extra links."""
    sites: dict[str, Site] = {}
    clouds: tuple[str, ...] = ()
    if rng.random() < (0.7 if count > 2 else 0.4):
        clouds = ("cloud",)
        hosts = 16 if rng.random() < 0.9 else int(rng.integers(1, 4))
        sites["cloud"] = Site(tier=Tier.CLOUD, hosts=hosts * (1 + count // 8), cores=64)
    meshed = rng.random() < 0.15
    edges: list[str] = []
    while len(sites) < count:
        group: list[str] = []
        if count - len(sites) > 1:
            edges.append(f"edge{len(sites)}")
            cores = int(rng.choice([8, 12, 16, 16, 16, 24, 32]))
            sites[edges[-1]] = Site(tier=Tier.EDGE, hosts=int(rng.integers(1, 9)), cores=cores, links=clouds)
        for _ in range(min(count - len(sites), int(rng.integers(1, 5)))):
            links = (*edges[-3:][::-1], *group) if meshed else tuple(edges[-1:])
            group.append(f"far{len(sites)}")
            sites[group[-1]] = Site(
                tier=Tier.FAR_EDGE,
                hosts=int(rng.integers(1, 5)),
                cores=int(rng.choice([2, 4, 4, 6, 6, 6, 8, 8, 12, 16])),
                links=(*links, *clouds),
            )
    return Topology(sites=sites)


def _hosts(rng: Rng, topology: Topology, unequal: bool) -> list[HostOffer]:
    hosts = []
    for name, site in topology.sites.items():
        for number in range(site.hosts):
            cores = round(site.cores * (rng.choice([0.5, 1, 1, 2]) if unequal else 1))
            size = cores * MILLICORES_PER_CORE
            hosts.append(HostOffer(f"{name}/{number}", name, size, size, 0, 0))
    return hosts


def _comings_and_goings(rng: Rng, hosts: list[HostOffer], span: float) -> NDArray[np.void]:
    """Hosts sleep, or lose half their cores to their owners, and always come back."""
    changes = []
    for index in rng.permutation(len(hosts))[: min(100, 1 + len(hosts) // 3)]:
        size, leaves = hosts[index].millicores, rng.uniform(0, span)
        changes.append((leaves, index, size // 2 * int(rng.integers(2))))
        changes.append((leaves + rng.uniform(0.05, 0.4) * span + 1e-6, index, size))
    return np.array(sorted(changes), CHANGE)


def _jobs(rng: Rng, topology: Topology, hosts: list[HostOffer], count: int) -> NDArray[np.void]:
    tiers = np.array([site.tier for site in topology.sites.values()])
    largest = dict.fromkeys(topology.sites, 0)
    for host in hosts:
        largest[host.site] = max(largest[host.site], host.millicores)
    fits = np.array([max(largest[name] for name in topology.reachable(origin)) for origin in largest])

    jobs = np.zeros(count, JOB)
    elsewhere = 0.3 if rng.random() < 0.1 else 1e-9
    appeal = np.where(tiers == Tier.FAR_EDGE, 1, elsewhere) * rng.gamma(rng.choice([2, 20]), size=len(tiers))
    jobs["origin"] = rng.choice(len(tiers), count, p=appeal / appeal.sum())
    jobs["tolerance"] = rng.choice(3, count, p=rng.dirichlet(np.full(3, rng.choice([0.5, 4, 4, 20, 20]))))
    jobs["millicores"] = np.minimum(_sizes(rng, count), fits[jobs["origin"]])

    usual = rng.random() < 0.85
    run_time = _log_uniform(rng, 2, 15) if usual else _log_uniform(rng, 0.05, 3000)
    jobs["duration"] = run_time * _spread(rng, count)
    longest = DEFAULT_DEADLINE if rng.random() < 0.7 else run_time * _log_uniform(rng, 0.1, 4)
    jobs["deadline"] = longest if rng.random() < 0.1 else rng.uniform(0, longest, count)

    near = sum(host.millicores for host in hosts if topology.sites[host.site].tier is not Tier.CLOUD)
    has_cloud = bool((tiers == Tier.CLOUD).any())
    load = _log_uniform(rng, 0.6, 2.4) if has_cloud else _log_uniform(rng, 0.5, 1.4)
    if rng.random() < 0.15:
        load = _log_uniform(rng, 0.05, 0.6)
    work = float(jobs["millicores"] @ jobs["duration"])
    jobs["arrival"] = _arrivals(rng, count, work / (load * (near or hosts[0].millicores)), run_time)

    if usual and rng.random() < 0.5:
        # Devices on a timer: many jobs arrive, fall due and end at the same instant.
        jobs["arrival"] = np.floor(jobs["arrival"])
        jobs["duration"] = np.ceil(jobs["duration"])
        jobs["deadline"] = np.floor(jobs["deadline"] * (longest + 0.999) / longest)
    jobs["estimate"] = _estimates(rng, jobs["duration"])
    return jobs


def _sizes(rng: Rng, count: int) -> NDArray[np.float64]:
    most = int(rng.choice([4, 8, 12, 16, 16, 20]))
    style = rng.random()
    if style < 0.3:
        cores = rng.integers(1, most + 1, count).astype(float)
    elif style < 0.65:
        cores = np.minimum(rng.geometric(1 / rng.uniform(2, 7), count), most).astype(float)
    elif style < 0.88:
        cores = 2.0 ** rng.choice(5, count, p=rng.dirichlet([3, 3, 3, 2, 1.5]))
    elif style < 0.94:
        cores = np.full(count, rng.choice([1.0, 1.0, 2.0]))
    else:
        cores = _log_uniform(rng, 0.002, 0.5) * rng.choice([1.0, 2.0, 5.0][: rng.integers(1, 4)], count)
    return np.asarray(np.round(cores * MILLICORES_PER_CORE), np.float64)


def _spread(rng: Rng, count: int) -> NDArray[np.float64]:
    """Run times with a mean near 1, from nearly equal to heavy-tailed."""
    if rng.random() < 0.4:
        width = rng.uniform(0.2, 0.9)
        return rng.uniform(1 - width, 1 + width, count)
    sigma = rng.uniform(0.4, 1.4)
    return np.minimum(rng.lognormal(-(sigma**2) / 2, sigma, count), 20)


def _arrivals(rng: Rng, count: int, span: float, run_time: float) -> NDArray[np.float64]:
    """Steady, or in spells of different rates."""
    spells = int(np.clip(span / (run_time * _log_uniform(rng, 0.2, 4)), 1, 1000))
    rates = rng.gamma(rng.choice([0.5, 2, 5, 1000, 1000]), size=spells) + 1e-9
    spell = rng.choice(spells, count, p=rates / rates.sum())
    return np.sort(spell + rng.random(count)) * span / spells


def _estimates(rng: Rng, durations: NDArray[np.float64]) -> NDArray[np.float64]:
    style = rng.random()
    if style < 0.5:
        return np.zeros(len(durations))
    if style < 0.8:
        return durations
    bias, error = rng.normal(0, 0.5), rng.uniform(0.1, 1.0)
    guesses = (durations if style < 0.96 else rng.permutation(durations)) * rng.lognormal(
        bias, error, len(durations)
    )
    return np.where(rng.random(len(durations)) < rng.choice([0.5, 1, 1]), guesses, 0.0)
