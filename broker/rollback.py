"""Decides how a store continues when it may be an earlier copy of itself. No job id is issued twice."""

from enum import Enum, auto

from broker.high_water_mark import Position
from broker.store.records_pb2 import Ledger

# The job id floor is the microseconds since this time (2025-01-01 UTC). It grows much faster than a broker
# issues ids, so it exceeds the ids of every earlier copy of the store, including copies that are lost.
ID_FLOOR_EPOCH = 1_735_689_600
ID_FLOOR_PER_SECOND = 1_000_000
# Half of the ids that JSON numbers and Redis scores represent exactly.
MAX_ID_FLOOR = 2**52
# Without a usable clock, ids skip a random count in this range.
ID_SKIP_RANGE = (10**11, 10**13)


class Continuation(Enum):
    RESUME = auto()
    # Nothing shows a rollback, and nothing rules it out. Jobs continue, and new ones get ids above the floor.
    SKIP_IDS = auto()
    # Ids skip, the store gets a new store_id, and every attempt is abandoned.
    NEW_HISTORY = auto()


def choose_continuation(ledger: Ledger, mark: Position | None, is_beside_store: bool) -> Continuation:
    """`is_beside_store` says that the store is a file in the same directory as the mark."""
    if ledger.is_restored or (mark is not None and mark.is_ahead_of(ledger)):
        return Continuation.NEW_HISTORY
    if mark is None and ledger.has_high_water_mark:
        return Continuation.NEW_HISTORY if is_beside_store else Continuation.SKIP_IDS
    return Continuation.SKIP_IDS if mark is not None and mark.is_copy else Continuation.RESUME


def compute_id_floor(highest_known_id: int, now: float, random_skip: int) -> int:
    """Return the id after which new jobs are numbered. `random_skip` is drawn from ID_SKIP_RANGE."""
    clock_floor = int((now - ID_FLOOR_EPOCH) * ID_FLOOR_PER_SECOND)
    return clock_floor if highest_known_id < clock_floor < MAX_ID_FLOOR else highest_known_id + random_skip
