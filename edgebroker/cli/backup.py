"""`edgebroker backup`."""

import signal
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from edgebroker.cli.display import print_json, printable
from edgebroker.cli.options import Config, Flag, Json
from edgebroker.limits import MIB
from edgebroker.sdk.client import Client


def backup(
    file: Annotated[Path, Flag(metavar="FILE", type=Path, help="An earlier backup there is replaced.")],
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Write the store and the cluster's identity to one private file, while the broker runs."""
    # As KeyboardInterrupt, so that the temporary file is deleted.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Client(config) as client:
        info = client.backup(file)
    if as_json:
        print_json(asdict(info))
    else:
        print(
            printable(
                f"wrote {file} ({info.size_bytes / MIB:.1f} MiB, up to job {info.last_job_id}); "
                "it holds the cluster's key, so keep it private"
            )
        )
