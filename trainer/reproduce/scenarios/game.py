"""Plays an episode under any method, and measures it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from agent_runtime.flow_actors import Floats
from agent_runtime.schema import HOLD, SCORES
from agent_runtime.state import MODEL, NONE, TOLERANCES
from edgebroker.domain import QOS, Tier
from trainer.flow.playing import Game, Played, Weights, new_game
from trainer.forward import WEIGHTS
from trainer.reproduce.scenarios import choosing
from trainer.reproduce.scenarios.choosing import BY_EXPERT, BY_NETWORK, QUESTION, Board, Prices
from trainer.reproduce.scenarios.physics import CLOUD_CORES, LIMITS, MISS_COST, Episode

QUESTIONS_PER_TASK = 6  # The most that a log keeps, on average.

Questions = NDArray[np.void]


@dataclass(frozen=True)
class Player:
    """`policy` is the engine's: MODEL asks the `method`, and a hand rule asks nothing."""

    method: int = BY_NETWORK
    network: Weights = field(default_factory=lambda: np.zeros(1, WEIGHTS))
    policy: int = MODEL
    prices: Prices = field(default_factory=lambda: Prices(0.0, 0.0, 0.0, 0.0, 0.0, 0.0))
    preferences: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    noise: Floats = field(default_factory=lambda: np.zeros((1, SCORES)))


EXPERT_PLAYER = Player(BY_EXPERT, prices=Prices(0.42, 0.33, 0.17, 1.0, 0.37, 0.005))


@dataclass(frozen=True)
class Outcome(Played):
    """For each task. `loss` is the experiment's cost, so that is what the flow agents lower."""

    site: NDArray[np.int64]
    completion: Floats
    local_seconds: Floats
    product_loss: Floats


class Offloading(Game):
    def __init__(self, episode: Episode, player: Player, logged: bool = False) -> None:
        super().__init__(replace(episode, jobs=episode.jobs.copy()), player.network, player.policy)
        self._episode = episode
        free_at = np.where(np.arange(CLOUD_CORES) < episode.cores[:, None], 0.0, np.inf)
        self._board = Board(
            player.method,
            player.prices,
            MISS_COST,
            episode.gigahertz,
            LIMITS[episode.jobs["tolerance"]],
            episode.seconds,
            episode.guessed_seconds,
            episode.fees,
            player.preferences,
            player.noise,
            free_at,
            free_at.copy(),
            np.zeros(logged * QUESTIONS_PER_TASK * len(episode.jobs), QUESTION),
            np.zeros(1, np.int64),
        )

    def play_to(self, time: float, weights: Floats) -> bool:
        jobs, changes = self.workload.jobs, self.workload.changes
        going, self.now, self.capacity = choosing.play_to(
            self._worlds, jobs, changes, self._board, self._network, weights.ravel(), time, self.reading
        )
        return going

    def finish(self) -> Outcome:
        self.play_to(math.inf, np.zeros((0, TOLERANCES)))  # The weights stay as they are.
        jobs, state = self.workload.jobs, self._worlds["state"][0]
        site, start = state["jobs"]["host"][: len(jobs)].copy(), self._worlds["starts"][0, : len(jobs)].copy()
        tier = state["sites"]["tier"][site]
        completion = start + jobs["duration"] - jobs["arrival"]
        fees = self._episode.fees[np.arange(len(jobs)), site]
        cost = completion + fees + MISS_COST * (completion > self._board.limits)
        loss = 1 - np.array(QOS)[jobs["tolerance"], tier] + (start > jobs["arrival"] + jobs["deadline"])
        local = self._episode.jobs["duration"]
        return Outcome(self.workload, cost, start, tier != Tier.CLOUD, site, completion, local, loss)

    def choices(self, outcome: Outcome) -> Questions:
        """The questions whose answers took effect, in order. The engine asks again when a site fills."""
        log = self._board.log[: self._board.asked[0]]
        task, time, action = log["task"], log["time"], log["action"]
        following = next_of_task(log)
        final = (following == NONE) | (time[following] > time)
        started = outcome.start[task] == time
        as_wanted = started & (log["sites"][np.arange(len(log)), action] == outcome.site[task])
        return log.compress(final & np.where(action == HOLD, ~started, as_wanted))


@new_game.register
def _game_for_flow_agents(workload: Episode, network: Weights, policy: int = MODEL) -> Game:
    return Offloading(workload, Player(BY_NETWORK, network, policy))


def play(episode: Episode, player: Player) -> Outcome:
    return Offloading(episode, player).finish()


def watch(episode: Episode, player: Player) -> tuple[Outcome, Questions]:
    game = Offloading(episode, player, logged=True)
    outcome = game.finish()
    return outcome, game.choices(outcome)


def next_of_task(questions: Questions) -> NDArray[np.int64]:
    """Where the same task is next asked about, or NONE."""
    task, following = questions["task"], np.full(len(questions), NONE)
    order = np.argsort(task, kind="stable")
    following[order[:-1]] = np.where(np.diff(task[order]) == 0, order[1:], NONE)
    return following


def measures(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """Means over tasks. `improvement` is against running each on its own device, with no wait."""

    def mean(values: Sequence[NDArray[np.generic]]) -> float:
        return float(np.concatenate(values).astype(float).mean())

    completion = mean([outcome.completion for outcome in outcomes])
    return {
        "cost": mean([outcome.loss for outcome in outcomes]),
        "completion": completion,
        "offloading": mean([outcome.site != outcome.workload.jobs["origin"] for outcome in outcomes]),
        "improvement": 1 - completion / mean([outcome.local_seconds for outcome in outcomes]),
        "loss": mean([outcome.product_loss for outcome in outcomes]),
    }
