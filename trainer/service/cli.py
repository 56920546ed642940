"""`edgebroker trainer`. Heavy imports wait until it runs."""

import os
import sys
import threading
from contextlib import closing
from pathlib import Path
from typing import Annotated

from edgebroker.cli.options import Config, ExitWithStdin, between, option, switch
from edgebroker.errors import InvalidInput
from edgebroker.files import state_home
from edgebroker.limits import MAX_SECONDS, MIB
from edgebroker.units import parse_duration, parse_size
from trainer.cli import require_training_packages


def trainer(
    config: Config = None,
    once: Annotated[bool, switch("--once", "Read the history, run one round, and exit.")] = False,
    every: Annotated[str, option("--every", "TIME", "The pause between rounds. Default: 1h.")] = "1h",
    steps: Annotated[
        int, option("--steps", "N", "Steps of training in a round. Default: 30.", type=between(1, 100_000))
    ] = 30,
    jobs: Annotated[
        int, option("--jobs", "N", "Use the latest N jobs. Default: 30000.", type=between(2000, 1_000_000))
    ] = 30_000,
    state_dir: Annotated[
        Path | None, option("--state-dir", "DIR", "For the replay buffer.", type=Path)
    ] = None,
    buffer_size: Annotated[
        str, option("--buffer", "SIZE", "The buffer's limit. Default: 256MiB.")
    ] = "256MiB",
    nice: Annotated[
        int, option("--nice", "N", "Lower its CPU priority by N. Default: 10.", type=between(0, 19))
    ] = 10,
    metrics_port: Annotated[
        int | None, option("--metrics-port", "N", "Serve Prometheus metrics.", type=between(0, 65535))
    ] = None,
    metrics_host: Annotated[
        str | None, option("--metrics-host", "HOST", "The metrics' address. Default: 127.0.0.1.")
    ] = None,
    exit_with_stdin: ExitWithStdin = False,
) -> None:
    """Retrain the placement model on the fleet's own history, and publish it when it is better."""
    # First, since Linux gives a priority to each thread as it starts.
    os.nice(nice)
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    from edgebroker.credential import load_credential
    from edgebroker.logs import start_logging
    from edgebroker.metrics import serve_metrics
    from edgebroker.sdk.connection import Connection
    from trainer.service import daemon, metrics
    from trainer.service.buffer import Buffer
    from trainer.service.reader import Reader
    from trainer.service.rounds import Rounds

    require_training_packages()
    if metrics_host is not None and metrics_port is None:
        raise InvalidInput("--metrics-host has no effect without --metrics-port; add --metrics-port N")
    if not 1 <= (pause := parse_duration(every)) <= MAX_SECONDS:
        raise InvalidInput("--every must be from 1s to a year")
    if (budget := parse_size(buffer_size)) < MIB:
        raise InvalidInput("--buffer must be at least 1MiB")
    if exit_with_stdin:
        threading.Thread(target=_exit_with_stdin, daemon=True).start()
    start_logging()
    with (
        closing(Connection(load_credential(config))) as connection,
        closing(Buffer(state_dir or state_home() / "trainer", budget)) as buffer,
    ):
        if metrics_port is not None:
            metrics.BUFFER_BYTES.set_function(buffer.size)
            serve_metrics(metrics_host or "127.0.0.1", metrics_port)
        reader, rounds = Reader(connection, buffer), Rounds(connection, buffer, jobs, steps)
        if once:
            reader.read(follow=False)
            print(rounds.run())
        else:
            daemon.serve(reader, rounds, pause)


def _exit_with_stdin() -> None:
    while os.read(sys.stdin.fileno(), 4096):
        pass
    os._exit(0)
