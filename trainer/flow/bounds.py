"""The cross-entropy method, which moves the weights' bounds slowly."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from agent_runtime.flow_actors import MAX_WEIGHT, Floats
from agent_runtime.schema import FEEDBACK_BOUNDS
from agent_runtime.state import TOLERANCES
from trainer.workloads import Rng

# By tolerance. Moving a tolerant job costs no loss, so its weight has the widest range.
FIRST_SIGMA = np.array(FEEDBACK_BOUNDS) / 2
# Narrower bounds suit the recent mix of load, and leave the actors no room when it changes.
MIN_SIGMA = np.array([9.0, 6.5, 2.5])
RATE = 0.3
MAX_STEP = 0.5
ELITE_SHARE = 0.25


@dataclass(frozen=True)
class Bounds:
    """A Gaussian over each layer's best usual weight, as [agents, tolerances]."""

    mean: Floats
    sigma: Floats

    @classmethod
    def first(cls, agents: int, sigma: float | Floats = FIRST_SIGMA) -> Self:
        return cls(np.zeros((agents, TOLERANCES)), np.full((agents, TOLERANCES), sigma))

    @classmethod
    def between(cls, low: Floats, high: Floats) -> Self:
        return cls._open((low + high) / 2, (high - low) / 4)

    @classmethod
    def _open(cls, mean: Floats, sigma: Floats) -> Self:
        """Wherever the mean has gone, the bounds still reach 2 MIN_SIGMA on both sides of zero."""
        return cls(mean, np.maximum(sigma, MIN_SIGMA + np.abs(mean) / 2))

    @property
    def low(self) -> Floats:
        return np.clip(self.mean - 2 * self.sigma, -MAX_WEIGHT, MAX_WEIGHT)

    @property
    def high(self) -> Floats:
        return np.clip(self.mean + 2 * self.sigma, -MAX_WEIGHT, MAX_WEIGHT)

    def sample(self, rng: Rng, pairs: int) -> Floats:
        """In mirrored pairs, so that the mean does not drift where no weight matters."""
        noise = rng.normal(size=(pairs, *self.mean.shape))
        samples: Floats = self.mean + self.sigma * np.concatenate([noise, -noise])
        return samples.clip(-MAX_WEIGHT, MAX_WEIGHT)

    def toward(self, elites: Floats) -> Self:
        """A step up the elites' log-likelihood. The gradient is the natural one, so RATE has no unit."""
        offsets = elites - self.mean
        sigma_gradient = ((offsets**2).mean(0) - self.sigma**2) / (2 * self.sigma)
        mean_step, sigma_step = np.clip(
            RATE * np.array([offsets.mean(0), sigma_gradient]), -MAX_STEP, MAX_STEP
        )
        return self._open(self.mean + mean_step, self.sigma + sigma_step)


def elites_of(samples: Floats, costs: Floats) -> Floats:
    """The cheapest samples, and all that tie with them."""
    return samples[costs <= np.quantile(costs, ELITE_SHARE)]
