"""Flow control: a weight for each layer, which is a tolerance within a scenario."""

import math
from dataclasses import dataclass

import numpy as np

from agent_runtime.flow_actors import Actors, Floats
from agent_runtime.flow_observation import Observer, compute_period, scenario_numbers, shares_of
from agent_runtime.schema import FEEDBACK_BOUNDS
from agent_runtime.state import TOLERANCES, State
from agent_runtime.trends import USED, read_flows
from edgebroker.topology import Topology

SHARE_SECONDS = 30.0
# After so many failures in a row, actors sit out so many periods.
STRIKES = 3
BENCHED_PERIODS = 300


@dataclass(frozen=True)
class Layer:
    """`share` is of the near cores in use, over about the last half minute."""

    scenario: str
    tolerance: int
    weight: float
    low: float
    high: float
    share: float


class Steering:
    """Sets the weights of one fleet. Arrays have an item for each of `State.flows`.

    A model's actors do so if they suit the topology. Otherwise, and while they fail, the built-in controller
    does: each weight is its bound times the tanh of its scenario's price margin, as for an untrained actor.
    """

    def __init__(self, topology: Topology, actors: Actors | None) -> None:
        self.actors = actors
        self.due = -math.inf
        self._usable_actors = actors if actors and _suit_topology(actors, topology) else None
        agents = self._usable_actors.part.scenarios if self._usable_actors else list(topology.scenarios)
        self._observer = Observer(topology, agents, 1.0)
        self._scenarios = 1 + len(topology.scenarios)
        self._failures = 0
        self._cooldown_until = -math.inf
        self._feedback_bounds = np.tile(FEEDBACK_BOUNDS, self._scenarios) * topology.has_preferences
        self._set_bounds(self._usable_actors)
        self.weights = np.zeros_like(self.low)

    def step(self, reading: Floats, capacity: float, now: float, run_time: float) -> None:
        actors, observer = self._usable_actors, self._observer
        period = observer.period = actors.part.period if actors else compute_period(run_time)
        self.due = (now // period + 1) * period
        observation = observer.observe(reading, np.array([capacity]), np.array([now]))
        weights = None
        if actors and now >= self._cooldown_until:
            weights = actors.weights(observer.past, observation[0])
            self._failures = self._failures + 1 if weights is None else 0
            if self._failures >= STRIKES:
                self._cooldown_until = self.due + BENCHED_PERIODS * period
        self._set_bounds(None if weights is None else actors)
        if weights is None:
            self.weights = self._feedback_bounds * np.tanh(observer.margins[0]).repeat(TOLERANCES)
            weights = self.weights.reshape(-1, TOLERANCES)[observer.rows]
        else:
            self.weights = self._spread(weights)
        observer.remember(observation, weights[None])

    def _set_bounds(self, actors: Actors | None) -> None:
        self.low = self._spread(actors.low) if actors else 0 - self._feedback_bounds
        self.high = self._spread(actors.high) if actors else self._feedback_bounds

    def _spread(self, by_agent: Floats) -> Floats:
        by_scenario = np.zeros((self._scenarios, TOLERANCES))
        by_scenario[self._observer.rows] = by_agent
        by_scenario[0] = 0
        return by_scenario.ravel()


def _suit_topology(actors: Actors, topology: Topology) -> bool:
    """Return whether every preference has an actor, and no actor learned a preference that is gone."""
    preferred = {name for name, scenario in topology.scenarios.items() if scenario.has_preference}
    return set(actors.part.preferred) <= preferred <= set(actors.part.scenarios)


def create_steering(topology: Topology, actors: Actors | None) -> Steering | None:
    """Return None if no weight would ever differ from zero."""
    return Steering(topology, actors) if actors or topology.has_preferences else None


class FlowControl:
    """Keeps the weights in a placer's state, and measures the layers' shares."""

    def __init__(self, topology: Topology, state: State) -> None:
        self.actors: Actors | None = None
        self._topology = topology
        self._state = state
        self._numbers = scenario_numbers(topology)
        self._steering = create_steering(topology, None)
        # Two models take turns during probation, and each goes on from where it was.
        self._resting: Steering | None = None
        self._used = np.zeros(len(state.flows))
        self._recent_use = np.zeros(len(state.flows))
        self._measured_at = self._busy_at = -math.inf
        self._arrived = 0

    def layer(self, scenario: str, tolerance: int) -> int:
        return self._numbers.get(scenario, 0) * TOLERANCES + tolerance

    def follow(self, actors: Actors | None) -> None:
        if actors is self.actors:
            return
        resting, self._resting = self._resting, self._steering or self._resting
        if resting and resting.actors is actors:
            self._steering = resting
        else:
            self._steering = create_steering(self._topology, actors)
        self.actors = actors
        self._set_weights()

    def steer(self, now: float) -> None:
        state, steering = self._state, self._steering
        arrived = sum(flow.arrived for flow in state.flows)
        if not (state.waiting or state.running or arrived != self._arrived):
            if now - self._busy_at > SHARE_SECONDS:
                self._recent_use.fill(0)
            return
        self._arrived, self._busy_at = arrived, now
        reading = np.empty((len(state.flows), 3))
        capacity = read_flows(state, now, reading)
        self._recent_use *= math.exp((self._measured_at - now) / SHARE_SECONDS)
        self._recent_use += reading[:, USED] - self._used
        self._used, self._measured_at = reading[:, USED], now
        if steering and now >= steering.due:
            steering.step(reading, capacity, now, state.time_unit)
            self._set_weights()

    def _set_weights(self) -> None:
        for index, flow in enumerate(self._state.flows):
            flow.weight = float(self._steering.weights[index]) if self._steering else 0.0

    def layers(self) -> list[Layer]:
        steering, flows = self._steering, self._state.flows
        low, high = (steering.low, steering.high) if steering else np.zeros((2, len(flows)))
        shares = shares_of(self._recent_use[None])[0]
        return [
            Layer(name, tolerance, flows[at].weight, float(low[at]), float(high[at]), float(shares[at]))
            for name in self._numbers
            for tolerance in range(TOLERANCES)
            for at in [self.layer(name, tolerance)]
        ]
