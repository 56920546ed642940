"""Everything that placement remembers.

The broker runs the functions over these objects as plain Python. The trainer lays the same fields out as
one flat record and compiles the same functions. So they hold only numbers and lists, refer to each other by
index, and never allocate: whoever owns the state makes room in its lists.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from agent_runtime.schema import FEATURES, OPTIONS, SCORES, WINDOW
from agent_runtime.types import REASONS, Rails
from edgebroker.domain import Tier, Tolerance
from edgebroker.topology import Topology

NONE = -1
MAX_PLACEMENTS = 1000
TOLERANCES = len(Tolerance)
CLOUD = int(Tier.CLOUD)
OVERDUE = TOLERANCES  # Where `Site.waiting` counts jobs that are already late, whatever their tolerance.

MODEL, NEAREST, THRIFTY, RANDOM = range(4)
BY_MODEL, BY_RULE, BY_FALLBACK, BY_QUIET, BY_DUE, BY_HOLD_LIMIT, BY_STARVING = range(len(REASONS))


@dataclass(slots=True)
class Node:
    """A member of a heap, ordered by `key`, then `tie`."""

    key: float = 0.0
    tie: int = 0
    left: int = NONE
    right: int = NONE
    parent: int = NONE


@dataclass(slots=True)
class Job(Node):
    """`key` is its due time and `tie` its id."""

    lane: int = NONE
    arrival: float = 0.0
    estimate: float = 0.0
    host: int = NONE
    near: bool = False
    expected_end: float = 0.0
    reason: int = BY_MODEL
    owner: int = 0  # Its index in `State.owners`.
    renewable: bool = False
    started: float = 0.0
    drain_epoch: int = 0  # Its host's, when it started.


@dataclass(slots=True)
class Owner:
    """A submitter's use of guard rail 2."""

    digest: int = 0
    drain_count: int = 0
    cooldown_until: float = -math.inf
    claimant: int = NONE  # During the search for starving jobs: the lane of its longest overdue one.


@dataclass(slots=True)
class Lane:
    """Like jobs, by due time. Only the head is put to the policy; holding it holds the rest.

    Under a model, jobs that are already late move to `overdue_lane`, whatever their estimates, so that they
    neither hide jobs that can still be on time nor fill the window. That lane has none of its own.
    """

    origin: int = 0
    tolerance: int = 0
    millicores: int = 0
    memory: int = 0
    needs: frozenset[str] = frozenset()
    layer: int = 0  # Its place in `State.flows`.
    overdue_lane: int = NONE
    count: int = 0
    head: int = NONE
    tail: int = NONE
    since: float = 0.0  # No job in it arrived earlier.
    linked: bool = False
    previous: int = NONE
    next: int = NONE
    seen_round: int = NONE
    kept_site: int = NONE
    last_start: float = -math.inf
    owner: int = NONE  # Of all jobs that joined since it was last empty; NONE if they have several.
    # What the fleet could give it, as of `fleet_version`.
    fleet_version: int = NONE
    best_qos: float = 0.0
    reaches_cloud: bool = False
    home: int = NONE
    overflow: int = NONE


@dataclass(slots=True)
class Queue(Node):
    """The lanes of one origin and tolerance, smallest jobs first. `key` is when its timer rings."""

    first: int = NONE
    timed: bool = False
    blocked: bool = False  # Some lane found no room.
    awake: bool = False
    next_awake: int = NONE


@dataclass(slots=True)
class Turn(Node):
    """A lane's place in the window. The lowest `key` chooses first."""

    lane: int = NONE
    ranked: bool = False
    options: int = 0
    scored_change: int = 0


@dataclass(slots=True)
class Host:
    """An offline host offers nothing."""

    site: int = 0
    offered: int = 0
    reserved: int = 0
    free: int = 0
    offered_memory: int = 0
    reserved_memory: int = 0
    traits: frozenset[str] = frozenset()
    renewable_millicores: int = 0
    # Its current or latest drain; see `drains`. Running jobs with an earlier `drain_epoch` are its blockers.
    drain_epoch: int = 0
    drain_owner: int = 0
    drain_deadline: float = 0.0
    blocker_millicores: int = 0
    blocker_memory: int = 0
    renewable_blocker_millicores: int = 0
    # A drain excludes its owner's jobs for `own_timeout`, and other owners' jobs for `shared_timeout`.
    own_timeout: float = 0.0
    shared_timeout: float = 0.0
    excludes_others: bool = False
    exclusion_start: float = 0.0
    exclusion_deadline: float = 0.0
    # Its latest drain that timed out. Running jobs with an epoch before `timeout_epoch` are its stragglers.
    timeout_epoch: int = 0
    timeout_owner: int = 0
    expired_own_timeout: float = 0.0
    expired_shared_timeout: float = 0.0
    straggler_millicores: int = 0
    straggler_memory: int = 0
    # Among recent stragglers: of any owner, and of owners other than `timeout_owner`.
    longest_run: float = 0.0
    longest_foreign_run: float = 0.0
    last_straggler_end: float = 0.0


@dataclass(slots=True)
class Site:
    tier: int = 0
    # Spans of `State.links`: the sites that it reaches, nearest first, then the origins that reach it.
    reach_start: int = 0
    reach_end: int = 0
    origins_end: int = 0
    # Its span of `State.host_order`.
    hosts_start: int = 0
    hosts_end: int = 0
    offered: int = 0
    free: int = 0
    reserved: int = 0
    largest: int = 0
    kept_host: int = NONE
    kept_lane: int = NONE
    kept_tentatively: bool = False  # Until the end of the search for starving jobs.
    freed: bool = False
    next_freed: int = NONE
    # Scores are taken again once `free` falls to `change_at`.
    change_at: int = 0
    last_change: int = 0
    # Millicores by tolerance, of jobs whose nearest site this is, and of those that overflow to it.
    waiting: list[int] = field(default_factory=lambda: [0] * (TOLERANCES + 1))
    waiting_overflow: list[int] = field(default_factory=lambda: [0] * (TOLERANCES + 1))
    arrived: list[float] = field(default_factory=lambda: [0.0] * TOLERANCES)
    arrived_overflow: list[float] = field(default_factory=lambda: [0.0] * TOLERANCES)
    arrived_lately: float = 0.0
    picky_jobs: float = 0.0  # How many of those arrivals were not tolerant.
    faded_at: float = -math.inf
    watched: float = 0.0
    expected_ends: float = 0.0  # Summed over reserved millicores.


@dataclass(slots=True)
class Flow:
    """A layer's weight, and its jobs' millicores. Those that run count only on near sites."""

    weight: float = 0.0
    arrived: int = 0
    waiting: int = 0
    running: int = 0
    used: float = 0.0  # Millicore-seconds, up to `used_at`.
    used_at: float = 0.0


@dataclass(slots=True)
class State:
    starve_after: float
    hold_limit: float
    start_when_quiet: bool
    grace: float
    sites: list[Site]
    links: list[int]
    queues: list[Queue]
    hosts: list[Host] = field(default_factory=list)
    host_order: list[int] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    lanes: list[Lane] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    # By tolerance: of jobs with no scenario, then of each scenario.
    flows: list[Flow] = field(default_factory=list)
    owners: list[Owner] = field(default_factory=list)
    owner_count: int = 0
    site_count: int = 0
    fleet_version: int = 0
    now: float = -math.inf
    policy: int = THRIFTY
    reason: int = BY_RULE
    random: int = 1

    waiting: int = 0
    waiting_sum: int = 0  # Of the waiting jobs' indexes, which names the job when only one waits.
    busy_lanes: int = 0
    blocked_queues: int = 0
    first_freed: int = NONE
    first_awake: list[int] = field(default_factory=lambda: [NONE] * TOLERANCES)
    last_awake: list[int] = field(default_factory=lambda: [NONE] * TOLERANCES)
    first_timer: int = NONE
    starving_at: float = math.inf
    starving_checked: float = -math.inf
    next_drain_deadline: float = math.inf

    # Running averages, which make the model's inputs free of scale.
    arrivals: int = 0
    mean_millicores: float = 1.0
    mean_deadline: float = 0.0
    estimates: int = 0
    mean_estimate: float = 0.0
    running: int = 0
    run_seconds: float = 0.0
    ends: float = 0.0
    time_unit: float = 1.0

    # The decision in progress.
    round: int = 0
    changes: int = 0
    reranks: int = 0
    unfinished: bool = False
    first_turn: int = NONE
    asked_turn: int = 0
    asked: int = 0
    widest: int = 0
    options: list[int] = field(default_factory=lambda: [NONE] * (WINDOW * OPTIONS))
    scores: list[float] = field(default_factory=lambda: [0.0] * (WINDOW * SCORES))
    features: NDArray[np.float32] = field(
        default_factory=lambda: np.zeros((WINDOW, OPTIONS, FEATURES), np.float32)
    )
    kinds: NDArray[np.int32] = field(default_factory=lambda: np.zeros((WINDOW, OPTIONS), np.int32))
    placed: list[int] = field(default_factory=lambda: [NONE] * MAX_PLACEMENTS)
    placed_count: int = 0


def new_state(topology: Topology, rails: Rails) -> State:
    """A state with the topology's sites, in its order, and no hosts."""
    index = {name: number for number, name in enumerate(topology.sites)}
    reach: dict[str, list[int]] = {}
    origins: dict[str, list[int]] = {name: [] for name in index}
    for origin in index:
        _, *linked = topology.reachable(origin)
        nearest_first = [origin, *sorted(linked, key=lambda name: topology.sites[name].tier)]
        reach[origin] = [index[name] for name in nearest_first]
        for name in nearest_first:
            origins[name].append(index[origin])

    sites: list[Site] = []
    links: list[int] = []
    for name, described in topology.sites.items():
        reach_start = len(links)
        links += reach[name] + origins[name]
        sites.append(Site(int(described.tier), reach_start, reach_start + len(reach[name]), len(links)))
    queues = [Queue(tie=number) for number in range(len(sites) * TOLERANCES)]
    return State(
        rails.starve_after,
        rails.hold_limit,
        rails.start_when_quiet,
        rails.grace,
        sites,
        links,
        queues,
        flows=[Flow() for _ in range((1 + len(topology.scenarios)) * TOLERANCES)],
        site_count=len(sites),
    )
