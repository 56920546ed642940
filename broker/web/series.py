"""Loss, QoS, lateness and the queue over time, from samples of the Tally."""

import asyncio
import contextlib
import weakref
from collections import deque
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from broker.core.core import Core
from broker.core.tally import Tally
from broker.term import Term
from broker.web.query import Query
from edgebroker.errors import Unavailable
from edgebroker.v1.fleet_pb2 import Credential

SAMPLE_SECONDS = 1.0
POINTS = 60
WINDOW_SECONDS = {"5m": 300, "1h": 3600, "24h": 86_400}


class Sample(NamedTuple):
    time: float
    # Since the start of the term.
    started: int = 0
    qos_lost: float = 0.0
    on_time: int = 0
    late: int = 0
    # At that moment.
    queued: int = 0
    running: int = 0


def sample(core: Core, now: float) -> Sample:
    tally, running = core.jobs.tally, core.jobs.running_count
    queued = len(core.jobs.live) - running
    return Sample(now, sum(tally.waits), tally.qos_lost, tally.on_time, tally.late, queued, running)


def between(first: Sample, last: Sample) -> dict[str, float | None]:
    """A waiting job may be late long before it has a QoS, so each is a mean over its own jobs."""
    started, late = last.started - first.started, last.late - first.late
    judged = late + last.on_time - first.on_time
    qos_lost = (last.qos_lost - first.qos_lost) / started if started else 0.0
    late_share = late / judged if judged else 0.0
    return {
        "time": last.time,
        "loss": qos_lost + late_share if started or judged else None,
        "qos": 1 - qos_lost if started else None,
        "late": late_share if judged else None,
        "started": started,
        "queued": last.queued,
        "running": last.running,
    }


class Series:
    """It starts afresh with each term, as the Tally does."""

    def __init__(self) -> None:
        self._samples = {seconds: deque[Sample](maxlen=POINTS + 1) for seconds in WINDOW_SECONDS.values()}
        self._tallies = weakref.WeakSet[Tally]()

    async def follow(self, current_term: Callable[[], Term]) -> None:
        while True:
            await asyncio.sleep(SAMPLE_SECONDS)
            with contextlib.suppress(Unavailable):
                self.record(current_term().core, current_term().clock())

    def record(self, core: Core, now: float) -> None:
        if core.jobs.tally not in self._tallies:
            self._tallies = weakref.WeakSet([core.jobs.tally])
            for samples in self._samples.values():
                samples.clear()
                samples.append(Sample(now))
        for seconds, samples in self._samples.items():
            if now - samples[-1].time >= seconds / POINTS - SAMPLE_SECONDS / 2:
                samples.append(sample(core, now))

    async def view(self, term: Term, _caller: Credential, query: Query) -> object:
        seconds, now = query.choice("window", WINDOW_SECONDS), term.clock()
        self.record(term.core, now)
        samples = [kept for kept in self._samples[seconds] if kept.time >= now - seconds]
        latest = sample(term.core, now)
        # The newest point is still growing. With too little time behind it, it would jump about.
        if len(samples) > 1 and now - samples[-1].time < seconds / POINTS / 2:
            samples.pop()
        samples.append(latest)
        return {
            "from": samples[0].time,
            "seconds": seconds,
            "whole": between(samples[0], latest),
            "points": [between(first, last) for first, last in pairwise(samples)],
        }
