"""Copies the broker's history into the replay buffer."""

import logging

from edgebroker.sdk.connection import Connection, Stream
from edgebroker.v1.history_pb2 import ReadHistoryRequest
from edgebroker.v1.history_pb2_grpc import HistoryStub
from trainer.service import metrics
from trainer.service.buffer import Buffer

log = logging.getLogger(__name__)


class Reader:
    def __init__(self, connection: Connection, buffer: Buffer) -> None:
        self._connection = connection
        self._buffer = buffer
        self._store_id = buffer.position.store_id

    def read(self, follow: bool) -> None:
        """Up to the newest entry; with `follow`, for as long as a broker answers."""
        while not self._read_one_store(follow):
            pass

    def _read_one_store(self, follow: bool) -> bool:
        """False if the broker turned out to have another store, whose numbers start again."""

        def resume() -> ReadHistoryRequest:
            position = self._buffer.position
            after = position.number if position.store_id == self._store_id else 0
            return ReadHistoryRequest(after=after, follow=follow)

        for response in Stream(self._connection, lambda link: link.stub(HistoryStub).ReadHistory, resume):
            if response.store_id != self._store_id:
                if self._store_id:
                    log.warning("the broker has a new store; reading its history from the start")
                self._store_id = response.store_id
                return False
            if response.entries:
                resumed = self._buffer.position.store_id == self._store_id
                missing = self._buffer.append(response)
                metrics.ENTRIES.inc(len(response.entries))
                if missing > 0 and resumed:
                    metrics.MISSED_ENTRIES.inc(missing)
                    log.warning(
                        "gap in the history: the broker trimmed %d entries before they were read; "
                        "no replay will cross it",
                        missing,
                    )
        return True
