"""The guard rails, which hold whatever a policy says. The first, eligibility, is the filter in `fleet`."""

import math

from agent_runtime import drains
from agent_runtime.fleet import host_to_drain, mark_freed, nearest_site, stop_keeping, tightest_host
from agent_runtime.rules import thrifty_host
from agent_runtime.state import NONE, TOLERANCES, Lane, Site, State
from edgebroker.domain import QOS, Tolerance

QUIET_SHARE = 0.25
# With more lanes than this, the search for starving jobs runs at most 60 times per `starve_after`.
MANY_LANES = 64
CRITICAL = int(Tolerance.CRITICAL)
# Behind so many jobs a model expects no end to the crowd, and would hold a critical job until it is due.
BACKLOG_JOBS = 200


def is_due(state: State, lane: Lane) -> bool:
    return state.jobs[lane.head].key <= state.now


def hold_ends(state: State, lane: Lane) -> float:
    return lane.since + state.hold_limit


def host_past_hold_limit(state: State, lane: Lane) -> int:
    """A host of the best QoS, if the lane may no longer be held while one has room."""
    urgent = lane.tolerance == CRITICAL and state.waiting > BACKLOG_JOBS
    return thrifty_host(state, lane, lane.best_qos) if urgent or state.now >= hold_ends(state, lane) else NONE


def host_when_quiet(state: State, lane: Lane) -> int:
    """For the only waiting job."""
    origin = state.sites[lane.origin]
    for link in range(origin.reach_start, origin.reach_end):
        site = state.sites[state.links[link]]
        if site.offered - site.free > QUIET_SHARE * site.offered:
            return NONE
    nearest = nearest_site(state, lane)
    return NONE if nearest == NONE else tightest_host(state, state.sites[nearest], lane)


def next_starving_check(state: State) -> float:
    if state.busy_lanes > MANY_LANES and state.starve_after < math.inf:
        return max(state.starving_at, state.starving_checked + state.starve_after / 60)
    return state.starving_at


def get_starving_time(state: State, lane: Lane) -> float:
    """Return when the head of `lane` starts to starve.

    A lane with a negative weight does not starve while its jobs keep starting. Otherwise a long backlog
    would be served in order of arrival, whatever the scenarios' shares.
    """
    due = state.jobs[lane.head].key
    return (max(due, lane.last_start) if state.flows[lane.layer].weight < 0 else due) + state.starve_after


def expire_drains(state: State) -> None:
    state.next_drain_deadline = math.inf
    for index in range(state.site_count):
        site = state.sites[index]
        if site.kept_host == NONE:
            continue
        host = state.hosts[site.kept_host]
        if state.now >= host.drain_deadline:
            stop_keeping(state, state.lanes[site.kept_lane])
            drains.record_timeout(host)
            continue
        if host.excludes_others and state.now >= host.exclusion_deadline:
            drains.admit_other_owners(state, host)
            mark_freed(state, index)
            state.starving_at = min(state.starving_at, state.now)
        state.next_drain_deadline = min(state.next_drain_deadline, drains.get_next_deadline(host))


def keep_hosts_for_starving(state: State) -> None:
    """Gives each site's one kept host to the longest overdue job that could use it and has none."""
    state.starving_checked = state.now
    state.starving_at = math.inf
    for index in range(state.site_count * TOLERANCES):
        lane_index = state.queues[index].first
        while lane_index != NONE:
            _consider_lane(state, lane_index)
            lane_index = state.lanes[lane_index].next
    for index in range(state.owner_count):
        owner = state.owners[index]
        if owner.claimant != NONE:
            _claim_hosts(state, owner.claimant)
            owner.claimant = NONE
            # Its other jobs may claim a host at the next search.
            state.starving_at = min(state.starving_at, state.now + drains.MIN_TIMEOUT_SECONDS)
    for index in range(state.site_count):
        site = state.sites[index]
        if site.kept_tentatively:
            site.kept_tentatively = False
            owner_index = state.jobs[state.lanes[site.kept_lane].head].owner
            drains.start_drain(state, state.hosts[site.kept_host], owner_index)


def _consider_lane(state: State, index: int) -> None:
    """If the lane starves, claim a host for it, or nominate it as its owner's claimant."""
    lane = state.lanes[index]
    job = state.jobs[lane.head]
    starves_at = get_starving_time(state, lane)
    if starves_at > state.now:
        state.starving_at = min(state.starving_at, starves_at)
        return
    if state.owner_count == 1:  # A fleet's only owner needs no limits.
        _claim_hosts(state, index)
        return
    owner = state.owners[job.owner]
    if lane.kept_site != NONE or owner.drain_count >= drains.get_drain_limit(state):
        return
    if owner.cooldown_until > state.now:
        state.starving_at = min(state.starving_at, owner.cooldown_until)
    elif owner.claimant == NONE or job.key < state.jobs[state.lanes[owner.claimant].head].key:
        owner.claimant = owner.claimant if _choose_host(state, lane) == NONE else index


def _claim_hosts(state: State, index: int) -> None:
    while index != NONE and state.lanes[index].kept_site == NONE:
        index = _claim_host(state, index)


def _choose_host(state: State, lane: Lane) -> int:
    chosen, chosen_merit = NONE, -math.inf
    origin = state.sites[lane.origin]
    for link in range(origin.reach_start, origin.reach_end):
        site = state.sites[state.links[link]]
        merit = QOS[lane.tolerance][site.tier]
        if site.kept_lane != NONE:
            if not _may_displace(state, site, lane):
                continue
            merit -= 2
        if merit > chosen_merit:
            host = host_to_drain(state, site, lane, True)
            if host != NONE:
                chosen, chosen_merit = host, merit
    return chosen


def _may_displace(state: State, site: Site, lane: Lane) -> bool:
    job, host = state.jobs[lane.head], state.hosts[site.kept_host]
    if site.kept_tentatively:
        return job.key < state.jobs[state.lanes[site.kept_lane].head].key
    return not host.excludes_others and job.owner != host.drain_owner


def _claim_host(state: State, index: int) -> int:
    """Returns the lane that it displaced: one overdue for less long, whose host was kept just now."""
    lane = state.lanes[index]
    chosen = _choose_host(state, lane)
    if chosen == NONE:
        return NONE
    site = state.sites[state.hosts[chosen].site]
    if site.kept_lane != NONE and not site.kept_tentatively:
        stop_keeping(state, state.lanes[site.kept_lane])
    displaced = site.kept_lane
    if displaced != NONE:
        state.lanes[displaced].kept_site = NONE
    lane.kept_site = state.hosts[chosen].site
    site.kept_host, site.kept_lane, site.kept_tentatively = chosen, index, True
    return displaced
