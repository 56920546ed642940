"""Judges a new model by live results.

Load drifts, and two policies that share hosts disturb each other, so neither before-and-after nor a share of
the jobs is a fair test. Instead the model and its predecessor take turns, in windows, on the whole fleet.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto
from statistics import fmean, stdev

from broker.core.tally import Tally
from edgebroker.v1 import models_pb2

WINDOW_JOBS = 25
# A turn starts unscored, while the other model's jobs end. Otherwise a model that keeps hosts free for later
# would pay for it, and its rival would get the credit.
SETTLING_RUN_TIMES = 5
WINDOW_RUN_TIMES = 3
WINDOW_SECONDS = (1.0, 600.0)
MIN_PAIRS = 3
MAX_PAIRS = 8
# Clearly worse: by this much loss, and by this many standard errors.
MARGIN = 0.05
STANDARD_ERRORS = 3.0
MAX_FALLBACKS = 10


class Verdict(Enum):
    UNDECIDED = auto()
    PASSED = auto()
    WORSE = auto()
    UNSOUND = auto()


@dataclass(frozen=True)
class Reading:
    """Totals of the term's jobs that arrived before `time`, taken `lag` seconds after it.

    Jobs that found the fleet quiet say nothing of a policy, and are left out.
    """

    time: float
    jobs: int
    loss: float
    fallbacks: int
    lag: float = 0.0

    @property
    def taken_at(self) -> float:
        return self.time + self.lag


def read(tally: Tally, fallbacks: int, now: float) -> Reading:
    return Reading(
        tally.scored_until, tally.scored_jobs, tally.scored_loss, fallbacks, now - tally.scored_until
    )


class Probation:
    def __init__(self, start: Reading) -> None:
        self._start = start
        self._turn_began = start.taken_at
        # Set once the window is large enough. It ends when all jobs that arrived until then are scored.
        self._window_end: float | None = None
        self._is_scoring = False
        self._fallbacks = 0
        self._jobs = 0
        # The mean loss of each window; the new model's come first and third and so on.
        self._losses: list[float] = []

    @property
    def new_models_turn(self) -> bool:
        return len(self._losses) % 2 == 0

    def observe(self, reading: Reading, run_time: float) -> Verdict:
        start = self._start
        fallbacks = self._fallbacks + (reading.fallbacks - start.fallbacks if self.new_models_turn else 0)
        if fallbacks >= MAX_FALLBACKS:
            return Verdict.UNSOUND
        shortest, longest = WINDOW_SECONDS
        jobs = reading.jobs - start.jobs
        if not self._is_scoring:
            self._is_scoring = start.time - self._turn_began >= min(SETTLING_RUN_TIMES * run_time, longest)
        # A window starts with its first job, or the first jobs of a burst would fill it alone.
        if not self._is_scoring or not jobs:
            self._start, self._fallbacks = reading, fallbacks
            return Verdict.UNDECIDED
        min_seconds = min(max(WINDOW_RUN_TIMES * run_time, shortest), longest)
        if self._window_end is None and jobs >= WINDOW_JOBS and reading.time - start.time >= min_seconds:
            self._window_end = reading.taken_at
        if self._window_end is None or reading.time < self._window_end:
            return Verdict.UNDECIDED
        self._losses.append((reading.loss - start.loss) / jobs)
        self._start, self._fallbacks, self._jobs = reading, fallbacks, self._jobs + jobs
        self._turn_began, self._window_end, self._is_scoring = reading.taken_at, None, False
        return judge(self._losses[0::2], self._losses[1::2]) if self.new_models_turn else Verdict.UNDECIDED

    def report(self) -> models_pb2.Probation:
        new, previous = (fmean(self._losses[first::2] or [0]) for first in (0, 1))
        return models_pb2.Probation(
            windows=len(self._losses), jobs=self._jobs, loss=new, previous_loss=previous
        )


def judge(new: list[float], previous: list[float]) -> Verdict:
    excess = [mine - theirs for mine, theirs in zip(new, previous, strict=True)]
    if len(excess) < MIN_PAIRS:
        return Verdict.UNDECIDED
    if fmean(excess) > max(MARGIN, STANDARD_ERRORS * stdev(excess) / math.sqrt(len(excess))):
        return Verdict.WORSE
    return Verdict.PASSED if len(excess) >= MAX_PAIRS else Verdict.UNDECIDED
