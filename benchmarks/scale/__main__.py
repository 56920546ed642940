"""One broker at two sizes of fleet and queue, and its loss at full load against the simulator's.

In the first part the hosts are stand-ins: real streams and credentials, but no job is run.
In the second, real nodes run real sleeping processes.
"""

import argparse
import json
import resource
import tempfile
from pathlib import Path

from benchmarks.scale import backlog, quality
from benchmarks.speed import report
from benchmarks.speed.flags import add_file_flags, add_size_flag
from benchmarks.speed.verdicts import Target
from tests.cluster.harness import Cluster

PARTS = ("backlog", "quality")
SIZES = {
    "hosts": (1000, "of the larger fleet; the smaller has a tenth"),
    "waiting": (100_000, "jobs in the longer queue; the shorter has a tenth"),
    "placement_rate": (1000, "jobs that end, start and arrive each second, at both sizes"),
    "placement_seconds": (3.0, "how long each of three rounds is"),
    "samples": (100, "critical jobs"),
    "trace_rate": (250, "jobs a second in the trace"),
    "trace_seconds": (20.0, "how long the trace is"),
    "load": (1.0, "the trace's work, as a share of what the fleet can do"),
    "seed": (1, "of the trace"),
}
ROWS = {
    "waiting": "jobs waiting",
    "placements_per_second": "placements a second",
    "placement_us": "broker CPU a placement, with its submission and result, µs",
    "placement_less_resting_us": "the same, less the CPU at rest, µs",
    "resting_cpu_percent": "broker CPU at rest (heartbeats), % of a core",
    "critical_p50_ms": "critical job, submit to its host, p50 ms",
    "critical_p99_ms": "critical job, submit to its host, p99 ms",
    "list_newest_ms": "listing the newest 100 jobs, ms",
    "list_running_ms": "listing 100 running jobs, ms",
    "list_succeeded_ms": "listing 100 succeeded jobs, ms",
    "list_nodes_ms": "listing every node, ms",
    "jobs_command_ms": "edgebroker jobs, whole process, ms",
    "peak_rss_mib": "broker's peak RSS, MiB",
    "recovered_peak_rss_mib": "the same after a restart, MiB",
    "recovery_s": "SIGKILL to the first answered call, s",
    "hosts_back_s": "SIGKILL until every host is online, s",
}
SCORES = ("jobs", "loss", "qos", "late", "mean_wait", "p99_wait")


def parse_flags():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    for name, (default, text) in SIZES.items():
        add_size_flag(parser, name, default, text)
    add_file_flags(parser)
    flags = parser.parse_args()
    if min(getattr(flags, name) for name in SIZES) <= 0 or flags.hosts < 30 or flags.samples < 2:
        parser.error("sizes must be above 0, --hosts at least 30, and --samples at least 2")
    return flags


def run_backlog(flags, directory):
    sizes = []
    for divisor in (10, 1):
        hosts, waiting = flags.hosts // divisor, flags.waiting // divisor
        with Cluster(directory / f"{hosts}-hosts") as cluster:
            pace = flags.placement_rate, flags.placement_seconds
            sizes.append(backlog.measure(cluster, hosts, waiting, *pace, flags.samples))
    small, large = sizes
    report.print_table(
        ["stand-in hosts, which run nothing", *(f"{size['hosts']:,} hosts" for size in sizes)],
        [[title, small[name], large[name]] for name, title in ROWS.items()],
    )
    # The cost of a placement depends on the rate, so the two compare only at the same one.
    slower, faster = sorted(size["placements_per_second"] for size in sizes)
    return sizes, [
        Target("placement rates, slower to faster", slower / faster, "x", 0.9, more_is_better=True),
        Target("CPU a placement, larger to smaller", large["placement_us"] / small["placement_us"], "x", 2),
        Target("critical job behind the queue, p99", large["critical_p99_ms"], " ms", 50),
        Target("edgebroker jobs, whole process", large["jobs_command_ms"] / 1e3, " s", 0.3),
        Target("broker's peak RSS", max(large["peak_rss_mib"], large["recovered_peak_rss_mib"]), " MiB", 500),
        Target("recovery after SIGKILL", large["recovery_s"], " s", 10),
    ]


def run_quality(flags, directory):
    with Cluster(directory / "quality") as cluster:
        found = quality.measure(cluster, flags.trace_rate, flags.trace_seconds, flags.load, flags.seed)
    report.print_table(
        [f"{flags.trace_rate} jobs a second at load {flags.load:g}", *SCORES],
        [[side, *(found[side][name] for name in SCORES)] for side in ("live", "simulated")],
    )
    print(
        f"\nlive, a commit with arrivals held {found['arrivals_per_commit']:.1f} of them, "
        f"and one with starts held {found['starts_per_commit']:.1f}"
    )
    gap = abs(found["live"]["loss"] - found["simulated"]["loss"])
    return found, [Target("live loss, distance from the simulator's", gap, "", 0.02)]


def main():
    flags = parse_flags()
    # The broker and the stand-ins each hold a socket for every host.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    content, targets = {"version": 1, "settings": {name: getattr(flags, name) for name in SIZES}}, []
    with tempfile.TemporaryDirectory(prefix="scale-", dir=flags.dir) as name:
        directory = Path(name).resolve()
        content["machine"] = report.describe_machine(directory)
        report.print_facts("machine", content["machine"])
        for part in flags.parts:
            content[part], judged = {"backlog": run_backlog, "quality": run_quality}[part](flags, directory)
            targets += judged
    report.print_targets(targets)
    if flags.json:
        flags.json.write_text(json.dumps(content | {"targets": report.targets_json(targets)}, indent=1))


if __name__ == "__main__":
    main()
