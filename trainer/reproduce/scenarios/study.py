"""The whole experiment: measure what is not yet kept, then write the report and its pictures."""

from collections.abc import Callable
from itertools import count
from pathlib import Path

import torch
from rich.console import Console

from agent_runtime.flow_actors import Floats
from trainer.reproduce.results import Result, kept, show, table
from trainer.reproduce.scenarios import runs
from trainer.reproduce.scenarios.claims import claims
from trainer.reproduce.scenarios.findings import MEASURES, SWEEPS, Findings
from trainer.reproduce.scenarios.pictures import CHARTS, STYLES, draw_learning, draw_sweeps
from trainer.reproduce.scenarios.runs import DQN, NO_FLOW, PAPER, SHIPPED, SM_NE, Form

SWEEPING = {"rules": runs.measure_rules, PAPER: runs.measure_paper, DQN: runs.measure_dqn}
METHODS = (*STYLES, NO_FLOW)


def reproduce(out: Path, form: Form) -> str:
    """Returns the first part of the report; the file has every sweep's table too."""
    torch.set_num_threads(1)
    findings, seconds = _measure(out / f"scenarios-{form.name}", form)
    summary = "\n".join(
        [
            f"# Multi-scenario scheduling: the {form.name} form\n",
            f"{seconds / 60:.1f} minutes of CPU. Intervals are of 95%, over {len(form.seeds)} seeds. "
            f"The shipped model is {findings.sweeps[0]['model']}.\n",
            "## Claims\n\nA margin is above zero if it favours the claim.\n",
            _claims_table(findings),
            f"## Means over all {len(form.settings)} settings\n",
            _means_table(findings),
            "## The product's loss, less the shipped model's\n",
            _loss_table(findings),
        ]
    )
    (out / "scenarios.md").write_text("\n".join([summary, *_sweep_tables(findings)]), "utf-8")
    draw_sweeps(findings, out / "scenarios-sweeps.png")
    draw_learning(findings, out / "scenarios-learning.png")
    return summary


def _measure(folder: Path, form: Form) -> tuple[Findings, float]:
    console, numbers, seconds = Console(stderr=True, highlight=False), count(1), []
    total = len(form.seeds) * (len(SWEEPING) + len(form.converge_devices))

    def run(name: str, measure: Callable[..., Result], seed: int, *more: int) -> Result:
        console.print(f"{next(numbers)}/{total} {name}, seed {seed}")
        result = kept(folder, f"{name} seed {seed}", measure, form, seed, *more)
        seconds.append(result["cpu_seconds"])
        return result

    def sweeps(seed: int) -> Result:
        merged: Result = {"scores": {}}
        for name, measure in SWEEPING.items():
            result = run(name, measure, seed)
            merged |= result | {"scores": merged["scores"] | result["scores"]}
        return merged

    def convergence(seed: int) -> list[Result]:
        return [
            run(f"convergence with {devices} devices", runs.measure_convergence, seed, devices)
            for devices in form.converge_devices
        ]

    return Findings(form, [*map(sweeps, form.seeds)], [*map(convergence, form.seeds)]), sum(seconds)


def _claims_table(findings: Findings) -> str:
    rows = [[claim.figure, claim.text, claim.verdict(), claim.evidence()] for claim in claims(findings)]
    return table(["figure", "claim", "verdict", "margin"], rows)


def _means_table(findings: Findings) -> str:
    def cells(method: str) -> list[str]:
        return [show(findings.everywhere(method, name).mean(1), shown[2]) for name, shown in MEASURES.items()]

    labels = (label for label, *_ in MEASURES.values())
    return table(["method", *labels], ([method, *cells(method)] for method in METHODS))


def _loss_table(findings: Findings) -> str:
    def row(method: str, shipped: str) -> list[str]:
        above = findings.everywhere(method, "loss") - findings.everywhere(shipped, "loss")
        return [method, show(above.mean(1), 4), show(above[:, findings.places("devices")[0]], 4)]

    rows = [row(method, SHIPPED) for method in STYLES if method != SHIPPED]
    headings = ["method", "all settings", f"{findings.form.sweeps['devices'][0]} devices"]
    return table(headings, [*rows, row(runs.HAND_RULE_ALIKE, runs.SHIPPED_ALIKE)])


def _sweep_tables(findings: Findings) -> list[str]:
    def section(title: str, sweep: str, values: tuple[int, ...], rows: dict[str, Floats], digits: int) -> str:
        cells = ([name, *(show(column, digits) for column in row.T)] for name, row in rows.items())
        return f"## {title}\n\n{table([SWEEPS[sweep], *values], cells)}"

    form, sections = findings.form, []
    for title, (sweep, measure) in CHARTS.items():
        label, _, digits = MEASURES[measure]
        rows = {method: findings.along(sweep, method, measure) for method in METHODS}
        sections.append(section(f"{title.capitalize()}: {label}", sweep, form.sweeps[sweep], rows, digits))
    rows = {method: findings.seconds_to_converge(method) for method in (PAPER, DQN, SM_NE)}
    most_rounds = max(run["most_rounds"] for seed in findings.convergence for run in seed)
    flow_seconds = show([seed["flow_seconds"] for seed in findings.sweeps], 0)
    return [
        *sections,
        section("Figure 10: CPU seconds to converge", "devices", form.converge_devices, rows, 3),
        f"The flow agents train for {flow_seconds} s more. SM-NE took at most {most_rounds} rounds.\n",
    ]
