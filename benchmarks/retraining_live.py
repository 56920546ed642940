"""The whole loop, with real processes and Redis: python -m benchmarks.retraining_live RESULTS"""

import argparse
import tempfile
from pathlib import Path

from benchmarks import IMAGES
from tests.cluster.harness import Cluster
from trainer.demo_learning import FLEET, shift_and_learn
from trainer.reproduce import results as common
from trainer.reproduce.results import kept, show


def measure(seed):
    with tempfile.TemporaryDirectory() as directory, Cluster(directory) as cluster:
        cluster.dev("--store", cluster.redis().url, topology=FLEET.read_text())
        batches = list(shift_and_learn(cluster.admin_file, seed, batches_after_swap=4))
    first = batches[-1].models[-2]
    return {
        "losses": [batch.report.score.loss for batch in batches],
        "swap": next(number for number, batch in enumerate(batches) if len(batch.models) > 1),
        "jobs": sum(batch.report.score.jobs for batch in batches),
        "succeeded": sum(batch.report.states.get("succeeded", 0) for batch in batches),
        "state": first.state,
        "new": first.probation.loss,
        "old": first.probation.previous_loss,
        "version": first.previous,
    }


def draw(runs):
    figure, (panel,) = common.new_figure(size=(7, 3.2))
    for run in runs:
        losses, swap = run["losses"], run["swap"]
        panel.plot(range(1, swap + 2), losses[: swap + 1], ".-", color=common.ORANGE, alpha=0.7)
        panel.plot(range(swap + 1, len(losses) + 1), losses[swap:], ".-", color=common.BLUE, alpha=0.7)
    panel.axvline(1.5, color=common.GREY, linestyle=":")
    panel.legend(
        [*panel.lines[:2], panel.lines[-1]], ["shipped model", "both, in turns", "the shift"], frameon=False
    )
    panel.set(xlabel="batch of jobs (a line for each seed)", ylabel="live loss", ylim=(0, None))
    figure.savefig(IMAGES / "retraining-live.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="A folder in which each finished run is kept.")
    parser.add_argument("--seeds", type=int, nargs="+", default=common.SEEDS)
    flags = parser.parse_args()
    runs = [kept(flags.results, f"live {seed}", measure, seed) for seed in flags.seeds]
    print(f"{sum(run['succeeded'] for run in runs):,} of {sum(run['jobs'] for run in runs):,} jobs succeeded")
    print("Shipped model:", *{run["version"] for run in runs})
    print("The first published models are:", *(run["state"] for run in runs))
    print("Live loss in probation's alternating windows:")
    print("  shipped", show([run["old"] for run in runs]), "retrained", show([run["new"] for run in runs]))
    print("  gain", show([run["old"] - run["new"] for run in runs]))
    draw(runs)


if __name__ == "__main__":
    main()
