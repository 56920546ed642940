"""The store of a deployment. This module names every key, and its scripts only fence and write."""

import asyncio
import sys
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from typing import Any, TypeVar

import msgpack
from redis.exceptions import (
    AuthenticationError,
    NoPermissionError,
    OutOfMemoryError,
    RedisError,
    ResponseError,
)

from broker.store.base import (
    KEYED_BY_JOB_ID,
    OWNER_INDEX,
    SCAN_PAGE_BYTES,
    SCAN_PAGE_ROWS,
    Batch,
    Deposed,
    Key,
    StoreDamaged,
    Stream,
    Table,
    make_owner_index_key,
)
from broker.store.redis_requirements import build_permission_error, check_version_and_acl
from broker.store.redis_server import REQUIRED_SETTINGS, RedisServer, mending_settings, replicas_of
from edgebroker.errors import InvalidInput, Unavailable

T = TypeVar("T")

LEASE_MS = 3000
REPLICA_WAIT_MS = 1500
FULL_SHARE = 0.9
MAX_READERS = 12
# Lua cannot unpack many more arguments at once. Even, so that pairs stay together.
MAX_ARGUMENTS = 4000

_NAMES = ("lease", "fence", "takeover-offer", "job-ids", OWNER_INDEX, *Table, *Stream)
KEYS = {name: f"edgebroker:{name}" for name in _NAMES}
_POSITION = {name: position for position, name in enumerate(_NAMES, start=1)}

# Redis lets a script go on past maxmemory once it has written, and a deletion is always allowed. So each
# script starts with one: a full Redis must still record the results that will let it empty.
_WRITE_EVEN_IF_FULL = "redis.call('HDEL', KEYS[2], 'none')"
_ACQUIRE = f"""
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return false end
{_WRITE_EVEN_IF_FULL}
redis.call('SET', KEYS[1], ARGV[1], 'PX', {LEASE_MS})
redis.call('HSET', KEYS[2], 'leader', ARGV[1])
return {{redis.call('HINCRBY', KEYS[2], 'epoch', 1), redis.call('HINCRBY', KEYS[2], 'commit', 0)}}
"""
_FENCE = f"""
local fence = redis.call('HMGET', KEYS[2], 'leader', 'epoch', 'commit')
if fence[1] ~= ARGV[1] or fence[2] ~= ARGV[2] then return false end
{_WRITE_EVEN_IF_FULL}
"""
_RENEW = f"{_FENCE} return redis.call('SET', KEYS[1], ARGV[1], 'PX', {LEASE_MS})"
_RESIGN = f"{_FENCE} redis.call('HDEL', KEYS[2], 'leader') return redis.call('DEL', KEYS[1])"
_OFFER_TAKEOVER = f"{_WRITE_EVEN_IF_FULL} redis.call('SET', KEYS[3], ARGV[1], 'PX', {LEASE_MS})"
_HAND_OVER = f"""{_FENCE}
redis.call('HDEL', KEYS[2], 'leader')
redis.call('DEL', KEYS[3])
return redis.call('SET', KEYS[1], ARGV[3], 'PX', {LEASE_MS})
"""
_COMMIT = f"""{_FENCE}
if fence[3] ~= ARGV[3] then return false end
for _, write in ipairs(cmsgpack.unpack(ARGV[4])) do
  redis.call(write[1], KEYS[write[2]], unpack(write[3]))
end
return redis.call('HINCRBY', KEYS[2], 'commit', 1)
"""
# HSCAN limits only the number of rows, and one row may hold several MiB.
_SCAN = f"""
local cursor, rows, bytes = ARGV[1], {{}}, 0
for _ = 1, {SCAN_PAGE_ROWS} do
  local page = redis.call('HSCAN', KEYS[1], cursor, 'COUNT', 1)
  cursor = page[1]
  for _, item in ipairs(page[2]) do
    rows[#rows + 1] = item
    bytes = bytes + #item
  end
  if cursor == '0' or bytes >= {SCAN_PAGE_BYTES} or #rows >= {2 * SCAN_PAGE_ROWS} then break end
end
return {{cursor, rows}}
"""


def _as_text(ids: Collection[Key]) -> list[Key]:
    """Redis is slow to turn Lua's numbers into text."""
    return [*(b"%d " * len(ids) % tuple(ids)).split()]


def _interleaved(keys: list[Any], values: list[Any]) -> list[Any]:
    both = keys + values
    both[::2], both[1::2] = keys, values
    return both


def _commands(batch: Batch) -> list[tuple[str, int, list[Any]]]:
    commands: list[tuple[str, int, list[Any]]] = []
    if batch.clears_store:
        commands += [("UNLINK", _POSITION[name], []) for name in _NAMES if name not in ("lease", "fence")]

    def add(command: str, name: str, arguments: list[Any]) -> None:
        for start in range(0, len(arguments), MAX_ARGUMENTS):
            commands.append((command, _POSITION[name], arguments[start : start + MAX_ARGUMENTS]))

    for table, rows in batch.writes.items():
        if not rows:
            continue
        keys = _as_text(rows) if table in KEYED_BY_JOB_ID else [*rows]
        values, deleted = [*rows.values()], []
        if None in values:
            deleted = [key for key, value in zip(keys, values, strict=True) if value is None]
            keys = [key for key, value in zip(keys, values, strict=True) if value is not None]
            values = [value for value in values if value is not None]
        add("HSET", table, _interleaved(keys, values))
        add("HDEL", table, deleted)
        if table is Table.JOBS:
            add("ZREM", "job-ids", deleted)
    new_ids = _as_text(batch.new_job_ids)
    add("ZADD", "job-ids", _interleaved(new_ids, new_ids))
    additions = batch.owner_index_additions
    add("ZADD", OWNER_INDEX, _interleaved([b"0"] * len(additions), additions))
    add("ZREM", OWNER_INDEX, batch.owner_index_removals)
    for stream, (number, entry) in batch.list_appends():
        add("XADD", stream, [f"{number}-0", "entry", entry])
    for stream, number in batch.trims.items():
        add("XTRIM", stream, ["MINID", str(number)])
    return commands


class RedisStore:
    def __init__(self, url: str, check_settings: bool = True) -> None:
        self._server = RedisServer(url)
        self._check_settings = check_settings
        self._holder = uuid.uuid4().hex
        self._epoch = 0
        self._commit = 0
        self._committing = asyncio.Lock()
        # Under Sentinel: how many replicas must confirm a write, and those that have kept up in this epoch.
        self._replicas = 0
        self._followers: set[str] = set()
        # The lease and the commit never wait for them.
        self._readers = asyncio.Semaphore(MAX_READERS)
        self._has_checked_requirements = False
        self._may_read_info = True
        self.description = self._server.description
        self.max_commit_bytes = sys.maxsize
        self.commit_listeners: list[Callable[[Batch], None]] = []

    async def _call(self, command: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        try:
            return await command(*arguments)
        except AuthenticationError:
            raise InvalidInput(
                f"Redis at {self.description} wants another password; "
                "set EDGEBROKER_STORE=redis://:PASSWORD@HOST:PORT"
            ) from None
        except NoPermissionError as error:
            raise build_permission_error(self._server, str(error)) from None
        except (RedisError, OSError) as error:
            if "WRONGTYPE" in str(error):
                raise StoreDamaged(self.description, "has an `edgebroker:` key of the wrong type") from None
            await self._server.drop_connections()
            cause = "no Sentinel names a live master" if "No master found" in str(error) else str(error)
            cause = cause or "it does not answer"
            raise Unavailable(
                f"cannot use Redis at {self.description} ({cause.rstrip('.')}); check that it is running",
                "STORE_UNAVAILABLE",
            ) from None

    async def _read(self, *command: Any) -> Any:
        async with self._readers:
            return (await self._call(self._server.ask, command))[0]

    async def _write(self, script: str, keys: int, *arguments: Any) -> Any:
        command = ("EVAL", script, keys, *list(KEYS.values())[:keys], self._holder, *arguments)
        if not (needed := self._replicas):
            return (await self._call(self._server.ask, command))[0]
        # WAIT speaks only of writes on its own connection.
        answer, confirmed, info = await self._call(
            self._server.ask, command, ("WAIT", needed, REPLICA_WAIT_MS), ("INFO", "replication")
        )
        connected, live = replicas_of(info)
        # One that has left may have been promoted, whichever others confirmed in its place.
        if answer is not None and (confirmed < needed or self._followers - connected):
            await self._server.drop_connections()
            raise Unavailable(
                "a Redis replica did not confirm a write; waiting for Sentinel", "STORE_UNAVAILABLE"
            )
        # One that has come back could be promoted, so it must be waited for too.
        self._followers |= live
        self._replicas = max(self._replicas, len(self._followers))
        return answer

    async def _read_confirmed(self, *command: Any) -> Any:
        """Under Sentinel, gives nothing from an old master, and nothing that a failover could undo."""
        if not self._replicas:
            return await self._read(*command)
        fence = ("HMGET", KEYS["fence"], "leader", "epoch", "commit")
        async with self._readers:
            answer, (leader, epoch, commit) = await self._call(self._server.ask, command, fence)
        if (leader, epoch) == (self._holder.encode(), b"%d" % self._epoch):
            if int(commit) > self._commit:
                async with self._committing:
                    pass
            if int(commit) <= self._commit:
                return answer
        raise Deposed("Redis has failed over, or another broker has taken over", "NOT_LEADER")

    async def _write_as_leader(self, script: str, keys: int, *arguments: Any) -> None:
        if await self._write(script, keys, self._epoch, *arguments) is None:
            raise Deposed("another broker has taken over", "NOT_LEADER")

    async def _refuse_unsafe_settings(self) -> None:
        settings: dict[str, str] = {}
        try:
            for name in REQUIRED_SETTINGS:
                settings |= (await self._server.ask(("CONFIG GET", name)))[0]
        except ResponseError:
            raise InvalidInput(
                f"Redis at {self.description} hides its settings; allow CONFIG GET, or pass --trust-store "
                "if you know that it syncs every write and never evicts"
            ) from None
        if mend := mending_settings(settings):
            flags = " ".join(f"--{name} {value}" for name, value in mend.items())
            lines = ", ".join(f"`{name} {value}`" for name, value in mend.items())
            raise InvalidInput(
                f"Redis at {self.description} could lose or evict acknowledged jobs; "
                f"put {lines} in redis.conf, or start it as: redis-server {flags}"
            )

    async def acquire(self) -> bool:
        is_held = await self._read("GET", KEYS["lease"]) not in (None, self._holder.encode())
        # A standby checks once, so that it does not first fail when it is needed.
        if not (is_held and self._has_checked_requirements):
            await self._call(check_version_and_acl, self._server, KEYS.values())
            self._has_checked_requirements = self._may_read_info = True
        if is_held:
            return False
        if self._check_settings:
            await self._call(self._refuse_unsafe_settings)
        self._replicas = await self._call(self._server.promotable_replicas)
        self._followers = set()
        fence = await self._write(_ACQUIRE, 2)
        if fence is not None:
            self._epoch, self._commit = fence
        return fence is not None

    async def renew(self) -> None:
        await self._write_as_leader(_RENEW, 2)

    async def resign(self) -> None:
        await self._write(_RESIGN, 2, self._epoch)

    async def offer_takeover(self, report: bytes) -> None:
        offer = b"%s %s" % (self._holder.encode(), report)
        await self._read("EVAL", _OFFER_TAKEOVER, 3, *list(KEYS.values())[:3], offer)

    async def accept_takeover(self, should_accept: Callable[[bytes], bool]) -> bool:
        holder, _, report = (await self._read("GET", KEYS["takeover-offer"]) or b"").partition(b" ")
        if holder in (b"", self._holder.encode()) or not should_accept(report):
            return False
        await self._write_as_leader(_HAND_OVER, 3, holder)
        return True

    async def can_fail_over(self) -> bool:
        return bool(await self._server.live_replicas_by_sentinel())

    async def get_free_bytes(self) -> int:
        return await self._call(self._measure_free_bytes)

    async def _measure_free_bytes(self) -> int:
        if self._may_read_info:
            try:
                (memory,) = await self._server.ask(("INFO", "memory"))
                limit = memory.get("maxmemory")
                return int(FULL_SHARE * limit - memory["used_memory"]) if limit else sys.maxsize
            except NoPermissionError:
                self._may_read_info = False
        # Past maxmemory, Redis rejects this command. It changes nothing, because the key never exists.
        try:
            await self._server.ask(("SET", "edgebroker:memory-probe", "", "XX"))
        except OutOfMemoryError:
            return 0
        return sys.maxsize

    async def commit(self, batch: Batch) -> None:
        # Redis's msgpack predates the binary type.
        packed = msgpack.packb(_commands(batch), use_bin_type=False)
        async with self._committing:
            await self._write_as_leader(_COMMIT, len(KEYS), self._commit, packed)
            self._commit += 1
        for listener in self.commit_listeners:
            listener(batch)

    async def get(self, table: Table, keys: Sequence[Key]) -> list[bytes | None]:
        return await self._read_confirmed("HMGET", KEYS[table], *keys) if keys else []

    async def items(self, table: Table) -> dict[Key, bytes]:
        rows: dict[Key, bytes] = await self._read_confirmed("HGETALL", KEYS[table])
        return {int(key): value for key, value in rows.items()} if table in KEYED_BY_JOB_ID else rows

    async def scan(self, table: Table) -> AsyncIterator[list[tuple[Key, bytes]]]:
        cursor = None
        while cursor != b"0":
            cursor, items = await self._read_confirmed("EVAL", _SCAN, 1, KEYS[table], cursor or 0)
            keys = map(int, items[::2]) if table in KEYED_BY_JOB_ID else items[::2]
            yield list(zip(keys, items[1::2], strict=True))

    async def job_ids_before(self, job_id: int, limit: int, owner_id: str = "") -> list[int]:
        if owner_id:
            high, low = (b"(" + make_owner_index_key(owner_id, bound) for bound in (job_id, 0))
            keys = await self._read_confirmed(
                "ZREVRANGEBYLEX", KEYS[OWNER_INDEX], high, low, "LIMIT", 0, limit
            )
            return [int.from_bytes(key[-8:]) for key in keys]
        bounds = (f"({job_id}", "-inf", "LIMIT", 0, limit)
        return list(map(int, await self._read_confirmed("ZREVRANGEBYSCORE", KEYS["job-ids"], *bounds)))

    async def job_ids_after(self, job_id: int, limit: int) -> list[int]:
        bounds = (f"({job_id}", "+inf", "LIMIT", 0, limit)
        return list(map(int, await self._read_confirmed("ZRANGEBYSCORE", KEYS["job-ids"], *bounds)))

    async def read(self, stream: Stream, after: int, limit: int) -> list[tuple[int, bytes]]:
        entries = await self._read_confirmed("XRANGE", KEYS[stream], after + 1, "+", "COUNT", limit)
        return [(int(entry_id.partition(b"-")[0]), fields[b"entry"]) for entry_id, fields in entries]

    async def close(self) -> None:
        await self._server.close()
