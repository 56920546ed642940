"""One decision, step by step. The broker, the simulator and training all drive it the same way:

    begin(state, now)
    while advance(state):
        if state.asked: ...  # score that many jobs' rows into `state.scores`, from `state.asked_turn` on

The jobs that started are then in `state.placed`.
"""

import math

from agent_runtime import drains, heap, lanes, rails, trends
from agent_runtime.fleet import mark_freed, most_free, nearest_site, reserve, tightest_host
from agent_runtime.observation import observe
from agent_runtime.rules import host_by_rule, rank_by_rule
from agent_runtime.schema import FIRST_SITE, HOLD, OPTIONS, RANK, SCORES, WINDOW
from agent_runtime.state import (
    BY_DUE,
    BY_FALLBACK,
    BY_HOLD_LIMIT,
    BY_MODEL,
    BY_QUIET,
    BY_STARVING,
    CLOUD,
    MAX_PLACEMENTS,
    MODEL,
    NONE,
    THRIFTY,
    TOLERANCES,
    Lane,
    Site,
    State,
)

MAX_RERANKS = 32  # In one decision.


def arrive(state: State, index: int, lane_index: int, deadline: float) -> None:
    """Queues a job whose id, arrival and estimate are set."""
    job, lane = state.jobs[index], state.lanes[lane_index]
    job.key = job.arrival + deadline
    job.host = NONE
    lanes.survey(state, lane_index)
    trends.note_arrival(state, lane, job.arrival, deadline, job.estimate)
    lanes.join(state, index, lane_index)
    lanes.wake(state, lanes.queue_of(lane))


def withdraw(state: State, index: int) -> None:
    lanes.leave(state, index)
    lanes.wake(state, lanes.queue_of(state.lanes[state.jobs[index].lane]))


def occupy(state: State, index: int, host: int, started: float) -> None:
    job = state.jobs[index]
    lane = state.lanes[job.lane]
    job.host = host
    job.expected_end = started + (job.estimate if job.estimate else state.time_unit)
    job.started, job.drain_epoch = started, state.hosts[host].drain_epoch
    if job.renewable:
        state.hosts[host].renewable_millicores += lane.millicores
    reserve(state, host, lane.millicores, lane.memory)
    state.running += 1
    site = state.sites[state.hosts[host].site]
    site.expected_ends += lane.millicores * job.expected_end
    job.near = site.tier != CLOUD
    if job.near:
        trends.note_near_use(state, lane.layer, lane.millicores)
    if site.free <= site.change_at:
        state.changes += 1
        site.last_change = state.changes
        _set_change_mark(site)


def _set_change_mark(site: Site) -> None:
    """Scores outlive changes that are small beside what is free, so one inference serves many small jobs."""
    site.change_at = site.free - max(site.free // 5, site.offered // 32)


def release(state: State, index: int, now: float) -> None:
    job = state.jobs[index]
    lane = state.lanes[job.lane]
    trends.pass_time(state, now)
    trends.note_end(state)
    if job.near:
        trends.note_near_use(state, lane.layer, -lane.millicores)
    reserve(state, job.host, -lane.millicores, -lane.memory)
    host = state.hosts[job.host]
    if job.renewable:
        host.renewable_millicores -= lane.millicores
    if job.drain_epoch != host.drain_epoch:
        drains.remove_blocker(state, job, lane)
    site_index = host.site
    site = state.sites[site_index]
    site.expected_ends = site.expected_ends - lane.millicores * job.expected_end if site.reserved else 0.0
    mark_freed(state, site_index)


def begin(state: State, now: float) -> None:
    trends.pass_time(state, now)
    trends.update_time_unit(state)
    state.round += 1
    state.placed_count = state.reranks = 0
    state.unfinished = False
    if state.now >= state.next_drain_deadline:
        rails.expire_drains(state)
    freed = state.first_freed
    while freed != NONE:
        _set_change_mark(state.sites[freed])
        freed = state.sites[freed].next_freed
    lanes.wake_for_timers(state)


def advance(state: State) -> bool:
    """Takes one step. False means that the decision is over."""
    if state.asked:
        _rank_scored(state)
    elif state.placed_count == MAX_PLACEMENTS:
        _close_window(state)
        state.unfinished = True
        return False
    elif state.waiting == 1 and state.start_when_quiet and _start_if_quiet(state):
        pass
    elif state.first_turn == NONE:
        return _open_window(state)
    elif state.policy != MODEL:
        _take_turn_by_rule(state)
    elif scores_are_stale(state, state.first_turn):
        _rescore(state, state.first_turn)
    else:
        _take_turn_by_model(state)
    return True


def fall_back(state: State) -> None:
    """Finishes the decision by `thrifty`, in place of the scores that were asked for."""
    for index in range(state.asked_turn, state.asked_turn + state.asked):
        lanes.wake(state, lanes.queue_of(state.lanes[state.turns[index].lane]))
    _close_window(state)
    state.asked = 0
    state.round += 1
    state.policy, state.reason = THRIFTY, BY_FALLBACK


def next_wake(state: State) -> float:
    """When to decide again if nothing happens; infinity for never."""
    if not state.waiting:
        return math.inf
    if state.unfinished:
        return state.now
    timer = math.inf if state.first_timer == NONE else state.queues[state.first_timer].key
    return min(timer, rails.next_starving_check(state), state.next_drain_deadline)


def _start(state: State, lane: Lane, host: int, reason: int) -> None:
    index = lane.head
    was_kept = lane.kept_site != NONE and state.sites[lane.kept_site].kept_host == host
    state.jobs[index].reason = BY_STARVING if was_kept else reason
    lane.last_start = state.now
    lanes.leave(state, index)
    occupy(state, index, host, state.now)
    state.placed[state.placed_count] = index
    state.placed_count += 1


def _start_if_quiet(state: State) -> bool:
    lane = state.lanes[state.jobs[state.waiting_sum].lane]
    host = rails.host_when_quiet(state, lane)
    if host != NONE:
        _start(state, lane, host, BY_QUIET)
        state.first_turn = NONE
    return host != NONE


def _open_window(state: State) -> bool:
    """Gathers lanes that have room somewhere, the most critical first. A rule takes them all at once."""
    lanes.wake_for_freed_sites(state)
    count = 0
    for tolerance in range(TOLERANCES - 1, -1, -1):
        while state.first_awake[tolerance] != NONE and not _is_full(state, count):
            index = state.first_awake[tolerance]
            count = _gather(state, index, count)
            if not _is_full(state, count):
                state.queues[index].awake = False
                state.first_awake[tolerance] = state.queues[index].next_awake
    if count == 0:
        if state.now >= rails.next_starving_check(state):
            rails.keep_hosts_for_starving(state)
        return False
    if state.policy == MODEL:
        _ask(state, 0, count)
    else:
        for index in range(count):
            _rank_by_rule(state, index)
    return True


def _is_full(state: State, count: int) -> bool:
    return count == WINDOW and state.policy == MODEL


def _gather(state: State, queue_index: int, count: int) -> int:
    queue = state.queues[queue_index]
    origin = state.sites[queue_index // TOLERANCES]
    room = 0
    for link in range(origin.reach_start, origin.reach_end):
        room = max(room, most_free(state, state.sites[state.links[link]]))
    blocked = False
    index = queue.first
    while index != NONE and state.lanes[index].millicores <= room and not _is_full(state, count):
        lane = state.lanes[index]
        if state.policy == MODEL and state.jobs[lane.head].key < state.now:
            lanes.set_overdue_aside(state, index)
        if lane.count and lane.seen_round != state.round:
            if nearest_site(state, lane) == NONE:
                blocked = True
            else:
                lanes.survey(state, index)
                lane.seen_round = state.round
                state.turns[count].lane = index
                state.turns[count].ranked = False
                count += 1
        index = lane.next
    lanes.set_blocked(state, queue, blocked or index != NONE)
    return count


def _close_window(state: State) -> None:
    while state.first_turn != NONE:
        lane = state.lanes[state.turns[state.first_turn].lane]
        lane.seen_round = NONE
        lanes.wake(state, lanes.queue_of(lane))
        _end_turn(state)


def _end_turn(state: State) -> None:
    state.turns[state.first_turn].ranked = False
    state.first_turn = heap.remove(state.turns, state.first_turn, state.first_turn)


def _leave_waiting(state: State, lane: Lane) -> None:
    """Ends the turn of a lane that was held or found no room, and sees to it that it is woken."""
    _end_turn(state)
    queue = lanes.queue_of(lane)
    if nearest_site(state, lane) == NONE:
        lane.seen_round = NONE
        lanes.set_blocked(state, state.queues[queue], True)
        return
    lanes.set_timer(state, queue, state.jobs[lane.head].key)
    if state.policy == MODEL and rails.hold_ends(state, lane) > state.now:
        lanes.set_timer(state, queue, rails.hold_ends(state, lane))


def _rank_by_rule(state: State, index: int) -> None:
    rank_by_rule(state, state.turns[index])
    state.first_turn = heap.push(state.turns, state.first_turn, index)


def _take_turn_by_rule(state: State) -> None:
    index = state.first_turn
    lane = state.lanes[state.turns[index].lane]
    host = host_by_rule(state, lane, state.flows[lane.layer].weight)
    if host == NONE:
        _leave_waiting(state, lane)
        return
    _start(state, lane, host, state.reason)
    _end_turn(state)
    if lane.count:
        _rank_by_rule(state, index)


def _ask(state: State, first_turn: int, count: int) -> None:
    state.asked_turn, state.asked, state.widest = first_turn, count, 0
    for row in range(count):
        observe(state, row, first_turn + row)


def _rescore(state: State, index: int) -> None:
    lane = state.lanes[state.turns[index].lane]
    if nearest_site(state, lane) == NONE:
        _leave_waiting(state, lane)
    else:
        _ask(state, index, 1)


def _rank_scored(state: State) -> None:
    """A job that is scored again keeps its rank."""
    for index in range(state.asked_turn, state.asked_turn + state.asked):
        turn = state.turns[index]
        weight = state.flows[state.lanes[turn.lane].layer].weight
        if weight:
            shift_scores(state, index, weight)
        if not turn.ranked:
            turn.ranked = True
            turn.key = -state.scores[index * SCORES + RANK]
            turn.tie = state.jobs[state.lanes[turn.lane].head].tie
            state.first_turn = heap.push(state.turns, state.first_turn, index)
    state.asked = 0


def shift_scores(state: State, index: int, weight: float) -> None:
    """Flow control: a layer's weight adds to its jobs' rank, and to their scores for near sites."""
    state.scores[index * SCORES + RANK] += weight
    for option in range(state.turns[index].options):
        if state.sites[state.options[index * OPTIONS + option]].tier != CLOUD:
            state.scores[index * SCORES + FIRST_SITE + option] += weight


def scores_are_stale(state: State, index: int) -> bool:
    turn = state.turns[index]
    if turn.scored_change == state.changes:
        return False
    for option in range(index * OPTIONS, index * OPTIONS + turn.options):
        if state.sites[state.options[option]].last_change > turn.scored_change:
            return True
    return False


def best_option(state: State, index: int) -> int:
    """Which of the turn's sites scores highest among those with room."""
    lane = state.lanes[state.turns[index].lane]
    best, best_score = NONE, -math.inf
    for option in range(state.turns[index].options):
        score = state.scores[index * SCORES + FIRST_SITE + option]
        site = state.sites[state.options[index * OPTIONS + option]]
        if score > best_score and tightest_host(state, site, lane) != NONE:
            best, best_score = option, score
    return best


def _take_turn_by_model(state: State) -> None:
    index = state.first_turn
    lane = state.lanes[state.turns[index].lane]
    option = best_option(state, index)
    if option == NONE:
        _rescore(state, index)  # An origin with many links may have room at a site that was not shown.
        return
    site = state.sites[state.options[index * OPTIONS + option]]
    if state.scores[index * SCORES + HOLD] <= state.scores[index * SCORES + FIRST_SITE + option]:
        _start_run(state, index, site, BY_MODEL)
    elif rails.is_due(state, lane):
        _start_run(state, index, site, BY_DUE)
    else:
        host = rails.host_past_hold_limit(state, lane)
        if host == NONE:
            _leave_waiting(state, lane)
            return
        _start_run(state, index, state.sites[state.hosts[host].site], BY_HOLD_LIMIT)
    if not lane.reaches_cloud and state.reranks < MAX_RERANKS and scores_are_stale(state, index):
        # With no cloud to fall back on, the order decides who is late, so it is worth ranking afresh.
        state.reranks += 1
        _close_window(state)
    elif lane.count == 0:
        _end_turn(state)
    elif state.placed_count < MAX_PLACEMENTS:
        if nearest_site(state, lane) == NONE:
            _leave_waiting(state, lane)
        else:
            _end_turn(state)
            _ask(state, index, 1)


def _start_run(state: State, index: int, site: Site, reason: int) -> None:
    """Starts the head, then the jobs behind it for as long as they and the site look much the same."""
    lane = state.lanes[state.turns[index].lane]
    head = state.jobs[lane.head]
    alike_until = state.now if head.key <= state.now else head.key + (head.key - state.now) / 2
    changes = state.changes
    host = tightest_host(state, site, lane)
    while host != NONE:
        _start(state, lane, host, reason)
        if (
            lane.count == 0
            or state.changes != changes
            or state.placed_count == MAX_PLACEMENTS
            or state.jobs[lane.head].key > alike_until
        ):
            return
        host = tightest_host(state, site, lane)
