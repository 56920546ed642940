"""One run of `edgebroker train`: its budget, its progress display and its file."""

import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from agent_runtime.policy import model_path, read_model
from edgebroker.errors import InvalidInput

# Kept back from a budget of time, for the last validation and the export.
CLOSING_SECONDS = 4.0


@dataclass(frozen=True)
class Budget:
    """`steps` if given; otherwise `seconds` on the clock, start-up included."""

    steps: int | None
    seconds: float
    started: float = field(default_factory=time.monotonic)

    def share_done(self, step: int) -> float:
        if self.steps:
            return step / self.steps
        return (time.monotonic() - self.started + CLOSING_SECONDS) / self.seconds


def train_to_file(
    out: Path, budget: Budget, seed: int, start: str | None, threads: int, polishing: bool
) -> None:
    import torch

    from trainer.imitation import imitate
    from trainer.learning import FINE_TUNING_RATE, LEARNING_RATE, learn
    from trainer.network import Network
    from trainer.onnx_file import from_onnx, to_onnx
    from trainer.polishing import polish

    torch.set_num_threads(1)  # Faster at this size, and sums then come out the same on any number of cores.
    torch.manual_seed(seed)
    network = from_onnx(read_model(model_path(start)), start) if start else Network()
    console = Console(stderr=True, highlight=False)
    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as display:
        console.print("Compiling the simulator and warming up")
        task = display.add_task("Training", total=1)
        if not start:
            imitate(network, seed)
        rate = FINE_TUNING_RATE if start else LEARNING_RATE
        method = polish if polishing else partial(learn, learning_rate=rate)
        for progress in method(network, seed, budget.share_done, threads=threads):
            display.update(task, completed=budget.share_done(progress.step))
            if progress.loss is not None:
                console.print(
                    f"step {progress.step}: validation loss {progress.loss:.4f}, "
                    f"thrifty's {progress.thrifty_loss:.4f}"
                )
    notes = {"edgebroker.seed": str(seed), "edgebroker.steps": str(progress.step)}
    try:
        out.write_bytes(to_onnx(progress.best, notes))
    except OSError as error:
        raise InvalidInput(f"cannot write {out}: {error.strerror}") from None
    print(
        f"Wrote {out} after {progress.step} steps: validation loss {progress.best_loss:.4f}, "
        f"against {progress.thrifty_loss:.4f} for thrifty. The export matches torch."
    )
