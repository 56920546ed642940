"""Leaves results on their node while the store's disk has no space for their output."""

import logging
from collections.abc import Sequence

from broker.store.base import Store
from edgebroker.errors import Unavailable
from edgebroker.v1.nodes_pb2 import AttemptResult, NodeMessage

log = logging.getLogger(__name__)

# A result up to this size is always accepted, from the store's reserve if necessary.
SMALL_RESULT_BYTES = 1024


class DeferredResults:
    """For one node's stream. A node keeps an unacknowledged result, and sends it again on its next stream."""

    def __init__(self, store: Store, node_name: str) -> None:
        self._store = store
        self._node_name = node_name
        self._smallest_deferred_bytes = 0

    def accept_results(self, message: NodeMessage) -> Sequence[AttemptResult]:
        """Return the results that fit in the next commit. Raise Unavailable once a deferred one would fit."""
        store = self._store
        if 0 < self._smallest_deferred_bytes <= store.max_commit_bytes:
            raise Unavailable("the store has space again; reconnect to send the deferred results")
        if (message_bytes := message.ByteSize()) <= store.max_commit_bytes:
            store.max_commit_bytes -= message_bytes
            return message.results
        accepted = []
        for result in message.results:
            if (size := result.ByteSize()) <= max(store.max_commit_bytes, SMALL_RESULT_BYTES):
                store.max_commit_bytes -= size
                accepted.append(result)
                continue
            if not self._smallest_deferred_bytes:
                log.warning("the store's disk is full; node %s keeps its results for now", self._node_name)
            self._smallest_deferred_bytes = min(self._smallest_deferred_bytes or size, size)
        return accepted
