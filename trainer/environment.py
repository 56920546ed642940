"""Placement as a Gymnasium environment, over the compiled simulator."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from agent_runtime.schema import FEATURES, KINDS, OPTIONS, PADDING, SCORES, WINDOW
from agent_runtime.state import NONE
from trainer.forward import WEIGHTS
from trainer.workloads import Rng, Workload, random_workload
from trainer.world import COST, LOSS, new_world, run

Observation = dict[str, NDArray[Any]]
_FEATURE_LIMIT = 1e6


class PlacementEnv(gymnasium.Env[Observation, NDArray[np.float32]]):
    """An observation is a model's padded input, and an action is its output: only their order matters.

    The engine masks sites without room and applies the guard rails. The reward is minus the cost of the jobs
    that started, and an episode ends when all have.
    """

    def __init__(self, make_workload: Callable[[Rng], Workload] = random_workload) -> None:
        observation_space: Any = spaces.Dict(
            features=spaces.Box(-_FEATURE_LIMIT, _FEATURE_LIMIT, (WINDOW, OPTIONS, FEATURES)),
            kinds=spaces.Box(0, KINDS - 1, (WINDOW, OPTIONS), np.int32),
        )
        self.observation_space = observation_space
        self.action_space = spaces.Box(-1, 1, (WINDOW, SCORES))
        self._make_workload = make_workload
        self._no_weights = np.zeros(1, WEIGHTS)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._workload = self._make_workload(self.np_random)
        self._worlds = new_world(self._workload)
        self._state = self._worlds["state"][0]
        self._outcomes = np.zeros((len(self._workload.jobs), 3))
        self._cost = 0.0
        self._play_on()
        return self._observe(), {}

    def step(self, action: NDArray[np.float32]) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        first, asked = self._state["asked_turn"], self._state["asked"]
        self._state["scores"][first * SCORES : (first + asked) * SCORES] = action[:asked].ravel()
        ended = not self._play_on()
        started = self._state["jobs"]["host"][: len(self._outcomes)] != NONE
        if not ended:  # Starts are recorded when their decision is over.
            started[self._state["placed"][: self._state["placed_count"]]] = False
        cost_before, self._cost = self._cost, float(self._outcomes[started, COST].sum())
        info = {"loss": float(self._outcomes[:, LOSS].mean())} if ended else {}
        return self._observe(), cost_before - self._cost, ended, False, info

    def _play_on(self) -> bool:
        workload = self._workload
        return run(self._worlds, workload.jobs, workload.changes, self._no_weights, self._outcomes, True)

    def _observe(self) -> Observation:
        asked = self._state["asked"]
        kinds = np.zeros((WINDOW, OPTIONS), np.int32)
        kinds[:asked] = self._state["kinds"][:asked]
        features = np.zeros((WINDOW, OPTIONS, FEATURES), np.float32)
        shown = kinds != PADDING
        features[shown] = self._state["features"][shown].clip(-_FEATURE_LIMIT, _FEATURE_LIMIT)
        return {"features": features, "kinds": kinds}
