"""Prints a run as Markdown tables."""

import os
import platform
from dataclasses import asdict
from pathlib import Path

import psutil

from benchmarks.speed.verdicts import median_figures

RATES = {
    "noop": "no-op",
    "whole-core": "no-op, whole cores",
    "file": "no-op, submit --from",
    "unary": "no-op, unary calls",
    "true": "/bin/true",
    "large": "1 MB in and out",
}
IDLE_FIGURES = ("processes", "rss_mib", "pss_mib", "cpu_percent")


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def print_table(header, rows):
    if not rows:
        return
    cells = [header, *([cell if isinstance(cell, str) else number(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    print()
    for row in cells:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |")


def describe_machine(directory):
    """The file system matters, as it sets the cost of a sync."""
    mounts = [
        mount for mount in psutil.disk_partitions(all=True) if directory.is_relative_to(mount.mountpoint)
    ]
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": models[0] if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
        "file system": max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype,
        "load at the start": round(os.getloadavg()[0], 2),
    }


def print_facts(title, facts):
    print(f"{title}: " + "; ".join(f"{name} {value}" for name, value in facts.items()))


def print_targets(targets):
    def amount(value, target):
        return "" if value is None else number(value) + target.unit

    rows = [
        [
            target.title,
            amount(target.value, target) + (f" {target.best_peer}" if target.best_peer else ""),
            ("≥ " if target.more_is_better else "≤ ") + amount(target.must, target),
            amount(target.aim, target),
            target.verdict,
        ]
        for target in targets
    ]
    print_table(["target", "measured", "must", "aim", "verdict"], rows)


def targets_json(targets):
    return [asdict(target) | {"verdict": target.verdict} for target in targets]


def _parts(figures, name):
    return {key.partition("/")[2]: value for key, value in figures.items() if key.startswith(f"{name}/")}


def _rate_row(title, system, figures):
    by_part = {}
    for part, cpu in sorted(_parts(figures, "cpu_us").items()):
        kind = part.split()[0]
        by_part[kind] = by_part.get(kind, 0) + cpu
    split = ", ".join(f"{kind} {number(cpu)}" for kind, cpu in by_part.items())
    model = f"{figures['model_share']:.1%}" if "model_share" in figures else ""
    sites = " / ".join(f"{share:.0%}" for share in _parts(figures, "share").values())
    return [
        title,
        system,
        f"{figures['jobs']:,.0f}",
        figures["per_second"],
        figures["cpu_us"],
        split,
        model,
        sites,
    ]


def _idle_rows(system, figures):
    rows = [[system, "all", *(figures[name] for name in IDLE_FIGURES)]]
    parts = [part for part in _parts(figures, "rss_mib") if part == "broker" or part.startswith("node ")]
    return rows + [["", part, *(figures[f"{name}/{part}"] for name in IDLE_FIGURES)] for part in parts]


def print_results(results):
    def taken(measure):
        return [(system, row) for system in results if (row := median_figures(results, system, measure))]

    for system, result in results.items():
        print_facts(system, result["set_up"])
    print_table(
        [
            "submit to result",
            "system",
            "jobs",
            "jobs/s",
            "CPU µs a job",
            "of which",
            "by model",
            "far/edge/cloud",
        ],
        [_rate_row(title, *found) for measure, title in RATES.items() for found in taken(measure)],
    )
    print_table(
        ["idle submit-to-start", "p50 ms", "p99 ms"],
        [[system, row["p50_ms"], row["p99_ms"]] for system, row in taken("latency")],
    )
    idle = taken("idle") + [(f"{system}, after the run", row) for system, row in taken("idle-after")]
    print_table(
        ["idle, warm workers included", "part", "processes", "RSS MiB", "PSS MiB", "% of a core"],
        [row for found in idle for row in _idle_rows(*found)],
    )
    print_table(
        ["following a log", "MB/s", "write to reader, p50 ms", "p99 ms"],
        [[system, row["mb_per_second"], row["p50_ms"], row["p99_ms"]] for system, row in taken("logs")],
    )
