"""A semaphore that one owner cannot exhaust."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class SharedSlots:
    """An owner gets a slot while it holds fewer than are free: at most half of what the others leave."""

    def __init__(self, slot_count: int) -> None:
        self._free_count = slot_count
        self._held_counts: Counter[str] = Counter()
        self._waiters: dict[str, deque[asyncio.Future[None]]] = {}

    @asynccontextmanager
    async def acquire_slot(self, owner_id: str) -> AsyncIterator[None]:
        grant: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters.setdefault(owner_id, deque()).append(grant)
        self._grant_slots()
        try:
            await grant
            yield
        finally:
            if not grant.cancelled():
                self._free_count += 1
                self._held_counts -= Counter([owner_id])
            self._grant_slots()

    def _grant_slots(self) -> None:
        for owner_id in sorted(self._waiters, key=self._held_counts.__getitem__):
            waiters = self._waiters[owner_id]
            while waiters and (waiters[0].cancelled() or self._held_counts[owner_id] < self._free_count):
                if not (grant := waiters.popleft()).cancelled():
                    self._free_count -= 1
                    self._held_counts[owner_id] += 1
                    grant.set_result(None)
            if not waiters:
                del self._waiters[owner_id]
