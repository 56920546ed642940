"""What an operator can set, and the times that are fixed."""

from dataclasses import dataclass

from edgebroker.limits import MIB

HEARTBEAT_SECONDS = 1.0
SILENT_AFTER_SECONDS = 5.0
REJOIN_SECONDS = 1.0
FORGET_NODE_AFTER_SECONDS = 30 * 86_400
# The broker's own time from a deadline falling due to the placement, which is not held against the job.
LATENESS_GRACE_SECONDS = 0.25
# Housekeeping runs this often, and a much longer gap means that the broker itself was asleep.
TICK_SECONDS = 1.0
ASLEEP_AFTER_SECONDS = 3.0


@dataclass(frozen=True)
class Settings:
    node_timeout: float = 120.0
    retention: float = 86_400.0
    store_budget: int = 1024 * MIB
    history_budget: int = 64 * MIB
    max_unfinished: int = 250_000
    # Specs of unfinished jobs are held in memory; payloads are not.
    max_spec_memory: int = 80 * MIB

    @property
    def retention_resolution(self) -> float:
        """The seconds by which a finished job may outlast its retention."""
        return max(0.5, self.retention / 1000)
