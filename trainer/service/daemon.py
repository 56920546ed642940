"""The trainer as a service: it reads all along, and runs a round on a period."""

import logging
import os
import signal
import threading
import time
from concurrent.futures import Future, wait

from edgebroker.errors import EdgebrokerError, Unavailable
from trainer.service.reader import Reader
from trainer.service.rounds import Rounds

RETRY_SECONDS = 5.0

log = logging.getLogger(__name__)


def serve(reader: Reader, rounds: Rounds, every: float) -> None:
    """Until a signal, or an error that waiting will not mend, such as a revoked credential."""
    for number in (signal.SIGINT, signal.SIGTERM):
        # The buffer is safe at every moment, and half a round is worth nothing.
        signal.signal(number, lambda *_: os._exit(0))
    _read_through_outages(reader, follow=False)
    log.info("reading the broker's history; a round every %g s", every)
    following: Future[None] = Future()

    def follow() -> None:
        try:
            while True:
                _read_through_outages(reader, follow=True)
                time.sleep(RETRY_SECONDS)
        except Exception as error:
            following.set_exception(error)

    threading.Thread(target=follow, name="reader", daemon=True).start()
    while not following.done():
        try:
            log.info("%s", rounds.run())
        except EdgebrokerError as error:
            log.error("the round failed: %s", error)
        wait([following], every)
    following.result()


def _read_through_outages(reader: Reader, follow: bool) -> None:
    while True:
        try:
            return reader.read(follow)
        except Unavailable as error:
            log.warning("%s; trying again", error)
            time.sleep(RETRY_SECONDS)
