"""One round of retraining, from logged spans to a verdict. It reads no clock and does no I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from agent_runtime.flow_actors import Actors
from agent_runtime.policy import DEFAULT_MODEL, RULES, ModelPolicy, read_model
from agent_runtime.run_times import RUN_TIMES_KEY, RunTimes, RunTimesPart
from edgebroker.v1.models_pb2 import Evidence, Trial
from trainer.flow.bounds import Bounds
from trainer.flow.experience import Logged
from trainer.flow.learning import Lessons, learn_flow, period_for
from trainer.flow.networks import Agents
from trainer.flow.onnx_part import Controller, controller_of, with_flow
from trainer.flow.playing import Played
from trainer.forward import frozen_weights
from trainer.learning import FINE_TUNING_RATE, learn
from trainer.onnx_file import from_onnx, to_onnx, with_part
from trainer.polishing import polish
from trainer.service.episodes import Split, count_jobs, cut, draw, piece_edges, pieces, split
from trainer.service.run_times import Sample, predicted, stretched
from trainer.service.trial import Player, describe_trial, gain_of, model_player, rule_player
from trainer.workloads import MAX_JOBS, Rng, Workload, random_workload

VALIDATION_SHARE = 0.15
TEST_SHARE = 0.3
GENERIC_SHARE = 0.25
EPISODE_JOBS = 600
MAX_VALIDATION_WORKLOADS = 4
MAX_LOGGED_EPISODES = 8
# A model hedges against poor estimates, so it may do best with run times that are spread out or scaled up.
STRETCHES = ((1.0, 1.0), (1.5, 2.0), (2.0, 4.0), (2.0, 8.0))
MAX_CHECK_WORKLOADS = 7
# For each step of PPO.
POLISHING_STEPS = 2


@dataclass(frozen=True)
class Serving:
    """`model` is empty for a hand rule."""

    version: str
    model: bytes


@dataclass(frozen=True)
class Verdict:
    candidate: bytes
    wins: bool
    evidence: Evidence


def retrain(logs: Sequence[Logged], serving: Serving, steps: int, seed: int) -> Verdict:
    """The same arguments give the same verdict."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    data = split([logged.played.workload for logged in logs], VALIDATION_SHARE, TEST_SHARE)
    if serving.model:
        incumbent = model_player(serving.model, f"the serving model {serving.version}")
    else:
        incumbent = rule_player(serving.version if serving.version in RULES else "thrifty")

    start = serving.model or read_model(DEFAULT_MODEL)
    data, run_times = learn_run_times(start, data)
    candidate = fine_tune(start, data, steps, seed)
    if _scenarios_compete(data):
        lessons = replace(data, validation=data.validation[-MAX_VALIDATION_WORKLOADS:])
        logged = _logged_episodes(logs, data.training)
        steered = _add_flow(candidate, incumbent.actors, lessons, logged, steps, seed)
        results = (
            model_player(model, "a candidate").replay(lessons.validation) for model in (steered, candidate)
        )
        gain = gain_of(*results)
        # With preferences, actors need only beat the built-in controller; without, they must clearly help.
        asked_for = data.test[0].topology.has_preferences
        if gain.is_clear or (asked_for and gain.mean > 0):
            candidate = steered
    if run_times:
        candidate = with_part(candidate, RUN_TIMES_KEY, run_times.model_dump_json())
    return _judge(candidate, incumbent, data)


def learn_run_times(model: bytes, data: Split) -> tuple[Split, RunTimesPart | None]:
    """If `model` clearly does better with learned run times, they become the estimates that it trains on.

    Each job's comes from a fit that never saw it, or the model would learn to trust them too much.
    """
    spans = [*data.training, *data.validation]
    # A broker that logs no signatures would not read the result.
    if not spans[-1].jobs["signature"].any():
        return data, None
    sample, player = Sample(spans), replace(model_player(model, "the model"), actors=None, run_times=None)
    folds, usual = sample.folds(), sample.usual_seconds
    versions = {
        stretch: predicted(
            spans, [(jobs, RunTimes(stretched(part, usual, *stretch))) for jobs, part in folds]
        )
        for stretch in STRETCHES
    }
    results = {key: player.replay(pieces(each)[-MAX_CHECK_WORKLOADS:]) for key, each in versions.items()}
    best = min(results, key=lambda stretch: results[stretch].costs.mean())
    if not gain_of(results[best], player.replay(pieces(spans)[-MAX_CHECK_WORKLOADS:])).is_clear:
        return data, None
    training, validation = versions[best][: len(data.training)], versions[best][len(data.training) :]
    return Split(training, validation, data.test), stretched(sample.fit(), usual, *best)


def fine_tune(model: bytes, data: Split, steps: int, seed: int) -> bytes:
    """PPO, then evolution strategies, which see what a long job costs past PPO's horizon."""
    spans = [*data.training, *data.validation]

    def make_workload(rng: Rng) -> Workload:
        if rng.random() < GENERIC_SHARE:
            return cut(random_workload(rng), 0, EPISODE_JOBS)
        return draw(spans, EPISODE_JOBS, rng)

    # The validation jobs alone are too few to see a small gain through the noise.
    checks = pieces(spans)[-MAX_CHECK_WORKLOADS:]
    network = from_onnx(model, "the serving model")
    *_, tuned = learn(network, seed, lambda step: step / steps, make_workload, checks, 1, FINE_TUNING_RATE)
    network.load_state_dict(tuned.best.state_dict())
    *_, polished = polish(
        network, seed, lambda step: step / (POLISHING_STEPS * steps), 1, make_workload, checks
    )
    return to_onnx(polished.best)


def _scenarios_compete(data: Split) -> bool:
    return len(np.unique(np.concatenate([span.jobs["scenario"] for span in data.training]))) > 1


def _logged_episodes(logs: Sequence[Logged], training: Sequence[Workload]) -> list[Logged]:
    episodes = []
    for logged, span in zip(logs, training, strict=False):
        run = logged.played
        for first, end in piece_edges(len(span.jobs)):
            part = slice(first, end)
            played = Played(cut(span, first, end), run.loss[part], run.start[part], run.near[part])
            episodes.append(replace(logged, played=played))
    return episodes[-MAX_LOGGED_EPISODES:]


def lessons_for(model: bytes, data: Split, logged: Sequence[Logged] = ()) -> Lessons:
    def export(controller: Controller) -> Actors:
        actors = ModelPolicy(with_flow(model, controller, data.training[-1].topology), "a candidate").actors
        assert actors is not None
        return actors

    network = frozen_weights(from_onnx(model, "a candidate"))
    return Lessons(network, lambda rng: draw(data.training, MAX_JOBS, rng), data.validation, export, logged)


def _add_flow(
    model: bytes, serving: Actors | None, data: Split, logged: Sequence[Logged], steps: int, seed: int
) -> bytes:
    topology = data.training[-1].topology
    count, period = len(topology.scenarios), period_for(data.training[-1])
    start = controller_of(serving, topology) or Controller(Agents(count), Bounds.first(count), period)
    controller = learn_flow(lessons_for(model, data, logged), replace(start, period=period), steps, seed)
    return with_flow(model, controller, topology)


def _judge(candidate: bytes, incumbent: Player, data: Split) -> Verdict:
    players = {
        "candidate": model_player(candidate, "the candidate"),
        "serving": incumbent,
        "thrifty": rule_player("thrifty"),
    }
    results = {name: player.replay(data.test) for name, player in players.items()}
    gain = gain_of(results["candidate"], results["serving"])
    trails_thrifty = gain_of(results["thrifty"], results["candidate"]).is_clear
    summary = describe_trial(results, count_jobs(data.test), data.test[0].topology.has_preferences)
    evidence = Evidence(
        summary=summary + ("; the candidate is clearly behind thrifty" if trails_thrifty else ""),
        training_jobs=count_jobs([*data.training, *data.validation]),
        test_jobs=count_jobs(data.test),
        trials=[Trial(policy=name, loss=result.loss) for name, result in results.items()],
    )
    return Verdict(candidate, gain.is_clear and not trails_thrifty, evidence)
