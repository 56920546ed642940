"""The paper's formulation as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from agent_runtime import padded
from trainer.reproduce.placement.episodes import CUT_OFF, ENDED, PLAYING, Episodes
from trainer.reproduce.placement.setups import FLEETS, HOME, PAPER, Source

Observation = NDArray[np.float32]


class PaperEnv(gymnasium.Env[Observation, NDArray[np.int64]]):
    """A step is a slot of one second. `agent_runtime.padded` describes the observation.

    An action holds, for each row of the queue, 0 to wait or a site's number. The job starts on that site's
    freest host, or waits if it cannot. There are no guard rails. The rewards add up to `slot_reward`.
    """

    def __init__(self, fleet: str = HOME, source: Source | None = None) -> None:
        self.observation_space = spaces.Box(np.zeros_like(padded.HIGHEST), padded.HIGHEST)
        self.action_space = spaces.MultiDiscrete([padded.ACTIONS] * padded.JOBS)
        self.episodes = Episodes(FLEETS[fleet], 1)
        self._source = source or PAPER.training(fleet)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.episodes.start(0, self._source(self.np_random))
        return self.episodes.observations[0].copy(), {}

    def step(self, action: NDArray[np.int64]) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        (reward,) = self.episodes.step(np.asarray(action, np.int8).reshape(1, padded.JOBS))
        status = int(self.episodes.status[0])
        info = {} if status == PLAYING else {"loss": self.episodes.outcome(0)[1]}
        return self.episodes.observations[0].copy(), float(reward), status == ENDED, status == CUT_OFF, info
