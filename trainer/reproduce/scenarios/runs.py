"""The sweeps, and the runs that measure them. Each run is for one seed, and returns what is kept of it."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from agent_runtime.policy import DEFAULT_MODEL, ModelPolicy
from agent_runtime.state import RANDOM, THRIFTY
from trainer.flow.playing import play_steered
from trainer.forward import frozen_weights
from trainer.onnx_file import from_onnx
from trainer.reproduce.results import SEEDS, Result
from trainer.reproduce.scenarios.choosing import AS_SHIPPED
from trainer.reproduce.scenarios.dqn import Dqn
from trainer.reproduce.scenarios.equilibrium import equilibrium_player, find_equilibrium
from trainer.reproduce.scenarios.gail import Gail, train_flow_agents
from trainer.reproduce.scenarios.game import EXPERT_PLAYER, Outcome, Player, measures, play
from trainer.reproduce.scenarios.physics import Episode, Setting, random_episode
from trainer.reproduce.scenarios.training import Trained, train
from trainer.simulator import SIMULATED_RAILS
from trainer.workloads import Rng

EXPERT, PAPER, NO_FLOW, DQN, SM_NE, AT_RANDOM = (
    "expert",
    "MS-URS",
    "no flow control",
    "DQN",
    "SM-NE",
    "random",
)
SHIPPED, HAND_RULE = "shipped model", "thrifty"
# A control: a task takes as long anywhere as on its own device, as the product assumes.
SHIPPED_ALIKE, HAND_RULE_ALIKE = "shipped model, hosts alike", "thrifty, hosts alike"

# Streams of random numbers.
TRAINING, VALIDATION, TEST = 11, 12, 13

Methods = Mapping[str, Callable[[Episode], Outcome]]


@dataclass(frozen=True)
class Form:
    """A sweep varies one field of the default `Setting`."""

    name: str
    seeds: range
    sweeps: Mapping[str, tuple[int, ...]]
    converge_devices: tuple[int, ...]
    rounds: int
    flow_steps: int
    validation_episodes: int
    test_episodes: int  # For each setting.

    @property
    def settings(self) -> list[Setting]:
        swept = (Setting(**{name: value}) for name, values in self.sweeps.items() for value in values)
        return list(dict.fromkeys(swept))


FULL = Form(
    "full",
    SEEDS,
    {
        "density": (10, 12, 14, 16, 18, 20, 22),
        "devices": (5, 10, 20, 30, 40, 50),
        "range": (40, 50, 60, 70, 80),
        "rate": (1, 2, 3, 4, 5, 6),
        "gigahertz": (6, 9, 12, 15),
    },
    converge_devices=(10, 20, 30, 40, 50),
    rounds=150,
    flow_steps=21,
    validation_episodes=24,
    test_episodes=16,
)
QUICK = Form(
    "quick",
    range(2),
    {"density": (10, 16), "devices": (5, 30), "range": (40, 60), "rate": (1, 4, 6), "gigahertz": (9, 12)},
    converge_devices=(5, 10),
    rounds=5,
    flow_steps=1,
    validation_episodes=2,
    test_episodes=1,
)


def episode_of(stream: int, seed: int, number: int, setting: Setting) -> Episode:
    return random_episode(setting, np.random.default_rng([stream, seed, number]))


def _any_of(settings: list[Setting], rng: Rng) -> Episode:
    return random_episode(settings[rng.integers(len(settings))], rng)


def _validation(form: Form, seed: int, settings: list[Setting]) -> list[Episode]:
    numbers = range(form.validation_episodes)
    return [episode_of(VALIDATION, seed, number, settings[number % len(settings)]) for number in numbers]


def _train(learner: type[Gail | Dqn], form: Form, seed: int, settings: list[Setting]) -> Trained:
    torch.manual_seed(seed)
    episodes, exploring = np.random.default_rng([TRAINING, seed]).spawn(2)
    next_episode = partial(_any_of, settings, episodes)
    return train(learner(exploring), next_episode, form.rounds, _validation(form, seed, settings))


def _sweep(form: Form, seed: int, methods: Methods) -> Result:
    """For each method, its measures at each of the form's settings. All play the same episodes."""
    scores: dict[str, list[dict[str, float]]] = {name: [] for name in methods}
    for setting in form.settings:
        episodes = [episode_of(TEST, seed, number, setting) for number in range(form.test_episodes)]
        for name, method in methods.items():
            scores[name].append(measures([method(episode) for episode in episodes]))
    return {"scores": scores}


def with_hosts_alike(episode: Episode) -> Episode:
    return replace(episode, seconds=episode.jobs["duration"][:, None] + np.zeros_like(episode.seconds))


def measure_rules(form: Form, seed: int) -> Result:
    """The methods that need no training here."""
    model, rng = DEFAULT_MODEL.read_bytes(), np.random.default_rng(seed)
    shipped_player = Player(AS_SHIPPED, frozen_weights(from_onnx(model, SHIPPED)))

    def shipped(episode: Episode) -> Outcome:
        return play(replace(episode, rails=SIMULATED_RAILS), shipped_player)

    thrifty = partial(play, player=Player(policy=THRIFTY))
    methods: Methods = {
        EXPERT: partial(play, player=EXPERT_PLAYER),
        SM_NE: lambda episode: play(episode, equilibrium_player(episode, rng)),
        AT_RANDOM: partial(play, player=Player(policy=RANDOM)),
        SHIPPED: shipped,
        HAND_RULE: thrifty,
        SHIPPED_ALIKE: lambda episode: shipped(with_hosts_alike(episode)),
        HAND_RULE_ALIKE: lambda episode: thrifty(with_hosts_alike(episode)),
    }
    return _sweep(form, seed, methods) | {"model": ModelPolicy(model, SHIPPED).version}


def measure_paper(form: Form, seed: int) -> Result:
    """One policy and one set of flow agents learn from all the settings, and are tested on each."""
    player = _train(Gail, form, seed, form.settings).player
    started, validation = time.process_time(), _validation(form, seed, form.settings)
    make = partial(_any_of, form.settings)
    actors = train_flow_agents(player.network, make, validation, form.flow_steps, seed)
    flow_seconds = time.process_time() - started

    def steered(episode: Episode) -> Outcome:
        outcome = play_steered(episode, player.network, actors)
        assert isinstance(outcome, Outcome)
        return outcome

    methods: Methods = {PAPER: steered, NO_FLOW: partial(play, player=player)}
    return _sweep(form, seed, methods) | {"flow_seconds": flow_seconds}


def measure_dqn(form: Form, seed: int) -> Result:
    return _sweep(form, seed, {DQN: partial(play, player=_train(Dqn, form, seed, form.settings).player)})


def measure_convergence(form: Form, seed: int, devices: int) -> Result:
    """CPU seconds from scratch, with this many devices. SM-NE's are for one layout."""
    settings = [Setting(devices=devices)]
    seconds = {
        name: _train(learner, form, seed, settings).seconds_to_converge()
        for name, learner in ((PAPER, Gail), (DQN, Dqn))
    }
    episodes, started = _validation(form, seed, settings), time.process_time()
    rounds = [find_equilibrium(episode)[1] for episode in episodes]
    seconds[SM_NE] = (time.process_time() - started) / len(episodes)
    return {"seconds": seconds, "most_rounds": max(rounds)}
