"""The paper's claims as differences between seeds' results. A claim holds if its interval is above zero."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from trainer.reproduce.placement.networks import AGENTS
from trainer.reproduce.placement.runs import BASE, EXTENDED, Runs
from trainer.reproduce.placement.scoring import HEURISTIC, LOSS, OVERDUE, PLACED, QOS, REWARD, Scores
from trainer.reproduce.placement.setups import FLEETS, HOME, Load
from trainer.reproduce.results import interval, show

Values = NDArray[np.float64]


def verdict(differences: Values) -> str:
    mean, half = interval(differences)
    word = "holds" if mean > half else "does not hold" if mean < -half else "cannot be told"
    return f"{word}: {show(differences, 2 if half >= 0.02 else 3)}"


def claims(runs: Runs, load: Load, scores: dict[str, Scores]) -> Iterator[tuple[str, Values]]:
    """`scores` are by fleet, on traces like those of training."""

    def lead(fleet: str, policy: str, over: str, measure: int = REWARD) -> Values:
        return scores[fleet][policy][:, measure] - scores[fleet][over][:, measure]

    def early(agent: str, fleet: str, scratch: bool = False) -> Values:
        return np.asarray(runs.curves(load, agent, fleet, scratch)[:, : runs.form.early].mean(axis=1))

    def spread(agent: str) -> Values:
        second_half = runs.curves(load, agent, "C")[:, runs.form.rollouts // 2 :]
        return np.asarray(np.abs(second_half - second_half.mean(axis=0)).mean(axis=1))

    for agent in AGENTS:
        for fleet in FLEETS:
            yield f"{agent} ends above the heuristic on {fleet}", lead(fleet, agent, HEURISTIC)
    gaps = runs.curves(load, EXTENDED, HOME) - runs.curves(load, BASE, HOME)
    yield f"PPO-X is above PPO-Base during training on {HOME}", gaps.mean(axis=1)
    yield "PPO-X adapts to A more slowly than PPO-Base", early(BASE, "A") - early(EXTENDED, "A")
    yield "PPO-X adapts to C faster than PPO-Base", early(EXTENDED, "C") - early(BASE, "C")
    yield "PPO-X ends above PPO-Base on C", lead("C", EXTENDED, BASE)
    yield "PPO-X varies less between seeds on C", spread(BASE) - spread(EXTENDED)
    for fleet in "AC":
        saved = early(EXTENDED, fleet) - early(EXTENDED, fleet, scratch=True)
        yield f"Transfer to {fleet} saves PPO-X training", saved
    a_over_b = scores["A"][EXTENDED] - scores["B"][EXTENDED]
    yield "PPO-X's placed ratio is worse on A than on B", -a_over_b[:, PLACED]
    yield "PPO-X's overdue ratio is worse on A than on B", a_over_b[:, OVERDUE]
    for name, measure, sign in (
        ("placed ratio", PLACED, 1),
        ("QoS ratio", QOS, 1),
        ("overdue ratio", OVERDUE, -1),
        ("loss", LOSS, -1),
    ):
        leads = [sign * lead(fleet, EXTENDED, HEURISTIC, measure) for fleet in FLEETS]
        yield f"PPO-X has a better {name} than the heuristic", np.mean(leads, axis=0)
