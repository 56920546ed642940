"""Run times that retraining has learned from one fleet. They travel as JSON in a model's metadata."""

import math
import zlib
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from agent_runtime.types import Demand
from edgebroker.errors import InvalidInput
from edgebroker.limits import MAX_SECONDS

RUN_TIMES_KEY = "edgebroker.run_times"
MAX_EFFECTS = 10_000
_LOG_LIMITS = math.log(1e-4), math.log(MAX_SECONDS)
_DIGEST_BITS = 16
_DIGESTS = 1 << _DIGEST_BITS

_Number = Annotated[float, Field(ge=-1000, le=1000)]


def signature_of(owner: str, programs: tuple[bytes, ...]) -> int:
    """Short digests of a job's submitter, its program and its script, in one number that is never 0.

    `programs` stand for the first words of its command, from the most words down to one.
    """
    signature, shortest = 1, programs[-2:] or (b"",)
    for name in (owner.encode(), shortest[-1], shortest[0]):
        signature = signature << _DIGEST_BITS | zlib.crc32(name) % _DIGESTS
    return signature


def get_owner_digest(signature: int) -> int:
    return (signature >> 2 * _DIGEST_BITS) % _DIGESTS


def features_of(
    signature: int, millicores: int, tolerance: int, origin: str, scenario: str, estimate: float
) -> tuple[str, ...]:
    """What a run time may depend on. The submitter and the program come first."""
    owner, program, script = ((signature >> _DIGEST_BITS * place) % _DIGESTS for place in (2, 1, 0))
    size, hint = round(4 * math.log2(millicores)), round(math.log2(estimate)) if estimate else "none"
    return (
        f"owner {owner}",
        f"program {program}",
        f"size {size}",
        f"estimate {hint}",
        f"tolerance {tolerance}",
        f"origin {origin}",
        f"scenario {scenario}",
        f"script {script} {owner} size {size}",
        f"script {script} {owner} estimate {hint}",
    )


class RunTimesPart(BaseModel):
    """ln(run time) = base + slope * ln(estimate) + the effects of the job's features."""

    model_config = ConfigDict(allow_inf_nan=False, frozen=True)

    format: Literal[1] = 1
    base: _Number
    slope: _Number
    effects: Annotated[dict[str, _Number], Field(max_length=MAX_EFFECTS)]


class RunTimes:
    def __init__(self, part: RunTimesPart) -> None:
        self.part = part
        self.predict = lru_cache(maxsize=4096)(self._predict)

    def of(self, job: Demand) -> float:
        return self.predict(
            job.signature, job.millicores, job.tolerance, job.origin, job.scenario, job.estimate
        )

    def _predict(
        self, signature: int, millicores: int, tolerance: int, origin: str, scenario: str, estimate: float
    ) -> float:
        """A job keeps its estimate if neither its submitter nor its program is known."""
        part = self.part
        features = features_of(signature, millicores, tolerance, origin, scenario, estimate)
        if not signature or part.effects.keys().isdisjoint(features[:2]):
            return estimate
        logarithm = part.base + part.slope * math.log(estimate or 1)
        logarithm += sum(part.effects.get(feature, 0) for feature in features)
        return math.exp(min(max(logarithm, _LOG_LIMITS[0]), _LOG_LIMITS[1]))


def read_run_times(text: str, source: str) -> RunTimes:
    try:
        return RunTimes(RunTimesPart.model_validate_json(text))
    except ValidationError:
        raise InvalidInput(f"{source} has unsound run times; use a model from `edgebroker trainer`") from None
