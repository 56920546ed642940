"""Ray on one machine. It is started only inside the loopback namespace."""

import os
from itertools import cycle, islice
from unittest import mock

import psutil

from benchmarks.speed.measures import TIMEOUT_SECONDS, System, require
from benchmarks.speed.namespace import other_interfaces
from benchmarks.speed.peers import TUNING, describe
from benchmarks.speed.peers.work import WORK

os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    # Otherwise it looks for its own address on the route to a public one.
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    # Otherwise it checks a token on each call, and leaves one in the home directory.
    RAY_AUTH_MODE="disabled",
    RAY_enable_metrics_collection="0",
)

import ray

OBJECT_STORE_BYTES = 100 << 20


def run(work):
    return WORK[work]()


class Worker:
    def run(self, work):
        return WORK[work]()


class RayTasks(System):
    def __init__(self, cluster, settings):
        require(not other_interfaces(), "Ray runs only where loopback is the one interface")
        self._tuning = TUNING | settings.tuning
        self._options = {"num_cpus": 1, "enable_task_events": bool(int(self._tuning["ray_task_events"]))}
        cluster.keep(self)
        # Even with the dashboard and usage statistics off, that server calls cloud metadata addresses.
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init(
                address="local",
                num_cpus=settings.workers,
                num_gpus=0,
                object_store_memory=OBJECT_STORE_BYTES,
                include_dashboard=False,
                log_to_driver=False,
                logging_level="error",
                _temp_dir=str(cluster.dir),
            )
        children = psutil.Process().children()
        self.parts = {f"{child.name()} {child.pid}": child.pid for child in children}
        self._calls = self._start_workers(settings.workers)

    def _start_workers(self, count):
        return [ray.remote(**self._options)(run).remote]

    def stop(self):
        ray.shutdown()

    def set_up(self):
        return {"store": "memory", **describe("ray", self._tuning)}

    def burst(self, work, count):
        return ray.get([call(work) for call in islice(cycle(self._calls), count)], timeout=TIMEOUT_SECONDS)

    def start_time(self):
        return self.burst("clock", 1)[0]


class RayActors(RayTasks):
    def _start_workers(self, count):
        self._actors = [ray.remote(**self._options)(Worker).remote() for _ in range(count)]
        return [actor.run.remote for actor in self._actors]
