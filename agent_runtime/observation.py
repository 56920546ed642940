"""What a model sees: one row for each job and site. Every input is a ratio, so none has a unit or a name."""

import math

from agent_runtime.fleet import first_with_cores, most_free, tightest_host
from agent_runtime.primitives import write_row
from agent_runtime.rails import hold_ends
from agent_runtime.schema import OPTIONS, OPTIONS_PER_TIER, PADDING
from agent_runtime.state import NONE, OVERDUE, Lane, Site, State
from agent_runtime.trends import fade
from edgebroker.domain import QOS

# The columns that the trainer's warm start reads.
DUE, LATE, SIZE, QOS_LOST = 0, 1, 9, 31


def observe(state: State, row: int, turn_index: int) -> None:
    """Fills one job's rows, and notes which site each stands for."""
    turn = state.turns[turn_index]
    lane = state.lanes[turn.lane]
    origin = state.sites[lane.origin]
    job_features = _job_features(state, lane)
    must_choose = origin.reach_end - origin.reach_start > OPTIONS
    options = taken_by_tier = 0  # The second has four bits for each tier.
    for link in range(origin.reach_start, origin.reach_end):
        site = state.sites[state.links[link]]
        if site.largest < lane.millicores or (taken_by_tier >> 4 * site.tier) & 15 == OPTIONS_PER_TIER:
            continue
        host = tightest_host(state, site, lane)
        if must_choose:
            if host == NONE:
                continue
            taken_by_tier += 1 << 4 * site.tier
        values = job_features + _site_features(state, site) + _fit_features(state, lane, site, host)
        write_row(state.features, row, options, values)
        state.kinds[row, options] = 1 + (lane.tolerance * 3 + site.tier) * 2 + (host != NONE)
        state.options[turn_index * OPTIONS + options] = state.links[link]
        options += 1
    state.kinds[row, options:] = PADDING
    state.widest = max(state.widest, options)
    turn.options = options
    turn.scored_change = state.changes


def _job_features(state: State, lane: Lane) -> tuple[float, ...]:
    job = state.jobs[lane.head]
    unit = state.time_unit
    slack = job.key - state.now
    late = slack < -state.grace
    estimate = job.estimate
    return (
        1.0 if slack <= 0 else 0.0,
        1.0 if late else 0.0,
        3 * slack / unit if slack > 0 else 0.0,
        -0.2 * slack / unit if late else 0.0,
        slack / (job.key - job.arrival) if slack > 0 and state.now >= job.arrival else 0.0,
        3 * max(0.0, min(slack, hold_ends(state, lane) - state.now)) / unit,
        1.0 if estimate else 0.0,
        math.log(estimate / unit) if estimate else 0.0,
        math.log(estimate / state.mean_estimate) if estimate and state.mean_estimate > 0 else 0.0,
        math.log(lane.millicores / state.mean_millicores),
        lane.best_qos,
        1.0 if lane.reaches_cloud else 0.0,
        0.5 * (lane.count - 1),
        0.7 * math.log(estimate * lane.millicores / (unit * state.mean_millicores)) if estimate else 0.0,
    )


def _site_features(state: State, site: Site) -> tuple[float, ...]:
    fade(state, site, state.now)
    share = 2 / site.offered
    load = share / (site.watched + 0.5)  # Turns faded arrivals into the share of the site they would fill.
    arrived, overflow, waiting, spill = (
        site.arrived,
        site.arrived_overflow,
        site.waiting,
        site.waiting_overflow,
    )
    time_to_drain = site.expected_ends / site.reserved - state.now if site.reserved else 0.0
    return (
        site.free * share,
        arrived[0] * load,
        arrived[1] * load,
        arrived[2] * load,
        overflow[0] * load,
        overflow[1] * load,
        overflow[2] * load,
        site.arrived_lately * share / 2,
        (waiting[0] + spill[0]) * share,
        waiting[1] * share,
        waiting[2] * share,
        (spill[1] + spill[2]) * share,
        (waiting[OVERDUE] + spill[OVERDUE]) * share,
        time_to_drain / state.time_unit,
        3 * state.mean_millicores * share,
        2 * state.mean_millicores / site.largest,
        most_free(state, site) / site.largest,
    )


def _fit_features(state: State, lane: Lane, site: Site, index: int) -> tuple[float, ...]:
    size = lane.millicores
    picky = site.arrived[1] + site.arrived[2] + site.arrived_overflow[1] + site.arrived_overflow[2]
    spare = hosts = emptiness = 0.0
    if index != NONE:
        host = state.hosts[index]
        spare = float(host.free - size)
        hosts = float(site.hosts_end - first_with_cores(state, site, size))
        emptiness = host.free / host.offered
    return (
        4 * (QOS[lane.tolerance][site.tier] - lane.best_qos),
        0.0 if lane.home != NONE and state.sites[lane.home].reach_start == site.reach_start else 1.0,
        6 * size / site.offered,
        2 * size / site.largest,
        3 * size / (site.free + size),
        1.5 * math.log(size * (site.picky_jobs + 1) / (picky + state.mean_millicores)),
        0.3 * (site.free - size) / state.mean_millicores,
        (site.waiting[1] + site.waiting[2]) / (site.free + size),
        2 * spare / state.mean_millicores,
        0.5 * hosts,
        emptiness,
    )
