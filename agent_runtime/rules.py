"""The hand rules: the order in which jobs choose, and the host that each takes."""

from agent_runtime.fleet import freest_host, nearest_site, tightest_host
from agent_runtime.schema import FEEDBACK_BOUNDS
from agent_runtime.state import CLOUD, NEAREST, NONE, RANDOM, THRIFTY, TOLERANCES, Lane, State, Turn
from edgebroker.domain import QOS

ID_BITS = 36
# Longer than any wait or deadline, so that one number can order jobs by criticality, then due time.
CRITICALITY_SECONDS = float(1 << 28)
# Flow control. A layer's pressure is its weight as a fraction of its bound, from -1 to 1.
# It moves the layer's jobs up or down the order in steps, five of which equal one level of criticality.
PRESSURE_STEPS = 20
PRESSURE_STEP_SECONDS = CRITICALITY_SECONDS / 5
# Above this pressure, jobs prefer a near site to a cloud, and wait for one of better QoS until they are due.
NEAR_PRESSURE = 0.03
# By tolerance: below this pressure, jobs prefer a cloud. The more QoS that costs, the lower it is.
CLOUD_PRESSURE = (-0.05, -0.3, -0.6)


def _draw(state: State) -> int:
    state.random = state.random * 48_271 % 2_147_483_647
    return state.random


def rank_by_rule(state: State, turn: Turn) -> None:
    lane = state.lanes[turn.lane]
    job = state.jobs[lane.head]
    if state.policy == THRIFTY:
        turn.key = job.key - state.now - lane.tolerance * CRITICALITY_SECONDS
        turn.tie = (lane.millicores << ID_BITS) + job.tie
    elif state.policy == NEAREST:
        turn.key = job.key
        turn.tie = ((TOLERANCES - lane.tolerance) << ID_BITS) + job.tie
    else:
        turn.key = float(_draw(state))
        turn.tie = job.tie
    weight = state.flows[lane.layer].weight
    if weight:
        steps = int(PRESSURE_STEPS * weight / FEEDBACK_BOUNDS[lane.tolerance])
        # Random keys span 2**31, which is 8 levels of criticality.
        turn.key -= steps * PRESSURE_STEP_SECONDS * (8 if state.policy == RANDOM else 1)


def host_by_rule(state: State, lane: Lane, weight: float) -> int:
    """Return the rule's host, unless the layer's `weight` moves the job to or from a cloud."""
    host = _choose_unweighted_host(state, lane)
    if not weight:
        return host
    pressure = weight / FEEDBACK_BOUNDS[lane.tolerance]
    in_cloud = host != NONE and state.sites[state.hosts[host].site].tier == CLOUD
    if pressure > NEAR_PRESSURE if in_cloud else pressure < CLOUD_PRESSURE[lane.tolerance]:
        origin = state.sites[lane.origin]
        for link in range(origin.reach_start, origin.reach_end):
            site = state.sites[state.links[link]]
            if (site.tier == CLOUD) != in_cloud and tightest_host(state, site, lane) != NONE:
                return tightest_host(state, site, lane)
        loses_qos = QOS[lane.tolerance][CLOUD] < lane.best_qos
        if in_cloud and loses_qos and state.jobs[lane.head].key > state.now:
            return NONE
    return host


def _choose_unweighted_host(state: State, lane: Lane) -> int:
    if state.policy == THRIFTY:
        return thrifty_host(state, lane, 0.0 if state.jobs[lane.head].key <= state.now else lane.best_qos)
    if state.policy == NEAREST:
        site = nearest_site(state, lane)
        return NONE if site == NONE else freest_host(state, state.sites[site], lane)
    return _random_host(state, lane)


def thrifty_host(state: State, lane: Lane, least_qos: float) -> int:
    """The tightest host of the site with the best QoS and, among equals, the farthest."""
    chosen, chosen_merit = NONE, -1.0
    origin = state.sites[lane.origin]
    for link in range(origin.reach_start, origin.reach_end):
        site = state.sites[state.links[link]]
        qos = QOS[lane.tolerance][site.tier]
        merit = 10 * qos + site.tier
        if qos >= least_qos and merit > chosen_merit:
            host = tightest_host(state, site, lane)
            if host != NONE:
                chosen, chosen_merit = host, merit
    return chosen


def _random_host(state: State, lane: Lane) -> int:
    chosen, with_room = NONE, 0
    origin = state.sites[lane.origin]
    for link in range(origin.reach_start, origin.reach_end):
        host = tightest_host(state, state.sites[state.links[link]], lane)
        if host != NONE:
            with_room += 1
            if _draw(state) % with_room == 0:
                chosen = host
    return chosen
