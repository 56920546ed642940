"""The second kind of model, that of Aslanidis et al.: it sees the whole fleet and queue, padded with zeros.

Input: `observation`, float32 [SIZE]: (site, tier, free cores) for each of HOSTS, then (cores, origin,
tolerance, seconds until due) for each of JOBS, oldest first. Sites, tiers and tolerances count from 1.
Output: `logits`, float32 [JOBS, ACTIONS]: for each job, to wait and then each site.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from agent_runtime.fleet import HOST_MASK
from agent_runtime.schema import OPTIONS
from agent_runtime.state import NONE, TOLERANCES, State
from edgebroker.domain import MILLICORES_PER_CORE, Tier

SCHEMA = "padded-1"
SITES, HOSTS, JOBS = 6, 40, 50
HOST_FIELDS, JOB_FIELDS = 3, 4
FIRST_JOB = HOSTS * HOST_FIELDS
SIZE = FIRST_JOB + JOBS * JOB_FIELDS
WAIT = 0
ACTIONS = 1 + SITES

# Larger values are shown as these.
MAX_CORES, MAX_SLACK = 64.0, 10.0
HIGHEST = np.array(
    [SITES, len(Tier), MAX_CORES] * HOSTS + [MAX_CORES, SITES, TOLERANCES, MAX_SLACK] * JOBS, np.float32
)


def observe(state: State, queue: Sequence[int], observation: NDArray[np.float32]) -> None:
    """`queue` holds at most JOBS indexes of jobs. The trainer compiles this as it stands."""
    for position in range(SIZE):
        observation[position] = 0
    for row in range(state.sites[state.site_count - 1].hosts_end):
        host, at = state.hosts[state.host_order[row] & HOST_MASK], row * HOST_FIELDS
        observation[at] = 1 + host.site
        observation[at + 1] = 1 + state.sites[host.site].tier
        observation[at + 2] = min(host.free / MILLICORES_PER_CORE, MAX_CORES)
    for row in range(len(queue)):
        job, at = state.jobs[queue[row]], FIRST_JOB + row * JOB_FIELDS
        lane = state.lanes[job.lane]
        observation[at] = min(lane.millicores / MILLICORES_PER_CORE, MAX_CORES)
        observation[at + 1] = 1 + lane.origin
        observation[at + 2] = 1 + lane.tolerance
        observation[at + 3] = min(max(job.key - state.now, 0.0), MAX_SLACK)


def answer(
    state: State, turns: range, model: Callable[[NDArray[np.float32]], list[list[float]] | None]
) -> list[list[float]] | None:
    """Logits as the engine's scores: older jobs choose first, and to wait is to hold.

    None if the fleet or the queue exceeds the padded size, or if the model has no answer.
    """
    if state.site_count > SITES or len(state.host_order) > HOSTS or state.waiting > JOBS:
        return None
    heads = [state.lanes[state.turns[turn].lane].head for turn in turns]
    queue = _oldest_first(state, heads)
    if len(queue) > JOBS:
        return None
    observation = np.empty(SIZE, np.float32)
    observe(state, queue, observation)
    if (logits := model(observation)) is None:
        return None
    rows = {state.jobs[index].tie: row for row, index in enumerate(queue)}
    scores = []
    for turn, head in zip(turns, heads, strict=True):
        row = rows[state.jobs[head].tie]
        sites = state.options[turn * OPTIONS : turn * OPTIONS + state.turns[turn].options]
        scores.append([-float(row), logits[row][WAIT], *(logits[row][1 + site] for site in sites)])
    return scores


def _oldest_first(state: State, asked: list[int]) -> list[int]:
    """The waiting jobs, and those asked about: a job that is only being explained is in no queue."""
    unvisited = list(asked)
    for queue in state.queues:
        lane = queue.first
        while lane != NONE:
            unvisited.append(state.lanes[lane].head)
            lane = state.lanes[lane].next
    by_age = {}
    while unvisited:
        if (index := unvisited.pop()) != NONE:
            job = state.jobs[index]
            by_age[job.arrival, job.tie] = index
            unvisited += job.left, job.right
    return [by_age[age] for age in sorted(by_age)]
