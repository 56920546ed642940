"""The measures that every system takes. Each gives one round's figures, and raises if a job failed.

A system has `parts` (the pids of its servers, by name), `burst(work, count)`, which returns the results,
`succeeded(result)`, and `start_time()`, which runs one task that returns time.monotonic().
"""

import random
import statistics
import time

from benchmarks.speed.usage import CLIENT, cpu_by_part, memory

NOOP, TRUE = "noop", "true"
TRUE_COMMAND = ["/bin/true"]
TIMEOUT_SECONDS = 300
# Random, so that no sample falls in step with a system's polling.
IDLE_GAP_SECONDS = (0.005, 0.025)
SETTLE_SECONDS = 0.5


class Failed(Exception):
    """The work was not all done, so its time means nothing."""


def require(condition, problem):
    if not condition:
        raise Failed(problem)


def require_all(count, results, succeeded):
    failures = [result for result in results if not succeeded(result)]
    require(not failures, f"{len(failures):,} of {count:,} jobs failed, such as {failures[:1]}")
    require(len(results) == count, f"{count:,} jobs gave {len(results):,} results")


def percentiles(seconds):
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return {"samples": len(seconds), "p50_ms": 1e3 * cuts[49], "p99_ms": 1e3 * cuts[98]}


def medians(rounds):
    names = dict.fromkeys(name for figures in rounds for name in figures)
    return {name: statistics.median(figures.get(name, 0) for figures in rounds) for name in names}


def timed(system, count, run):
    """The figures of `run()`, and what it returned."""
    before, began = cpu_by_part(system.parts), time.perf_counter()
    outcome = run()
    seconds = time.perf_counter() - began
    used = cpu_by_part(system.parts) - before
    figures = {"jobs": count, "per_second": count / seconds, "cpu_us": 1e6 * used.total() / count}
    return figures | {f"cpu_us/{part}": 1e6 * cpu / count for part, cpu in used.items()}, outcome


def burst(system, work, count, **options):
    figures, results = timed(system, count, lambda: system.burst(work, count, **options))
    require_all(count, results, system.succeeded)
    return figures | system.describe(results)


def latency(system, samples):
    gaps, delays = random.Random(0), []
    for _ in range(samples):
        time.sleep(gaps.uniform(*IDLE_GAP_SECONDS))
        submitted = time.monotonic()
        delays.append(system.start_time() - submitted)
    require(min(delays) > 0, "a task started before it was submitted")
    return percentiles(delays)


def idle(system, seconds):
    """Of the servers and their workers, without the client."""
    time.sleep(SETTLE_SECONDS)
    before, began = cpu_by_part(system.parts), time.perf_counter()
    time.sleep(seconds)
    used = cpu_by_part(system.parts) - before
    elapsed = time.perf_counter() - began
    del used[CLIENT]
    figures = {}
    for part, pid in system.parts.items():
        for name, value in {**memory(pid), "cpu_percent": 100 * used[part] / elapsed}.items():
            figures[f"{name}/{part}"] = value
            figures[name] = figures.get(name, 0) + value
    return figures


class System:
    """What the measures ask of a system, with the answers that most give."""

    def succeeded(self, result):
        return result == 0

    def describe(self, results):
        return {}

    def set_up(self):
        """Facts about it, for the report."""
        return {}

    def measures(self, settings):
        """By name, in the order in which they run: a function of a size, that size, and one to warm up."""
        return {
            "idle": (lambda seconds: idle(self, seconds), settings.idle_seconds, 0.1),
            "latency": (lambda samples: latency(self, samples), settings.samples, 10),
            "noop": sized(lambda count: burst(self, NOOP, count), settings.jobs),
            "true": sized(lambda count: burst(self, TRUE, count), settings.slow_jobs),
        }


def sized(measure, count):
    return measure, count, max(2, count // 5)
