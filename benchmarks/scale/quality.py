"""The loss of a live cluster at full load, against the event-driven simulator's on the same trace."""

import csv
import json
import random
import statistics

from benchmarks.speed.measures import TIMEOUT_SECONDS, require
from edgebroker.sdk.connection import Connection
from edgebroker.trace import COLUMNS
from edgebroker.v1.history_pb2 import ReadHistoryRequest
from edgebroker.v1.history_pb2_grpc import HistoryStub

# The tier, hosts, and cores of each.
SITES = {"far": ("far-edge", 6, 8), "edge": ("edge", 4, 16), "cloud": ("cloud", 4, 32)}
TOPOLOGY = "".join(
    f'[sites.{name}]\ntier = "{tier}"\nhosts = {hosts}\ncores = {cores}\n'
    + ('links = ["edge", "cloud"]\n' if name == "far" else "")
    for name, (tier, hosts, cores) in SITES.items()
)
FLEET_CORES = sum(hosts * cores for _, hosts, cores in SITES.values())
JOB_CORES = (1, 1, 2, 4)
TOLERANCES = ("tolerant", "moderate", "critical")
DEADLINE_SECONDS = (1, 3)
# Jobs come in clumps, as a device sends them, and so share commits.
CLUMP_JOBS = (1, 15)


def generate_trace(rate, seconds, load, seed):
    """Rows in the order of COLUMNS, with an estimate. Their work is `load` of what the fleet can do."""
    rng, count, arrivals = random.Random(seed), round(rate * seconds), []
    while len(arrivals) < count:
        arrivals += [rng.uniform(0, seconds)] * rng.randint(*CLUMP_JOBS)
    shapes = [(rng.uniform(0.25, 1.75), rng.choice(JOB_CORES)) for _ in range(count)]
    scale = load * FLEET_CORES * seconds / sum(length * cores for length, cores in shapes)
    rows = []
    for number, (arrival, (length, cores)) in enumerate(zip(sorted(arrivals[:count]), shapes, strict=True)):
        duration, deadline = scale * length, rng.uniform(*DEADLINE_SECONDS)
        estimate = duration * rng.uniform(0.7, 1.4)
        rows.append((number, arrival, duration, cores, "far", rng.choice(TOLERANCES), deadline, estimate))
    return rows


def _run_json(cluster, *arguments):
    ran = cluster.run(*arguments, "--json", timeout=TIMEOUT_SECONDS)
    require(ran.returncode == 0, f"`edgebroker {arguments[0]}` failed: {ran.stderr[-500:]}")
    return json.loads(ran.stdout)


def _grouping(credential):
    """How many jobs the commits held, from the history log."""
    connection = Connection(credential)
    try:
        responses = connection.link.stub(HistoryStub).ReadHistory(
            ReadHistoryRequest(), metadata=connection.metadata, timeout=TIMEOUT_SECONDS
        )
        sizes = [(len(e.arrivals), len(e.transitions)) for response in responses for e in response.entries]
    finally:
        connection.close()
    arrivals, starts = ([size for size in column if size] for column in zip(*sizes, strict=True))
    return {"arrivals_per_commit": statistics.mean(arrivals), "starts_per_commit": statistics.mean(starts)}


def measure(cluster, rate, seconds, load, seed):
    trace, rows = cluster.dir / "trace.csv", generate_trace(rate, seconds, load, seed)
    with trace.open("w", newline="") as file:
        csv.writer(file).writerows([(*COLUMNS, "estimate"), *rows])
    cluster.dev("--store", cluster.redis().url, topology=TOPOLOGY)
    live = _run_json(cluster, "replay", "--trace", trace)
    require(live["states"] == {"succeeded": len(rows)}, f"not every job succeeded: {live['states']}")
    simulated = _run_json(
        cluster, "simulate", "--topology", cluster.topology_file(TOPOLOGY), "--trace", trace
    )
    return {"live": live, "simulated": simulated, **_grouping(cluster.admin)}
