"""The offloading set-up's physics, and each method's logic, on cases that can be worked by hand."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from agent_runtime.policy import DEFAULT_MODEL, load_policy
from agent_runtime.schema import FIRST_SITE, HOLD, SCORES
from agent_runtime.state import NONE, RANDOM, THRIFTY
from trainer.flow.bounds import Bounds
from trainer.flow.networks import Agents
from trainer.flow.onnx_part import Controller
from trainer.flow.playing import play_steered
from trainer.forward import frozen_weights
from trainer.network import Network
from trainer.onnx_file import from_onnx
from trainer.reproduce.scenarios import dqn, equilibrium, gail
from trainer.reproduce.scenarios.choosing import AS_SHIPPED, LOCAL_INPUTS
from trainer.reproduce.scenarios.game import EXPERT_PLAYER, Player, measures, next_of_task, play, watch
from trainer.reproduce.scenarios.physics import Setting, new_episode, random_episode
from trainer.reproduce.scenarios.runs import with_hosts_alike
from trainer.reproduce.scenarios.training import Trained, train
from trainer.simulator import SIMULATED_RAILS, simulate
from trainer.workloads import JOB

TOLERANT, MODERATE, CRITICAL = range(3)
# 60 m apart and out of the edge server's range. The link carries 4 log2(1 + 8) megabits a second.
PAIR = [(0, 0), (60, 0)]
HOP = 1 / (4 * np.log2(9))
SMALL = Setting(devices=8, range=90)


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.set_num_threads(1)
    torch.manual_seed(0)


def by_hand(places, gigahertz, tasks, surprise=1.0):
    """A task is (arrival, origin, tolerance), of one megabit and, as guessed, one gigacycle."""
    table = np.zeros(len(tasks), JOB)
    table["arrival"], table["origin"], table["tolerance"] = zip(*tasks, strict=True)
    ones = np.ones(len(tasks))
    return new_episode(Setting(density=10), np.array(places, float), gigahertz, table, ones, surprise * ones)


def drawn(setting=SMALL, seed=0):
    return random_episode(setting, np.random.default_rng(seed))


def cost(player, episodes):
    return measures([play(episode, player) for episode in episodes])["cost"]


def test_a_task_takes_its_transfer_plus_its_run():
    episode = by_hand(PAIR, [2, 8], [(0, 0, TOLERANT)], surprise=2)
    assert episode.seconds[0] == pytest.approx([1, HOP + 0.25, np.inf, 0.1 + 0.2 + 0.2])
    assert episode.guessed_seconds[0] == pytest.approx([0.5, HOP + 0.125, np.inf, 0.1 + 0.2 + 0.1])
    assert episode.fees[0] == pytest.approx([0, 0, 0.04, 0.08])


def test_a_device_links_to_what_is_in_range_quickest_first():
    topology = by_hand([(40, 100), (40, 40), (40, 161)], [2, 8, 9], [(0, 0, TOLERANT)]).topology
    assert topology.reachable("device0") == ("device0", "edge", "device1", "cloud")
    assert topology.reachable("device2") == ("device2", "cloud")


def test_a_sweep_changes_one_thing():
    usual = drawn()
    assert drawn(replace(SMALL, devices=20)).gigahertz[:8] == pytest.approx(usual.gigahertz[:8])
    assert drawn(replace(SMALL, density=32)).jobs["duration"] == pytest.approx(2 * usual.jobs["duration"])
    assert drawn(replace(SMALL, gigahertz=18)).jobs["duration"] == pytest.approx(usual.jobs["duration"] / 2)
    jobs = drawn(replace(SMALL, rate=3)).jobs
    assert np.bincount((jobs["arrival"] // 0.5).astype(int) * 8 + jobs["origin"]).max() == 3


@pytest.mark.parametrize("method", ["expert", "network", "equilibrium", "random"])
def test_no_site_is_out_of_range_or_overfull(method):
    episode = drawn(Setting(devices=20, rate=6, gigahertz=4))
    player = {
        "expert": EXPERT_PLAYER,
        "network": Player(network=frozen_weights(Network())),
        "equilibrium": equilibrium.equilibrium_player(episode, np.random.default_rng(0)),
        "random": Player(policy=RANDOM),
    }[method]
    outcome = play(episode, player)
    ends = outcome.start + episode.seconds[np.arange(len(episode.jobs)), outcome.site]
    assert np.isfinite(ends).all()
    assert (outcome.start >= episode.jobs["arrival"]).all()
    assert outcome.completion == pytest.approx(ends - episode.jobs["arrival"])
    beside = (outcome.site == outcome.site[:, None]) & (outcome.start <= outcome.start[:, None])
    assert ((beside & (ends > outcome.start[:, None])).sum(1) <= episode.cores[outcome.site]).all()


@pytest.mark.parametrize("name", ["default", "thrifty"])
def test_with_hosts_alike_the_schedule_is_the_placers_own(name):
    episode = replace(with_hosts_alike(drawn()), rails=SIMULATED_RAILS)
    shipped = Player(AS_SHIPPED, frozen_weights(from_onnx(DEFAULT_MODEL.read_bytes(), "default")))
    outcome = play(episode, shipped if name == "default" else Player(policy=THRIFTY))
    schedule = simulate(episode.topology, episode.trace(), load_policy(name), rails=SIMULATED_RAILS)
    assert outcome.start == pytest.approx([run.start for run in schedule.runs])
    assert outcome.product_loss.mean() == pytest.approx(schedule.score().loss)


def test_the_measures_of_one_task_in_the_cloud():
    outcome = play(by_hand([(0, 0)], [0.5], [(3, 0, CRITICAL)]), EXPERT_PLAYER)
    expected = {"cost": 0.4 + 0.04 + 0.25, "completion": 0.4, "offloading": 1, "improvement": 0.8, "loss": 1}
    assert measures([outcome]) == pytest.approx(expected)


@pytest.mark.parametrize(("arrival", "start", "site"), [(0.09, 0.1, 1), (0.001, 0.001, 3)])
def test_the_expert_waits_for_a_fast_neighbour_only_if_it_is_nearly_free(arrival, start, site):
    outcome = play(by_hand(PAIR, [1, 10], [(0, 1, TOLERANT), (arrival, 0, TOLERANT)]), EXPERT_PLAYER)
    assert (outcome.start.tolist(), outcome.site.tolist()) == (pytest.approx([0, start]), [1, site])


def test_each_task_has_its_holds_and_then_its_placement_logged():
    episode = drawn(Setting(devices=20, rate=6))
    outcome, choices = watch(episode, EXPERT_PLAYER)
    held = choices["action"] == HOLD
    placed = choices[~held]
    assert held.any()
    assert len(set(placed["task"])) == len(placed) > 0.95 * len(episode.jobs)
    assert (placed["sites"][np.arange(len(placed)), placed["action"]] == outcome.site[placed["task"]]).all()
    assert (choices["time"][held] < outcome.start[choices["task"][held]]).all()
    assert (outcome.site == play(episode, EXPERT_PLAYER).site).all()


def test_a_device_does_not_see_true_run_times_but_the_dqn_does():
    def first_question(surprise):
        return watch(by_hand(PAIR, [2, 8], [(0, 0, MODERATE)], surprise), EXPERT_PLAYER)[1][0]["features"]

    assert np.flatnonzero((first_question(1) != first_question(2)).any(0)).min() == LOCAL_INPUTS
    network, rng = Network(), np.random.default_rng(0)
    blind, seeing = (learner(rng).player(network).network for learner in (gail.Gail, dqn.Dqn))
    assert not blind["continuous1"][0, LOCAL_INPUTS:-1].any()
    assert seeing["continuous1"][0, LOCAL_INPUTS:-1].all()


def test_slowdown_is_that_of_one_server_and_of_two():
    assert equilibrium.slowdown(np.array([0.5, 0.5]), np.array([1, 2])) == pytest.approx([2, 4 / 3])


def test_a_best_response_beats_every_other_split():
    episode = by_hand(PAIR, [3, 5], [(0, 0, TOLERANT)])
    costs = equilibrium.cost_by_parts(episode, np.eye(2, 4), 0)
    splits = [(a, b, 50 - a - b) for a, b in itertools.product(range(51), repeat=2) if a + b <= 50]
    assert tuple(equilibrium.best_response(costs)) == min(
        splits, key=lambda split: costs[range(3), split].sum()
    )


def test_a_lone_device_keeps_what_queueing_theory_says():
    # At home, a share x costs x s / (1 - 4 s x), with s = 0.51 / 5. The cloud costs c for each of the rest.
    s, c = 0.5125 / 5, 0.1 + 0.5125 * (0.2 + 0.1 + 0.04)
    strategies, _ = equilibrium.find_equilibrium(by_hand([(0, 0)], [5], [(0, 0, TOLERANT)]))
    at_home = (1 - (s / c) ** 0.5) / (4 * s)
    assert strategies[0] == pytest.approx([at_home, 0, 1 - at_home], abs=0.02)


def test_no_device_gains_by_leaving_the_equilibrium():
    episode = drawn(Setting())
    strategies, rounds = equilibrium.find_equilibrium(episode)
    assert 2 < rounds < equilibrium.MAX_ROUNDS
    assert strategies.sum(1) == pytest.approx(1)
    for device, reached in enumerate(np.isfinite(episode.usual_seconds)):
        costs = equilibrium.cost_by_parts(episode, strategies, device)
        parts = np.rint(equilibrium.PARTS * strategies[device, reached]).astype(int)
        present, best = costs[range(len(costs)), [parts, equilibrium.best_response(costs)]].sum(1)
        assert best > 0.998 * present


def test_tasks_follow_the_mixed_strategy_while_there_is_room():
    episode = by_hand([(0, 0)], [3], [(number, 0, TOLERANT) for number in range(1000)])
    at_home = equilibrium.find_equilibrium(episode)[0][0, 0]
    outcome = play(episode, equilibrium.equilibrium_player(episode, np.random.default_rng(0)))
    assert 0.2 < at_home < 0.8
    assert (outcome.site == 0).mean() == pytest.approx(at_home, abs=0.05)


def test_a_tasks_rewards_add_up_to_its_cost():
    episode = by_hand(PAIR, [1, 10], [(0, 1, TOLERANT), (0.09, 0, TOLERANT), (5, 0, TOLERANT)])
    outcome, choices = watch(episode, EXPERT_PLAYER)
    assert next_of_task(choices).tolist() == [NONE, 2, NONE, NONE]
    steps = dqn.transitions(episode, outcome, choices)
    assert steps["reward"] / -dqn.REWARD_PER_SECOND == pytest.approx([0.1, 0.01, HOP + 0.1])
    assert steps["kept"] == pytest.approx([dqn.DISCOUNT, 1, dqn.DISCOUNT])
    assert steps["to"]["task"].tolist() == [1, 1, 2]


def test_a_hold_is_credited_with_its_own_tasks_later_rewards():
    later = gail.later_rewards(np.array([1.0, 10, 2, 4]), np.array([2, NONE, 3, NONE]), 0.5)
    assert later.tolist() == [0.5 * 2 + 0.25 * 4, 0, 0.5 * 4, 0]


@pytest.mark.parametrize("learner", [gail.Gail, dqn.Dqn])
def test_a_learner_closes_most_of_the_gap_from_random_to_the_expert(learner):
    rng, tests = np.random.default_rng(0), [drawn(seed=seed) for seed in range(1, 5)]
    trained = train(learner(rng), lambda: random_episode(SMALL, rng), 25, [drawn()])
    expert, random = cost(EXPERT_PLAYER, tests), cost(Player(policy=RANDOM), tests)
    assert cost(trained.player, tests) < expert + 0.35 * (random - expert)


def test_convergence_is_the_first_check_near_the_best():
    assert Trained(Player(), [1, 2, 3, 4], [2.0, 1.03, 1.01, 1.0]).seconds_to_converge() == 3


@pytest.mark.parametrize(("weight", "in_cloud"), [(-20.0, 1.0), (20.0, 0.0)])
def test_the_flow_agents_steer_a_device_policy(weight, in_cloud):
    episode = drawn(replace(SMALL, rate=1))
    pinned = Controller(Agents(3), Bounds(np.full((3, 3), weight), np.zeros((3, 3))), gail.FLOW_PERIOD)
    actors = gail.actors_of(pinned, episode.topology)
    outcome = play_steered(episode, Player().network, actors)
    assert actors.part.period == gail.FLOW_PERIOD
    assert (~outcome.near).mean() == pytest.approx(in_cloud, abs=0.03)


def test_noise_overrides_a_networks_scores():
    noise = np.zeros((1, SCORES))
    noise[0, FIRST_SITE + 1] = 1
    assert play(by_hand(PAIR, [9, 1], [(0, 0, TOLERANT)]), Player(noise=noise)).site.tolist() == [1]
