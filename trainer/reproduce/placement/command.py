"""`edgebroker reproduce placement`. Heavy imports wait until it runs."""

import os
from pathlib import Path
from typing import Annotated

from edgebroker.cli.options import option
from edgebroker.errors import InvalidInput
from trainer.cli import require_training_packages
from trainer.reproduce.flags import Out, Quick, make_folder


def placement(
    out: Out,
    quick: Quick = False,
    traces: Annotated[
        Path | None,
        option("--traces", "DIR", "Score on these CSV traces too. Nothing is trained on them.", type=Path),
    ] = None,
) -> None:
    """Repeat the experiments of Aslanidis et al.: PPO-Base, PPO-X and their heuristic."""
    require_training_packages()
    # Read when numpy loads. The matrices are too small to share between threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from trainer.reproduce.placement.runs import FULL, QUICK
    from trainer.reproduce.placement.scoring import read_traces
    from trainer.reproduce.placement.study import reproduce

    given = read_traces(traces) if traces else {}
    make_folder(out)
    try:
        print(reproduce(out, QUICK if quick else FULL, given))
    except OSError as error:
        raise InvalidInput(f"cannot write in {out}: {error.strerror}; finished runs are kept") from None
    print(f"The report, its pictures and PPO-X's models are in {out}")
