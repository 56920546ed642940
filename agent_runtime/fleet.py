"""Hosts, their reservations, and the one filter that says where a job may run."""

from bisect import bisect_left

from agent_runtime import drains
from agent_runtime.primitives import replace_sorted
from agent_runtime.state import NONE, Host, Lane, Site, State

# `State.host_order` holds `free << HOST_BITS | host`, sorted within each site.
HOST_BITS = 24
HOST_MASK = (1 << HOST_BITS) - 1


def add_host(state: State, index: int, site: int) -> None:
    """Lists `state.hosts[index]`, which offers nothing yet. Unlike the rest, this is never compiled."""
    state.hosts[index].site = site
    span = state.sites[site]
    state.host_order.insert(bisect_left(state.host_order, index, span.hosts_start, span.hosts_end), index)
    _resize_span(state, site, 1)


def drop_host(state: State, index: int) -> None:
    set_offer(state, index, 0, 0)
    site = state.hosts[index].site
    state.host_order.remove(index)
    _resize_span(state, site, -1)


def move_host(state: State, index: int, site: int) -> None:
    host = state.hosts[index]
    drop_host(state, index)
    old, new = state.sites[host.site], state.sites[site]
    ends = old.expected_ends * host.reserved / old.reserved if host.reserved else 0.0
    old.reserved, old.expected_ends = old.reserved - host.reserved, old.expected_ends - ends
    new.reserved, new.expected_ends = new.reserved + host.reserved, new.expected_ends + ends
    add_host(state, index, site)


def _resize_span(state: State, site: int, change: int) -> None:
    state.sites[site].hosts_end += change
    for later in state.sites[site + 1 :]:
        later.hosts_start += change
        later.hosts_end += change


def set_offer(state: State, index: int, millicores: int, memory: int) -> None:
    host = state.hosts[index]
    site = state.sites[host.site]
    was_largest = host.offered == site.largest
    site.offered += millicores - host.offered
    host.offered = millicores
    host.offered_memory = memory
    if millicores >= site.largest:
        site.largest = millicores
    elif was_largest:
        site.largest = _largest_offer(state, site)
    _update_free(state, index, host, site)
    state.fleet_version += 1
    if site.kept_host == index and not could_fit(host, state.lanes[site.kept_lane]):
        stop_keeping(state, state.lanes[site.kept_lane])
    if state.waiting:
        state.starving_at = min(state.starving_at, state.now)
    mark_freed(state, host.site)


def _largest_offer(state: State, site: Site) -> int:
    largest = 0
    for position in range(site.hosts_start, site.hosts_end):
        largest = max(largest, state.hosts[state.host_order[position] & HOST_MASK].offered)
        if largest == site.largest:
            break
    return largest


def reserve(state: State, index: int, millicores: int, memory: int) -> None:
    """Negative amounts release."""
    host = state.hosts[index]
    site = state.sites[host.site]
    host.reserved += millicores
    host.reserved_memory += memory
    site.reserved += millicores
    _update_free(state, index, host, site)


def _update_free(state: State, index: int, host: Host, site: Site) -> None:
    free = host.offered - host.reserved if host.offered > host.reserved else 0
    old, new = host.free << HOST_BITS | index, free << HOST_BITS | index
    replace_sorted(state.host_order, site.hosts_start, site.hosts_end, old, new)
    site.free += free - host.free
    host.free = free


def mark_freed(state: State, index: int) -> None:
    site = state.sites[index]
    if not site.freed:
        site.freed = True
        site.next_freed = state.first_freed
        state.first_freed = index


def stop_keeping(state: State, lane: Lane) -> None:
    site = state.sites[lane.kept_site]
    drains.end_drain(state, state.hosts[site.kept_host])
    mark_freed(state, lane.kept_site)
    site.kept_host = site.kept_lane = lane.kept_site = NONE
    state.starving_at = min(state.starving_at, state.now)
    state.round += 1  # Jobs that were held while the host was kept get another look.


def could_fit(host: Host, lane: Lane) -> bool:
    """Whether the host could take the lane's jobs once drained."""
    return (
        host.offered >= lane.millicores
        and host.offered_memory >= lane.memory
        and lane.needs & host.traits == lane.needs
    )


def _eligible(state: State, site: Site, index: int, lane: Lane) -> bool:
    """For a host that is known to have the cores free."""
    host = state.hosts[index]
    if lane.memory and host.offered_memory - host.reserved_memory < lane.memory:
        return False
    if lane.needs and lane.needs & host.traits != lane.needs:
        return False
    return (
        index != site.kept_host
        or lane.kept_site == host.site
        or lane.tolerance > state.lanes[site.kept_lane].tolerance
        or drains.may_backfill(state, host, lane, state.lanes[site.kept_lane])
    )


def first_with_cores(state: State, site: Site, millicores: int) -> int:
    return bisect_left(state.host_order, millicores << HOST_BITS, site.hosts_start, site.hosts_end)


def tightest_host(state: State, site: Site, lane: Lane) -> int:
    position = first_with_cores(state, site, lane.millicores)
    while position < site.hosts_end:
        index = state.host_order[position] & HOST_MASK
        if _eligible(state, site, index, lane):
            return index
        position += 1
    return NONE


def freest_host(state: State, site: Site, lane: Lane) -> int:
    """Of equally free hosts, the lowest numbered."""
    end = site.hosts_end
    while end > site.hosts_start and state.host_order[end - 1] >> HOST_BITS >= lane.millicores:
        start = first_with_cores(state, site, state.host_order[end - 1] >> HOST_BITS)
        for position in range(start, end):
            index = state.host_order[position] & HOST_MASK
            if _eligible(state, site, index, lane):
                return index
        end = start
    return NONE


def nearest_site(state: State, lane: Lane) -> int:
    """The nearest site with room."""
    origin = state.sites[lane.origin]
    for link in range(origin.reach_start, origin.reach_end):
        if tightest_host(state, state.sites[state.links[link]], lane) != NONE:
            return state.links[link]
    return NONE


def host_to_drain(state: State, site: Site, lane: Lane, skip_timed_out: bool) -> int:
    """Return the freest host that could fit the lane's jobs.

    With `skip_timed_out`, skip a host that is still blocked by the jobs that outlasted its latest drain.
    """
    if site.largest >= lane.millicores:
        for position in range(site.hosts_end - 1, site.hosts_start - 1, -1):
            index = state.host_order[position] & HOST_MASK
            host = state.hosts[index]
            if could_fit(host, lane) and not (skip_timed_out and drains.is_blocked_by_stragglers(host, lane)):
                return index
    return NONE


def most_free(state: State, site: Site) -> int:
    """The most millicores free on one host."""
    return state.host_order[site.hosts_end - 1] >> HOST_BITS if site.free else 0
