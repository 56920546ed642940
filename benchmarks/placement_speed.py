"""What a decision costs, on one thread: python -m benchmarks.placement_speed [--log LCG.swf.gz]"""

import argparse
import random
import statistics
import time
from collections import Counter, deque
from pathlib import Path

from agent_runtime.placer import Placer
from agent_runtime.policy import Policy, load_policy, model_path
from agent_runtime.types import Demand
from edgebroker.domain import Tier
from edgebroker.swf import load_swf
from edgebroker.topology import Site, Topology
from trainer.simulator import described_hosts, simulate

ENV_C = Topology(
    sites={
        "cloud": Site(tier=Tier.CLOUD, hosts=16, cores=64),
        "edge1": Site(tier=Tier.EDGE, hosts=8, cores=16),
        "edge2": Site(tier=Tier.EDGE, hosts=8, cores=16),
        "far1": Site(tier=Tier.FAR_EDGE, hosts=3, cores=6, links=("edge1", "cloud")),
        "far2": Site(tier=Tier.FAR_EDGE, hosts=2, cores=6, links=("edge1", "cloud")),
        "far3": Site(tier=Tier.FAR_EDGE, hosts=3, cores=6, links=("edge2", "cloud")),
    }
)


def three_sites(hosts: int, cores: int) -> Topology:
    return Topology(
        sites={
            "cloud": Site(tier=Tier.CLOUD, hosts=hosts, cores=cores),
            "edge": Site(tier=Tier.EDGE, hosts=hosts, cores=cores),
            "far": Site(tier=Tier.FAR_EDGE, hosts=hosts, cores=cores, links=("edge", "cloud")),
        }
    )


def new_placer(topology: Topology, policy: Policy) -> Placer:
    placer = Placer(topology, policy)
    for offer in described_hosts(topology):
        placer.set_host(offer)
    return placer


def decision(policy: Policy, waiting: int) -> str:
    """One whole `decide`, which the quiet rail cannot take over: a third of the cloud is in use."""
    rng, placer = random.Random(0), new_placer(ENV_C, policy)
    for number in range(6):
        placer.occupy(Demand(10**9 + number, "far1", 60_000, 0, 0, 0), f"cloud/{number}", 0)
    seconds, placed = [], 0
    for now in range(0, 1200, 4):
        for number in range(waiting):
            origin, size = f"far{rng.randint(1, 3)}", 1000 * rng.randint(1, 16)
            placer.enqueue(Demand(number, origin, size, rng.randrange(3), now, rng.randint(0, 5)))
        started = time.perf_counter()
        placements = placer.decide(now)
        seconds.append(time.perf_counter() - started)
        running = {placement.demand.id for placement in placements}
        placed += len(running)
        for number in range(waiting):
            placer.release(number, now + 4) if number in running else placer.withdraw(number)
    return f"{1e3 * statistics.median(seconds):.3f} ms, starting {placed / len(seconds):.1f} jobs"


def backlog(policy: Policy, topology: Topology, waiting: int, sizes: list[int], batch: int) -> str:
    """Holds the backlog steady: `batch` jobs end and as many arrive between decisions."""
    rng, placer = random.Random(0), new_placer(topology, policy)
    total = 40_000
    kinds = [(rng.choice(sizes), rng.randrange(3)) for _ in range(waiting + 2 * total)]
    demands = deque(Demand(number, "far", size, kind, 0, 5) for number, (size, kind) in enumerate(kinds))
    for _ in range(waiting):
        placer.enqueue(demands.popleft())
    running: deque[int] = deque()
    while placements := placer.decide(0):
        running.extend(placement.demand.id for placement in placements)
    reasons: Counter[str] = Counter()
    now, started = 0.0, time.perf_counter()
    while reasons.total() < total:
        now += batch / 15_000
        for _ in range(min(batch, len(running))):
            placer.release(running.popleft(), now)
            demand = demands.popleft()
            demand.arrival = now
            placer.enqueue(demand)
        placements = placer.decide(now)
        running.extend([placement.demand.id for placement in placements])
        reasons.update([placement.reason for placement in placements])
    each = (time.perf_counter() - started) / reasons.total()
    return f"{1e6 * each:.1f} µs a job, {reasons['model'] / reasons.total():.1%} by the model"


def nothing_to_place(policy: Policy) -> str:
    placer = new_placer(three_sites(1, 2), policy)
    for number in range(10_000):
        placer.enqueue(Demand(number, "far", 1000, number % 3, 0, 0))
    placer.decide(0)
    started = time.perf_counter()
    for _ in range(10_000):
        placer.decide(0)
    return f"{100 * (time.perf_counter() - started):.1f} µs"


def main(policy: str, log: Path | None) -> None:
    loaded = load_policy(policy)
    if model_path(policy).exists():
        print(f"model size: {model_path(policy).stat().st_size / 1000:.0f} kB")
    print("decision, 1 job:", decision(loaded, 1))
    print("decision, 50 jobs:", decision(loaded, 50))
    print("decision, nothing fits:", nothing_to_place(loaded))
    print("burst of like small jobs:", backlog(loaded, three_sites(1, 2), 30_000, [4], 300))
    print("burst of mixed small jobs:", backlog(loaded, three_sites(1, 2), 30_000, [2, 5, 10], 300))
    for hosts, waiting in ((34, 10_000), (334, 100_000)):
        cost = backlog(loaded, three_sites(hosts, 8), waiting, [1000, 2000, 4000], 20)
        print(f"{3 * hosts:,} hosts, {waiting:,} waiting: {cost}")
    if log:
        started = time.perf_counter()
        score = simulate(ENV_C, load_swf(log, ENV_C), loaded).score()
        print(f"{log.name}, {score.jobs:,} jobs: {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", default="default")
    parser.add_argument("--log", type=Path, help="an SWF log to simulate")
    main(**vars(parser.parse_args()))
