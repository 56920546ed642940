"""What the scenarios' agents see, and the price that each puts on near capacity.

Arrays have a leading axis of fleets: one in the broker, and many in training.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from agent_runtime.flow_actors import OBSERVED, Floats, blank_past
from agent_runtime.state import TOLERANCES
from agent_runtime.trends import ARRIVED, USED, WAITING
from edgebroker.topology import Topology

# A price is lambda: how much mean loss the whole of the near capacity is worth to a scenario.
PRICES = {"low": -0.25, "normal": 0.0, "high": 0.25}
MAX_PRICE = 1.0
PRICE_COLUMN = OBSERVED - 1
# A target's price follows its share's error: at once, and a little more in each period that the error lasts.
PRICE_PER_ERROR = 0.5
PRICE_PER_ERROR_PERIOD = 0.55
# The last points of share are the dearest, so they are let go once they cost more than a small price.
SLACK, SMALL_PRICE = 0.03, 0.1
# With less of the near capacity in use than this, nothing competes, and a target's price fades.
CONTENDED = 0.4
MEMORY_PERIODS = 8.0
USUAL_WEIGHT = 4.0
# Weights are set once a second, or this many times in a typical run time if that is less often.
STEPS_PER_RUN_TIME = 10
_TINY = 1e-9


def preferences(topology: Topology) -> tuple[Floats, Floats]:
    """Fixed prices and target shares (0 for none): first of the jobs with no scenario, then of each."""
    scenarios = topology.scenarios.values()
    return (
        np.array([0.0, *(PRICES[scenario.importance] for scenario in scenarios)]),
        np.array([0.0, *(scenario.share or 0.0 for scenario in scenarios)]),
    )


def compute_period(run_time: float) -> float:
    return float(max(1, math.floor(run_time / STEPS_PER_RUN_TIME)))


def scenario_numbers(topology: Topology) -> dict[str, int]:
    """0 stands for no scenario."""
    return {name: number for number, name in enumerate(topology.scenarios, 1)}


def shares_of(amounts: Floats) -> Floats:
    """Of each fleet's total over its scenarios and tolerances."""
    shares: Floats = amounts / (amounts.sum((-2, -1), keepdims=True) + _TINY)
    return shares


class Observer:
    def __init__(self, topology: Topology, agents: Sequence[str], period: float, fleets: int = 1) -> None:
        numbers = scenario_numbers(topology)
        self.rows = np.array([numbers.get(name, 0) for name in agents])
        self.past = blank_past(len(agents), fleets)
        self.period = period
        self._fixed_prices, self._targets = preferences(topology)
        self.prices, self.margins, self._adapted = np.zeros((3, fleets, len(self._targets)))
        self._recent = np.zeros((fleets, len(self._targets), TOLERANCES, 3))
        self._recent_capacity = np.zeros(fleets)
        self._last: tuple[Floats, Floats] | None = None

    def observe(self, reading: Floats, capacity: Floats, now: Floats) -> NDArray[np.float32]:
        """From `trends.read_flows`, to [fleets, agents, OBSERVED]."""
        reading = reading.reshape(self._recent.shape).copy()
        earlier, then = self._last or (reading, now)
        self._last = reading, now.copy()
        change, periods = reading - earlier, (now - then) / self.period
        kept = np.exp(-periods / MEMORY_PERIODS)
        self._recent = self._recent * kept[:, None, None, None] + change
        self._recent_capacity = self._recent_capacity * kept + capacity * (now - then)

        demand, shares = shares_of(self._recent[..., ARRIVED]), shares_of(self._recent[..., USED])
        busy = self._recent[..., USED].sum((1, 2)) / (self._recent_capacity + _TINY)
        waiting = reading[..., WAITING] / (capacity[:, None, None] + 1)
        competing = (
            (self._targets > 0) & (busy[:, None] > CONTENDED) & ((demand + shares + waiting).sum(2) > 0.01)
        )
        error = competing * (self._targets - shares.sum(2))
        slack = SLACK * np.tanh(self._adapted / SMALL_PRICE)
        latest_error = self._targets - shares_of(change[..., USED]).sum(2) - slack
        step = PRICE_PER_ERROR_PERIOD * periods.clip(max=2)[:, None] * latest_error
        self._adapted = np.where(competing, self._adapted + step, self._adapted * kept[:, None]).clip(
            -MAX_PRICE, MAX_PRICE
        )
        self.prices = (self._fixed_prices + self._adapted + PRICE_PER_ERROR * error).clip(
            -MAX_PRICE, MAX_PRICE
        )
        # One scenario's gain of share is the others' loss, so what counts is its price above the average.
        self.margins = self.prices - (self.prices * shares.sum(2)).sum(1, keepdims=True)

        whole = np.broadcast_arrays(busy[:, None].clip(0, 1), 5 * error, self.margins)
        columns = [4 * demand, 4 * shares, np.tanh(4 * waiting), np.stack(whole, axis=2)]
        observation = np.concatenate(columns, axis=2, dtype=np.float32)
        observation[:, 0] = 0  # What an agent sees whose scenario is gone.
        return observation[:, self.rows]

    def remember(self, observation: Floats, weights: Floats) -> None:
        self.past[:-1] = self.past[1:]
        self.past[-1] = np.concatenate([observation, weights / USUAL_WEIGHT], axis=2).reshape(
            len(weights), -1
        )
