"""What the node has to tell the broker.

Everything here is a serialised NodeMessage. Joined end to end, several are one message with all their fields.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from edgebroker.limits import BATCH_BYTES, MIB
from edgebroker.v1.nodes_pb2 import NODE_FAULT, AttemptResult, NodeMessage
from node_exporter.journal import Journal, Key, ResultFiles, sync_paths
from node_exporter.send_queue import DeferredMessage, Message, SendQueue

__all__ = ["Key", "Outbox"]

# How much of the journal may be acknowledged results before it is rewritten.
JOURNAL_SLACK_BYTES = 8 * MIB
# A message costs the broker more than ten jobs do. So results are batched, until there is one for
# every so many jobs of the backlog, or for this long.
GATHERED_SHARE = 4
GATHER_SECONDS = 0.04
# Above this total of unacknowledged results, an owner starts no more jobs on the node.
OWNER_RESULT_BYTES = 32 * MIB
# Each result is charged this much more than its size, which bounds the number of small results too.
RESULT_OVERHEAD_BYTES = 1024
# A larger result is kept in a file of its own, and not in memory.
MAX_JOURNALED_RESULT_BYTES = 64 * 1024
# Above this total in memory, so is every result larger than RESULT_OVERHEAD_BYTES.
RESULT_MEMORY_BYTES = 16 * MIB
MAX_OWNER_UNSENT_REPLIES = 1000


def _join_batches(parts: Iterable[Message]) -> Iterator[bytes]:
    """Concatenate those of `parts` that are in memory into batches of about BATCH_BYTES."""
    batch, size = [], 0
    for part in parts:
        if isinstance(part, bytes):
            batch.append(part)
            size += len(part)
            if size >= BATCH_BYTES:
                yield b"".join(batch)
                batch, size = [], 0
    if batch:
        yield b"".join(batch)


class Outbox:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.state_directory = journal.path.parent
        self._files = ResultFiles(journal.path.with_suffix(".d"))
        self.store_id, messages = journal.read()
        # Each with its owner's id, which is empty for the results of an earlier process.
        self.results: dict[Key, tuple[str, Message]] = {
            (result.job_id, result.attempt): ("", NodeMessage(results=[result]).SerializeToString())
            for message in messages
            for result in NodeMessage.FromString(message).results
        }
        self._memory_bytes = sum(len(message) for _, message in self.results.values())
        for key, size in self._files.recover_results(self.store_id).items():
            self.results.setdefault(key, ("", DeferredMessage(size, partial(self._load_result, key))))
        self._owner_bytes: Counter[str] = Counter()
        self.has_news = asyncio.Event()
        # How many jobs the node has in hand to keep it busy meanwhile.
        self.backlog: Callable[[], int] = lambda: 0
        self._gathering: asyncio.TimerHandle | None = None
        self._unsaved: defaultdict[str, list[Message]] = defaultdict(list)
        self._unsent = SendQueue()
        self._status = b""
        self._starts: list[bytes] = []
        self._has_stale_results = False
        # The results that were unsynced at the last call of sync_results, and those that are synced.
        self._seen_keys: set[Key] = set()
        self._synced_keys: set[Key] = set()
        self._sync: asyncio.Future[None] | None = None
        self._compact()

    def get_fault(self) -> str:
        return self._journal.fault

    def is_over_limit(self, owner_id: str) -> bool:
        return self._owner_bytes.get(owner_id, 0) > OWNER_RESULT_BYTES

    def add_result(self, key: Key, data: bytes, owner_id: str = "") -> None:
        size = len(data)
        message: Message = data
        if (
            size > RESULT_OVERHEAD_BYTES
            and (size > MAX_JOURNALED_RESULT_BYTES or self._memory_bytes > RESULT_MEMORY_BYTES)
            and self._files.write_result(key, self.store_id, data)
        ):
            message = DeferredMessage(size, partial(self._load_result, key))
        else:
            self._memory_bytes += size
        if not self._unsaved:
            asyncio.get_running_loop().call_soon(self._save)
        self._unsaved[owner_id].append(message)
        self.results[key] = owner_id, message
        self._owner_bytes[owner_id] += size + RESULT_OVERHEAD_BYTES

    def result(self, key: Key) -> AttemptResult | None:
        if key not in self.results:
            return None
        _, message = self.results[key]
        return NodeMessage.FromString(message if isinstance(message, bytes) else message.load()).results[0]

    def add_reply(self, owner_id: str, reply: DeferredMessage) -> None:
        """Queue a reply with output. Past the owner's limit it is dropped, and the broker asks again."""
        queue_name = f"{owner_id}/replies"
        if self._unsent.count_messages(queue_name) < MAX_OWNER_UNSENT_REPLIES:
            self._unsent.add_messages(queue_name, [reply])
            self.has_news.set()

    def add_starts(self, message: NodeMessage) -> None:
        self._starts.append(message.SerializeToString())
        self.has_news.set()

    def set_status(self, message: NodeMessage) -> None:
        self._status = message.SerializeToString()
        self.has_news.set()

    def take(self) -> bytes:
        """Return the next message, which may be empty. A status precedes the results that it explains."""
        message = b"".join([self._status, *self._starts, self._unsent.take_batch()])
        self._status, self._starts = b"", []
        if self._gathering is not None:
            self._gathering.cancel()
            self._gathering = None
        if not self._unsent.message_count:
            self.has_news.clear()
        return message

    def acknowledge(self, keys: Iterable[Key]) -> bool:
        """Forget the results of `keys`. Return whether that brought an owner back under its limit."""
        freed_bytes: defaultdict[str, int] = defaultdict(int)
        for key in keys:
            if entry := self.results.pop(key, None):
                owner_id, message = entry
                freed_bytes[owner_id] += len(message) + RESULT_OVERHEAD_BYTES
                if isinstance(message, bytes):
                    self._memory_bytes -= len(message)
                else:
                    self._files.delete_result(key)
        limited_owners = [*filter(self.is_over_limit, freed_bytes)]
        self._owner_bytes -= Counter(freed_bytes)
        self._has_stale_results = True
        if self._journal.size > 2 * self._memory_bytes + JOURNAL_SLACK_BYTES:
            self._compact()
        return not all(map(self.is_over_limit, limited_owners))

    def start_stream(self) -> None:
        self._save()
        self._status, self._starts, self._unsent = b"", [], SendQueue()
        for owner_id, message in self.results.values():
            self._unsent.add_messages(owner_id, [message])
        self.has_news.set()

    def change_store(self, store_id: str) -> None:
        self.store_id = store_id
        self.acknowledge([*self.results])
        self._unsaved.clear()
        self._starts, self._unsent = [], SendQueue()
        self._compact()

    def tidy(self) -> None:
        """Empty the journal once all is acknowledged, and retry it after a failed write."""
        if self._has_stale_results and not self.results:
            self._files.remove_empty_directory()
            self._compact()
        elif self._journal.fault:
            self._compact()

    def sync_results(self) -> None:
        """Flush, in a thread, if a result has stayed unacknowledged since the last call.

        Results then survive a power cut, and a node whose broker answers promptly never syncs.
        """
        if self._sync and not self._sync.done():
            return
        unsynced = self.results.keys() - self._synced_keys
        is_due, self._seen_keys = not unsynced.isdisjoint(self._seen_keys), unsynced
        if is_due:
            self._save()
            paths = [
                self._files.get_path(key) for key in unsynced if not isinstance(self.results[key][1], bytes)
            ]
            paths += self._journal.path, self._files.directory, self.state_directory
            self._synced_keys = set(self.results)
            self._sync = asyncio.get_running_loop().run_in_executor(None, sync_paths, paths)

    def _load_result(self, key: Key) -> bytes:
        if key not in self.results:
            return b""
        if data := self._files.read_result(key):
            return data
        reason = "its result was deleted or damaged on the node's disk"
        result = AttemptResult(job_id=key[0], attempt=key[1], end=NODE_FAULT, message=reason)
        return NodeMessage(results=[result]).SerializeToString()

    def _save(self) -> None:
        if self._unsaved:
            for owner_id, messages in self._unsaved.items():
                for batch in _join_batches(messages):
                    self._journal.append(batch)
                self._unsent.add_messages(owner_id, messages)
            self._unsaved.clear()
            if self._unsent.message_count * GATHERED_SHARE >= self.backlog():
                self.has_news.set()
            elif self._gathering is None:
                self._gathering = asyncio.get_running_loop().call_later(GATHER_SECONDS, self.has_news.set)

    def _compact(self) -> None:
        self._journal.rewrite(self.store_id, _join_batches(message for _, message in self.results.values()))
        self._has_stale_results = False
        self._synced_keys.clear()
