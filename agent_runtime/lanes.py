"""Waiting jobs, and which of them are worth a look.

A queue sleeps until something could change its fate: an arrival, freed room, or its timer. So the cost of a
decision follows the number of kinds of job that could move, not the length of the backlog.
"""

import math

from agent_runtime import heap
from agent_runtime.fleet import host_to_drain, stop_keeping
from agent_runtime.state import CLOUD, MAX_PLACEMENTS, NONE, OVERDUE, TOLERANCES, Lane, Queue, State
from edgebroker.domain import QOS

NO_ESTIMATE = -(1 << 20)
ANY_ESTIMATE = 1 << 20  # The class of an overdue lane.


def estimate_class(estimate: float) -> int:
    """Jobs share a lane only if their estimates are within about a third of each other."""
    return math.floor(2.5 * math.log2(estimate)) if estimate > 0 else NO_ESTIMATE


def queue_of(lane: Lane) -> int:
    return lane.origin * TOLERANCES + lane.tolerance


def survey(state: State, index: int) -> None:
    """Brings the lane's view of the fleet up to date."""
    lane = state.lanes[index]
    if lane.fleet_version == state.fleet_version:
        return
    lane.fleet_version = state.fleet_version
    _count_waiting(state, lane, -lane.count)
    lane.best_qos = 0.0
    lane.reaches_cloud = False
    lane.home = lane.overflow = NONE
    origin = state.sites[lane.origin]
    for link in range(origin.reach_start, origin.reach_end):
        site = state.sites[state.links[link]]
        if host_to_drain(state, site, lane, False) == NONE:
            continue
        lane.best_qos = max(lane.best_qos, QOS[lane.tolerance][site.tier])
        if site.tier == CLOUD:
            lane.reaches_cloud = True
        if lane.home == NONE:
            lane.home = state.links[link]
        elif lane.overflow == NONE and site.tier != CLOUD:
            lane.overflow = state.links[link]
    _count_waiting(state, lane, lane.count)


def _count_waiting(state: State, lane: Lane, jobs: int) -> None:
    state.flows[lane.layer].waiting += jobs * lane.millicores
    column = OVERDUE if lane.overdue_lane == NONE else lane.tolerance
    if lane.home != NONE:
        state.sites[lane.home].waiting[column] += jobs * lane.millicores
    if lane.overflow != NONE:
        state.sites[lane.overflow].waiting_overflow[column] += jobs * lane.millicores


def join(state: State, index: int, lane_index: int) -> None:
    job, lane = state.jobs[index], state.lanes[lane_index]
    job.lane = lane_index
    if lane.count == 0:
        _link(state, lane_index)
        lane.since, lane.owner = job.arrival, job.owner
    elif job.arrival < lane.since:
        lane.since = job.arrival
    if job.owner != lane.owner:
        lane.owner = NONE
    # Jobs mostly come in due order. Chained behind the last one, they come and go in constant time.
    if (
        lane.tail != NONE
        and state.jobs[lane.tail].left == NONE
        and state.jobs[lane.tail].key <= job.key
        and (state.jobs[lane.tail].tie < job.tie)
    ):
        state.jobs[lane.tail].left = index
        job.parent = lane.tail
        job.left = job.right = NONE
    else:
        lane.head = heap.push(state.jobs, lane.head, index)
        state.starving_at = min(state.starving_at, job.key + state.starve_after)
    lane.tail = index
    lane.count += 1
    state.waiting += 1
    state.waiting_sum += index
    _count_waiting(state, lane, 1)


def leave(state: State, index: int) -> None:
    lane_index = state.jobs[index].lane
    lane = state.lanes[lane_index]
    if lane.kept_site != NONE and index == lane.head:
        stop_keeping(state, lane)
    lane.head = heap.remove(state.jobs, lane.head, index)
    if lane.tail == index:
        lane.tail = NONE
    lane.count -= 1
    state.waiting -= 1
    state.waiting_sum -= index
    _count_waiting(state, lane, -1)
    if lane.count == 0:
        _unlink(state, lane)
        return
    head = state.jobs[lane.head]
    if lane.count == 1:
        lane.since = head.arrival
    if head.key + state.starve_after < state.starving_at:
        state.starving_at = head.key + state.starve_after


def set_overdue_aside(state: State, index: int) -> None:
    lane = state.lanes[index]
    if lane.overdue_lane == NONE or lane.kept_site != NONE:
        return
    for _ in range(MAX_PLACEMENTS):
        if lane.count == 0 or state.jobs[lane.head].key + state.grace >= state.now:
            return
        job = lane.head
        survey(state, lane.overdue_lane)
        # Linked first, a new lane comes later in the queue, where a scan in progress will find it.
        _link(state, lane.overdue_lane)
        leave(state, job)
        join(state, job, lane.overdue_lane)


def _link(state: State, index: int) -> None:
    lane = state.lanes[index]
    if lane.linked:
        return
    queue = state.queues[queue_of(lane)]
    previous, following = NONE, queue.first
    while following != NONE and state.lanes[following].millicores <= lane.millicores:
        previous, following = following, state.lanes[following].next
    lane.previous, lane.next, lane.linked = previous, following, True
    if previous == NONE:
        queue.first = index
    else:
        state.lanes[previous].next = index
    if following != NONE:
        state.lanes[following].previous = index
    state.busy_lanes += 1


def _unlink(state: State, lane: Lane) -> None:
    """Leaves `lane.next` as it was, for a scan in progress."""
    queue = state.queues[queue_of(lane)]
    if lane.previous == NONE:
        queue.first = lane.next
    else:
        state.lanes[lane.previous].next = lane.next
    if lane.next != NONE:
        state.lanes[lane.next].previous = lane.previous
    lane.linked = False
    state.busy_lanes -= 1
    if queue.first == NONE:
        set_blocked(state, queue, False)
        _clear_timer(state, queue_of(lane))


def set_blocked(state: State, queue: Queue, blocked: bool) -> None:
    if blocked != queue.blocked:
        state.blocked_queues += 1 if blocked else -1
        queue.blocked = blocked


def wake(state: State, index: int) -> None:
    queue = state.queues[index]
    if queue.awake:
        return
    queue.awake = True
    queue.next_awake = NONE
    tolerance = index % TOLERANCES
    if state.first_awake[tolerance] == NONE:
        state.first_awake[tolerance] = index
    else:
        state.queues[state.last_awake[tolerance]].next_awake = index
    state.last_awake[tolerance] = index


def wake_for_freed_sites(state: State) -> None:
    while state.first_freed != NONE:
        site = state.sites[state.first_freed]
        state.first_freed = site.next_freed
        site.freed = False
        # No job is held in the hope of a cloud, and all origins may share one.
        only_blocked = site.tier == CLOUD
        if not state.waiting or (only_blocked and not state.blocked_queues):
            continue
        for link in range(site.reach_end, site.origins_end):
            first = state.links[link] * TOLERANCES
            for index in range(first, first + TOLERANCES):
                queue = state.queues[index]
                if queue.blocked or (queue.first != NONE and not only_blocked):
                    wake(state, index)


def wake_for_timers(state: State) -> None:
    while state.first_timer != NONE and state.queues[state.first_timer].key <= state.now:
        index = state.first_timer
        _clear_timer(state, index)
        wake(state, index)


def set_timer(state: State, index: int, when: float) -> None:
    """Keeps an earlier timer."""
    queue = state.queues[index]
    if not queue.timed or when < queue.key:
        _clear_timer(state, index)
        queue.key, queue.timed = when, True
        state.first_timer = heap.push(state.queues, state.first_timer, index)


def _clear_timer(state: State, index: int) -> None:
    if state.queues[index].timed:
        state.queues[index].timed = False
        state.first_timer = heap.remove(state.queues, state.first_timer, index)
