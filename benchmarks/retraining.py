"""What one round of retraining gains: python -m benchmarks.retraining LOGS RESULTS

Each seed draws a history, and runs the service's own round on it. The model that would then serve is scored
on jobs that come later than all of that history, by the broker's own placer.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from agent_runtime.policy import DEFAULT_MODEL, ModelPolicy, load_policy
from benchmarks import IMAGES
from benchmarks.retraining_workloads import WORKLOADS, as_log
from trainer.bound import loss_bound
from trainer.learning import validation_workloads
from trainer.reproduce import results as common
from trainer.reproduce.results import kept, show
from trainer.service.episodes import cut
from trainer.service.retraining import Serving, retrain
from trainer.service.trial import model_player
from trainer.simulator import simulate

# The defaults of `edgebroker trainer`.
STEPS, HISTORY_JOBS = 30, 30_000
# Their long queues make a step slower, and a round must fit in five minutes.
FEWER_STEPS = {"narrow jobs linger": 15, "misleading estimates": 15}
UNSEEN_JOBS = 3600
GENERIC_WORKLOADS = 60


def measure(name, seed, logs, steps):
    workload = WORKLOADS[name](seed, HISTORY_JOBS + UNSEEN_JOBS, logs)
    now = len(workload.jobs) - UNSEEN_JOBS
    shipped = DEFAULT_MODEL.read_bytes()
    started = time.process_time()
    verdict = retrain(as_log(cut(workload, 0, now)), Serving("shipped", shipped), steps, seed)
    round_seconds = time.process_time() - started
    models = {"shipped": shipped, "candidate": verdict.candidate}
    policies = {"thrifty": load_policy("thrifty")} | {key: ModelPolicy(models[key], key) for key in models}
    # With the shipped network, to show how much of the gain they bring alone.
    policies["run times"] = ModelPolicy(shipped, "run times")
    policies["run times"].run_times = policies["candidate"].run_times
    unseen, generic = (
        replace(workload, jobs=workload.jobs[now:]).trace(),
        validation_workloads(GENERIC_WORKLOADS),
    )
    before, after = (model_player(model, "a model").replay(generic).loss for model in models.values())
    losses = {
        key: simulate(workload.topology, unseen, policy).score().loss for key, policy in policies.items()
    }
    return {
        **losses,
        "retrained": losses["candidate" if verdict.wins else "shipped"],
        "round_seconds": round_seconds,
        "bound": loss_bound(workload.topology, unseen),
        "published": verdict.wins,
        "generic_change": (after - before) * verdict.wins,
        "version": policies["shipped"].version,
        "trial": verdict.evidence.summary,
    }


def report(results):
    rows = []
    for name, runs in results.items():
        column = {key: np.array([run[key] for run in runs]) for key in runs[0]}
        gap = column["shipped"] - column["bound"]
        cuts = (show((column["shipped"] - column[key]) / gap, 0, 100) for key in ("retrained", "run times"))
        losses = (f"{column[key].mean():.3f}" for key in ("thrifty", "shipped", "retrained", "bound"))
        published = f"{column['published'].sum()} of {len(runs)}"
        cpu = f"{column['round_seconds'].max():.0f}"
        rows.append([name, *losses, *cuts, published, show(column["generic_change"]), cpu])
    print("Shipped model:", *{run["version"] for runs in results.values() for run in runs}, end="\n\n")
    headings = ["gap cut, %", "by run times alone", "published", "loss added elsewhere", "most CPU s"]
    print(common.table(["workload", "thrifty", "shipped", "retrained", "bound", *headings], rows))


def draw(results):
    figure, panels = common.new_figure(1, len(results), size=(1.9 * len(results), 3.4), sharey=True)
    colours = {"thrifty": common.GREY, "shipped": common.ORANGE, "retrained": common.BLUE, "bound": "black"}
    for panel, (name, runs) in zip(panels, results.items(), strict=True):
        means, halves = zip(*(common.interval([run[key] for run in runs]) for key in colours), strict=True)
        panel.bar(
            list(colours), means, yerr=halves, color=list(colours.values()), ecolor="#555555", capsize=3
        )
        panel.set_title(name, fontsize=10)
        panel.tick_params(axis="x", labelrotation=40, labelsize=9)
    panels[0].set_ylabel("loss on later jobs (95% interval)")
    panels[0].set_ylim(bottom=0)
    figure.savefig(IMAGES / "retraining.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, help="The folder of public logs.")
    parser.add_argument("results", type=Path, help="A folder in which each finished run is kept.")
    parser.add_argument("--steps", type=int, help="The same for every workload.")
    parser.add_argument("--seeds", type=int, nargs="+", default=common.SEEDS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    flags = parser.parse_args()
    results = {}
    for name in flags.workloads:
        steps = flags.steps or FEWER_STEPS.get(name, STEPS)
        results[name] = [
            kept(flags.results, f"{name} {steps} {seed}", measure, name, seed, flags.logs, steps)
            for seed in flags.seeds
        ]
    report(results)
    draw(results)


if __name__ == "__main__":
    main()
