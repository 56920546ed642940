"""The whole experiment: train what is not yet kept, score it, and write the report."""

from functools import partial
from pathlib import Path

import numpy as np
import tomli_w
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import Progress

from trainer.reproduce.placement.claims import claims, verdict
from trainer.reproduce.placement.networks import Extended
from trainer.reproduce.placement.onnx_file import to_onnx
from trainer.reproduce.placement.pictures import draw_curves, draw_ratios
from trainer.reproduce.placement.ppo import ROLLOUT
from trainer.reproduce.placement.runs import EXTENDED, Form, Run, Runs, all_runs
from trainer.reproduce.placement.scoring import LOSS, REWARD, Scores, score, trials
from trainer.reproduce.placement.setups import CONTENDED, FLEETS, Jobs, Load
from trainer.reproduce.results import show, table


def reproduce(out: Path, form: Form, given: dict[str, list[Jobs]]) -> str:
    """Returns the report."""
    runs, console = Runs(out, form), Console(stderr=True, highlight=False)
    sections = [f"# Cross-domain placement: the {form.name} form\n", _train(runs, console)]
    tables, as_trained = [], {}
    for trial in trials(form, given):
        console.print(f"Scoring: {trial.title}")
        scores = {fleet: score(runs, trial, fleet) for fleet in sorted(trial.traces)}
        tables += [f"## {trial.title}\n", _score_table(scores)]
        if trial.as_trained:
            as_trained[trial.load] = scores
    report = "\n".join([*sections, "## Claims\n", _claims_table(runs, as_trained), *tables])
    (out / "placement.md").write_text(report, "utf-8")
    draw_curves(runs, as_trained, out / "placement-rewards.png")
    draw_ratios(as_trained, out / "placement-ratios.png")
    for fleet, topology in FLEETS.items():
        network = runs.network(Run(CONTENDED, EXTENDED, fleet, seed=0))
        assert isinstance(network, Extended)
        (out / f"ppo-x-{fleet.lower()}.onnx").write_bytes(to_onnx(network))
        described = topology.model_dump(mode="json", exclude_defaults=True)
        (out / f"env-{fleet.lower()}.toml").write_text(tomli_w.dumps(described))
    return report


def _train(runs: Runs, console: Console) -> str:
    planned, done, seconds = list(all_runs(runs.form)), 0, 0.0
    with Progress(console=console, transient=True, disable=not console.is_terminal) as display:
        task = display.add_task("Training", total=sum(run.rollouts(runs.form) for run in planned))
        for number, run in enumerate(planned, 1):
            result = runs.result(run, partial(display.advance, task))
            done, seconds = done + len(result["curve"]), seconds + result["cpu_seconds"]
            display.update(task, completed=done)
            console.print(f"{number}/{len(planned)} {run.name}: slot_reward {result['curve'][-1]:.2f}")
    return (
        f"{len(planned)} runs, {done * ROLLOUT:,} steps, {seconds / 60:.1f} minutes of CPU. "
        f"Intervals are of 95%, over {len(runs.form.seeds)} seeds.\n"
    )


def _claims_table(runs: Runs, scores: dict[Load, dict[str, Scores]]) -> str:
    rows: dict[str, list[str]] = {}
    for load, by_fleet in scores.items():
        for claim, differences in claims(runs, load, by_fleet):
            rows.setdefault(claim, [claim]).append(verdict(differences))
    return table(["claim", *(f"{load.name} load" for load in scores)], rows.values())


def _score_table(scores: dict[str, Scores]) -> str:
    def cell(values: NDArray[np.float64] | None, measure: int, digits: int) -> str:
        if values is None or np.isnan(values[0, measure]):
            return ""
        return show(values[:, measure], digits) if len(values) > 1 else f"{values[0, measure]:.{digits}f}"

    columns = [
        (fleet, *measure) for fleet in scores for measure in (("reward", REWARD, 2), ("loss", LOSS, 3))
    ]
    rows = [
        [policy, *(cell(scores[fleet].get(policy), measure, digits) for fleet, _, measure, digits in columns)]
        for policy in max(scores.values(), key=len)
    ]
    return table(["policy", *(f"{fleet}: {name}" for fleet, name, *_ in columns)], rows)
