"""`edgebroker reproduce scenarios`. Heavy imports wait until it runs."""

from edgebroker.errors import InvalidInput
from trainer.cli import require_training_packages
from trainer.reproduce.flags import Out, Quick, make_folder


def scenarios(out: Out, quick: Quick = False) -> None:
    """Repeat the experiments of Xiong et al.: offloading by imitation and flow control."""
    require_training_packages()
    make_folder(out)
    from trainer.reproduce.scenarios.runs import FULL, QUICK
    from trainer.reproduce.scenarios.study import reproduce

    try:
        print(reproduce(out, QUICK if quick else FULL))
    except OSError as error:
        raise InvalidInput(f"cannot write in {out}: {error.strerror}; finished runs are kept") from None
    print(f"Every sweep's table is in {out / 'scenarios.md'}, and the pictures are beside it")
