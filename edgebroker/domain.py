"""Tiers, tolerances, and the score that the product trains on and reports."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

from edgebroker.errors import InvalidInput

DEFAULT_DEADLINE = 5.0
MILLICORES_PER_CORE = 1000
# The states of the one model that places jobs.
SERVING, PROBATION, PINNED = IN_SERVICE = ("serving", "probation", "pinned")


class Labelled(IntEnum):
    """An array index with a name that people type."""

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls[text.strip().upper().replace("-", "_").replace(" ", "_")]
        except KeyError:
            choices = ", ".join(member.label for member in cls)
            raise InvalidInput(f"unknown {cls.__name__.lower()} {text!r}; use one of {choices}") from None


class Tier(Labelled):
    FAR_EDGE = 0
    EDGE = 1
    CLOUD = 2


class Tolerance(Labelled):
    TOLERANT = 0
    MODERATE = 1
    CRITICAL = 2


# QOS[tolerance][tier]
QOS = ((1.0, 1.0, 1.0), (1.0, 1.0, 0.0), (1.0, 0.5, 0.0))


def to_millicores(cores: float) -> int:
    return max(1, round(cores * MILLICORES_PER_CORE))


@dataclass(frozen=True)
class Score:
    """Means over all jobs; `late` is a share, and waits are in seconds."""

    jobs: int
    loss: float
    qos: float
    late: float
    mean_wait: float
    p99_wait: float


def score(qos: Sequence[float], late: Sequence[bool], waits: Sequence[float]) -> Score:
    """Scores the first attempt of each job."""
    jobs = len(qos)
    if not jobs:
        return Score(0, 0.0, 0.0, 0.0, 0.0, 0.0)
    mean_qos = math.fsum(qos) / jobs
    late_share = sum(late) / jobs
    p99_wait = sorted(waits)[math.ceil(0.99 * jobs) - 1]
    return Score(jobs, 1 - mean_qos + late_share, mean_qos, late_share, math.fsum(waits) / jobs, p99_wait)
