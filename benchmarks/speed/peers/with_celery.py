"""Celery on Redis."""

import json
import os
import sys
from importlib import import_module

from benchmarks.speed.peers import TUNING, describe
from benchmarks.speed.peers.redis_peer import RedisPeer

APP = "benchmarks.speed.peers.celery_app"
QUIET = ("--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel", "WARNING")


class Celery(RedisPeer):
    def __init__(self, cluster, settings):
        super().__init__(cluster)
        self._tuning = tuning = TUNING | settings.tuning
        os.environ["BENCHMARK_TUNING"] = json.dumps(tuning)
        # Not sooner: it needs the server's address.
        self._task = import_module(APP).run
        pool = tuning["celery_pool"]
        processes, concurrency = (1, settings.workers) if pool == "prefork" else (settings.workers, 1)
        command = [sys.executable, "-m", "celery", "--app", APP, "worker", "--pool", pool, *QUIET]
        command += ["--concurrency", concurrency]
        workers = [
            self.start_worker(f"workers {number}", [*command, "--hostname", f"{number}@localhost"], {})
            for number in range(processes)
        ]
        for worker in workers:
            worker.wait_for(lambda worker=worker: "worker is ready" in worker.log)

    def set_up(self):
        return {"store": "Redis, not persisted", **describe("celery", self._tuning)}

    def send(self, work, count):
        with self._task.app.producer_or_acquire() as producer:
            for _ in range(count):
                self._task.apply_async((work,), producer=producer)
