"""The compiled simulator. A world is one flat record, so many run at once and a copy forks its future."""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent_runtime import engine, fleet, heap
from agent_runtime.lanes import estimate_class
from agent_runtime.placer import Placer
from agent_runtime.policy import Policy
from agent_runtime.run_times import get_owner_digest
from agent_runtime.schema import WINDOW
from agent_runtime.state import (
    BY_MODEL,
    BY_RULE,
    MODEL,
    NONE,
    TOLERANCES,
    Job,
    Lane,
    Node,
    Owner,
    State,
    Turn,
)
from edgebroker.domain import QOS
from trainer.compiling import SOURCE_DIGEST, compiled, inner
from trainer.forward import answer
from trainer.records import record_type, store, used_spans
from trainer.workloads import MAX_JOBS, Workload

# Beside the loss, a little for waiting and for each tier away from the origin, to break ties.
WAIT_COST = 0.015
DISTANCE_COST = 0.004

_SITES, _HOSTS = 64, 1024
CAPACITY = {
    "sites": _SITES,
    "queues": _SITES * TOLERANCES,
    "links": 2 * _SITES * _SITES,
    "flows": 33 * TOLERANCES,
    "hosts": _HOSTS,
    "host_order": _HOSTS,
    "jobs": MAX_JOBS,
    "owners": MAX_JOBS,
    "ends": MAX_JOBS,
    "starts": MAX_JOBS,
    "lanes": 2 * MAX_JOBS,
    "turns": 2 * MAX_JOBS,
}


@dataclass
class World:
    state: State
    wait_unit: float
    ends: list[Node] = field(default_factory=list)
    starts: list[float] = field(default_factory=list)
    first_end: int = NONE
    arrived: int = 0
    changed: int = 0
    deciding: bool = False
    jobs_scored: int = 0


_LAYOUT = record_type(World, CAPACITY)
WORLD = np.dtype(
    [*((name, _LAYOUT[name]) for name in _LAYOUT.names or ()), (f"source_{SOURCE_DIGEST}", np.int64)],
    align=True,
)


@cache
def _blank_world() -> NDArray[np.void]:
    worlds = np.zeros(1, WORLD)
    for name, blank in (("jobs", Job()), ("lanes", Lane()), ("turns", Turn()), ("owners", Owner())):
        store(worlds["state"][name], blank)
    return worlds


def new_world(workload: Workload, policy: int = MODEL) -> NDArray[np.void]:
    """An array of one world, before its first job arrives."""
    placer = Placer(workload.topology, Policy("training"), workload.rails)
    for offer in workload.hosts:
        placer.set_host(offer)
    placer.state.policy, placer.state.reason = policy, BY_MODEL if policy == MODEL else BY_RULE
    jobs = workload.jobs
    patience = float(jobs["deadline"].mean()) or math.inf
    worlds = _blank_world().view(np.uint8).copy().view(WORLD)
    store(worlds, World(placer.state, max(1e-6, min(float(jobs["duration"].mean()), patience))))

    shapes = jobs[["origin", "tolerance", "millicores", "scenario"]].tolist()
    # As in a placer, a rule's lanes are not split by estimate.
    classes = map(estimate_class, (jobs["estimate"] * (policy == MODEL)).tolist())
    numbers: dict[tuple[int, ...], int] = {}
    overdue = [numbers.setdefault(shape, len(numbers)) for shape in shapes]
    timely = [
        numbers.setdefault((*shape, kind), len(numbers)) for shape, kind in zip(shapes, classes, strict=True)
    ]
    stored, lanes = worlds["state"]["jobs"][0, : len(jobs)], worlds["state"]["lanes"][0]
    stored["tie"], stored["lane"] = np.arange(len(jobs)), timely
    stored["arrival"], stored["estimate"] = jobs["arrival"], jobs["estimate"]
    # Owners are numbered in order of arrival, as a placer does.
    owners: dict[int, int] = {}
    digests = map(get_owner_digest, jobs["signature"].tolist())
    stored["owner"] = [owners.setdefault(digest, len(owners)) for digest in digests]
    lanes["overdue_lane"][timely] = overdue
    lanes["layer"][timely] = lanes["layer"][overdue] = jobs["scenario"] * TOLERANCES + jobs["tolerance"]
    for name in ("origin", "tolerance", "millicores"):
        lanes[name][timely] = lanes[name][overdue] = jobs[name]
    return worlds


def spans_in_use(workload: Workload, worlds: NDArray[np.void]) -> NDArray[np.int64]:
    """The ranges of 8-byte words that a fork of a model's world must copy."""
    state, jobs, hosts = worlds["state"][0], len(workload.jobs), len(workload.hosts)
    sites = int(state["site_count"])
    used = {
        "sites": sites,
        "queues": sites * TOLERANCES,
        "links": int(state["sites"]["origins_end"].max()),
        "flows": (1 + len(workload.topology.scenarios)) * TOLERANCES,
        "hosts": hosts,
        "host_order": hosts,
        "jobs": jobs,
        "owners": int(state["jobs"]["owner"].max()) + 1,
        "ends": jobs,
        "starts": jobs,
        "lanes": int(state["jobs"]["lane"].max()) + 1,
        "turns": WINDOW,
        "features": 0,
    }
    return np.array([(start // 8, -(-end // 8)) for start, end in used_spans(WORLD, used)])


@inner
def step(world: World, jobs: Any, changes: Any) -> bool:
    """One step of the engine, or on to the next event. False once every job has started."""
    state = world.state
    if world.deciding:
        world.deciding = engine.advance(state)
        world.jobs_scored += state.asked
        if not world.deciding:
            for position in range(state.placed_count):
                index = state.placed[position]
                world.starts[index] = state.now
                world.ends[index].key = state.now + jobs[index].duration
                world.ends[index].tie = index
                world.first_end = heap.push(world.ends, world.first_end, index)
        return True

    now = engine.next_wake(state)
    if world.arrived < len(jobs):
        now = min(now, jobs[world.arrived].arrival)
    elif not state.waiting:
        return False
    if world.first_end != NONE:
        now = min(now, world.ends[world.first_end].key)
    if world.changed < len(changes):
        now = min(now, changes[world.changed].time)
    if now == math.inf:
        return False

    while world.first_end != NONE and world.ends[world.first_end].key <= now:
        engine.release(state, world.first_end, now)
        world.first_end = heap.remove(world.ends, world.first_end, world.first_end)
    while world.changed < len(changes) and changes[world.changed].time <= now:
        fleet.set_offer(state, changes[world.changed].host, changes[world.changed].millicores, 0)
        world.changed += 1
    while world.arrived < len(jobs) and jobs[world.arrived].arrival <= now:
        state.owner_count = max(state.owner_count, state.jobs[world.arrived].owner + 1)
        engine.arrive(state, world.arrived, state.jobs[world.arrived].lane, jobs[world.arrived].deadline)
        world.arrived += 1
    engine.begin(state, now)
    world.deciding = True
    return True


@inner
def job_loss(world: World, index: int) -> float:
    """A job that still waits counts as late, with the best QoS that it could get."""
    state = world.state
    job = state.jobs[index]
    lane = state.lanes[job.lane]
    if job.host == NONE:
        return 2 - lane.best_qos
    late = 1.0 if world.starts[index] > job.key else 0.0
    return 1 - QOS[lane.tolerance][state.sites[state.hosts[job.host].site].tier] + late


@inner
def job_cost(world: World, index: int) -> float:
    """What training lowers: the job's loss, plus the small costs that break ties."""
    state = world.state
    job = state.jobs[index]
    wait = (state.now if job.host == NONE else world.starts[index]) - job.arrival
    cost = job_loss(world, index) + WAIT_COST * math.log1p(wait / world.wait_unit)
    origin = state.lanes[job.lane].origin
    if job.host != NONE and state.hosts[job.host].site != origin:
        tiers = state.sites[state.hosts[job.host].site].tier - state.sites[origin].tier
        cost += DISTANCE_COST * max(1, tiers)
    return cost


LOSS, COST, WAIT = range(3)


@compiled
def run(worlds: Any, jobs: Any, changes: Any, weights: Any, outcomes: Any, until_asked: bool) -> bool:
    """Plays to the end, or to the first question (True), and fills in each job's LOSS, COST and WAIT."""
    world = worlds[0]
    asked = False
    while not asked and step(world, jobs, changes):
        if world.state.asked:
            asked = until_asked
            if not asked:
                answer(world.state, weights[0])
    for index in range(world.arrived):
        outcomes[index, LOSS] = job_loss(world, index)
        outcomes[index, COST] = job_cost(world, index)
        outcomes[index, WAIT] = world.starts[index] - jobs[index].arrival
    return asked


def play(workload: Workload, weights: NDArray[np.void], policy: int = MODEL) -> NDArray[np.float64]:
    """Each job's LOSS, COST and WAIT."""
    outcomes = np.zeros((len(workload.jobs), 3))
    run(new_world(workload, policy), workload.jobs, workload.changes, weights.copy(), outcomes, False)
    return outcomes
