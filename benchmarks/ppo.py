"""The reproduction's PPO-Base against Stable-Baselines3's default PPO: python -m benchmarks.ppo

Both learn the paper's trace on Env B, with the same scaled inputs, on one thread. Rates are by CPU time.
"""

import argparse
import itertools
import os
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import stable_baselines3
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from agent_runtime.padded import HIGHEST
from trainer.reproduce.placement.environment import PaperEnv
from trainer.reproduce.placement.networks import AGENTS, SCALE
from trainer.reproduce.placement.ppo import ROLLOUT, learn
from trainer.reproduce.placement.scoring import REWARD, play
from trainer.reproduce.placement.setups import FLEETS, HOME, PAPER
from trainer.reproduce.results import kept, show, table

THEIRS = f"Stable-Baselines3 {stable_baselines3.__version__}"
TEST_EPISODES = 30


def theirs(seed, rollouts):
    space = spaces.Box(0 * HIGHEST, SCALE * HIGHEST)
    environment = Monitor(TransformObservation(PaperEnv(), lambda observation: SCALE * observation, space))
    model = stable_baselines3.PPO("MlpPolicy", environment, seed=seed, device="cpu")

    def test():
        return float(evaluate_policy(model, environment, TEST_EPISODES, deterministic=False)[0])

    return measure(lambda: model.learn(rollouts * ROLLOUT), test, rollouts)


def ours(agent, seed, rollouts):
    rng = np.random.default_rng(seed)
    network = AGENTS[agent](rng)
    learning = learn(network, FLEETS[HOME], PAPER.training(HOME), rng)

    def test():
        return float(play(network, HOME, [PAPER.trace(HOME)] * TEST_EPISODES)[REWARD])

    return measure(lambda: list(itertools.islice(learning, rollouts)), test, rollouts)


def measure(train, test, rollouts):
    before, started = test(), time.process_time()
    train()
    rate = rollouts * ROLLOUT / (time.process_time() - started)
    return {"before": before, "after": test(), "rate": rate}


def one_seed(seed, rollouts):
    return {agent: ours(agent, seed, rollouts) for agent in AGENTS} | {THEIRS: theirs(seed, rollouts)}


def main(seeds, rollouts, out):
    for agent in AGENTS:
        ours(agent, 0, 1)  # Compiles.
    results = []
    for seed in range(seeds):
        results.append(kept(out, f"ppo {rollouts} rollouts seed {seed}", one_seed, seed, rollouts))
        print(f"seed {seed}: {results[-1]}", flush=True)

    def column(learner, name):
        return np.array([result[learner][name] for result in results])

    rows = [
        [
            learner,
            show(column(learner, "rate"), 0),
            show(column(learner, "rate") / column(THEIRS, "rate"), 0),
            show(column(learner, "before"), 2),
            show(column(learner, "after"), 2),
        ]
        for learner in (THEIRS, *AGENTS)
    ]
    headings = [
        "learner",
        "steps/s",
        "times theirs",
        "reward, untrained",
        f"after {rollouts * ROLLOUT:,} steps",
    ]
    print(f"\n{table(headings, rows)}")
    print("PPO-Base's lead:", show(column("PPO-Base", "after") - column(THEIRS, "after"), 2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--rollouts", type=int, default=20, help=f"of {ROLLOUT} steps")
    parser.add_argument("--out", type=Path, help="keeps finished seeds, so that a run can be resumed")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.seeds, arguments.rollouts, arguments.out or Path(scratch))
