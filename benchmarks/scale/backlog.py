"""A real broker on a synced Redis, with a full fleet of stand-in hosts and a long queue."""

import itertools
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.scale.standins import HOST_CORES, PROBE, StandIns
from benchmarks.speed.measures import NOOP, TIMEOUT_SECONDS, medians, percentiles, require, require_all
from benchmarks.speed.ours import TOPOLOGY
from benchmarks.speed.session import say
from benchmarks.speed.settings import SITES
from benchmarks.speed.usage import cpu_seconds
from edgebroker.limits import MAX_BATCH_JOBS
from edgebroker.sdk.connection import Connection
from edgebroker.v1 import jobs_pb2
from edgebroker.v1.jobs_pb2_grpc import JobsStub

# Even sizes on hosts of an odd size: a full host still has room for a job of one core.
JOB_CORES = (2, 4)
MEAN_JOBS_PER_HOST = 3
FULL_SHARE = 0.95
TICK_SECONDS = 0.01
PROBE_GAP_SECONDS = 0.03
PAGE_JOBS = 100
ROUNDS = 3
SUBMITTERS = 16


def seconds_of(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


class Backlog:
    def __init__(self, cluster, hosts, waiting):
        self._cluster, self._hosts, self._waiting = cluster, hosts, waiting
        most = str(2 * waiting + HOST_CORES * hosts)
        self._broker = cluster.broker("--max-queue", most, topology=TOPOLOGY, store=cluster.redis().url)
        self._client = cluster.client()
        self._connection = Connection(cluster.admin)
        self._random, self._numbers = random.Random(0), itertools.count()
        self._specs = [
            jobs_pb2.JobSpec(task=NOOP, cores=cores, tolerance=tolerance)
            for cores in JOB_CORES
            for tolerance in (jobs_pb2.TOLERANT, jobs_pb2.MODERATE, jobs_pb2.CRITICAL)
        ]
        with ThreadPoolExecutor(SUBMITTERS) as threads:
            self._fleet = cluster.keep(StandIns(list(threads.map(self._credential, range(hosts)))))
        self._wait_until(self._all_online)
        self._submit(waiting + MEAN_JOBS_PER_HOST * hosts)
        self._wait_until(self._is_full)
        self._submit(max(0, waiting - self._client.status().queued_jobs))

    def close(self):
        self._connection.close()

    def _credential(self, number):
        return self._client.create_credential(f"host{number}", "node", site=SITES[number % len(SITES)])

    def _wait_until(self, condition):
        # Slowly, as asking is work for the broker too.
        self._broker.wait_for(lambda: condition() or time.sleep(0.2), TIMEOUT_SECONDS)

    def _all_online(self):
        return sum(node.state == "online" for node in self._client.nodes()) == self._hosts

    def _is_full(self):
        return self._fleet.ask("cores_in_use") >= FULL_SHARE * (HOST_CORES - 1) * self._hosts

    def _submit(self, count):
        for first in range(0, count, MAX_BATCH_JOBS):
            request = jobs_pb2.SubmitJobsRequest()
            for spec in self._random.choices(self._specs, k=min(MAX_BATCH_JOBS, count - first)):
                request.jobs.add(request_id=f"backlog-{next(self._numbers)}", spec=spec)
            refusals = self._connection.call(lambda link: link.stub(JobsStub).SubmitJobs, request).refusals
            require(not refusals, f"jobs were refused: {list(refusals.values())[:1]}")

    def _cpu(self):
        return cpu_seconds(psutil.Process(self._broker.pid))

    def _peak_rss_mib(self):
        lines = Path(f"/proc/{self._broker.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024

    def placements(self, rate, seconds):
        """Jobs end at a steady rate and as many arrive, so each costs a submission, a start and an end."""
        before = self._cpu()
        rested = seconds_of(lambda: time.sleep(seconds / 2))
        resting = (self._cpu() - before) / rested
        ended, step = [], max(1, round(rate * TICK_SECONDS))
        started, before, began = self._fleet.ask("started"), self._cpu(), time.monotonic()
        # On other threads, so that a slow commit does not lower the rate.
        with ThreadPoolExecutor(SUBMITTERS) as threads:
            submissions = []
            while len(ended) < rate * seconds:
                ids = self._fleet.ask("end_oldest", step)
                ended += ids
                submissions.append(threads.submit(self._submit, len(ids)))
                time.sleep(max(TICK_SECONDS * (not ids), began + len(ended) / rate - time.monotonic()))
                require(time.monotonic() - began < TIMEOUT_SECONDS, "the broker has stopped placing jobs")
        for submission in submissions:
            submission.result()
        self._wait_until(self._is_full)
        cpu, elapsed = self._cpu() - before, time.monotonic() - began
        placed = self._fleet.ask("started") - started
        jobs = {job.id: job for job in self._client.watch(*ended)}
        require_all(len(ended), list(jobs.values()), lambda job: job.ok and job.attempts == 1)
        return {
            "waiting": self._client.status().queued_jobs,
            "placements_per_second": placed / elapsed,
            "placement_us": 1e6 * cpu / placed,
            "placement_less_resting_us": 1e6 * (cpu - resting * elapsed) / placed,
            "resting_cpu_percent": 100 * resting,
        }

    def critical(self, samples):
        """From submission until a host has the job."""
        delays = []
        for _ in range(samples):
            time.sleep(PROBE_GAP_SECONDS)
            submitted = time.monotonic()
            job = self._client.submit(task=NOOP, tolerance="critical", name=PROBE).result(TIMEOUT_SECONDS)
            require(job.ok, f"{job} failed")
            delays.append(self._fleet.ask("probe_arrival", job.id) - submitted)
        return {f"critical_{name}": value for name, value in percentiles(delays).items()}

    def listing(self):
        def page(*states):
            jobs = list(itertools.islice(self._client.jobs(*states), PAGE_JOBS))
            require(jobs, f"no job was listed for {states}")

        def command():
            ran = self._cluster.run("jobs")
            require(ran.returncode == 0, ran.stderr)

        actions = {
            "list_newest_ms": page,
            "list_running_ms": lambda: page("running"),
            "list_succeeded_ms": lambda: page("succeeded"),
            "list_nodes_ms": lambda: require(self._all_online(), "a host went offline"),
            "jobs_command_ms": command,
        }
        return {
            name: 1e3 * statistics.median(seconds_of(action) for _ in range(ROUNDS))
            for name, action in actions.items()
        }

    def recovery(self):
        """The new process must also wait out the old one's lease."""
        before, peak = self._client.status(), self._peak_rss_mib()
        began = time.monotonic()
        self._broker.kill()
        self._broker.start()
        after = self._client.status()
        answered = time.monotonic() - began
        counts = [status.queued_jobs + status.running_jobs for status in (before, after)]
        require(counts[0] == counts[1], f"{counts[0]:,} unfinished jobs became {counts[1]:,}")
        self._wait_until(self._all_online)
        return {
            "recovery_s": answered,
            "hosts_back_s": time.monotonic() - began,
            "peak_rss_mib": peak,
            "recovered_peak_rss_mib": self._peak_rss_mib(),
        }


def measure(cluster, hosts, waiting, rate, seconds, samples):
    backlog = Backlog(cluster, hosts, waiting)
    try:
        say(f"{hosts:,} hosts are full, and {waiting:,} jobs wait")
        figures = medians([backlog.placements(rate, seconds) for _ in range(ROUNDS)])
        return {"hosts": hosts} | figures | backlog.critical(samples) | backlog.listing() | backlog.recovery()
    finally:
        backlog.close()
