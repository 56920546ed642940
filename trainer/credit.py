"""Credit for one job's choice: fork the world, choose otherwise, and play both on the same arrivals.

All that differs between the two futures follows from that choice, so no critic has to guess a baseline.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent_runtime import engine, rails
from agent_runtime.fleet import tightest_host
from agent_runtime.schema import FEATURES, FIRST_SITE, HOLD, OPTIONS, RANK, SCORES, WINDOW
from agent_runtime.state import NONE, State
from trainer.compiling import compiled, inner
from trainer.forward import answer
from trainer.workloads import Workload
from trainer.world import WORLD, World, job_cost, new_world, run, spans_in_use, step

# Two scores of the model, and how much more it cost to follow the second. They belong to one job's
# choice of a site or of holding, or they are the ranks of two jobs.
COMPARISON = np.dtype(
    [
        ("features", np.float32, (2, OPTIONS, FEATURES)),
        ("kinds", np.int32, (2, OPTIONS)),
        ("columns", np.int64, (2,)),
        ("regret", np.float32),
        ("gap", np.float32),
        ("weight", np.float32),
    ],
    align=True,
)
FORKS_PER_WORKLOAD = 300
USUAL_FORK_COST = 100
MAX_HORIZON_JOBS = 400
# Later arrivals count for less and less over one typical run time, which starts this far before the job
# would end. A longer horizon adds more noise than signal.
FADE_LEAD = 0.3
# A rail forbids holding. This stands in for the regret, so that the model learns not to ask.
FORBIDDEN_REGRET = 0.05
FORBIDDEN_SHARE = 0.1
RANK_SHARE = 2.0
MAX_REGRET = 4.0  # One choice can move a whole run of small jobs; that must not swamp a batch.
_CERTAIN = 1e9


def compare_choices(workload: Workload, weights: NDArray[np.void], seed: int) -> NDArray[np.void]:
    jobs, changes, weights = workload.jobs, workload.changes, weights.copy()
    worlds = new_world(workload)
    finished = worlds.view(np.uint8).copy().view(WORLD)
    run(finished, jobs, changes, weights, np.zeros((len(jobs), 3)), False)
    # A fork costs about as much as the scoring within its horizon. Where that is dear, there are fewer.
    scored = max(1, int(finished["jobs_scored"][0]))
    horizon = 2 * jobs["duration"].mean() + jobs["deadline"].mean()
    fork_cost = scored * horizon / max(horizon, jobs["arrival"][-1] - jobs["arrival"][0])
    rate = FORKS_PER_WORKLOAD / scored * min(1.0, USUAL_FORK_COST / fork_cost)
    forks = np.empty(1, WORLD)
    comparisons = np.zeros(4 * FORKS_PER_WORKLOAD, COMPARISON)
    count = _explore(
        (worlds, forks, finished),
        (worlds.view(np.int64), forks.view(np.int64), spans_in_use(workload, worlds)),
        jobs,
        changes,
        weights,
        comparisons,
        rate,
        seed,
    )
    comparisons = comparisons[:count]
    if count:
        # A calm workload has only small regrets, and they must not drown in those of a crowded one.
        comparisons["weight"] = 1 / (0.2 + np.sqrt(np.mean(comparisons["regret"] ** 2)))
    return comparisons


@compiled
def _explore(
    worlds: Any, memory: Any, jobs: Any, changes: Any, weights: Any, out: Any, rate: float, seed: int
) -> int:
    np.random.seed(seed)
    world, fork, finished, net = worlds[0][0], worlds[1][0], worlds[2][0], weights[0]
    state = world.state
    run_time = 0.0
    for job in jobs:
        run_time += job.duration / len(jobs)
    features = np.zeros((WINDOW, OPTIONS, FEATURES), np.float32)
    kinds = np.zeros((WINDOW, OPTIONS), np.int32)
    count = 0
    while count < len(out) and step(world, jobs, changes):
        first = second = column = other_column = NONE
        if state.asked:
            answer(state, net)
            _copy_rows(state.features, state.kinds, 0, features, kinds, state.asked_turn, state.asked)
            if state.asked > 1 and np.random.random() < rate * RANK_SHARE * state.asked:
                first, second = _pick_ranks(state)
                column = other_column = RANK
        elif world.deciding and state.first_turn != NONE and np.random.random() < 2 * rate:
            first = second = state.first_turn
            column, other_column = _pick_choices(state)
        if column == NONE or first == NONE:
            continue

        gap = state.scores[first * SCORES + column] - state.scores[second * SCORES + other_column]
        lane = state.lanes[state.turns[first].lane]
        if other_column == HOLD and not _may_hold(state, first):
            regret = FORBIDDEN_REGRET
        else:
            _copy_words(memory[0], memory[1], memory[2])
            boost = state.scores[first * SCORES + RANK] + 1e-6 if column == RANK else _CERTAIN
            fork.state.scores[second * SCORES + other_column] = boost
            stay = max(jobs[lane.head].duration, jobs[state.lanes[state.turns[second].lane].head].duration)
            slack = max(0.0, min(state.jobs[lane.head].key - state.now, state.hold_limit, run_time))
            fades_at = state.now + max(0.0, slack + min(stay, 4 * run_time) - FADE_LEAD * run_time)
            regret = _regret(fork, finished, jobs, changes, net, fades_at, run_time)
        if regret != 0:
            comparison = out[count]
            _copy_rows(features, kinds, first, comparison.features, comparison.kinds, 0, 1)
            _copy_rows(features, kinds, second, comparison.features, comparison.kinds, 1, 1)
            comparison.columns[0], comparison.columns[1] = column, other_column
            comparison.regret, comparison.gap = max(-MAX_REGRET, min(regret, MAX_REGRET)), gap
            count += 1
    return count


@inner
def _copy_words(source: Any, target: Any, spans: Any) -> None:
    for span in range(len(spans)):
        for word in range(np.uint64(spans[span, 0]), np.uint64(spans[span, 1])):
            target[word] = source[word]


@inner
def _copy_rows(
    features: Any, kinds: Any, start: int, to_features: Any, to_kinds: Any, to: int, count: int
) -> None:
    for job in range(count):
        for option in range(OPTIONS):
            to_kinds[to + job, option] = kinds[start + job, option]
            for column in range(FEATURES):
                to_features[to + job, option, column] = features[start + job, option, column]


@inner
def _may_hold(state: State, turn: int) -> bool:
    lane = state.lanes[state.turns[turn].lane]
    return not rails.is_due(state, lane) and rails.host_past_hold_limit(state, lane) == NONE


@inner
def _pick_choices(state: State) -> tuple[int, int]:
    """The column that the next turn will follow, and another that it could; close calls more often."""
    turn = state.first_turn
    option = NONE if engine.scores_are_stale(state, turn) else engine.best_option(state, turn)
    if option == NONE:
        return NONE, NONE
    lane, scores, may_hold = state.lanes[state.turns[turn].lane], turn * SCORES, _may_hold(state, turn)
    chosen = FIRST_SITE + option
    wants_hold = state.scores[scores + HOLD] > state.scores[scores + chosen]
    if not may_hold and (wants_hold or np.random.random() < FORBIDDEN_SHARE):
        return chosen, HOLD
    if wants_hold:
        chosen = HOLD
    other, total = NONE, 0.0
    for column in range(HOLD if may_hold else FIRST_SITE, FIRST_SITE + state.turns[turn].options):
        if column == chosen:
            continue
        if column != HOLD:
            site = state.sites[state.options[turn * OPTIONS + column - FIRST_SITE]]
            if tightest_host(state, site, lane) == NONE:
                continue
        appeal = 0.1 + math.exp(state.scores[scores + column] - state.scores[scores + chosen])
        total += appeal
        if np.random.random() * total < appeal:
            other = column
    return (chosen, other) if np.random.random() < total else (NONE, NONE)


@inner
def _pick_ranks(state: State) -> tuple[int, int]:
    """Two jobs of a fresh window, the higher ranked first."""
    first = int(np.random.random() * state.asked)
    second = (first + 1 + int(np.random.random() * (state.asked - 1))) % state.asked
    if state.scores[first * SCORES + RANK] < state.scores[second * SCORES + RANK]:
        return second, first
    return first, second


@inner
def _regret(
    fork: World, finished: World, jobs: Any, changes: Any, net: Any, fades_at: float, fade: float
) -> float:
    """How much more the jobs cost in the fork than in the finished world."""
    state = fork.state
    forked_at = state.now
    last = min(len(jobs), fork.arrived + MAX_HORIZON_JOBS)
    while last > fork.arrived and jobs[last - 1].arrival > fades_at + fade:
        last -= 1
    first = 0
    while state.jobs[first].host != NONE:
        first += 1
    open_job, compared = first, False
    while step(fork, jobs, changes):
        if state.asked:
            answer(state, net)
        if fork.deciding:
            continue
        if not compared and _same_placements(fork, finished, first):
            return 0.0
        compared = True
        while open_job < min(last, fork.arrived) and (
            state.jobs[open_job].host != NONE or state.jobs[open_job].key < state.now
        ):
            open_job += 1
        if open_job == last:
            break

    regret = 0.0
    for index in range(last):
        still_waits = state.jobs[index].host == NONE
        if finished.starts[index] >= forked_at and not (still_waits and finished.starts[index] > state.now):
            weight = min(1.0, 1 - (jobs[index].arrival - fades_at) / fade)
            regret += weight * (job_cost(fork, index) - job_cost(finished, index))
    return regret


@inner
def _same_placements(fork: World, finished: World, first: int) -> bool:
    """Whether the fork's first decision came to the same jobs on the same sites after all."""
    hosts = fork.state.hosts
    for index in range(first, fork.arrived):
        host = fork.state.jobs[index].host
        if (host != NONE) != (finished.starts[index] <= fork.state.now):
            return False
        if host != NONE and hosts[host].site != hosts[finished.state.jobs[index].host].site:
            return False
    return True
