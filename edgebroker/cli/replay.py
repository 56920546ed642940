"""`edgebroker replay`, and its display, which the demo shares."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Annotated

from edgebroker.cli.display import cell, print_json, print_rows, printable, tell
from edgebroker.cli.options import INTERRUPTED, Config, Json, option
from edgebroker.cli.trace_options import ColumnPairs, TraceDeadline, TracePath, TraceSource
from edgebroker.domain import Score, Tolerance
from edgebroker.replay import Progress, Report, fetch_topology_with_hosts, run_replay
from edgebroker.sdk.client import Client


def _counts(counts: dict[str, int]) -> str:
    return cell([f"{name} {count:,}" for name, count in counts.items()])


@contextlib.contextmanager
def progress_display() -> Iterator[Callable[[Progress], None]]:
    """Gives an `on_progress` for run_replay. It draws on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda progress: None
        return
    from rich import console, progress, table

    columns = (
        progress.BarColumn(bar_width=12),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn(
            "{task.description}", markup=False, table_column=table.Column(ratio=1, no_wrap=True)
        ),
    )
    with progress.Progress(
        *columns, console=console.Console(stderr=True), transient=True, expand=True, refresh_per_second=5
    ) as bar:
        task = bar.add_task("", total=None)

        def show(now: Progress) -> None:
            sites = _counts(dict(sorted(now.ended_by_site.items())))
            description = f"{now.submitted - now.ended} active, {now.late} late; ran on {sites}"
            bar.update(task, total=now.total, completed=now.ended, description=printable(description))

        yield show


def print_placements(report: Report) -> None:
    """Where the jobs ran, who placed them and how they ended."""
    tolerances = [tolerance.label for tolerance in reversed(Tolerance)]
    rows = (
        (site, report.sites[site], *(counts.get(tolerance, 0) for tolerance in tolerances))
        for site, counts in report.sites_by_tolerance.items()
    )
    print_rows([("SITE", "JOBS", *map(str.upper, tolerances)), *rows])
    print()
    print_rows(
        [
            ("ended", _counts(report.states)),
            ("placed by", _counts(report.reasons)),
            ("policy", list(report.policies)),
        ]
    )


def print_scores(scores: dict[str, Score]) -> None:
    """One row for each run, under its label."""
    rows = (
        (
            label,
            f"{run.loss:.3f}",
            f"{run.qos:.3f}",
            f"{run.late:.1%}",
            f"{run.mean_wait:.2f}s",
            f"{run.p99_wait:.2f}s",
        )
        for label, run in scores.items()
    )
    print_rows([("RUN", "LOSS", "QOS", "LATE", "MEAN WAIT", "P99 WAIT"), *rows])


def replay(
    trace: TracePath,
    speed: Annotated[
        float, option("--speed", "X", "Run the trace this many times as fast.", type=float)
    ] = 1.0,
    deadline: TraceDeadline = None,
    column_pairs: ColumnPairs = None,
    as_json: Json = False,
    config: Config = None,
) -> int:
    """Run a trace on a live cluster, as sleeping processes, and score it."""
    trace_source = TraceSource.parse_flags(trace, column_pairs, deadline)
    try:
        with Client(config) as client:
            jobs = trace_source.load_jobs(fetch_topology_with_hosts(client))
            with progress_display() as show:
                report = run_replay(client, jobs, speed, show)
    except KeyboardInterrupt:
        tell("interrupted; the replay's unfinished jobs were cancelled")
        return INTERRUPTED
    if as_json:
        print_json(report.to_json())
    else:
        print_placements(report)
        print()
        print_scores({"live": report.score})
    if failures := report.score.jobs - report.states.get("succeeded", 0):
        tell(f"error: {failures:,} of the jobs did not succeed; `edgebroker jobs` lists them")
        return 1
    return 0
