"""Runs one trace under several policies and fleets, and reports the results."""

import csv
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table
from rich.text import Text

from agent_runtime.policy import load_policy
from agent_runtime.state import MODEL
from agent_runtime.types import Rails
from edgebroker.cli.trace_options import TraceSource
from edgebroker.errors import InvalidInput
from edgebroker.topology import Topology, load_topology
from trainer.simulator import SIMULATED_RAILS, Schedule, rails_for, simulate


@dataclass(frozen=True)
class Trial:
    label: str
    policy: str
    source: Path
    topology: Topology
    schedule: Schedule

    def summary(self) -> dict[str, Any]:
        return {
            "policy": self.policy,
            "topology": str(self.source),
            **asdict(self.schedule.score()),
            "slot_reward": self.schedule.slot_reward(),
            "fallbacks": self.schedule.fallbacks,
        }


def run_trials(
    sources: Sequence[Path],
    trace: TraceSource,
    names: Sequence[str],
    slot: float | None,
    rails: Rails,
    seed: int,
) -> list[Trial]:
    policies = {name: load_policy(name, seed) for name in names}
    if rails != SIMULATED_RAILS and all(policy.kind != MODEL for policy in policies.values()):
        raise InvalidInput(
            "--hold-limit and --starve-after apply only to a model, and every --policy is a hand rule; "
            "remove them, or add --policy default"
        )
    topologies = {source: load_topology(source) for source in sources}
    trials = []
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        for source, topology in topologies.items():
            jobs = trace.load_jobs(topology)
            for name, policy in policies.items():
                label = Path(name).name if len(topologies) == 1 else f"{Path(name).name} on {source}"
                task = progress.add_task("Simulating", total=len(jobs))
                advance = partial(progress.advance, task)
                schedule = simulate(topology, jobs, policy, slot, rails_for(policy, rails), advance)
                progress.remove_task(task)
                trials.append(Trial(_printable(label), name, source, topology, schedule))
    return trials


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def print_json(trials: Sequence[Trial]) -> None:
    summaries = [trial.summary() for trial in trials]
    print(json.dumps(summaries[0] if len(trials) == 1 else summaries, indent=2))


def print_table(trials: Sequence[Trial]) -> None:
    headings = ("jobs", "loss", "QoS", "late", "mean wait", "p99 wait")
    figures = (Column(heading, justify="right", no_wrap=True) for heading in headings)
    table = Table(Column("policy", overflow="fold"), *figures, box=box.SIMPLE_HEAD, show_edge=False)
    for trial in trials:
        score = trial.schedule.score()
        waits = (f"{seconds:,.2f} s" for seconds in (score.mean_wait, score.p99_wait))
        table.add_row(
            Text(trial.label),
            f"{score.jobs:,}",
            f"{score.loss:.3f}",
            f"{score.qos:.3f}",
            f"{score.late:.1%}",
            *waits,
        )
    Console().print(table)
    for trial in trials:
        if trial.schedule.fallbacks:
            warning = f"{trial.label} failed in {trial.schedule.fallbacks:,} decisions, which thrifty made"
            Console(stderr=True).print(Text(warning))


def write_schedule(schedule: Schedule, path: Path) -> None:
    try:
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(("id", "start", "site", "host"))
            for run in schedule.runs:
                # A spreadsheet would run an id that starts like a formula.
                guard = "'" if run.job.id.startswith(("=", "+", "-", "@")) else ""
                writer.writerow((guard + run.job.id, repr(run.start).removesuffix(".0"), run.site, run.host))
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from None
