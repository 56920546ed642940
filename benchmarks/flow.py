"""Whether flow control holds a target share, and at what loss: python -m benchmarks.flow RESULTS

Each seed trains on a history of its own. The tests are new jobs, placed by the broker's own placer.
"""

import argparse
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from agent_runtime.flow_actors import MAX_WEIGHT
from agent_runtime.policy import DEFAULT_MODEL, ModelPolicy
from benchmarks import IMAGES
from benchmarks.flow_workload import IOT, PHASE_SECONDS, TARGET, random_mixes, topology, workload
from trainer.flow.bounds import Bounds, elites_of
from trainer.flow.learning import learn_flow
from trainer.flow.networks import Agents
from trainer.flow.onnx_part import Controller, with_flow
from trainer.flow.playing import Played, play_fixed
from trainer.reproduce import results as common
from trainer.reproduce.results import kept, show
from trainer.service.episodes import cut, split
from trainer.service.retraining import lessons_for
from trainer.service.trial import model_player
from trainer.simulator import simulate

SHIPPED = DEFAULT_MODEL.read_bytes()
STEPS = 15
HELD_WITHIN = 0.05
# The parts of the work that are broadband, iot and mission-critical, in each phase.
TESTS = {
    "wide": np.array([[0.25, 0.5, 0.25], [0.2, 0.68, 0.12], [0.25, 0.38, 0.37], [0.15, 0.62, 0.23]]),
    "narrow": np.array([[0.19, 0.62, 0.19], [0.21, 0.65, 0.14], [0.17, 0.6, 0.23], [0.2, 0.63, 0.17]]),
}
FULL, NONE, FIXED = "flow control", "no flow control", "best fixed weights"
ABLATIONS = ("fixed bounds", "no bounds", "no messages", "untrained actors")
SEARCH_STEPS, SEARCH_PAIRS = 7, 7


@cache
def test_workload(test, seed, has_target):
    return workload(np.random.default_rng([1, seed]), TESTS[test], None if has_target else {})


def iot_shares(played, edges):
    used = np.diff(played.near_use(edges), axis=0)
    return used[:, IOT].sum(1) / used.sum((1, 2))


def score(controller, jobs):
    policy = ModelPolicy(with_flow(SHIPPED, controller, jobs.topology) if controller else SHIPPED, "a model")
    # With no preference in the topology, the built-in controller stays off as well.
    schedule = simulate(jobs.topology if controller else topology({}), jobs.trace(), policy)
    starts, near = zip(*((run.start, run.site != "cloud") for run in schedule.runs), strict=True)
    played, end = Played(jobs, None, np.array(starts), np.array(near)), 4 * PHASE_SECONDS + 1
    return {
        "loss": schedule.score().loss,
        "miss": np.abs(iot_shares(played, np.arange(0, end, PHASE_SECONDS)) - TARGET).max(),
        "shares": iot_shares(played, np.arange(0, end, 20)).tolist(),
    }


def best_fixed(jobs, seed):
    """Searched with hindsight, on the test's own jobs: the lowest loss that holds, or the nearest miss."""
    network, rng = model_player(SHIPPED, "the shipped model").network, np.random.default_rng(seed)
    edges = PHASE_SECONDS * np.arange(5.0)
    firsts = np.searchsorted(jobs.jobs["arrival"], edges)
    # Each phase is played with as many of the jobs before it as fit, so that the fleet is not empty.
    phases = [cut(jobs, max(0, end - 2048), end) for end in firsts[1:]]

    def cost(loss, miss):
        return loss + 10 * max(0, miss - HELD_WITHIN)

    def quick_cost(weights):
        runs = [play_fixed(phase, network, np.pad(weights, ((1, 0), (0, 0)))) for phase in phases]
        shares = [iot_shares(run, edges[number : number + 2]) for number, run in enumerate(runs)]
        return cost(np.mean([run.loss.mean() for run in runs]), np.abs(np.array(shares) - TARGET).max())

    bounds, tried = Bounds.first(3, 3.0), []
    for _ in range(SEARCH_STEPS):
        samples = np.concatenate([bounds.sample(rng, SEARCH_PAIRS), bounds.mean[None]])
        costs = np.array([quick_cost(sample) for sample in samples])
        tried += zip(costs, samples, strict=True)
        elites = elites_of(samples, costs)
        bounds = Bounds(elites.mean(0), (bounds.sigma + elites.std(0)) / 2)
    finalists = [weights for _, weights in sorted(tried, key=lambda pair: pair[0])[:2]]
    scores = [score(Controller(Agents(3), Bounds(weights, 0 * weights), 1.0), jobs) for weights in finalists]
    return min(scores, key=lambda result: cost(result["loss"], result["miss"]))


def train(variant, seed, has_target):
    torch.manual_seed(seed)
    bounds = Bounds.first(3, MAX_WEIGHT / 2) if variant == "no bounds" else Bounds.first(3)
    start = Controller(Agents(3, messages=variant != "no messages"), bounds, 1.0)
    if variant == "untrained actors":
        return start
    rng = np.random.default_rng([0, seed])
    data = split([workload(rng, random_mixes(rng, 16), None if has_target else {})], 0.25, 0)
    lessons = lessons_for(SHIPPED, replace(data, validation=data.validation[-4:]))
    return learn_flow(lessons, start, STEPS, seed, move_bounds="bounds" not in variant)


def measure(variant, seed, has_target=True):
    tests = {test: test_workload(test, seed, has_target) for test in (TESTS if has_target else ["wide"])}
    if variant == FIXED:
        return {test: best_fixed(jobs, seed) for test, jobs in tests.items()}
    controller = None if variant == NONE else train(variant, seed, has_target)
    return {test: score(controller, jobs) for test, jobs in tests.items()}


def report(results, indifferent):
    def column(variant, test, key):
        return np.array([run[test][key] for run in results[variant]])

    for test in TESTS:
        rows = [
            [
                variant,
                show(miss := column(variant, test, "miss"), 1, 100),
                f"{(miss <= HELD_WITHIN).sum()} of {len(miss)}",
                show(loss := column(variant, test, "loss")),
                "" if variant == FULL else show(loss - column(FULL, test, "loss")),
            ]
            for variant in results
        ]
        headings = [f"{test} swings", "worst miss, points", "held", "loss", "above flow control"]
        print(common.table(headings, rows))
        pairs = [(full[test], fixed[test]) for full, fixed in zip(results[FULL], results[FIXED], strict=True)]
        above = [
            f"{fixed['loss'] - full['loss']:+.3f}" for full, fixed in pairs if fixed["miss"] <= HELD_WITHIN
        ]
        print(
            "Where fixed weights held, their loss was above flow control's by:", *above or ["-"], end="\n\n"
        )
    added = np.array([run["wide"]["loss"] for run in indifferent]) - column(NONE, "wide", "loss")
    print("Loss added by actors trained with no preference:", show(added, 4))
    print("CPU seconds to train and test:", show([run["cpu_seconds"] for run in results[FULL]], 0))
    print("Placement model:", ModelPolicy(SHIPPED, "the shipped model").version)


def draw(results):
    figure, panels = common.new_figure(2, 2, size=(10, 6), sharey="row")
    colours = {NONE: common.GREY, FIXED: common.ORANGE, FULL: common.BLUE}
    for test, above, below in zip(TESTS, panels[:2], panels[2:], strict=True):
        above.axhspan(
            100 * (TARGET - HELD_WITHIN), 100 * (TARGET + HELD_WITHIN), color=common.GREEN, alpha=0.12
        )
        for variant, colour in colours.items():
            shares = 100 * np.array([run[test]["shares"] for run in results[variant]])
            mean, half = np.array([common.interval(column) for column in shares.T]).T
            times = 20 * np.arange(len(mean)) + 10
            above.plot(times, mean, color=colour, label=variant)
            above.fill_between(times, mean - half, mean + half, color=colour, alpha=0.2, linewidth=0)
        above.set(
            title=f"{test} swings of the load mix", xlabel="seconds", xticks=PHASE_SECONDS * np.arange(5)
        )
        for row, (variant, runs) in enumerate(results.items()):
            mean, half = common.interval([run[test]["loss"] for run in runs])
            below.barh(variant, mean, xerr=half, color=colours.get(variant, "#9cc7e0"), capsize=3)
            held = sum(run[test]["miss"] <= HELD_WITHIN for run in runs)
            below.text(mean + half, row, f"  held {held} of {len(runs)}", va="center", fontsize=9)
        below.set_xlabel("loss (95% interval)")
        below.margins(x=0.3)
    panels[0].set_ylabel("iot's share of near capacity, %")
    panels[2].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(IMAGES / "flow-control.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="A folder in which each finished run is kept.")
    parser.add_argument("--seeds", type=int, nargs="+", default=common.SEEDS)
    flags = parser.parse_args()
    torch.set_num_threads(1)
    results = {
        variant: [kept(flags.results, f"{variant} {seed}", measure, variant, seed) for seed in flags.seeds]
        for variant in (FULL, FIXED, NONE, *ABLATIONS)
    }
    indifferent = [
        kept(flags.results, f"no preference {seed}", measure, FULL, seed, False) for seed in flags.seeds
    ]
    report(results, indifferent)
    draw(results)


if __name__ == "__main__":
    main()
