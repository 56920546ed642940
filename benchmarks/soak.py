"""Runs a broker, Redis and a node under a steady load, and judges whether their memory stays flat.

The first third of the run is for warming up. A part is flat if its median in the last third is at most
5%, or 2 MiB, above that in the middle third.
"""

import argparse
import itertools
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks.speed.report import describe_machine, print_facts
from benchmarks.speed.usage import memory
from edgebroker.limits import MIB
from tests.cluster.harness import Cluster, wait_for

# Both are small, so that the store reaches its steady size while warming up.
BROKER_FLAGS = ("--retention", "10s", "--history-budget", "1MiB")
PEAK_SECONDS = 20
SAMPLES = 90
MAX_UNFINISHED = 5000
# One job in this many is a real process with output; the others are Python tasks.
COMMAND_EVERY = 50
FLAT_SHARE, FLAT_MIB = 0.05, 2.0
RATE_SHARE = 0.95


def make_small_job(number):
    work = {"task": "noop"} if number % COMMAND_EVERY else {"command": ["cat"]}
    return work | {"payload": b"%064d" % number, "cores": 0.01, "origin": "lab"}


class Load:
    def __init__(self, client, make_job):
        """`make_job` returns the arguments of `submit` for a job's sequence number."""
        self._make_job = make_job
        self.submitted = self.ended = self.succeeded = 0
        self._client = client
        self._room = threading.Semaphore(MAX_UNFINISHED)

    def run(self, seconds, rate=float("inf")):
        """Returns the jobs that ended each second."""
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < seconds:
            if self.submitted > rate * elapsed:
                time.sleep(0.005)
            elif self._room.acquire(timeout=1):
                self._submit()
        achieved = self.ended / elapsed
        wait_for(lambda: self.ended == self.submitted)
        return achieved

    def _submit(self):
        self.submitted += 1
        self._client.submit(**self._make_job(self.submitted)).add_done_callback(self._count)

    def _count(self, handle):
        try:
            self.succeeded += handle.result().ok
        finally:
            self.ended += 1
            self._room.release()


def measure_memory(broker, node, redis):
    """Return the memory of each process in MiB. `redis` is None for SQLite."""
    # The node's workers share most of their pages, which RSS would count again for each.
    sizes = {"broker": memory(broker.pid)["rss_mib"], "node": memory(node.pid)["pss_mib"]}
    if redis:
        info = redis.client.info("memory")
        sizes |= {"redis": info["used_memory_rss"] / MIB, "redis data": info["used_memory"] / MIB}
    return sizes


@contextmanager
def started(directory):
    """Yields a load, and a function that gives each part's memory in MiB."""
    with Cluster(directory) as cluster:
        redis = cluster.redis()
        broker, node = cluster.broker(*BROKER_FLAGS, store=redis.url), cluster.node("soak")
        yield Load(cluster.client(), make_small_job), lambda: measure_memory(broker, node, redis)


@contextmanager
def record_samples(measure, loads, seconds):
    """Yield a list that a thread fills with (minute, measure()) while the block runs for `seconds`."""
    samples, done = [], threading.Event()

    def sample():
        began = time.monotonic()
        for number in itertools.count():
            minute, sizes = (time.monotonic() - began) / 60, measure()
            samples.append((minute, sizes))
            if not number:
                print("minute        jobs", *(f"{name:>11}" for name in sizes), " (MiB)")
            if number % 6 == 0:
                row = (f"{size:11.1f}" for size in sizes.values())
                print(f"{minute:6.1f} {sum(load.ended for load in loads):11,}", *row, flush=True)
            if done.wait(seconds / SAMPLES):
                return

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        done.set()
        sampler.join()


def soak(directory, seconds, rate):
    with started(directory) as (load, measure), record_samples(measure, [load], seconds) as samples:
        achieved = load.run(seconds, rate)
    return samples, load, achieved


def judge(sizes):
    """The medians of the middle and last thirds, and whether that is flat."""
    third = len(sizes) // 3
    middle, last = median(sizes[third:-third]), median(sizes[-third:])
    return middle, last, last - middle <= max(FLAT_SHARE * middle, FLAT_MIB)


def draw(samples, rate, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    minutes = [minute for minute, _ in samples]
    for name in samples[0][1]:
        axes.plot(minutes, [sizes[name] for _, sizes in samples], label=name)
    axes.axvspan(0, minutes[-1] / 3, color="0.93", label="warming up")
    axes.set(title=f"Memory at {rate:,.0f} jobs a second", xlabel="minutes", ylabel="MiB")
    axes.set(xlim=(0, minutes[-1]), ylim=(0, None))
    figure.legend(loc="outside right upper")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument(
        "--rate", type=float, help="jobs a second; by default half of the peak, measured first"
    )
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="draw the memory over time")
    options = parser.parse_args()
    if options.minutes < 0.5 or (options.rate is not None and options.rate <= 0):
        parser.error("--minutes must be at least 0.5, and --rate above 0")
    if options.plot and not options.plot.parent.is_dir():
        parser.error(f"there is no directory {options.plot.parent}")

    with tempfile.TemporaryDirectory(prefix="edgebroker-soak-") as name:
        directory, rate = Path(name), options.rate
        print_facts("Machine", describe_machine(directory))
        if rate is None:
            # On a cluster of its own, whose high-water marks could otherwise hide a leak.
            with started(directory / "peak") as (load, _):
                rate = load.run(PEAK_SECONDS) / 2
            print(f"the peak is {2 * rate:,.0f} jobs a second")
        samples, load, achieved = soak(directory / "soak", options.minutes * 60, rate)

    verdicts = {
        f"{achieved:,.0f} jobs a second, of {rate:,.0f} asked for": achieved >= RATE_SHARE * rate,
        f"{load.succeeded:,} of {load.submitted:,} jobs succeeded": load.succeeded == load.submitted,
    }
    for part in samples[0][1]:
        middle, last, flat = judge([sizes[part] for _, sizes in samples])
        verdicts[f"{part}: {middle:.1f} MiB, then {last:.1f} MiB"] = flat
    for line, good in verdicts.items():
        print("ok    " if good else "FAILED", line)
    if options.plot:
        draw(samples, achieved, options.plot)
    return not all(verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
