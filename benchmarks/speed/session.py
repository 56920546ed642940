"""One system's turn: it is started, warmed, measured and stopped while no other runs."""

import pkgutil
import sys

from benchmarks.speed.measures import NOOP, burst, medians
from tests.cluster.harness import Cluster

OURS, OURS_ON_SQLITE = "edgebroker", "sqlite"
# Imported by name, so that no client carries another's libraries.
SYSTEMS = {
    OURS: "benchmarks.speed.ours:Edgebroker",
    OURS_ON_SQLITE: "benchmarks.speed.ours:EdgebrokerOnSqlite",
    "dramatiq": "benchmarks.speed.peers.with_dramatiq:Dramatiq",
    "ray": "benchmarks.speed.peers.with_ray:RayTasks",
    "ray-actors": "benchmarks.speed.peers.with_ray:RayActors",
    "celery": "benchmarks.speed.peers.with_celery:Celery",
}
MEASURES = (
    *("idle", "latency", "noop", "true"),
    *("whole-core", "unary", "file", "commands", "large", "logs", "idle-after"),
)
WARM_UP_JOBS = 2000


def say(text):
    print(text, file=sys.stderr, flush=True)


def run_session(name, wanted, settings, directory):
    """For each measure, its rounds and the median of each figure."""
    with Cluster(directory) as cluster:
        system = pkgutil.resolve_name(SYSTEMS[name])(cluster, settings)
        say(f"{name}: " + ", ".join(f"{part} is pid {pid}" for part, pid in system.parts.items()))
        burst(system, NOOP, min(settings.jobs, WARM_UP_JOBS))
        taken = {}
        for measure, (take, size, warm_up_size) in system.measures(settings).items():
            if measure in wanted:
                say(f"{name}: {measure}")
                take(warm_up_size)
                rounds = [take(size) for _ in range(settings.rounds)]
                taken[measure] = {"median": medians(rounds), "rounds": rounds}
        return {"set_up": system.set_up(), "measures": taken}
