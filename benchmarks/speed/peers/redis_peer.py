"""What Dramatiq and Celery share: a Redis without persistence, and a list of results."""

import os

from benchmarks.speed.measures import TIMEOUT_SECONDS, System, require
from benchmarks.speed.peers.work import RESULTS_KEY, URL_VARIABLE
from tests.cluster.harness import Process

RESULTS_AT_ONCE = 1000
# Under redis-py's socket timeout.
BLOCK_SECONDS = 2


class RedisPeer(System):
    """A subclass starts its workers, and has `send(work, count)`."""

    def __init__(self, cluster):
        self._cluster = cluster
        server = cluster.redis("--save", "", "--appendonly", "no", durable=False)
        self._redis = server.client
        self.parts = {"redis": server.pid}
        os.environ[URL_VARIABLE] = server.url

    def start_worker(self, name, command, variables):
        log = self._cluster.dir / f"{name}.log"
        worker = self._cluster.keep(Process(command, log, os.environ | variables))
        self.parts[name] = worker.pid
        return worker

    def burst(self, work, count):
        self.send(work, count)
        results, waited = [], 0
        while len(results) < count:
            popped = self._redis.blmpop(
                BLOCK_SECONDS, 1, RESULTS_KEY, direction="LEFT", count=RESULTS_AT_ONCE
            )
            if popped:
                results += map(float, popped[1])
            else:
                waited += BLOCK_SECONDS
                require(waited < TIMEOUT_SECONDS, f"only {len(results):,} of {count:,} results came")
        return results

    def start_time(self):
        return self.burst("clock", 1)[0]
