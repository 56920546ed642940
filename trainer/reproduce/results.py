"""What experiments share: runs kept on disk, intervals, tables and pictures."""

import json
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy import stats

from edgebroker.errors import InvalidInput

SEEDS = range(5)
GREY, ORANGE, BLUE, GREEN, PINK, YELLOW = "#8a949b", "#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00"
FORMAT = 1

Result = dict[str, Any]


def kept(folder: Path, name: str, measure: Callable[..., Result], *arguments: Any) -> Result:
    """Measures only what `folder` has no result for, so that a run can be stopped and resumed."""
    path = folder / f"{name}.json".replace(" ", "-")
    if not path.exists():
        started = time.process_time()
        measured = measure(*arguments) | {"cpu_seconds": time.process_time() - started, "format": FORMAT}
        folder.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_text(json.dumps(measured))
        path.with_suffix(".part").rename(path)
    try:
        result: Result = json.loads(path.read_bytes())
        if result["format"] == FORMAT:
            return result
    except (ValueError, KeyError, TypeError):
        pass
    raise InvalidInput(f"{path} is not a result of format {FORMAT}; delete it, and it is measured again")


def interval(values: ArrayLike) -> tuple[float, float]:
    """The mean, and half of its 95% interval."""
    values = np.asarray(values)
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values) if len(values) > 1 else np.nan
    return float(np.mean(values)), float(half)


def show(values: ArrayLike, digits: int = 3, scale: float = 1) -> str:
    mean, half = interval(scale * np.asarray(values))
    return f"{mean:.{digits}f} ± {half:.{digits}f}"


def table(headings: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """In Markdown."""
    lines = (headings, ["---"] * len(headings), *rows)
    return "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in lines)


def new_figure(*shape: int, size: tuple[float, float], **options: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=size, layout="constrained", dpi=110)
    panels = list(figure.subplots(*shape, squeeze=False, **options).ravel())
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels
