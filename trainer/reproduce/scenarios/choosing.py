"""Drives the compiled simulator through an episode, and answers the engine's questions for each method.

All of the experiment's compiled code is here, and its settings come as arguments, because numba's cache
notices changes to this file only.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agent_runtime.flow_actors import Floats
from agent_runtime.schema import FEATURES, FIRST_SITE, HOLD, OPTIONS, RANK, SCORES
from agent_runtime.state import CLOUD, OVERDUE, State
from agent_runtime.trends import read_flows
from trainer.compiling import compiled, inner
from trainer.forward import answer
from trainer.world import step

# AS_SHIPPED leaves the engine's own inputs and scores alone.
AS_SHIPPED, BY_NETWORK, BY_EXPERT, BY_PREFERENCE = range(4)
# A device knows the first inputs. The rest take the whole fleet's state and the true run times.
LOCAL_INPUTS = 15
# A task waits rather than take a site that it prefers less than this.
LEAST_PREFERENCE = -500.0
RANK_PER_SECOND = 20.0

# What a policy was shown, and which of its scores it wanted. `allowed` is by score, so RANK never is.
QUESTION = np.dtype(
    [
        ("features", np.float32, (OPTIONS, FEATURES)),
        ("kinds", np.int32, (OPTIONS,)),
        ("sites", np.int64, (SCORES,)),
        ("allowed", np.int8, (SCORES,)),
        ("action", np.int64),
        ("task", np.int64),
        ("time", np.float64),
    ],
    align=True,
)


class Prices(NamedTuple):
    """What the expert charges for a second of a near core, and for a second of waiting for one."""

    core: float
    core_by_busy: float
    core_by_rival: float
    wait: float
    wait_by_rival: float
    any_wait: float


class Board(NamedTuple):
    """One game's facts, and its scratch space."""

    method: int
    prices: Prices
    miss_cost: float
    gigahertz: Floats
    limits: Floats
    # [tasks, sites]
    seconds: Floats
    guessed_seconds: Floats
    fees: Floats
    preferences: Floats
    # [questions, SCORES], added to a network's scores, and used round and round.
    noise: Floats
    # [sites, cores]: when each core is free, and when the devices in range expect it to be.
    free_at: Floats
    expected_at: Floats
    # Questions past its end are not logged. `asked[0]` counts them all.
    log: NDArray[np.void]
    asked: NDArray[np.int64]


@compiled
def play_to(
    worlds: Any, jobs: Any, changes: Any, board: Board, network: Any, weights: Any, until: float, reading: Any
) -> tuple[bool, float, float]:
    """As the flow agents' own game, but a task's duration is set once its host is known."""
    world = worlds[0]
    state = world.state
    for layer in range(len(weights)):
        state.flows[layer].weight = weights[layer]
    while True:
        was_deciding, placed_before = world.deciding, state.placed_count
        going = step(world, jobs, changes)
        for position in range(placed_before, state.placed_count):
            task = state.placed[position]
            site = state.jobs[task].host
            jobs[task].duration = board.seconds[task, site]
            core = _first_core(board.free_at, site)
            board.free_at[site, core] = state.now + board.seconds[task, site]
            board.expected_at[site, core] = state.now + board.guessed_seconds[task, site]
        if state.asked:
            _answer(state, board, network[0])
        if not going or (not was_deciding and state.now >= until):
            return going, state.now, float(read_flows(state, state.now, reading))


@inner
def _answer(state: State, board: Board, network: Any) -> None:
    if board.method == BY_NETWORK or (board.method == BY_EXPERT and len(board.log)):
        for row in range(state.asked):
            _describe(state, board, row)
    if board.method in (AS_SHIPPED, BY_NETWORK):
        answer(state, network)
    if board.method == AS_SHIPPED:
        return
    for row in range(state.asked):
        turn = state.asked_turn + row
        task = state.lanes[state.turns[turn].lane].head
        if board.method == BY_EXPERT:
            _score_as_expert(state, board, turn, task)
        elif board.method == BY_PREFERENCE:
            _score_by_preference(state, board, turn, task)
        else:
            for score in range(SCORES):
                state.scores[turn * SCORES + score] += board.noise[board.asked[0] % len(board.noise), score]
        state.scores[turn * SCORES + RANK] = RANK_PER_SECOND * (state.now - state.jobs[task].key)
        if board.asked[0] < len(board.log):
            _note(state, board.log[board.asked[0]], row, task)
        board.asked[0] += 1


@inner
def _first_core(times: Floats, site: int) -> int:
    first = 0
    for core in range(times.shape[1]):
        if times[site, core] < times[site, first]:
            first = core
    return first


@inner
def _wait_for(state: State, board: Board, site: int) -> float:
    return 0.0 if state.sites[site].free else _until(state, board.free_at, site)


@inner
def _until(state: State, times: Floats, site: int) -> float:
    return max(0.0, float(times[site, _first_core(times, site)]) - state.now)


@inner
def _queued(state: State, origin: int) -> float:
    tasks = 0.0
    for column in range(OVERDUE + 1):
        tasks += state.sites[origin].waiting[column] / state.mean_millicores
    return tasks


@inner
def _crowd(state: State, site: int) -> tuple[float, float]:
    """Of the devices that reach a site: the share that is busy, and how many other tasks wait at them."""
    start, end = state.sites[site].reach_end, state.sites[site].origins_end
    busy = waiting = 0.0
    for link in range(start, end):
        busy += state.sites[state.links[link]].free == 0
        waiting += _queued(state, state.links[link])
    return busy / (end - start), waiting - 1


@inner
def _true_cost(state: State, board: Board, task: int, site: int, wait: float) -> float:
    """From now on."""
    seconds = wait + board.seconds[task, site]
    missed = state.now + seconds > state.jobs[task].arrival + board.limits[task]
    return float(seconds + board.fees[task, site] + board.miss_cost * missed)


@inner
def _expert_cost(state: State, board: Board, task: int, site: int) -> float:
    """The task's own cost there, and a price for what it takes from the others."""
    wait, prices = _wait_for(state, board, site), board.prices
    cost = _true_cost(state, board, task, site, wait)
    if state.sites[site].tier == CLOUD:
        return cost
    busy, rivals = _crowd(state, site)
    rivals /= state.sites[site].offered / state.mean_millicores
    price = prices.core + prices.core_by_busy * busy + prices.core_by_rival * rivals
    cost += float(price * board.seconds[task, site] * board.gigahertz[site] / board.gigahertz[-1])
    return cost + (prices.any_wait + wait * (prices.wait + prices.wait_by_rival * rivals) if wait else 0.0)


@inner
def _score_as_expert(state: State, board: Board, turn: int, task: int) -> None:
    """Holding is worth as much as the best busy site that is free before the task is due."""
    origin = state.sites[state.lanes[state.turns[turn].lane].origin]
    later = math.inf
    for link in range(origin.reach_start, origin.reach_end):
        site = state.links[link]
        if 0 < _wait_for(state, board, site) <= state.jobs[task].key - state.now:
            later = min(later, _expert_cost(state, board, task, site))
    state.scores[turn * SCORES + HOLD] = -later
    for option in range(state.turns[turn].options):
        site = state.options[turn * OPTIONS + option]
        state.scores[turn * SCORES + FIRST_SITE + option] = -_expert_cost(state, board, task, site)


@inner
def _score_by_preference(state: State, board: Board, turn: int, task: int) -> None:
    """Its choice may be any site in range, so that one replaces the engine's short list."""
    origin = state.sites[state.lanes[state.turns[turn].lane].origin]
    best = -math.inf
    for link in range(origin.reach_start, origin.reach_end):
        site = state.links[link]
        if state.sites[site].free and board.preferences[task, site] > best:
            best, state.options[turn * OPTIONS] = board.preferences[task, site], site
    state.turns[turn].options = 1
    state.scores[turn * SCORES + HOLD] = LEAST_PREFERENCE
    state.scores[turn * SCORES + FIRST_SITE] = best


@inner
def _describe(state: State, board: Board, row: int) -> None:
    """Replaces the engine's inputs, which say nothing of speeds or transfers. Each is scaled to about 1."""
    turn = state.asked_turn + row
    lane = state.lanes[state.turns[turn].lane]
    task, origin = lane.head, state.sites[lane.origin]
    slack = state.jobs[task].key - state.now
    time_left = state.jobs[task].arrival + board.limits[task] - state.now
    guess_now = guess_ever = guess_later = guessed_wait = true_now = true_later = 2.0
    later_site = lane.origin
    for link in range(origin.reach_start, origin.reach_end):
        site = state.links[link]
        wait = _wait_for(state, board, site)
        guess, true = board.guessed_seconds[task, site], _true_cost(state, board, task, site, wait)
        guess_ever = min(guess_ever, guess)
        if not wait:
            guess_now, true_now = min(guess_now, guess), min(true_now, true)
            continue
        if wait <= slack and true < true_later:
            true_later, later_site = true, site
        wait = _until(state, board.expected_at, site)
        if wait <= slack and wait + guess < guess_later:
            guess_later, guessed_wait = wait + guess, wait
    quicker = 0
    for link in range(origin.reach_start, origin.reach_end):
        quicker += board.guessed_seconds[task, state.links[link]] < guess_now
    busy_at_home, later_rivals = _crowd(state, lane.origin)[0], _crowd(state, later_site)[1]

    for option in range(state.turns[turn].options):
        site = state.options[turn * OPTIONS + option]
        guess, true = board.guessed_seconds[task, site], _true_cost(state, board, task, site, 0.0)
        busy, rivals = _crowd(state, site)
        inputs = (
            5 * guess,
            20 * (guess - guess_now),
            10 * (guess - guess_ever),
            20 * (guess - guess_later),
            20 * guessed_wait,
            10 * (time_left - guess),
            3 * time_left,
            5 * slack,
            1.0 if slack <= 0 else 0.0,
            1.0 if site == lane.origin else 0.0,
            2 * board.gigahertz[site] / board.gigahertz[-1],
            0.1 * board.guessed_seconds[task, lane.origin] * board.gigahertz[lane.origin],
            0.5 * quicker,
            2 * busy_at_home,
            _queued(state, lane.origin) - 1,
            # The rest are not among the LOCAL_INPUTS.
            3 * true,
            20 * (true - true_now),
            20 * (true - true_later),
            10 * _wait_for(state, board, later_site),
            0.5 * later_rivals,
            0.5 * rivals,
            2 * busy,
            2 * state.running / state.site_count,
            5 * state.waiting / state.site_count,
        )
        for column in range(FEATURES):
            state.features[row, option, column] = inputs[column] if column < len(inputs) else 0.0


@inner
def _note(state: State, question: Any, row: int, task: int) -> None:
    turn = state.asked_turn + row
    question.task, question.time = task, state.now
    question.allowed[HOLD] = state.jobs[task].key > state.now
    best = state.scores[turn * SCORES + HOLD] if question.allowed[HOLD] else -math.inf
    question.action = HOLD
    for option in range(state.turns[turn].options):
        site, score = state.options[turn * OPTIONS + option], FIRST_SITE + option
        question.sites[score], question.allowed[score] = site, state.sites[site].free > 0
        if question.allowed[score] and state.scores[turn * SCORES + score] > best:
            best, question.action = state.scores[turn * SCORES + score], score
        question.kinds[option] = state.kinds[row, option]
        for column in range(FEATURES):
            question.features[option, column] = state.features[row, option, column]
