"""A picture of simulated runs: their losses, and how each filled its sites over time."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from edgebroker.domain import Tier, Tolerance
from edgebroker.errors import InvalidInput
from trainer.comparison import Trial
from trainer.simulator import Run

MAX_SITES = 8
MAX_POINTS = 1500
_STACK = (Tolerance.CRITICAL, Tolerance.MODERATE, Tolerance.TOLERANT)
_COLOURS = ("#d55e00", "#0072b2", "#b8c4cc")
_TIME_UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


def draw(trials: Sequence[Trial], path: Path) -> None:
    sites = _busiest_sites(trials)
    first = min(run.job.arrival for run in trials[0].schedule.runs)
    span = max(run.end for trial in trials for run in trial.schedule.runs) - first or 1.0
    unit, seconds = next((unit for unit in _TIME_UNITS if span > 5 * unit[1]), _TIME_UNITS[-1])
    times = np.linspace(first, first + span, MAX_POINTS)

    with matplotlib.rc_context(
        {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    ):
        heights = (1.1 + 0.3 * len(trials), 1.2 + 1.1 * len(sites))
        figure = Figure(figsize=(max(8, 4 * len(trials)), sum(heights)), layout="constrained")
        top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=heights)[:, 0]
        _draw_losses(top.subplots(), trials)
        grid = bottom.subplots(len(sites), len(trials), sharex=True, sharey="row", squeeze=False)
        for column, trial in enumerate(trials):
            by_site = defaultdict(list)
            for run in trial.schedule.runs:
                by_site[run.site].append(run)
            for axes, name in zip(grid[:, column], sites, strict=True):
                layers = [_cores_in_use(by_site[name], tolerance, times) for tolerance in _STACK]
                axes.stackplot((times - first) / seconds, layers, colors=_COLOURS, linewidth=0)
                if site := trial.topology.sites.get(name):
                    if (
                        site.tier is not Tier.CLOUD
                        or site.hosts * site.cores <= 1.5 * np.sum(layers, axis=0).max()
                    ):
                        axes.axhline(site.hosts * site.cores, color="black", linewidth=0.8, linestyle=":")
                    grid[sites.index(name), 0].set_ylabel(f"{name[:14]}\n{site.tier.label}")
            grid[0, column].set_title(trial.label[-40:])
            grid[-1, column].set_xlabel(unit)
        key = [Patch(color=colour, label=kind.label) for kind, colour in zip(_STACK, _COLOURS, strict=True)]
        bottom.legend(handles=key, loc="outside lower center", ncols=3, frameon=False)
        bottom.suptitle("Cores in use at the busiest sites (dotted: capacity)")
        try:
            figure.savefig(path, dpi=110)
        except OSError as error:
            raise InvalidInput(f"cannot write {path}: {error.strerror}") from None


def _draw_losses(axes: Axes, trials: Sequence[Trial]) -> None:
    scores = [trial.schedule.score() for trial in trials]
    rows, lost = range(len(trials)), [1 - score.qos for score in scores]
    axes.barh(rows, lost, color="#5b4b8a", label="QoS lost")
    late = axes.barh(rows, [score.late for score in scores], left=lost, color="#e6b800", label="late")
    axes.bar_label(late, [f"{score.loss:.3f}" for score in scores], padding=3)
    axes.set_yticks(rows, [trial.label[-40:] for trial in trials])
    axes.invert_yaxis()
    axes.set_xlim(0, 1.12 * max(0.01, *(score.loss for score in scores)))
    axes.set_title("Loss per job (lower is better)")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def _busiest_sites(trials: Sequence[Trial]) -> list[str]:
    """Nearest tier first."""
    work: dict[tuple[int, str], float] = defaultdict(float)
    for trial in trials:
        for run in trial.schedule.runs:
            work[trial.topology.sites[run.site].tier, run.site] += run.job.cores * (run.end - run.start)
    busiest = sorted(work, key=work.__getitem__, reverse=True)[:MAX_SITES]
    return list(dict.fromkeys(name for _, name in sorted(busiest)))


def _cores_in_use(
    runs: Sequence[Run], tolerance: Tolerance, times: NDArray[np.float64]
) -> NDArray[np.float64]:
    chosen = [(run.start, run.end, run.job.cores) for run in runs if run.job.tolerance is tolerance]
    starts, ends, cores = np.array(chosen).reshape(-1, 3).T
    begun, ended = (np.bincount(np.searchsorted(times, at), cores, len(times) + 1) for at in (starts, ends))
    return np.cumsum(begun - ended, dtype=np.float64)[:-1]
