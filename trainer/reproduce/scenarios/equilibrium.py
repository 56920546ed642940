"""A rule in the manner of SM-NE: static mixed strategies, in Nash equilibrium over average rates."""

import numpy as np

from agent_runtime.flow_actors import Floats
from trainer.reproduce.scenarios.choosing import BY_PREFERENCE, LEAST_PREFERENCE
from trainer.reproduce.scenarios.game import Player
from trainer.reproduce.scenarios.physics import Episode
from trainer.workloads import Rng

PARTS = 50  # A strategy deals out a device's tasks in this many equal parts.
MAX_ROUNDS = 200
# A device changes its strategy only to save this share of its cost.
LEAST_GAIN = 1e-3
# Past this load a queue's delay goes on as a straight line, so that an overloaded site has a finite cost.
FULL_LOAD = 0.98


def slowdown(load: Floats, cores: Floats) -> Floats:
    """Mean time in a queue and in service, over the time in service. Exact for M/M/1 and M/M/2."""
    stable = np.minimum(load, FULL_LOAD)
    slope = cores * FULL_LOAD ** (cores - 1) / (1 - FULL_LOAD**cores) ** 2
    factor: Floats = 1 / (1 - stable**cores) + slope * (load - stable)
    return factor


def cost_by_parts(episode: Episode, strategies: Floats, device: int) -> Floats:
    """[sites in range, 0 to PARTS]: what so many parts sent there add to the device's mean cost."""
    seconds = np.nan_to_num(episode.usual_seconds, posinf=0)
    reached = seconds[device] > 0
    loads = episode.tasks_per_second * seconds[:, reached] / episode.cores[reached]
    others = np.delete(strategies[:, reached] * loads, device, axis=0).sum(0)
    shares = np.linspace(0, 1, PARTS + 1)[:, None]
    delays = seconds[device, reached] * slowdown(
        others + shares * loads[device], 1.0 * episode.cores[reached]
    )
    costs: Floats = (shares * (delays + episode.usual_fees[reached])).T
    return costs


def best_response(costs: Floats) -> np.ndarray:
    """Parts by site. Each site's cost is convex, so the cheapest steps make the exact optimum."""
    cheapest = np.argpartition(np.diff(costs).ravel(), PARTS - 1)[:PARTS]
    return np.bincount(cheapest // PARTS, minlength=len(costs))


def find_equilibrium(episode: Episode) -> tuple[Floats, int]:
    """Devices take turns at a best response until none moves. Returns [devices, sites], and the rounds."""
    strategies = np.eye(*episode.usual_seconds.shape)
    rounds, moved = 0, True
    while moved and rounds < MAX_ROUNDS:
        rounds, moved = rounds + 1, False
        for device, reached in enumerate(np.isfinite(episode.usual_seconds)):
            costs = cost_by_parts(episode, strategies, device)
            present, best = np.rint(PARTS * strategies[device, reached]).astype(int), best_response(costs)
            present_cost, best_cost = costs[np.arange(len(costs)), [present, best]].sum(1)
            if best_cost < (1 - LEAST_GAIN) * present_cost:
                strategies[device, reached], moved = best / PARTS, True
    return strategies, rounds


def equilibrium_player(episode: Episode, rng: Rng) -> Player:
    """A task draws from its device's strategy among the sites with room, and waits if none has.

    Once it is due, it takes the quickest site with room.
    """
    chances = find_equilibrium(episode)[0][episode.jobs["origin"]]
    # The highest of these, among any sites, is a draw in proportion to their chances.
    drawn = np.log(chances + (chances == 0)) + rng.gumbel(size=chances.shape)
    last_resort = LEAST_PREFERENCE - episode.guessed_seconds
    return Player(BY_PREFERENCE, preferences=np.where(chances > 0, drawn, last_resort))
