"""Dramatiq on Redis."""

import sys
from importlib import import_module

from benchmarks.speed.peers import TUNING, describe
from benchmarks.speed.peers.redis_peer import RedisPeer

APP = "benchmarks.speed.peers.dramatiq_app"


class Dramatiq(RedisPeer):
    def __init__(self, cluster, settings):
        super().__init__(cluster)
        self._tuning = tuning = TUNING | settings.tuning
        # Not sooner: it needs the server's address.
        self._actor = import_module(APP).run
        flags = ["--processes", settings.workers, "--threads", tuning["dramatiq_threads"]]
        variables = {
            "dramatiq_queue_prefetch": tuning["dramatiq_prefetch"],
            "dramatiq_worker_timeout": tuning["dramatiq_poll_ms"],
        }
        workers = self.start_worker("workers", [sys.executable, "-m", "dramatiq", APP, *flags], variables)
        workers.wait_for(lambda: workers.log.count("Worker process is ready") == settings.workers)

    def set_up(self):
        return {"store": "Redis, not persisted", **describe("dramatiq", self._tuning)}

    def send(self, work, count):
        for _ in range(count):
            self._actor.send(work)
