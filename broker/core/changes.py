"""What the core wants stored, and what it wants sent once that is done."""

from collections import defaultdict
from dataclasses import dataclass, field

from broker.core.plan import LiveJob
from broker.store.base import Batch
from edgebroker.v1.history_pb2 import HistoryEntry
from edgebroker.v1.nodes_pb2 import Stop


@dataclass(slots=True)
class Orders:
    """For one node. Attempts are (job, attempt number, host)."""

    attempts: list[tuple[LiveJob, int, str]] = field(default_factory=list)
    stops: list[Stop] = field(default_factory=list)
    acknowledged_job_ids: list[int] = field(default_factory=list)
    acknowledged_attempts: list[int] = field(default_factory=list)


@dataclass(slots=True)
class Changes:
    batch: Batch = field(default_factory=Batch)
    jobs: dict[int, LiveJob] = field(default_factory=dict)
    ended: set[int] = field(default_factory=set)
    history: HistoryEntry = field(default_factory=HistoryEntry)
    orders: defaultdict[str, Orders] = field(default_factory=lambda: defaultdict(Orders))


class Pending:
    """The changes since the last commit, which every part of the core adds to."""

    def __init__(self) -> None:
        self.changes = Changes()

    def take(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes
