from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("numba")

import torch
from gymnasium.utils.env_checker import check_env

from agent_runtime.policy import DEFAULT_MODEL, load_policy
from agent_runtime.run_times import signature_of
from agent_runtime.schema import HOLD
from agent_runtime.state import MODEL, NEAREST, THRIFTY
from agent_runtime.types import Rails
from benchmarks.retraining_workloads import SITES, assemble
from edgebroker.errors import InvalidInput
from edgebroker.topology import parse_topology
from trainer import cli, imitation, learning
from trainer.credit import compare_choices
from trainer.environment import PlacementEnv
from trainer.forward import WEIGHTS, frozen_weights
from trainer.network import Network
from trainer.onnx_file import from_onnx, to_onnx
from trainer.polishing import polish
from trainer.simulator import SIMULATED_RAILS, simulate
from trainer.workloads import random_workload
from trainer.world import COST, LOSS, WAIT, play


@pytest.fixture(scope="module")
def shipped():
    return from_onnx(DEFAULT_MODEL.read_bytes(), "default")


def small_workload(rng):
    return random_workload(rng, sites=4, jobs=150)


@pytest.mark.parametrize(("name", "kind"), [("default", MODEL), ("thrifty", THRIFTY), ("nearest", NEAREST)])
def test_the_compiled_simulator_agrees_with_the_placer(shipped, name, kind):
    for seed in range(8):
        workload = small_workload(np.random.default_rng(seed))
        schedule = simulate(workload.topology, workload.trace(), load_policy(name), rails=SIMULATED_RAILS)
        outcomes = play(workload, frozen_weights(shipped), kind)
        assert outcomes[:, WAIT] == pytest.approx([run.start - run.job.arrival for run in schedule.runs])
        assert outcomes[:, LOSS].mean() == pytest.approx(schedule.score().loss)


def test_every_job_of_a_random_workload_starts(shipped):
    for workload in learning.validation_workloads(60):
        assert (play(workload, frozen_weights(shipped))[:, WAIT] >= 0).all()


def test_the_environment_passes_gymnasiums_checker():
    check_env(PlacementEnv(), skip_render_check=True)


def test_the_environments_rewards_sum_to_the_simulators_cost(shipped):
    workload = small_workload(np.random.default_rng(1))
    environment, model = PlacementEnv(lambda _: workload), load_policy("default")
    (observation, _), total, ended = environment.reset(), 0.0, False
    while not ended:
        observation, reward, ended, _, _ = environment.step(model.infer(**observation))
        total += reward
    assert -total == pytest.approx(play(workload, frozen_weights(shipped))[:, COST].sum())


def test_forks_blame_a_policy_that_prefers_the_worst_site(shipped):
    contrary = from_onnx(DEFAULT_MODEL.read_bytes(), "default")
    with torch.no_grad():
        contrary.site.weight *= -1
    workloads = learning.validation_workloads(20)

    def regret_of_another_site(network):
        found = np.concatenate([compare_choices(one, frozen_weights(network), 0) for one in workloads])
        return found["regret"][(found["columns"] > 1).all(axis=1)].mean()

    assert regret_of_another_site(contrary) < 0 < regret_of_another_site(shipped)


def test_weights_load_back_from_the_file():
    network = Network()
    loaded = from_onnx(to_onnx(network), "model").state_dict()
    assert all(torch.equal(weights, loaded[name]) for name, weights in network.state_dict().items())


def test_learning_improves_an_untrained_network():
    torch.manual_seed(0)
    validation = [small_workload(np.random.default_rng(seed)) for seed in range(20)]
    steps = list(learning.learn(Network(), 0, lambda step: step / 8, small_workload, validation))
    assert steps[-1].best_loss < 0.85 * steps[0].best_loss


def test_a_seed_repeats_on_any_number_of_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(learning, "VALIDATION_WORKLOADS", 10)
    monkeypatch.setattr(learning, "WORKLOADS_PER_STEP", 6)
    monkeypatch.setattr(imitation, "EXAMPLES", 500)
    monkeypatch.setattr(imitation, "UPDATES", 30)

    def version(seed, threads):
        cli.train(tmp_path / "model.onnx", steps=3, seed=seed, threads=threads)
        return load_policy(str(tmp_path / "model.onnx")).version

    assert version(1, threads=1) == version(1, threads=2) != version(2, threads=2)


def test_polishing_cures_a_model_that_holds_too_much(monkeypatch):
    monkeypatch.setattr(learning, "VALIDATION_WORKLOADS", 30)
    monkeypatch.setattr(imitation, "EXAMPLES", 1000)
    network = from_onnx(DEFAULT_MODEL.read_bytes(), "default")
    network.job2.bias.data[HOLD] += 1.5
    steps = list(polish(network, 0, lambda step: step / 8, threads=2))
    assert steps[-1].best_loss < steps[0].best_loss


def test_training_starts_only_from_a_model(tmp_path):
    (tmp_path / "notes.onnx").write_text("notes")
    with pytest.raises(InvalidInput, match="not an ONNX model"):
        cli.train(tmp_path / "model.onnx", steps=1, start=str(tmp_path / "notes.onnx"))


def test_the_compiled_simulator_limits_each_owners_drains_as_the_placer_does():
    rng = np.random.default_rng(0)
    workload = assemble(rng, rng.integers(1, 9, 400), rng.choice([1, 2, 6], 400), rng.choice([0, 1], 400))
    workload.jobs["signature"] = rng.choice([signature_of(name, ()) for name in "abc"], 400)
    workload.jobs["tolerance"] = 1  # A more critical job would take a kept host.
    sites = {**SITES, "cloud": {"tier": "cloud"}}
    workload = replace(
        workload,
        topology=parse_topology({"sites": sites}, "test"),
        hosts=[host for host in workload.hosts if host.site != "cloud"],
        rails=Rails(starve_after=2, grace=0),
    )
    schedule = simulate(workload.topology, workload.trace(), load_policy("thrifty"), rails=workload.rails)
    waits = play(workload, np.zeros(1, WEIGHTS), THRIFTY)[:, WAIT]
    assert schedule.reasons()["starving"] > 5
    assert waits == pytest.approx([run.start - run.job.arrival for run in schedule.runs])
