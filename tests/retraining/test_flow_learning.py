from dataclasses import replace

import numpy as np
import pytest
import torch

from agent_runtime.flow_actors import OBSERVED, blank_past, within
from agent_runtime.policy import ModelPolicy
from benchmarks.flow_workload import IOT, TARGET, topology, workload
from tests.retraining.support import FLEET, SHIPPED, controller, shipped_network, steered_policy
from trainer.flow import bounds
from trainer.flow.experience import Logged, explore, from_log, transition_type
from trainer.flow.learning import Learner
from trainer.flow.onnx_part import controller_of, with_flow
from trainer.flow.playing import play_fixed, play_steered, play_unweighted
from trainer.flow.rewards import block_costs, step_rewards
from trainer.service.episodes import cut
from trainer.simulator import simulate


def contended(iot_part=0.62, jobs=2000, iot=None):
    mixes = np.array([[(1 - iot_part) / 2, iot_part, (1 - iot_part) / 2]] * 2)
    return cut(workload(np.random.default_rng(0), mixes, iot), 0, jobs)


def iot_share(played):
    used = np.diff(played.near_use(played.workload.jobs["arrival"][[600, -1]]), axis=0)[0]
    return used[IOT].sum() / used.sum()


@pytest.mark.parametrize("messages", [True, False])
def test_exported_actors_match_torch(messages):
    trained = controller(mean=1.0, shaken=True)
    trained.agents.messages = messages
    actors = ModelPolicy(with_flow(SHIPPED, trained, FLEET), "test").actors
    past, seen = torch.randn(blank_past(3).shape), torch.randn(1, 3, OBSERVED) / 3
    expected = within(trained.bounds.low, trained.bounds.high, trained.agents(past, seen)[0].detach().numpy())
    assert actors.weights(past.numpy(), seen[0].numpy()) == pytest.approx(expected, abs=1e-3)


def test_training_resumes_from_served_actors_only_for_the_same_preferences():
    policy = steered_policy(mean=1.0, sigma=10.0, shaken=True)
    again = with_flow(SHIPPED, controller_of(policy.actors, FLEET), FLEET)
    assert ModelPolicy(again, "test").version == policy.version != ModelPolicy(SHIPPED, "test").version
    assert controller_of(policy.actors, topology({})) is None


def test_the_compiled_simulator_steers_as_the_placer_does():
    jobs, policy = contended(jobs=500), steered_policy(shaken=True)
    played = play_steered(jobs, shipped_network(), policy.actors)
    starts = [run.start for run in simulate(jobs.topology, jobs.trace(), policy).runs]
    # The two round differently, so a close call may in the end go another way.
    assert played.start[:250] == pytest.approx(starts[:250])
    assert played.start[:250] != pytest.approx(play_unweighted(jobs, shipped_network()).start[:250])


@pytest.mark.parametrize("iot_part", [0.38, 0.66])
def test_a_price_that_follows_the_error_holds_a_target(iot_part):
    jobs = contended(iot_part)
    free = play_unweighted(jobs, shipped_network())
    held = play_steered(jobs, shipped_network(), steered_policy().actors)
    assert abs(iot_share(held) - TARGET) < 0.05 < abs(iot_share(free) - TARGET)
    assert block_costs(held).mean() < block_costs(free).mean()


def test_importance_moves_a_share_its_way():
    shares = []
    for importance in ("low", "normal", "high"):
        jobs = contended(0.5, 1200, {"importance": importance})
        shares.append(iot_share(play_steered(jobs, shipped_network(), steered_policy(jobs.topology).actors)))
    assert shares[0] < shares[1] < shares[2]


def test_rewards_are_changes_against_zero_weights():
    jobs, times = contended(jobs=800), np.arange(40.0)
    favour_iot = np.zeros((4, 3))
    favour_iot[IOT] = 8
    baseline, played = (
        play_fixed(jobs, shipped_network(), weights) for weights in (0 * favour_iot, favour_iot)
    )
    assert not step_rewards(baseline, baseline, times, 1).any()
    loss_saved, *shares_gained = step_rewards(played, baseline, times, 1).mean(0)
    assert loss_saved == pytest.approx(baseline.loss.mean() - played.loss.mean())
    assert shares_gained[IOT - 1] > 0.05
    assert sum(shares_gained) == pytest.approx(0, abs=1e-6)


def test_a_log_gives_the_observations_that_the_agents_had():
    baseline = play_unweighted(contended(jobs=800), shipped_network())
    lived = explore([baseline], shipped_network(), controller(sigma=0.0), np.random.default_rng(0))
    logged = from_log(Logged(baseline, np.zeros(1), np.ones((1, 4, 3))), shipped_network(), 1.0)
    assert (logged["weights"] == 1).all()
    seen = [part["observation"][10:30].mean(0) for part in (lived, logged)]
    assert seen[0] == pytest.approx(seen[1], abs=0.15)


def test_actors_climb_the_critic():
    rng, trained = np.random.default_rng(0), controller()
    torch.manual_seed(0)
    learner, batch = Learner(trained), np.zeros(64, transition_type(3))
    for _ in range(150):
        batch["weights"] = rng.normal(0, 3, batch["weights"].shape)
        # The first layer's weight saves loss. The last gains its scenario share, which has a negative price.
        batch["returns"][:, 0], batch["returns"][:, 3] = batch["weights"][:, 0, 0], batch["weights"][:, 2, 2]
        batch["prices"][:, 2] = -1
        learner.update(batch, trained.bounds, actors_too=True)
    levels = learner.steady_agents(torch.from_numpy(blank_past(3)), torch.zeros(1, 3, OBSERVED))[0]
    assert levels[0, 0] > 0.8 and levels[2, 2] < 0.2


def test_bounds_move_slowly_to_the_best_weights_and_stay_open():
    rng, now = np.random.default_rng(0), bounds.Bounds.first(1)
    for _ in range(80):
        samples = now.sample(rng, 16)
        before, now = now, now.toward(bounds.elites_of(samples, ((samples - 8) ** 2).sum((1, 2))))
        assert np.abs([now.mean - before.mean, now.sigma - before.sigma]).max() <= bounds.MAX_STEP + 1e-9
    assert now.mean == pytest.approx(np.full((1, 3), 8), abs=0.5)
    assert now.low[0] == pytest.approx(-2 * bounds.MIN_SIGMA)
    assert replace(now, mean=now.mean * 100).high.max() == bounds.MAX_WEIGHT
