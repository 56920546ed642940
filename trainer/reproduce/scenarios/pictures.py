"""The equivalents of the paper's figures 4 to 13, and the product's loss."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agent_runtime.flow_actors import Floats
from trainer.reproduce.results import BLUE, GREEN, GREY, ORANGE, PINK, YELLOW, interval, new_figure
from trainer.reproduce.scenarios.claims import flow_control_adds
from trainer.reproduce.scenarios.findings import MEASURES, SWEEPS, Findings
from trainer.reproduce.scenarios.runs import AT_RANDOM, DQN, EXPERT, HAND_RULE, PAPER, SHIPPED, SM_NE

STYLES = {
    EXPERT: ("black", "o-"),
    PAPER: (ORANGE, "s-"),
    DQN: (BLUE, "^-"),
    SM_NE: (YELLOW, "D-"),
    AT_RANDOM: (GREY, "v-"),
    SHIPPED: (GREEN, ".--"),
    HAND_RULE: (PINK, ".--"),
}
CHARTS = {
    "figure 4": ("density", "cost"),
    "figure 5": ("devices", "completion"),
    "figure 6": ("devices", "offloading"),
    "figure 7": ("devices", "improvement"),
    "figure 8": ("range", "completion"),
    "figure 9": ("range", "offloading"),
    "figure 11": ("rate", "completion"),
    "figure 12": ("gigahertz", "completion"),
    "not in the paper": ("devices", "loss"),
}


def draw_sweeps(findings: Findings, path: Path) -> None:
    figure, panels = new_figure(3, 3, size=(11, 10))
    for panel, (title, (sweep, measure)) in zip(panels, CHARTS.items(), strict=True):
        for method in STYLES:
            _line(panel, findings.form.sweeps[sweep], findings.along(sweep, method, measure), method)
        panel.set(title=title, xlabel=SWEEPS[sweep], ylabel=MEASURES[measure][0])
    _save(figure, panels[0], path)


def draw_learning(findings: Findings, path: Path) -> None:
    figure, (converging, *ablated) = new_figure(1, 3, size=(11, 3.8))
    form = findings.form
    for method in (PAPER, DQN, SM_NE):
        _line(converging, form.converge_devices, findings.seconds_to_converge(method), method)
    converging.set(title="figure 10", xlabel="devices", ylabel="CPU seconds to converge")
    converging.set_ylim(bottom=0)
    for panel, measure in zip(ablated, ("offloading", "completion"), strict=True):
        added = flow_control_adds(findings, measure)[:, findings.places("devices")]
        panel.axhline(0, color=GREY, linewidth=0.8)
        _line(panel, form.sweeps["devices"], added, PAPER)
        panel.set(title="figure 13: added by flow control", xlabel="devices", ylabel=MEASURES[measure][0])
    _save(figure, converging, path)


def _line(panel: Axes, values: Sequence[int], by_seed: Floats, method: str) -> None:
    mean, half = np.array([interval(column) for column in by_seed.T]).T
    colour, style = STYLES[method]
    panel.plot(values, mean, style, color=colour, label=method, markersize=4, linewidth=1.2)
    panel.fill_between(values, mean - half, mean + half, color=colour, alpha=0.15, linewidth=0)
    panel.set_xticks(values)


def _save(figure: Figure, labelled: Axes, path: Path) -> None:
    figure.legend(*labelled.get_legend_handles_labels(), loc="outside upper center", ncols=7, frameon=False)
    figure.supxlabel("Bands are 95% intervals over seeds.", fontsize=9)
    figure.savefig(path)
