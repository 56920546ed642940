"""The History service."""

import asyncio

from broker.rpc.access import current
from broker.rpc.status import Context
from broker.store.base import Stream
from edgebroker.limits import BATCH_BYTES
from edgebroker.v1.history_pb2 import ReadHistoryRequest, ReadHistoryResponse

ENTRIES_AT_ONCE = 100
# A follower is in no hurry, and reading each commit alone would double the store's work.
FOLLOW_PAUSE_SECONDS = 0.2


class HistoryService:
    async def ReadHistory(self, request: ReadHistoryRequest, context: Context) -> None:
        term, _call = current()
        store_id, after = term.core.ledger.store_id, request.after
        # Even if nothing is new, the reader learns whose numbers these are.
        await context.write(ReadHistoryResponse(store_id=store_id))
        newest = term.stored_history
        while after < newest or request.follow:
            if after >= term.stored_history:
                await term.history_grew.wait()
                await asyncio.sleep(FOLLOW_PAUSE_SECONDS)
                continue
            response, size = ReadHistoryResponse(store_id=store_id), 0
            for number, entry in await term.store.read(Stream.HISTORY, after, ENTRIES_AT_ONCE):
                if number > term.stored_history or size >= BATCH_BYTES:
                    break
                response.entries.add().MergeFromString(entry)
                after, size = number, size + len(entry)
            await context.write(response)
