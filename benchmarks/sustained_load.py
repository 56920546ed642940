"""Runs a camera and a client of small jobs against a broker with default limits, and counts refusals.

The camera is a device with the default quota. It runs `cat` on 200 KB, 20 times a second. The other client
is an admin that runs 1,000 small jobs a second. Both read their results. The run fails if a job is refused
or fails, a rate is not kept, or the memory of the broker or the node is not flat, as benchmarks.soak judges
that. The store's own size is reported: it grows until eviction starts.
"""

import argparse
import os
import ssl
import sys
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.soak import RATE_SHARE, Load, draw, judge, make_small_job, measure_memory, record_samples
from benchmarks.speed.report import describe_machine, print_facts
from edgebroker.limits import MIB
from tests.cluster.harness import Cluster

TOPOLOGY = '[sites.lab]\ntier = "far-edge"\n\n[tasks.echo]\ncommand = ["cat"]\n'
FRAME_BYTES = 200_000
CAMERA_RATE, SMALL_JOB_RATE = 20, 1000


def make_camera_job(_number):
    return {"task": "echo", "payload": os.urandom(FRAME_BYTES)}


def count_refusals(cluster):
    """Return the broker's count of refused jobs, which includes those that the SDK sent again."""
    url = (cluster.dir / "broker" / "dashboard.url").read_text().strip() + "metrics"
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {cluster.admin.token}"})
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cadata=cluster.admin.ca))
    with urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(
        request, timeout=30
    ) as response:
        families = {
            family.name: family for family in text_string_to_metric_families(response.read().decode())
        }
    return sum(sample.value for sample in families["edgebroker_jobs_refused"].samples)


def run_load(cluster, store, seconds):
    """Return the memory samples, and whether each check passed, by its description."""
    redis = cluster.redis() if store == "redis" else None
    broker, node = cluster.broker(topology=TOPOLOGY, store=redis and redis.url), cluster.node("lab-1")
    admin, camera = cluster.client(), cluster.client(cluster.credential("camera", "device"))
    loads = {CAMERA_RATE: Load(camera, make_camera_job), SMALL_JOB_RATE: Load(admin, make_small_job)}

    def measure():
        return measure_memory(broker, node, redis) | {"stored": admin.status().stored_bytes / MIB}

    with record_samples(measure, loads.values(), seconds) as samples, ThreadPoolExecutor() as pool:
        achieved_rates = [*pool.map(lambda rate: loads[rate].run(seconds, rate), loads)]
    refusal_count = count_refusals(cluster)
    checks = {f"{refusal_count:.0f} jobs were refused": not refusal_count}
    for (rate, load), achieved in zip(loads.items(), achieved_rates, strict=True):
        description = (
            f"{achieved:,.1f} of {rate:,} jobs a second; {load.succeeded:,} of {load.submitted:,} succeeded"
        )
        checks[description] = achieved >= RATE_SHARE * rate and load.succeeded == load.submitted
    for part in ("broker", "node"):
        middle, last, is_flat = judge([sizes[part] for _, sizes in samples])
        checks[f"{part}: {middle:.1f} MiB, then {last:.1f} MiB"] = is_flat
    return samples, checks


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sustained_load", description=__doc__)
    parser.add_argument("--store", choices=["sqlite", "redis"], default="sqlite")
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="draw the memory over time")
    options = parser.parse_args()
    if options.minutes < 0.5:
        parser.error("--minutes must be at least 0.5")
    if options.plot and not options.plot.parent.is_dir():
        parser.error(f"there is no directory {options.plot.parent}")

    with tempfile.TemporaryDirectory(prefix="edgebroker-load-") as directory, Cluster(directory) as cluster:
        print_facts("Machine", describe_machine(Path(directory)))
        samples, checks = run_load(cluster, options.store, options.minutes * 60)
    for description, passed in checks.items():
        print("ok    " if passed else "FAILED", description)
    if options.plot:
        draw(samples, CAMERA_RATE + SMALL_JOB_RATE, options.plot)
    return not all(checks.values())


if __name__ == "__main__":
    sys.exit(main())
