"""Running averages of the workload. They give the model its units of time and size, and recent demand."""

import math
from typing import Any

from agent_runtime.state import CLOUD, NONE, TOLERANCES, Lane, Site, State

MEMORY_JOBS = 200
# Recent demand fades over this many typical run times.
DEMAND_SPAN = 8.0
MIN_TIME_UNIT = 1e-6
ARRIVED, WAITING, USED = range(3)


def pass_time(state: State, now: float) -> None:
    if now > state.now:
        if state.running:
            state.run_seconds += state.running * (now - state.now)
        state.now = now


def update_time_unit(state: State) -> None:
    """The typical run time. Jobs still running count too, or short jobs would set it alone."""
    first_guess = state.mean_estimate if state.estimates else state.mean_deadline
    fading_guess = first_guess * max(0.0, 1 - state.ends / 20)
    state.time_unit = max((state.run_seconds + fading_guess) / (state.ends + 1), MIN_TIME_UNIT)


def note_end(state: State) -> None:
    state.running -= 1
    state.ends = state.ends * (1 - 1 / MEMORY_JOBS) + 1
    state.run_seconds *= 1 - 1 / MEMORY_JOBS


def note_arrival(state: State, lane: Lane, arrival: float, deadline: float, estimate: float) -> None:
    millicores = lane.millicores
    state.flows[lane.layer].arrived += millicores
    if state.arrivals < MEMORY_JOBS:
        state.arrivals += 1
    state.mean_millicores += (millicores - state.mean_millicores) / state.arrivals
    state.mean_deadline += (deadline - state.mean_deadline) / state.arrivals
    if estimate:
        if state.estimates < MEMORY_JOBS:
            state.estimates += 1
        state.mean_estimate += (estimate - state.mean_estimate) / state.estimates
    if lane.home != NONE:
        site = state.sites[lane.home]
        fade(state, site, arrival)
        site.arrived[lane.tolerance] += millicores
        site.arrived_lately += millicores
        site.picky_jobs += lane.tolerance > 0
    if lane.overflow != NONE:
        site = state.sites[lane.overflow]
        fade(state, site, arrival)
        site.arrived_overflow[lane.tolerance] += millicores
        site.picky_jobs += lane.tolerance > 0


def note_near_use(state: State, layer: int, millicores: int) -> None:
    """Negative at a job's end."""
    flow = state.flows[layer]
    flow.used += flow.running * (state.now - flow.used_at)
    flow.used_at = state.now
    flow.running += millicores


def read_flows(state: State, now: float, reading: Any) -> int:
    """Fills a row of ARRIVED, WAITING and USED for each layer, and returns the near capacity."""
    for layer in range(len(reading)):
        flow = state.flows[layer]
        reading[layer, ARRIVED] = flow.arrived
        reading[layer, WAITING] = flow.waiting
        reading[layer, USED] = flow.used + flow.running * (now - flow.used_at)
    capacity = 0
    for index in range(state.site_count):
        if state.sites[index].tier != CLOUD:
            capacity += state.sites[index].offered
    return capacity


def fade(state: State, site: Site, now: float) -> None:
    elapsed = (now - site.faded_at) / state.time_unit
    if elapsed < 0.125:
        return
    kept = math.exp(-elapsed / DEMAND_SPAN)
    for tolerance in range(TOLERANCES):
        site.arrived[tolerance] *= kept
        site.arrived_overflow[tolerance] *= kept
    site.picky_jobs *= kept
    site.arrived_lately *= math.exp(-elapsed)
    if elapsed < math.inf:
        site.watched = site.watched * kept + DEMAND_SPAN * (1 - kept)
    site.faded_at = now
