"""The face of placement: names and ids outside, the engine's indexes inside."""

import math
from collections.abc import Callable
from functools import lru_cache

from agent_runtime import engine, fleet, lanes, trends
from agent_runtime.flow import FlowControl, Layer
from agent_runtime.policy import Policy
from agent_runtime.run_times import get_owner_digest
from agent_runtime.schema import SCORES
from agent_runtime.state import BY_MODEL, BY_RULE, MODEL, NONE, Host, Job, Lane, Owner, Turn, new_state
from agent_runtime.types import REASONS, Demand, HostOffer, Placement, Rails
from edgebroker.domain import MILLICORES_PER_CORE, QOS
from edgebroker.topology import Topology
from edgebroker.units import format_size

# origin, tolerance, millicores, memory, needs, scenario, class of estimate
LaneKey = tuple[str, int, int, int, frozenset[str], str, int]


class Placer:
    """Reads no clock for its decisions and does no I/O. `now` never goes back."""

    def __init__(self, topology: Topology, policy: Policy, rails: Rails = Rails()) -> None:  # noqa: B008
        self.policy = policy
        self.fallbacks = 0
        self.state = new_state(topology, rails)
        self.state.random = 1 + policy.seed * 1_000_003 % 2_147_483_646
        self._topology = topology
        self._flow = FlowControl(topology, self.state)
        self._site_index = {name: index for index, name in enumerate(topology.sites)}
        self._host_index: dict[str, int] = {}
        self._offers: dict[int, HostOffer] = {}
        self._spare_hosts: list[int] = []
        self._admitted: dict[int, tuple[int, int]] = {}  # By id: the job's index and its first lane.
        self._demands: dict[int, Demand] = {}
        self._spare_jobs: list[int] = []
        # A lane lives for as long as a job that waits or runs, or another lane, refers to it.
        self._lane_index: dict[LaneKey, int] = {}
        self._lane_keys: dict[int, LaneKey] = {}
        self._lane_users: dict[int, int] = {}
        self._spare_lanes: list[int] = []
        self._owner_index: dict[int, int] = {}  # By the owner's 16-bit digest, which bounds its size.
        self._refusal = lru_cache(maxsize=4096)(self._find_refusal)

    @property
    def waiting(self) -> int:
        return self.state.waiting

    @property
    def has_flow_control(self) -> bool:
        return self.policy.actors is not None or self._topology.has_preferences

    def set_host(self, offer: HostOffer) -> None:
        """Adds or updates a host, and keeps its reservations."""
        state = self.state
        index = self._host_index.get(offer.name)
        site = self._site_index[offer.site]
        if index is None:
            if not self._spare_hosts:
                self._spare_hosts.append(len(state.hosts))
                state.hosts.append(Host())
            index = self._host_index[offer.name] = self._spare_hosts.pop()
            fleet.add_host(state, index, site)
        elif state.hosts[index].site != site:
            fleet.move_host(state, index, site)
        old = self._offers.get(index)
        if old == offer and old is not offer:
            return
        if old is None or old is offer or _size(old) != _size(offer):
            self._refusal.cache_clear()
        self._offers[index] = offer
        state.hosts[index].traits = offer.traits
        millicores = max(0, offer.offered_millicores) if offer.online else 0
        fleet.set_offer(state, index, millicores, max(0, offer.offered_memory))

    def remove_host(self, name: str) -> None:
        """Only for a host on which nothing runs."""
        index = self._host_index.pop(name, None)
        if index is not None:
            fleet.drop_host(self.state, index)
            self.state.hosts[index] = Host()
            del self._offers[index]
            self._spare_hosts.append(index)
            self._refusal.cache_clear()

    def refusal(self, demand: Demand) -> str | None:
        """Why no known host could ever fit the job. None if one could, or if none is reachable yet."""
        return self._refusal(demand.origin, demand.millicores, demand.memory, demand.needs)

    def _find_refusal(self, origin: str, millicores: int, memory: int, needs: frozenset[str]) -> str | None:
        reachable = set(self._topology.reachable(origin))
        offers = [offer for offer in self._offers.values() if offer.site in reachable]
        if not offers:
            return None
        problem = f"no host that {origin} can reach"
        able = [offer for offer in offers if needs <= offer.traits]
        if not able:
            missing = needs.difference(*(offer.traits for offer in offers)) or needs
            return f"{problem} offers {', '.join(map(repr, sorted(missing)))}; drop that, or add such a host"
        wide = [offer for offer in able if offer.millicores >= millicores]
        if not wide:
            largest = max(offer.millicores for offer in able) / MILLICORES_PER_CORE
            return f"{problem} has {millicores / MILLICORES_PER_CORE:g} cores; ask for at most {largest:g}"
        most_memory = max(offer.memory for offer in wide)
        if most_memory < memory:
            return (
                f"{problem} has {format_size(memory)} of memory with those cores; "
                f"ask for at most {format_size(most_memory)}"
            )
        return None

    def enqueue(self, demand: Demand) -> None:
        index = self._admit(demand)
        engine.arrive(self.state, index, self.state.jobs[index].lane, demand.deadline)

    def withdraw(self, job_id: int) -> None:
        engine.withdraw(self.state, self._admitted[job_id][0])
        self._forget(job_id)

    def occupy(self, demand: Demand, host: str, started: float) -> None:
        """Recovers a job that is already running."""
        trends.pass_time(self.state, started)
        engine.occupy(self.state, self._admit(demand), self._host_index[host], started)

    def release(self, job_id: int, now: float) -> None:
        engine.release(self.state, self._admitted[job_id][0], now)
        self._forget(job_id)

    def decide(self, now: float, after_step: Callable[[], None] | None = None) -> list[Placement]:
        """Reserves what it returns. If it stops at its limit, `next_wake()` is `now`."""
        state = self.state
        self._flow.follow(self.policy.actors)
        state.policy = self.policy.kind
        state.reason = BY_MODEL if state.policy == MODEL else BY_RULE
        engine.begin(state, now)
        while engine.advance(state):
            if after_step is not None:
                after_step()
            if state.asked:
                self._answer()
        placements = []
        for index in state.placed[: state.placed_count]:
            job, demand = state.jobs[index], self._demands[index]
            offer = self._offers[job.host]
            qos = QOS[demand.tolerance][state.sites[state.hosts[job.host].site].tier]
            placements.append(Placement(demand, offer.name, offer.site, qos, REASONS[job.reason]))
        return placements

    def _answer(self) -> None:
        state = self.state
        rows = self.policy.answer(state, state.asked_turn, state.asked, state.widest)
        if rows is None:
            self.fallbacks += 1
            engine.fall_back(state)
            return
        for turn, row in enumerate(rows, state.asked_turn):
            state.scores[turn * SCORES : turn * SCORES + len(row)] = row

    def steer(self, now: float) -> None:
        """Measures the layers' shares, and sets their weights. Once a second."""
        self._flow.follow(self.policy.actors)
        self._flow.steer(now)

    def flow_weight(self, scenario: str, tolerance: int) -> float:
        self._flow.follow(self.policy.actors)
        return self.state.flows[self._flow.layer(scenario, tolerance)].weight

    def layers(self) -> list[Layer]:
        self._flow.follow(self.policy.actors)
        return self._flow.layers()

    def next_wake(self) -> float | None:
        """When `decide` must be called again if nothing else happens."""
        when = engine.next_wake(self.state)
        return None if when == math.inf else when

    def free_millicores(self, host: str) -> int:
        return self.state.hosts[self._host_index[host]].free

    def site_free_millicores(self) -> list[int]:
        return [site.free for site in self.state.sites]

    def _admit(self, demand: Demand) -> int:
        policy = self.policy
        estimate = policy.run_times.of(demand) if policy.run_times else demand.estimate
        lane = self._use_lane(
            (
                demand.origin,
                demand.tolerance,
                demand.millicores,
                demand.memory,
                demand.needs,
                demand.scenario,
                # Rules do not read estimates, and fewer lanes are less work.
                lanes.estimate_class(estimate if policy.kind == MODEL else 0.0),
            )
        )
        jobs = self.state.jobs
        if self._spare_jobs:
            index = self._spare_jobs.pop()
        else:
            index = len(jobs)
            jobs.append(Job())
        job = jobs[index]
        job.tie, job.lane, job.arrival, job.estimate = demand.id, lane, demand.arrival, estimate
        job.owner, job.renewable = self._get_owner_index(demand.signature), demand.renewable
        self._admitted[demand.id] = index, lane
        self._demands[index] = demand
        return index

    def _get_owner_index(self, signature: int) -> int:
        digest = get_owner_digest(signature)
        index = self._owner_index.get(digest)
        if index is None:
            index = self._owner_index[digest] = self.state.owner_count
            self.state.owners.append(Owner(digest))
            self.state.owner_count += 1
        return index

    def _forget(self, job_id: int) -> None:
        index, lane = self._admitted.pop(job_id)
        del self._demands[index]
        self._spare_jobs.append(index)
        self._drop_lane(lane)

    def _use_lane(self, key: LaneKey) -> int:
        index = self._lane_index.get(key)
        if index is None:
            origin, tolerance, millicores, memory, needs, scenario, estimate_class = key
            lane = Lane(self._site_index[origin], int(tolerance), millicores, memory, needs)
            lane.layer = self._flow.layer(scenario, lane.tolerance)
            if estimate_class != lanes.ANY_ESTIMATE:
                lane.overdue_lane = self._use_lane((*key[:-1], lanes.ANY_ESTIMATE))
            if self._spare_lanes:
                index = self._spare_lanes.pop()
                self.state.lanes[index] = lane
            else:
                index = len(self.state.lanes)
                self.state.lanes.append(lane)
                self.state.turns.append(Turn())
            self._lane_index[key], self._lane_keys[index], self._lane_users[index] = index, key, 0
        self._lane_users[index] += 1
        return index

    def _drop_lane(self, index: int) -> None:
        self._lane_users[index] -= 1
        if not self._lane_users[index]:
            del self._lane_index[self._lane_keys.pop(index)]
            self._spare_lanes.append(index)
            if self.state.lanes[index].overdue_lane != NONE:
                self._drop_lane(self.state.lanes[index].overdue_lane)


def _size(offer: HostOffer) -> tuple[str, int, int, frozenset[str]]:
    return offer.site, offer.millicores, offer.memory, offer.traits
