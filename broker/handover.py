"""Moves the lease to a standby that more nodes can reach than can reach the leader.

A standby cannot check tokens, so it reports the hashes of those whose Attach calls it keeps rejecting, and
the leader checks them. Each handover raises the number of connected nodes, so leadership cannot flap.
"""

from contextlib import suppress

from broker.core.core import Core
from broker.core.credentials import hash_token
from broker.core.settings import SILENT_AFTER_SECONDS
from edgebroker.errors import Unauthenticated
from edgebroker.v1.fleet_pb2 import ADMIN, NODE

# A node that reaches the leader tries a standby once. One that does not tries again every second or so.
MIN_RETRY_SECONDS = 3.0
MAX_RETRY_INTERVAL = 2.5
# Nodes have this long to find a new leader.
MIN_TERM_SECONDS = 10.0
MAX_TRACKED_TOKENS = 4096
HASH_BYTES = len(hash_token(""))


class RejectedNodes:
    """A standby's record of the callers that try to attach to it."""

    def __init__(self) -> None:
        # By token hash, least recent first: the times of the first and the last call of an unbroken series.
        self._call_times: dict[bytes, tuple[float, float]] = {}

    def record_call(self, token: str, now: float) -> None:
        token_hash = hash_token(token)
        first_at, last_at = self._call_times.pop(token_hash, (now, now))
        self._call_times[token_hash] = (first_at if now - last_at <= MAX_RETRY_INTERVAL else now, now)
        if len(self._call_times) > MAX_TRACKED_TOKENS:
            del self._call_times[next(iter(self._call_times))]

    def build_report(self, now: float) -> bytes:
        """Return the joined token hashes of the callers that have kept trying."""
        return b"".join(
            token_hash
            for token_hash, (first_at, last_at) in self._call_times.items()
            if last_at - first_at >= MIN_RETRY_SECONDS and now - last_at <= MAX_RETRY_INTERVAL
        )


def should_hand_over(core: Core, report: bytes, now: float) -> bool:
    """Return whether more nodes reach only the standby that sent `report` than reach this leader."""
    connected_names = {
        name
        for name, node in core.roster.nodes.items()
        if node.connected and now - node.silent_since < SILENT_AFTER_SECONDS
    }
    reported_names = set()
    for start in range(0, len(report), HASH_BYTES):
        with suppress(Unauthenticated):
            caller = core.credentials.authenticate_hash(report[start : start + HASH_BYTES], now)
            # A node that every leader would reject is no reason to change leaders.
            if caller.role in (NODE, ADMIN) and (not caller.site or caller.site in core.topology.sites):
                reported_names.add(caller.name)
    return len(reported_names - connected_names) > len(connected_names)
