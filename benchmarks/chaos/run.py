"""One run: jobs and faults advance together, then the cluster must come to rest."""

import os
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from benchmarks.chaos.checker import check
from benchmarks.chaos.faults import plan_faults
from benchmarks.chaos.fleet import Fleet
from benchmarks.chaos.greedy_owner import GreedyOwner
from benchmarks.chaos.workload import Workload
from tests.cluster.harness import Cluster, is_alive, wait_for

MAX_UNFINISHED = 1500
REST_SECONDS = 1.0
STALL_SECONDS = 120
JOB_PROGRAMS = ("sh", "sleep", "setsid")


class Run:
    def __init__(self, fleet, jobs, faults, seconds, seed):
        dice = random.Random(seed)
        self.fleet, self.jobs, self.seconds = fleet, jobs, seconds
        self.plan = plan_faults(faults, dice)
        self.workload = Workload(fleet.client, fleet.cluster.dir, dice)
        self.greedy_owner = GreedyOwner(fleet)
        self.inflicted = []
        self.problems = []
        self._next_due = {lane: faults[0].due for lane, faults in self.plan.items()}
        self._began = time.monotonic()
        self._submitting = True

    def _lane(self, lane):
        faults, workload = self.plan[lane], self.workload
        try:
            for fault, following in zip(faults, [*faults[1:], None], strict=True):
                while self._submitting and workload.submitted < int(fault.due * self.jobs):
                    time.sleep(0.02)
                if not self._submitting and workload.submitted < self.jobs:
                    return
                self._revive(lane)
                self._next_due[lane] = following.due if following else 1
                self.inflicted.append(fault.name)
                self._log(f"{lane}: {fault.kind.__name__} for {fault.seconds:g} s")
                fault.inflict(self.fleet)
                time.sleep(REST_SECONDS)
            self._revive(lane)
        finally:
            self._next_due[lane] = 1

    def _revive(self, lane):
        service = self.fleet.services.get(lane)
        if service and (code := service.popen.poll()) is not None:
            self.problems.append(f"{lane} exited by itself, with code {code}")
            service.start()

    def _log(self, line):
        with (self.fleet.cluster.dir / "faults.log").open("a") as log:
            print(time.strftime("%T"), f"{self.workload.ended}/{self.workload.submitted}", line, file=log)

    def _submit(self):
        """No job passes a fault that is due before it, so every fault meets jobs in flight."""
        workload = self.workload
        while workload.submitted < self.jobs:
            for _ in range(wait_for(self._room, STALL_SECONDS)):
                workload.submit_one()
            if sys.stderr.isatty():
                print(f"{workload.ended} jobs ended, {len(self.inflicted)} faults", end="\r", file=sys.stderr)

    def _room(self):
        share = min((time.monotonic() - self._began) / self.seconds, *self._next_due.values())
        most = min(int(share * self.jobs), self.workload.ended + MAX_UNFINISHED)
        return max(0, most - self.workload.submitted)

    def _expect(self, condition, problem, timeout=STALL_SECONDS):
        try:
            wait_for(condition, timeout)
        except TimeoutError:
            self.problems.append(problem)

    def go(self):
        with ThreadPoolExecutor(len(self.plan)) as pool:
            lanes = [pool.submit(self._lane, lane) for lane in self.plan]
            try:
                self._submit()
            except TimeoutError:
                self.problems.append(f"nothing moved for {STALL_SECONDS} s")
            finally:
                self._submitting = False
        for lane in lanes:
            lane.result()
        self._expect(lambda: self.workload.ended == self.workload.submitted, "some jobs never ended")
        self.greedy_owner.stop()
        self._expect(lambda: not self.greedy_owner.list_unfinished_jobs(), "a greedy owner's job never ended")
        self._expect(self.fleet.is_idle, "a node never came back, or has cores reserved for no job", 60)
        self._expect(lambda: not _others(JOB_PROGRAMS), "a job's process outlived its job", 30)
        self.workload.ask_again(self.fleet.cluster.client(self.fleet.admin))


def _others(names=None):
    """The run has its own process ids, so whatever else is alive came from it."""
    return [
        process.info["name"]
        for process in psutil.process_iter(["name"])
        if process.pid != os.getpid()
        and is_alive(process.pid)
        and (not names or process.info["name"] in names)
    ]


def run_chaos(directory, jobs, faults, seconds, seed):
    began = time.monotonic()
    with Cluster(directory) as cluster:
        run = Run(Fleet(cluster), jobs, faults, seconds, seed)
        run.go()
    with suppress(TimeoutError):
        wait_for(lambda: not _others(), 10)
    problems, counts = check(run.workload.told, run.workload.diary)
    problems += [f"a process was left over: {name}" for name in _others()]
    problems += [
        f"{log.name} has a traceback" for log in directory.glob("*.log") if "Traceback" in log.read_text()
    ]
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return {
        "seed": seed,
        "seconds": round(time.monotonic() - began),
        "cpu_seconds": round(sum(os.times()[:4])),
        "jobs": run.workload.submitted,
        "outcomes": dict(sorted(counts.items())),
        "greedy_owner_jobs": dict(run.greedy_owner.counts),
        "faults": len(run.inflicted),
        "faults_by_kind": dict(sorted(Counter(run.inflicted).items())),
        "problems": run.problems + problems,
    }
