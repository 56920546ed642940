"""Orders outgoing messages so that one owner's backlog does not delay another owner's small results."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from edgebroker.limits import BATCH_BYTES

# Queues of at most this size share one message, which alternates with the batches of the larger queues.
SMALL_QUEUE_BYTES = 256 * 1024


@dataclass(frozen=True, slots=True)
class DeferredMessage:
    """A message that takes no memory until it is sent. `load` returns no bytes if it is obsolete."""

    size: int
    load: Callable[[], bytes]

    def __len__(self) -> int:
        return self.size


Message = bytes | DeferredMessage


@dataclass(slots=True)
class _Queue:
    messages: deque[Message] = field(default_factory=deque)
    size: int = 0


class SendQueue:
    def __init__(self) -> None:
        # In round-robin order. No queue is empty.
        self._queues: dict[str, _Queue] = {}
        self._is_large_batch_due = False
        self.message_count = 0

    def add_messages(self, queue_name: str, messages: list[Message]) -> None:
        queue = self._queues.get(queue_name) or self._queues.setdefault(queue_name, _Queue())
        queue.messages += messages
        queue.size += sum(map(len, messages))
        self.message_count += len(messages)

    def count_messages(self, queue_name: str) -> int:
        return len(self._queues[queue_name].messages) if queue_name in self._queues else 0

    def take_batch(self) -> bytes:
        """Remove the next messages, and return them concatenated."""
        small = [name for name, queue in self._queues.items() if queue.size <= SMALL_QUEUE_BYTES]
        large = next((name for name, queue in self._queues.items() if queue.size > SMALL_QUEUE_BYTES), None)
        if large is not None and (self._is_large_batch_due or not small):
            names, self._is_large_batch_due = [large], False
        else:
            names, self._is_large_batch_due = small, large is not None
        batch: list[Message] = []
        batch_size = 0
        for name in names:
            if batch_size >= BATCH_BYTES:
                break
            queue = self._queues.pop(name)
            start_size = batch_size
            while queue.messages and batch_size < BATCH_BYTES:
                batch.append(message := queue.messages.popleft())
                batch_size += len(message)
            if queue.messages:
                queue.size -= batch_size - start_size
                self._queues[name] = queue
        self.message_count -= len(batch)
        return b"".join([message if isinstance(message, bytes) else message.load() for message in batch])
