"""Counts what has happened in this term, for metrics, the dashboard and a model's probation."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from agent_runtime.types import Demand, Placement
from broker.core.settings import LATENESS_GRACE_SECONDS

WAIT_BOUNDS = (0.001, 0.01, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 3600.0)
# A job that started on time must not be counted as late while its node's report of the start is under way.
START_REPORT_SECONDS = 1.0
# A cohort is scored once each of its jobs is on time or late, but no sooner and no later than this.
MIN_COHORT_AGE_SECONDS = 1
MAX_COHORT_AGE_SECONDS = 120


@dataclass(eq=False)
class Outcomes:
    """Only a job's first attempt is scored. The loss so far is (qos_lost + late) / (on_time + late)."""

    qos_lost: float = 0.0
    on_time: int = 0
    # A job counts here once its deadline has passed, even while it is still waiting.
    late: int = 0
    # Starts that no policy had a say in.
    quiet: int = 0
    quiet_qos_lost: float = 0.0
    # Jobs that are not yet on time or late, by the whole second at which they will be late.
    unsettled: dict[int, int] = field(default_factory=dict)

    def add_jobs(self, late_at: int, jobs: int, now: int) -> None:
        if late_at <= now:
            self.late += jobs
        else:
            self.unsettled[late_at] = self.unsettled.get(late_at, 0) + jobs

    def remove_jobs(self, late_at: int, jobs: int) -> bool:
        count = self.unsettled.pop(late_at, 0)
        if count > jobs:
            self.unsettled[late_at] = count - jobs
        return count > 0

    def score_start(self, late_at: int, late: bool) -> None:
        if self.remove_jobs(late_at, 1):
            self.late += late
            self.on_time += not late

    def score_placement(self, placement: Placement, jobs: int) -> None:
        self.qos_lost += jobs * (1 - placement.qos)
        if placement.reason == "quiet":
            self.quiet += jobs
            self.quiet_qos_lost += jobs * (1 - placement.qos)

    def count_overdue(self, now: float) -> None:
        for second in [second for second in self.unsettled if second <= now]:
            self.late += self.unsettled.pop(second)


@dataclass
class Cohort(Outcomes):
    """The outcomes of the jobs that arrived within one whole second."""


class Tally(Outcomes):
    """Also scores jobs by cohort.

    A job is on time as soon as it starts, but late only at its deadline. So the running totals favour the
    first moments of a burst, and the totals of whole cohorts do not.
    """

    def __init__(self) -> None:
        super().__init__()
        self.submitted = 0
        # By reason, and by JobState.
        self.refused: Counter[str] = Counter()
        self.ended: defaultdict[int, int] = defaultdict(int)
        # First starts, by scenario, tolerance, site and the reason for the placement.
        self.starts: defaultdict[tuple[str, int, str, str], int] = defaultdict(int)
        # One count for each of WAIT_BOUNDS, and one for longer waits.
        self.waits = [0] * (len(WAIT_BOUNDS) + 1)
        self.wait_seconds = 0.0
        # Of the jobs that arrived before `scored_until` and did not find the fleet quiet.
        self.scored_jobs = 0
        self.scored_loss = 0.0
        self.scored_until = 0
        self._cohorts: defaultdict[int, Cohort] = defaultdict(Cohort)
        self._settled_until = 0

    def arrive(self, demand: Demand, jobs: int) -> None:
        late_at = _late_at(demand)
        self.add_jobs(late_at, jobs, self._settled_until)
        if demand.arrival >= self.scored_until:
            self._cohorts[int(demand.arrival)].add_jobs(late_at, jobs, self._settled_until)

    def withdraw(self, demand: Demand, jobs: int = 1) -> bool:
        """False if the jobs have already been counted as late."""
        late_at = _late_at(demand)
        if cohort := self._cohorts.get(int(demand.arrival)):
            cohort.remove_jobs(late_at, jobs)
        return self.remove_jobs(late_at, jobs)

    def record_placement(self, placement: Placement, jobs: int) -> None:
        demand = placement.demand
        self.starts[demand.scenario, demand.tolerance, placement.site, placement.reason] += jobs
        self.score_placement(placement, jobs)
        if cohort := self._cohorts.get(int(demand.arrival)):
            cohort.score_placement(placement, jobs)

    def record_start(self, demand: Demand, wait: float, late: bool) -> None:
        """Score a job whose own code has started for the first time, `wait` seconds after its arrival."""
        late_at = _late_at(demand)
        self.score_start(late_at, late)
        if cohort := self._cohorts.get(int(demand.arrival)):
            cohort.score_start(late_at, late)
        self.waits[bisect_left(WAIT_BOUNDS, wait)] += 1
        self.wait_seconds += wait

    def pass_time(self, now: float) -> None:
        self._settled_until = math.floor(now)
        self.count_overdue(now)
        for cohort in self._cohorts.values():
            cohort.count_overdue(now)
        open_seconds = [
            second
            for second, cohort in self._cohorts.items()
            if cohort.unsettled and second > now - MAX_COHORT_AGE_SECONDS
        ]
        scorable_until = min([self._settled_until - MIN_COHORT_AGE_SECONDS, *open_seconds])
        self.scored_until = max(self.scored_until, scorable_until)
        for second in [second for second in self._cohorts if second < self.scored_until]:
            cohort = self._cohorts.pop(second)
            self.scored_jobs += max(0, cohort.on_time + cohort.late - cohort.quiet)
            self.scored_loss += cohort.qos_lost - cohort.quiet_qos_lost + cohort.late


def _late_at(demand: Demand) -> int:
    return math.ceil(demand.arrival + demand.deadline + LATENESS_GRACE_SECONDS + START_REPORT_SECONDS)
