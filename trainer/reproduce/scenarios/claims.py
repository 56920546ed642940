"""The paper's claims, each as margins: differences, paired by seed, that are above zero if it is true."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from agent_runtime.flow_actors import Floats
from trainer.reproduce.results import interval, show
from trainer.reproduce.scenarios.findings import Findings
from trainer.reproduce.scenarios.runs import AT_RANDOM, DQN, EXPERT, NO_FLOW, PAPER, SM_NE

BASELINES = (SM_NE, DQN, AT_RANDOM)
FIVE = (EXPERT, PAPER, *BASELINES)
# What the paper's "comparable" and "marginally" are taken to mean, in percent.
CLOSE = 5.0
LOW_DENSITY, KNEE_RATE = 14, 4
UNITS = {"cost": "ms", "completion": "ms", "offloading": "points", "improvement": "points"}
HOLDS, FAILS, UNTOLD = "holds", "does not hold", "cannot be told"


@dataclass(frozen=True)
class Claim:
    figure: int
    text: str
    unit: str
    margins: dict[str, Floats]  # By the method that each concerns, if there are several.

    def verdict(self) -> str:
        """It holds if every margin's interval is above zero, and fails if any is below."""
        means, halves = np.array([interval(margin) for margin in self.margins.values()]).T
        return FAILS if (means < -halves).any() else HOLDS if (means > halves).all() else UNTOLD

    def evidence(self) -> str:
        shown = (f"{name} {show(margin, 2)}".strip() for name, margin in self.margins.items())
        return f"{'; '.join(shown)} {self.unit}"


@dataclass(frozen=True)
class Chart:
    """One of the paper's figures: a measure along a sweep."""

    findings: Findings
    figure: int
    sweep: str
    measure: str

    def of(self, method: str) -> Floats:
        return self.findings.along(self.sweep, method, self.measure)

    @property
    def values(self) -> Floats:
        return np.array(self.findings.form.sweeps[self.sweep], float)

    def claim(self, text: str, margins: dict[str, Floats] | Floats, unit: str = "") -> Claim:
        named = margins if isinstance(margins, dict) else {"": margins}
        return Claim(self.figure, text, unit or UNITS[self.measure], named)

    def gap(self, higher: str, lower: str, where: np.ndarray | slice = slice(None)) -> Floats:
        """The mean over the sweep, or over part of it."""
        return np.asarray((self.of(higher) - self.of(lower))[:, where].mean(1))

    def trend(self, text: str, sign: int) -> Claim:
        """From the sweep's first value to its last."""
        return self.claim(text, {name: sign * (self.of(name)[:, -1] - self.of(name)[:, 0]) for name in FIVE})

    def below(self, text: str, others: Iterable[str], where: np.ndarray | slice = slice(None)) -> Claim:
        return self.claim(text, {other: self.gap(other, PAPER, where) for other in others})

    def above(self, text: str, others: Iterable[str]) -> Claim:
        return self.claim(text, {other: self.gap(PAPER, other) for other in others})

    def close_to_expert(self, text: str, where: np.ndarray | slice = slice(None)) -> Claim:
        excess = 100 * (self.of(PAPER) / self.of(EXPERT) - 1)[:, where].mean(1)
        return self.claim(text, CLOSE - excess, "points to spare")

    def nearest_to_expert(self, text: str) -> Claim:
        away = {name: np.abs(self.of(name) - self.of(EXPERT)).mean(1) for name in FIVE}
        return self.claim(text, {name: away[name] - away[PAPER] for name in BASELINES})


def claims(findings: Findings) -> Iterator[Claim]:
    for group in (_on_density, _on_devices, _on_range, _on_convergence, _on_rate_and_speed, _on_flow_control):
        yield from group(findings)


def _on_density(findings: Findings) -> Iterator[Claim]:
    cost = Chart(findings, 4, "density", "cost")
    low = cost.values <= LOW_DENSITY
    yield cost.close_to_expert(f"At low density, MS-URS costs within {CLOSE:g}% of the expert", low)
    yield cost.below("At low density, it costs less than DQN", [DQN], low)
    widening = cost.gap(DQN, PAPER, ~low) - cost.gap(DQN, PAPER, low)
    yield cost.claim("Its lead over DQN grows at high density", widening)
    in_step = cost.of(PAPER)[:, 0] * cost.values[-1] / cost.values[0]
    yield cost.claim("Its cost grows no faster than the work", in_step - cost.of(PAPER)[:, -1])


def _on_devices(findings: Findings) -> Iterator[Claim]:
    time = Chart(findings, 5, "devices", "completion")
    yield time.below("It completes tasks sooner than SM-NE and random", [SM_NE, AT_RANDOM])
    yield time.below("It completes tasks sooner than DQN", [DQN])
    yield time.above("It is slower than the expert", [EXPERT])
    yield time.close_to_expert(f"It is within {CLOSE:g}% of the expert's time")
    ratio = Chart(findings, 6, "devices", "offloading")
    yield ratio.claim("DQN offloads the most", {name: ratio.gap(DQN, name) for name in FIVE if name != DQN})
    yield ratio.above("MS-URS offloads more than SM-NE and random", [SM_NE, AT_RANDOM])
    few = ratio.values < 10
    yield ratio.below("Under ten devices, it offloads less than DQN and random", [DQN, AT_RANDOM], few)
    yield ratio.trend("All offload more with more devices", 1)
    saved = Chart(findings, 7, "devices", "improvement")
    yield saved.nearest_to_expert("MS-URS is nearest to the expert in time saved")
    yield saved.trend("All save more time with more devices", 1)


def _on_range(findings: Findings) -> Iterator[Claim]:
    time = Chart(findings, 8, "range", "completion")
    yield time.trend("All complete tasks sooner with more range", -1)
    yield time.nearest_to_expert("MS-URS is nearest to the expert at these ranges")
    spread = np.ptp([time.of(name) for name in FIVE], axis=0)
    yield time.claim("The methods differ less with more range", spread[:, 0] - spread[:, -1])
    ratio = Chart(findings, 9, "range", "offloading")
    yield ratio.trend("All offload more with more range", 1)
    yield ratio.above("MS-URS offloads more than SM-NE and random at these ranges", [SM_NE, AT_RANDOM])
    yield ratio.below("It offloads less than DQN at these ranges", [DQN])


def _on_convergence(findings: Findings) -> Iterator[Claim]:
    seconds = {name: findings.seconds_to_converge(name) for name in (PAPER, SM_NE, DQN)}
    for name in (SM_NE, DQN):
        lead, growth = (seconds[name] - seconds[PAPER]).mean(1), seconds[name][:, -1] - seconds[name][:, 0]
        yield Claim(10, f"MS-URS converges sooner than {name}", "s", {"": lead})
        yield Claim(10, f"{name} takes longer to converge with more devices", "s", {"": growth})


def _on_rate_and_speed(findings: Findings) -> Iterator[Claim]:
    time = Chart(findings, 11, "rate", "completion")
    yield time.trend("All take longer as tasks come faster", 1)
    gentle = time.values[1:] <= KNEE_RATE
    slopes = {name: np.diff(time.of(name)) / np.diff(time.values) for name in FIVE}
    bends = {name: slope[:, ~gentle].mean(1) - slope[:, gentle].mean(1) for name, slope in slopes.items()}
    yield time.claim(f"The rise is steeper past {KNEE_RATE} tasks a slot", bends, "ms a task")
    time = Chart(findings, 12, "gigahertz", "completion")
    yield time.trend("All complete tasks sooner with faster CPUs", -1)
    yield time.below("MS-URS is ahead of the three baselines at these speeds", BASELINES)
    yield time.above("It is behind the expert at these speeds", [EXPERT])


def flow_control_adds(findings: Findings, measure: str) -> Floats:
    """[seeds, settings]"""
    return findings.everywhere(PAPER, measure) - findings.everywhere(NO_FLOW, measure)


def _on_flow_control(findings: Findings) -> Iterator[Claim]:
    for text, measure, sign in (
        ("raises the offloading ratio", "offloading", 1),
        ("shortens completion time", "completion", -1),
        ("lowers cost", "cost", -1),
    ):
        margin = sign * flow_control_adds(findings, measure).mean(1)
        yield Claim(13, f"Flow control {text}", UNITS[measure], {"": margin})
