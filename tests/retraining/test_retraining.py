import csv
import re

import numpy as np
import pytest

from agent_runtime import flow
from agent_runtime.policy import ModelPolicy, load_policy
from benchmarks import flow_workload
from benchmarks.retraining_workloads import as_log, misleading_estimates
from edgebroker.topology import load_topology
from edgebroker.trace import load_trace
from tests.retraining.support import SHIPPED
from trainer.bound import loss_bound
from trainer.service import retraining
from trainer.service.episodes import cut
from trainer.service.retraining import Serving, retrain
from trainer.service.trial import Result, gain_of
from trainer.simulator import simulate


def test_fine_tuning_wins_on_a_shifted_workload():
    logs = as_log(misleading_estimates(0, 8000, None))
    verdict = retrain(logs, Serving("shipped", SHIPPED), steps=2, seed=0)
    losses = {trial.policy: trial.loss for trial in verdict.evidence.trials}
    assert verdict.wins, verdict.evidence.summary
    assert losses["candidate"] < losses["serving"]
    assert (verdict.evidence.training_jobs, verdict.evidence.test_jobs) == (5600, 2400)
    candidate = ModelPolicy(verdict.candidate, "test")
    assert candidate.run_times and not candidate.actors


def test_a_candidate_that_is_no_better_does_not_win():
    jobs = misleading_estimates(0, 2000, None)
    jobs.jobs["arrival"] *= 50
    verdict = retrain(as_log(jobs), Serving("shipped", SHIPPED), steps=1, seed=0)
    assert not verdict.wins
    assert ModelPolicy(verdict.candidate, "test").run_times is None


def test_a_round_with_a_target_share_reports_the_cost_that_it_judged_by():
    logs = as_log(flow_workload.workload(np.random.default_rng(0), np.array([[0.15, 0.7, 0.15]] * 3)))
    verdict = retrain(logs, Serving("shipped", SHIPPED), steps=1, seed=0)
    summary = verdict.evidence.summary
    assert summary.startswith("cost (loss adjusted for scenario shares and importance) on ")
    candidate, serving, _, gain, _ = map(float, re.findall(r"-?\d+\.\d+", summary)[:5])
    assert gain == pytest.approx(serving - candidate, abs=0.002)
    assert serving > verdict.evidence.trials[1].loss  # The cost adds the misses of the target.
    assert f"loss alone: candidate {verdict.evidence.trials[0].loss:.3f}" in summary


def test_actors_are_published_if_they_beat_the_built_in_controller(monkeypatch):
    monkeypatch.setattr(flow, "FEEDBACK_BOUNDS", (0.0, 0.0, 0.0))
    monkeypatch.setattr(retraining, "fine_tune", lambda model, *_: model)
    logs = as_log(flow_workload.workload(np.random.default_rng(0), np.array([[0.15, 0.7, 0.15]] * 3)))
    verdict = retrain(logs, Serving("shipped", SHIPPED), steps=1, seed=0)
    assert verdict.wins, verdict.evidence.summary
    assert ModelPolicy(verdict.candidate, "test").actors.part.preferred == ["iot"]


def test_a_round_copes_with_one_burst_and_with_scraps_of_history():
    jobs = flow_workload.workload(np.random.default_rng(0), np.array([[0.3, 0.4, 0.3]] * 2), {})
    jobs.jobs["arrival"], jobs.jobs["duration"], jobs.jobs["deadline"] = 0, 0.001, 0
    logs = [as_log(cut(jobs, first, end))[0] for first, end in ((0, 1), (1, 2000), (2000, 2001))]
    assert retrain(logs, Serving("thrifty", b""), steps=1, seed=0).evidence.test_jobs == 600


def test_noise_is_seldom_a_win_and_a_real_gain_mostly_is():
    rng = np.random.default_rng(0)

    def share_of_wins(gain):
        trials = ([Result(0, rng.normal(mean, 0.05, 40)) for mean in (0.3 - gain, 0.3)] for _ in range(400))
        return np.mean([gain_of(*trial).is_clear for trial in trials])

    assert share_of_wins(0) < 0.05
    assert share_of_wins(0.05) > 0.9


def test_a_gain_in_the_rush_hours_is_clear_but_one_lucky_stretch_is_not():
    def is_clear(saved):
        return gain_of(Result(0, np.zeros(len(saved))), Result(0, np.array(saved))).is_clear

    assert is_clear([0.2, 0.01, 0, 0.01, 0.02, 0, 0.01, 0, 0.01, 0.1, 0, 0])
    assert not is_clear([0.9] + [0] * 11)
    assert not is_clear([0.1] * 5)


def test_no_policy_beats_the_bound():
    workload = misleading_estimates(0, 150, None)
    fleet, jobs = workload.topology, workload.trace()
    best = min(simulate(fleet, jobs, load_policy(name)).score().loss for name in ("default", "thrifty"))
    assert 0 < loss_bound(fleet, jobs) <= best


def test_the_bound_agrees_with_the_reference(workloads):
    folder = workloads / "paper"
    with (folder / "reference.csv").open() as file:
        row = list(csv.DictReader(file))[-1]
    fleet, jobs = load_topology(folder / row["topology"]), load_trace(folder / row["trace"])
    assert loss_bound(fleet, jobs) <= loss_bound(fleet, jobs, 60) + 1e-9
    assert loss_bound(fleet, jobs, 60) == pytest.approx(float(row["bound"]), abs=0.001)
