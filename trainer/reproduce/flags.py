"""The flags that both experiments take."""

import os
from pathlib import Path
from typing import Annotated

from edgebroker.cli.options import option, switch
from edgebroker.errors import InvalidInput

Out = Annotated[
    Path,
    option("--out", "DIR", "For the tables, pictures and finished runs. Run again to resume.", type=Path),
]
Quick = Annotated[bool, switch("--quick", "A small form, in under two minutes. Its figures prove nothing.")]


def make_folder(folder: Path) -> None:
    """Before the work, so that none is lost to a mistyped path."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInput(f"cannot make the folder {folder}: {error.strerror}; name another") from None
    if not os.access(folder, os.W_OK):
        raise InvalidInput(f"cannot write in {folder}; name another folder")
