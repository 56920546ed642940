"""Ends the processes that dead workers left behind."""

import signal
import time
from typing import NamedTuple

from node_exporter.spawn import tree, wire


class Death(NamedTuple):
    number: int
    exit_code: int
    kill_at: float
    # The orphans that appeared with this death, and their later descendants.
    pids: set[int]


class OrphanReaper:
    """Each worker's orphans get the whole grace period, and delay no other worker's death."""

    def __init__(self) -> None:
        self.deaths: list[Death] = []

    def add_death(self, number: int, exit_code: int) -> None:
        self.deaths.append(Death(number, exit_code, time.monotonic() + wire.LEFTOVER_GRACE_SECONDS, set()))

    def collect_deaths(self, orphans: list[int]) -> list[Death]:
        """Signal `orphans`, which are all the current ones. Return the deaths of which nothing is left."""
        new_pids = set(orphans).difference(*(death.pids for death in self.deaths))
        tree.send_signal(new_pids, signal.SIGTERM)
        for death in [death for death in self.deaths if not death.pids] or self.deaths:
            death.pids.update(new_pids)
        now = time.monotonic()
        complete: list[Death] = []
        pending: list[Death] = []
        for death in self.deaths:
            death.pids.intersection_update(orphans)
            if now >= death.kill_at:
                tree.send_signal(death.pids, signal.SIGKILL)
            (pending if death.pids and now < death.kill_at + tree.KILL_WAIT_SECONDS else complete).append(
                death
            )
        self.deaths = pending
        return complete
