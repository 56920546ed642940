"""The kept runs as arrays, whose first axis is the seed."""

from dataclasses import dataclass

import numpy as np

from agent_runtime.flow_actors import Floats
from trainer.reproduce.results import Result
from trainer.reproduce.scenarios.physics import Setting
from trainer.reproduce.scenarios.runs import Form

# A measure's label, and the scale and digits at which it is shown.
MEASURES = {
    "cost": ("cost of a task, ms", 1000, 1),
    "completion": ("completion time, ms", 1000, 1),
    "offloading": ("offloading ratio, %", 100, 1),
    "improvement": ("time saved against running locally, %", 100, 1),
    "loss": ("the product's loss", 1, 4),
}
SWEEPS = {
    "density": "task density, 100 cycles a bit",
    "devices": "devices",
    "range": "range, m",
    "rate": "most tasks a slot",
    "gigahertz": "peak CPU speed, GHz",
}


@dataclass(frozen=True)
class Findings:
    """For each seed: its sweeps' results, merged, and its convergence runs by number of devices."""

    form: Form
    sweeps: list[Result]
    convergence: list[list[Result]]

    def everywhere(self, method: str, measure: str) -> Floats:
        """[seeds, settings], at the measure's scale."""
        values = [[scores[measure] for scores in seed["scores"][method]] for seed in self.sweeps]
        return np.asarray(MEASURES[measure][1] * np.array(values))

    def along(self, sweep: str, method: str, measure: str) -> Floats:
        """[seeds, the sweep's values]"""
        return self.everywhere(method, measure)[:, self.places(sweep)]

    def places(self, sweep: str) -> list[int]:
        """Where its values are among the settings."""
        return [self.form.settings.index(Setting(**{sweep: value})) for value in self.form.sweeps[sweep]]

    def seconds_to_converge(self, method: str) -> Floats:
        """[seeds, numbers of devices]"""
        return np.array([[run["seconds"][method] for run in seed] for seed in self.convergence])
