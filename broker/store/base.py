"""The one interface to a store. It knows keys and bytes, and nothing of what they mean."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

from edgebroker.errors import InvalidInput, Unavailable
from edgebroker.limits import MIB

Key = int | bytes
# A page of a scan ends once it has this many rows or bytes.
SCAN_PAGE_ROWS = 1000
SCAN_PAGE_BYTES = MIB


class Table(StrEnum):
    JOBS = "jobs"
    UNFINISHED = "unfinished"
    PAYLOADS = "payloads"
    OUTPUTS = "outputs"
    REQUESTS = "requests"
    NODES = "nodes"
    FREE_CORES = "free-cores"
    CREDENTIALS = "credentials"
    USAGE = "usage"
    RUN_TIMES = "run-times"
    MODELS = "models"
    CLUSTER = "cluster"
    ATTEMPT_OUTPUTS = "attempt-outputs"
    DELIVERIES = "deliveries"
    DELIVERY_LOGS = "delivery-logs"


KEYED_BY_JOB_ID = frozenset({Table.JOBS, Table.UNFINISHED, Table.PAYLOADS, Table.OUTPUTS})


class Stream(StrEnum):
    HISTORY = "history"
    # Only format 1 has entries here.
    EXPIRIES = "expiries"


# A sorted set of keys from make_owner_index_key. It can be rebuilt from Table.JOBS.
OWNER_INDEX = "owner-jobs"


def make_owner_index_key(owner_id: str, job_id: int) -> bytes:
    """Return a key that sorts by `owner_id`, then by `job_id`. Its last 8 bytes are the job id."""
    return owner_id.encode() + b"\0" + job_id.to_bytes(8)


@dataclass(slots=True)
class Batch:
    """All of it is stored, or none of it."""

    # None deletes the key.
    writes: defaultdict[Table, dict[Key, bytes | None]] = field(default_factory=lambda: defaultdict(dict))
    # The keys of Table.JOBS that this batch writes for the first time.
    new_job_ids: list[int] = field(default_factory=list)
    owner_index_additions: list[bytes] = field(default_factory=list)
    owner_index_removals: list[bytes] = field(default_factory=list)
    appends: dict[Stream, tuple[int, bytes]] = field(default_factory=dict)
    # Entries numbered below these are dropped.
    trims: dict[Stream, int] = field(default_factory=dict)
    # For a restore: many entries for a stream, and whether to delete everything first.
    bulk_appends: dict[Stream, list[tuple[int, bytes]]] = field(default_factory=dict)
    clears_store: bool = False

    def list_appends(self) -> list[tuple[Stream, tuple[int, bytes]]]:
        bulk = [(stream, entry) for stream, entries in self.bulk_appends.items() for entry in entries]
        return [*bulk, *self.appends.items()]

    def __bool__(self) -> bool:
        return bool(any(self.writes.values()) or self.appends or self.trims or self.owner_index_additions)


class Deposed(Unavailable):
    """Another broker has led since this one acquired the store. Nothing was written."""


class StoreDamaged(InvalidInput):
    """The store has lost data, so the broker exits instead of retrying."""

    def __init__(self, store: str, problem: str) -> None:
        self.finding = f"the store {store} {problem}"
        super().__init__(
            f"{self.finding}; put the intact store back, restore a backup with `edgebroker restore`, "
            "or start a new cluster with an empty --state-dir and an empty store",
            "STORE_DAMAGED",
        )


class Store(Protocol):
    """Each method raises Unavailable if the store fails. A commit that raises may still have been stored."""

    # For logs: it holds no password.
    description: str
    # The most bytes that its disk has space to commit now. A larger commit may fail.
    max_commit_bytes: int
    # Each is called with every batch that this object has committed, before `commit` returns.
    commit_listeners: list[Callable[[Batch], None]]

    async def acquire(self) -> bool:
        """Starts a new epoch with this broker as leader, unless another holds the lease.

        Raises InvalidInput for a store that could lose what it acknowledges.
        """

    async def renew(self) -> None: ...

    async def resign(self) -> None: ...

    async def offer_takeover(self, report: bytes) -> None:
        """As a standby, leave `report` for the leader. It expires after about as long as a lease."""

    async def accept_takeover(self, should_accept: Callable[[bytes], bool]) -> bool:
        """Give the lease to the standby of the latest offer, if `should_accept` its report."""

    async def can_fail_over(self) -> bool:
        """Whether something that can replace a failed server answers at this address."""

    async def get_free_bytes(self) -> int:
        """Return how much more its memory or disk can hold, less a reserve. Negative inside the reserve."""

    async def commit(self, batch: Batch) -> None: ...

    async def get(self, table: Table, keys: Sequence[Key]) -> list[bytes | None]: ...

    async def items(self, table: Table) -> dict[Key, bytes]: ...

    def scan(self, table: Table) -> AsyncIterator[list[tuple[Key, bytes]]]:
        """Yield the rows in bounded pages. A row that does not change meanwhile comes at least once."""

    async def job_ids_before(self, job_id: int, limit: int, owner_id: str = "") -> list[int]:
        """Return ids below `job_id`, highest first. With `owner_id`, read them from OWNER_INDEX."""

    async def job_ids_after(self, job_id: int, limit: int) -> list[int]:
        """Return ids above `job_id`, lowest first."""

    async def read(self, stream: Stream, after: int, limit: int) -> list[tuple[int, bytes]]: ...

    async def close(self) -> None: ...
