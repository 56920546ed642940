"""Tries a model before it serves. As a program, it reads one on standard input and prints its fault."""

import statistics
import sys
import time

import numpy as np

from agent_runtime import padded
from agent_runtime.policy import ModelPolicy
from agent_runtime.schema import FEATURES, KINDS, OPTIONS, WINDOW
from edgebroker.errors import InvalidInput

SHAPES = ((1, 1), (1, 3), (7, 2), (WINDOW, OPTIONS))
TRIES = 5
# CPU time for the largest question; the shipped model needs a small fraction of it.
MAX_SECONDS = 0.01


def vet(model: bytes) -> None:
    policy = ModelPolicy(model, "the file")
    random = np.random.default_rng(0)
    for jobs, sites in SHAPES:
        seconds = []
        for scale in np.linspace(0, 3, TRIES):
            features = (scale * random.standard_normal((jobs, sites, FEATURES))).astype(np.float32)
            kinds = random.integers(1, KINDS, (jobs, sites), dtype=np.int32)
            observation = np.floor(random.uniform(0, padded.HIGHEST + 1)).astype(np.float32)
            started = time.process_time()
            scores = policy.logits(observation) if policy.is_padded else policy.score(features, kinds)
            seconds.append(time.process_time() - started)
            if len(seconds) > 2 and statistics.median(seconds) > MAX_SECONDS:
                raise InvalidInput(
                    f"the model takes {1000 * statistics.median(seconds):.0f} ms for {jobs} waiting jobs, "
                    f"and the limit is {1000 * MAX_SECONDS:.0f} ms; use a smaller one"
                )
            if scores is None:
                raise InvalidInput(
                    "the model fails, or its scores are NaN, infinite or misshapen; train it again"
                )


if __name__ == "__main__":
    try:
        vet(sys.stdin.buffer.read())
    except InvalidInput as error:
        print(error)
        sys.exit(error.exit_code)
