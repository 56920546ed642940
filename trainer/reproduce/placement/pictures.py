"""The equivalents of the paper's figures 4 and 5, with a row for each load."""

import itertools
from pathlib import Path

import numpy as np

from trainer.reproduce.placement.ppo import ROLLOUT
from trainer.reproduce.placement.runs import BASE, EXTENDED, Runs
from trainer.reproduce.placement.scoring import HEURISTIC, LOSS, OVERDUE, PLACED, QOS, REWARD, SHIPPED, Scores
from trainer.reproduce.placement.setups import FLEETS, HOME, Load
from trainer.reproduce.results import BLUE, GREEN, GREY, ORANGE, PINK, interval, new_figure

COLOURS = {HEURISTIC: GREY, BASE: BLUE, EXTENDED: ORANGE, "thrifty": PINK, SHIPPED: GREEN}
MEASURES = {
    PLACED: "jobs placed / waiting ↑",
    QOS: "QoS / jobs placed ↑",
    OVERDUE: "overdue / waiting ↓",
    LOSS: "loss ↓",
}


def draw_curves(runs: Runs, scores: dict[Load, dict[str, Scores]], path: Path) -> None:
    figure, panels = new_figure(len(scores), len(FLEETS), size=(11, 6.4), sharex=True)
    for panel, (load, fleet) in zip(panels, itertools.product(scores, FLEETS), strict=True):
        lines = [(BASE, False), (EXTENDED, False)] + [(EXTENDED, True)] * (fleet != HOME)
        for agent, scratch in lines:
            mean, half = np.array([interval(seeds) for seeds in runs.curves(load, agent, fleet, scratch).T]).T
            steps = ROLLOUT * np.arange(1, len(mean) + 1) / 1000
            colour, label = ("black", f"{agent} from scratch") if scratch else (COLOURS[agent], agent)
            panel.plot(steps, mean, color=colour, linewidth=1, label=label)
            panel.fill_between(steps, mean - half, mean + half, color=colour, alpha=0.18, linewidth=0)
        for policy, style in ((HEURISTIC, "--"), ("thrifty", "-."), (SHIPPED, ":")):
            reward = scores[load][fleet][policy][0, REWARD]
            panel.axhline(reward, color=COLOURS[policy], linestyle=style, label=policy)
        # A stuck agent's reward is far below zero, and would flatten the rest.
        panel.set_ylim(0, 1.25 * scores[load][fleet][HEURISTIC][0, REWARD])
        how = f"training on Env {HOME}" if fleet == HOME else f"transfer to Env {fleet}"
        panel.set_title(f"{load.name} load: {how}", fontsize=11)
    for panel in panels[-len(FLEETS) :]:
        panel.set_xlabel("thousands of steps")
    figure.supylabel("slot_reward of an episode, with its 95% interval over seeds", fontsize=10)
    figure.legend(*panels[-1].get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    figure.savefig(path)


def draw_ratios(scores: dict[Load, dict[str, Scores]], path: Path) -> None:
    figure, panels = new_figure(len(scores), len(MEASURES), size=(11, 5.4))
    fleets, width = sorted(FLEETS), 0.85 / len(COLOURS)
    for panel, (load, measure) in zip(panels, itertools.product(scores, MEASURES), strict=True):
        for place, (policy, colour) in enumerate(COLOURS.items()):
            mean, half = np.array([interval(scores[load][fleet][policy][:, measure]) for fleet in fleets]).T
            centres = np.arange(len(fleets)) + (place - len(COLOURS) // 2) * width
            panel.bar(centres, mean, width, yerr=half, color=colour, label=policy)
        panel.set_xticks(range(len(fleets)), [f"Env {fleet}" for fleet in fleets])
        panel.set_title(MEASURES[measure], fontsize=11)
        panel.set_ylim(bottom=0)
        if measure == PLACED:
            panel.set_ylabel(f"{load.name} load")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path)
