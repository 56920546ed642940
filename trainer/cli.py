"""`edgebroker simulate` and `edgebroker train`. Heavy imports wait until a command runs."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from edgebroker.cli.options import Json, between, option, switch
from edgebroker.cli.trace_options import ColumnPairs, TraceDeadline, TracePath, TraceSource
from edgebroker.errors import InvalidInput
from edgebroker.limits import MAX_SECONDS
from edgebroker.units import parse_duration

TRAIN_PACKAGES = ("gymnasium", "numba", "onnx", "scipy", "torch")
MIN_SLOT = 0.001
SEED = between(0, 2**31 - 1)


def simulate(
    topology: Annotated[
        list[Path],
        option(
            "--topology",
            "FILE",
            "The fleet, as TOML. Repeat it to compare fleets.",
            type=Path,
            action="append",
        ),
    ],
    trace: TracePath,
    policies: Annotated[
        list[str] | None,
        option(
            "--policy",
            "NAME",
            "default, nearest, thrifty, random or an ONNX file. Repeat it to compare.",
            action="append",
        ),
    ] = None,
    slot: Annotated[
        str | None, option("--slot", "TIME", "Decide once in each slot this long, not on events.")
    ] = None,
    schedule: Annotated[
        Path | None, option("--schedule", "OUT.csv", "Write when and where each job started.", type=Path)
    ] = None,
    plot: Annotated[
        Path | None, option("--plot", "OUT.png", "Draw the schedules and losses: PNG, SVG or PDF.", type=Path)
    ] = None,
    hold_limit: Annotated[
        str,
        option("--hold-limit", "TIME", "The longest that a model may hold a job that has room. Default 5s."),
    ] = "5s",
    starve_after: Annotated[
        str,
        option(
            "--starve-after", "TIME", "How long overdue a job is before a host is kept for it. Default 60s."
        ),
    ] = "60s",
    deadline: TraceDeadline = None,
    column_pairs: ColumnPairs = None,
    seed: Annotated[int, option("--seed", "N", "The seed of the random policy.", type=SEED)] = 0,
    as_json: Json = False,
) -> None:
    """Replay a trace offline, and compare policies or fleets."""
    from agent_runtime.types import Rails
    from trainer import comparison

    policy = policies or ["default"]
    slot_seconds = None if slot is None else _seconds("--slot", slot, MIN_SLOT)
    rails = Rails(_seconds("--starve-after", starve_after), _seconds("--hold-limit", hold_limit), grace=0.0)
    if schedule and len(topology) * len(policy) > 1:
        raise InvalidInput("--schedule holds one run; give one --topology and one --policy")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InvalidInput(f"cannot draw {plot}; end its name in .png, .svg or .pdf")
    for output in filter(None, (schedule, plot)):
        _check_writable(output, inputs=[trace, *topology])

    trace_source = TraceSource.parse_flags(trace, column_pairs, deadline)
    trials = comparison.run_trials(topology, trace_source, policy, slot_seconds, rails, seed)
    if schedule:
        comparison.write_schedule(trials[0].schedule, schedule)
    if plot:
        from trainer.plot import draw

        draw(trials, plot)
    (comparison.print_json if as_json else comparison.print_table)(trials)


def train(
    out: Annotated[Path, option("--out", "FILE.onnx", "Where to write the model.", type=Path)],
    minutes: Annotated[
        float | None, option("--minutes", "N", "How long to train; 5 unless --steps is given.", type=float)
    ] = None,
    steps: Annotated[
        int | None,
        option(
            "--steps",
            "N",
            "Train for this many steps. A seed then gives the same model again.",
            type=between(1, 10**12),
        ),
    ] = None,
    seed: Annotated[int, option("--seed", "N", "Seeds the weights and the workloads.", type=SEED)] = 0,
    start: Annotated[str | None, option("--from", "MODEL", "Start from `default` or an ONNX file.")] = None,
    threads: Annotated[
        int, option("--threads", "N", "How many simulations run at once.", type=between(1, 32))
    ] = min(8, os.cpu_count() or 1),
    polish: Annotated[
        bool, switch("--polish", "Tune only the output layers of --from, by evolution strategies.")
    ] = False,
) -> None:
    """Train a placement model on random fleets and workloads."""
    require_training_packages()
    if polish and not start:
        raise InvalidInput("--polish needs a trained model; add --from default, or --from FILE.onnx")
    if minutes is not None and steps is not None:
        raise InvalidInput("give --minutes or --steps, not both")
    if minutes is not None and not 0 < minutes * 60 <= MAX_SECONDS:
        raise InvalidInput("--minutes must be above 0, and at most a year")
    _check_writable(out, inputs=[])

    from trainer.training import Budget, train_to_file

    train_to_file(out, Budget(steps, 60 * (minutes or 5)), seed, start, threads, polish)


def require_training_packages() -> None:
    if missing := [name for name in TRAIN_PACKAGES if find_spec(name) is None]:
        raise InvalidInput(
            f"training needs {', '.join(missing)}; in the checkout, run: pip install '.[train]'"
        )


def _seconds(flag: str, text: str, least: float = 0.0) -> float:
    seconds = parse_duration(text)
    if not least <= seconds <= MAX_SECONDS:
        raise InvalidInput(f"{flag} must be from {least:g}s to a year")
    return seconds


def _check_writable(path: Path, inputs: list[Path]) -> None:
    """Before the work, so that none is lost to a mistyped path."""
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InvalidInput(f"cannot write {path}; name a file in a folder that exists and is writable")
    if path.resolve() in [other.resolve() for other in inputs]:
        raise InvalidInput(f"{path} is an input and would be overwritten; choose another name")
