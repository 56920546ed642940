"""The scenarios' actors and their bounds, which travel as JSON in a model's metadata.

Their graph's inputs: `past`, float32 [PAST_STEPS, 1, agents * (OBSERVED + 3)], and `observation`, float32
[agents, OBSERVED]. Its output: `levels`, float32 [agents, 3], from 0 to 1, one for each tolerance.
"""

import base64
import time
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from agent_runtime.state import TOLERANCES
from edgebroker.errors import InvalidInput
from edgebroker.limits import MAX_SECONDS

FLOW_KEY = "edgebroker.flow"
PAST_STEPS = 6
OBSERVED = 12
# No model's bounds reach past this.
MAX_WEIGHT = 24.0
SLOW_SECONDS = 0.02

Floats = NDArray[np.floating[Any]]
_ByTolerance = list[tuple[float, float, float]]


class FlowPart(BaseModel):
    """`low` and `high` have a row for each of `scenarios`. `preferred` had a preference in training."""

    model_config = ConfigDict(allow_inf_nan=False, frozen=True)

    format: Literal[1] = 1
    scenarios: Annotated[list[str], Field(min_length=1, max_length=32)]
    preferred: list[str] = []
    period: Annotated[float, Field(ge=1, le=MAX_SECONDS)] = 1.0
    low: _ByTolerance
    high: _ByTolerance
    graph_base64: str

    @model_validator(mode="after")
    def _bounds_are_sound(self) -> Self:
        if not len(self.low) == len(self.high) == len(self.scenarios) == len(set(self.scenarios)):
            raise ValueError("each scenario needs one row of bounds")
        if np.any(np.greater(self.low, self.high)):
            raise ValueError("a lower bound is above its upper bound")
        return self


def within(low: Any, high: Any, levels: Any) -> Any:
    """Maps levels from 0 to 1 into the bounds. For arrays and tensors alike."""
    return low + (high - low) * levels


def blank_past(agents: int, batch: int = 1) -> NDArray[np.float32]:
    return np.zeros((PAST_STEPS, batch, agents * (OBSERVED + TOLERANCES)), np.float32)


class Actors:
    def __init__(self, text: str, source: str, open_session: Callable[[bytes], Any]) -> None:
        unsound = InvalidInput(f"{source} has unsound flow control; use a model from `edgebroker trainer`")
        try:
            self.part = FlowPart.model_validate_json(text)
            self._session = open_session(base64.b64decode(self.part.graph_base64, validate=True))
        except Exception:  # onnxruntime's errors share no narrower base.
            raise unsound from None
        self.low, self.high = np.clip([self.part.low, self.part.high], -MAX_WEIGHT, MAX_WEIGHT)
        agents = len(self.part.scenarios)
        for value in (0, 1, -1):
            probe = blank_past(agents) + value, np.full((agents, OBSERVED), value, np.float32)
            # A first call may be slow for once.
            if self.weights(*probe) is None and self.weights(*probe) is None:
                raise unsound

    def weights(self, past: Floats, observation: Floats) -> Floats | None:
        """Always within the bounds. None if there is no sound and prompt answer."""
        started = time.thread_time()
        try:
            levels = self._session.run(["levels"], {"past": past, "observation": observation})[0]
            if levels.shape != self.low.shape or not np.isfinite(levels).all():
                return None
        except Exception:
            return None
        if time.thread_time() - started > SLOW_SECONDS:
            return None
        weights: Floats = np.clip(within(self.low, self.high, levels), self.low, self.high)
        return weights
