"""edgebroker as deployed: the model, the history log, TLS, a synced store, three sites, isolated jobs."""

import os
import shutil
import time
from pathlib import Path

from benchmarks.speed import measures, tasks, unary
from benchmarks.speed.measures import (
    NOOP,
    TIMEOUT_SECONDS,
    TRUE_COMMAND,
    System,
    percentiles,
    require,
    require_all,
    sized,
    timed,
)
from benchmarks.speed.settings import SITES
from edgebroker.credential import load_credential

TASKS = ("clock", "echo", "flood", "ticks")
TOPOLOGY = """
[sites.cloud]
tier = "cloud"

[sites.edge]
tier = "edge"

[sites.far]
tier = "far-edge"
links = ["edge", "cloud"]
""" + "".join(f'\n[tasks.{name}]\npython = "speed_tasks:{name}"\n' for name in TASKS)
# Other jobs shun the cloud, and would leave one of the three workers idle.
TOLERANCE = "tolerant"
JOB_USER = "nobody"
LARGE_BYTES = 1_000_000
COMMAND_RUNS = 3
# Quotas are checked for every job, but no run reaches these.
QUOTAS = {"quota_jobs": 200_000, "quota_cores": 200_000, "quota_rate": 1_000_000, "quota_bytes": "8GiB"}


class Edgebroker(System):
    def __init__(self, cluster, settings):
        self.cluster, self.job_cores = cluster, settings.job_cores
        self.parts = {}
        broker = cluster.broker("--store-budget", "10GiB", topology=TOPOLOGY, store=self._start_store())
        self.parts["broker"] = broker.pid
        self.admin = cluster.client()
        self.nodes = self._start_nodes(settings.workers_per_site)
        self.device_file = cluster.dir / "device.toml"
        self.admin.create_credential("device", "device", site="far", **QUOTAS).save(self.device_file)
        self.client = cluster.client(self.device_file)

    def _start_store(self):
        redis = self.cluster.redis()
        self.parts["redis"] = redis.pid
        return redis.url

    def _start_nodes(self, workers):
        task_path = self.cluster.dir / "tasks"
        task_path.mkdir()
        Path(shutil.copy(tasks.__file__, task_path / "speed_tasks.py")).chmod(0o644)
        task_path.chmod(0o755)
        self.cluster.dir.chmod(0o711)
        flags = ["--task-path", task_path, "--workers", workers]
        flags += ["--user", JOB_USER] if os.geteuid() == 0 else []
        nodes = {
            site: self.cluster.node(site, *flags, site=site, cores=workers, wait=False) for site in SITES
        }
        for site, node in nodes.items():
            node.wait_for(lambda site=site: self._offers_all_tasks(site))
            self.parts[f"node {site}"] = node.pid
        return list(nodes.values())

    def _offers_all_tasks(self, name):
        return any(node.name == name and {NOOP, *TASKS} <= set(node.tasks) for node in self.admin.nodes())

    def set_up(self):
        status = self.admin.status()
        unenforced = any("limits are not enforced" in node.log for node in self.nodes)
        return {
            "store": "Redis with appendfsync always" if "redis" in self.parts else "SQLite",
            "policy": status.policy,
            "fallbacks": status.fallbacks,
            "jobs run as": JOB_USER if os.geteuid() == 0 else "the caller",
            "cgroup limits": "NOT ENFORCED" if unenforced else "enforced",
        }

    def burst(self, work, count, cores=None):
        cores = cores or self.job_cores
        if work == NOOP:
            return list(self.client.map(NOOP, [b""] * count, cores=cores, tolerance=TOLERANCE))
        # Only an admin may run commands.
        handles = [self.admin.submit(TRUE_COMMAND, cores=cores, tolerance=TOLERANCE) for _ in range(count)]
        return [handle.result(TIMEOUT_SECONDS) for handle in handles]

    def succeeded(self, result):
        return result.ok and result.exit_code == 0

    def describe(self, results):
        decided = sum(result.first_start.reason == "model" for result in results)
        sites = [result.site for result in results]
        shares = {f"share/{site}": sites.count(site) / len(sites) for site in SITES}
        return {"model_share": decided / len(results), **shares}

    def start_time(self):
        return float(self._value_of(self.client.submit(task="clock", cores=self.job_cores)))

    def _value_of(self, handle):
        result = handle.result(TIMEOUT_SECONDS)
        require(self.succeeded(result), f"{result} failed: {result.message}")
        return result.value

    def measures(self, settings):
        return super().measures(settings) | {
            "whole-core": sized(lambda count: measures.burst(self, NOOP, count, cores=1), settings.slow_jobs),
            "unary": sized(self.unary, settings.jobs),
            "file": (self.from_file, settings.file_jobs, 2),
            "commands": (self.commands, COMMAND_RUNS, 1),
            "large": sized(self.large_payloads, settings.large_jobs),
            "logs": (self.logs, settings.samples, 2),
            "idle-after": (lambda seconds: measures.idle(self, seconds), settings.idle_seconds / 2, 0.1),
        }

    def unary(self, count):
        credential = load_credential(self.device_file)
        figures, jobs = timed(self, count, lambda: unary.run(credential, count, self.job_cores))
        require_all(count, jobs, self.succeeded)
        return figures | self.describe(jobs)

    def _command(self, name, *arguments):
        ran = self.cluster.run(name, "--config", self.device_file, *arguments, timeout=TIMEOUT_SECONDS)
        require(ran.returncode == 0, f"`edgebroker {name}` exited with {ran.returncode}: {ran.stderr[-500:]}")
        return ran

    def from_file(self, count):
        path = self.cluster.dir / "jobs.jsonl"
        # No two lines are alike, as in a real file.
        line = '{{"task": "noop", "cores": {}, "request_id": "{}-{}"}}\n'
        run = time.monotonic_ns()
        path.write_text("".join(line.format(self.job_cores, run, number) for number in range(count)))
        figures, ran = timed(
            self, count, lambda: self._command("submit", "--from", path, "--wait", "--tolerance", TOLERANCE)
        )
        require(f"{count:,} succeeded" in ran.stderr, f"not every job succeeded: {ran.stderr[-500:]}")
        return figures

    def commands(self, runs):
        rounds = []
        for _ in range(runs):
            began = time.perf_counter()
            job_id = self._command("submit", "--task", NOOP).stdout.strip()
            submit_seconds = time.perf_counter() - began
            self._value_of(self.client.attach(job_id))
            began = time.perf_counter()
            listing = self._command("jobs").stdout
            rounds.append({"submit_s": submit_seconds, "jobs_s": time.perf_counter() - began})
            require(job_id in listing.split(), f"`edgebroker jobs` does not list job {job_id}")
        return measures.medians(rounds)

    def large_payloads(self, count):
        """Each job is sent 1 MB and returns it."""
        payloads = [os.urandom(LARGE_BYTES) for _ in range(count)]
        figures, results = timed(
            self, count, lambda: list(self.client.map("echo", payloads, cores=self.job_cores))
        )
        require_all(count, results, self.succeeded)
        require([result.value for result in results] == payloads, "a payload came back changed")
        return figures

    def _follow(self, task, payload=b""):
        """The job's value, and each piece of its stdout with the time at which it arrived."""
        handle = self.client.submit(task=task, payload=payload)
        chunks = self.client.logs(handle.id, follow=True)
        pieces = [(time.monotonic(), chunk.stdout) for chunk in chunks if chunk.stdout]
        return self._value_of(handle), pieces

    def logs(self, lines):
        began, pieces = self._follow("flood")
        size = sum(len(data) for _, data in pieces)
        require(size == tasks.FLOOD_BYTES, f"{size:,} of {tasks.FLOOD_BYTES:,} bytes were followed")
        rate = size / 1e6 / (pieces[-1][0] - float(began))
        _, pieces = self._follow("ticks", b"%d" % lines)
        delays = [arrived - float(written) for arrived, data in pieces for written in data.split()]
        require(len(delays) == lines, f"{len(delays)} of {lines} lines were followed")
        return {"mb_per_second": rate, **percentiles(delays)}


class EdgebrokerOnSqlite(Edgebroker):
    def _start_store(self):
        return None

    def measures(self, settings):
        every = super().measures(settings)
        return {name: every[name] for name in ("latency", "noop", "large")}
