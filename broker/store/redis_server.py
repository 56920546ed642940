"""Reaches a Redis, directly or through Sentinel, and judges whether it is fit to keep jobs."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import hiredis
from redis.asyncio import Redis
from redis.asyncio.connection import AbstractConnection, parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from edgebroker.errors import InvalidInput, Unavailable

ANSWER_SECONDS = 2.5
SENTINEL_PORT = 26379

REQUIRED_SETTINGS = {
    "maxmemory-policy": "noeviction",
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
}
# A retry could repeat a write whose outcome is unknown; the broker reloads instead.
_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "socket_timeout": ANSWER_SECONDS,
    "socket_connect_timeout": 1.0,
    "retry": Retry(NoBackoff(), 0),
}


def mending_settings(settings: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in REQUIRED_SETTINGS.items() if settings.get(name) != value}


def replicas_of(info: Mapping[str, Any]) -> tuple[set[str], set[str]]:
    """From INFO replication: the addresses of those that are connected, and of those that keep up."""
    rows = (info[f"slave{index}"] for index in range(info["connected_slaves"]) if f"slave{index}" in info)
    keeps_up = {f"{row['ip']}:{row['port']}": row["state"] == "online" and row["lag"] <= 1 for row in rows}
    return set(keeps_up), set(filter(keeps_up.get, keeps_up))


class RedisServer:
    """redis[s]://[USER:PASSWORD@]HOST:PORT/DB or redis[s]+sentinel://[USER:PASSWORD@]HOST:PORT,.../SERVICE/DB"""

    def __init__(self, url: str) -> None:
        self._sentinel: Sentinel | None = None
        self._idle: list[AbstractConnection] = []
        try:
            parts = urlsplit(url)
            if url.count("@") > parts.netloc.count("@"):
                raise ValueError("a password's bare / ? or # would put its tail in the description")
            hosts = parts.netloc.rpartition("@")[2]
            self.description = f"{parts.scheme}://{hosts}{parts.path}"
            self.uses_sentinel = parts.scheme.endswith("+sentinel")
            if self.uses_sentinel:
                self._client: Any = self._through_sentinel(url, hosts)
            else:
                self._client = Redis.from_url(url, **_OPTIONS)
            self._client.connection_pool.make_connection()
        except (ValueError, TypeError, RedisError):
            # The library's own message may quote the password.
            raise InvalidInput(
                "bad Redis address; write redis://HOST:PORT/DB, or redis+sentinel://HOST:PORT,.../SERVICE, "
                "with only the options in docs/stores.md and with a password percent-encoded"
            ) from None

    def _through_sentinel(self, url: str, hosts: str) -> Redis:
        parts = urlsplit(url)
        self._service, _, db = parts.path.strip("/").partition("/")
        if not self._service:
            raise ValueError("no service name")
        options = parse_url(f"redis://?{parts.query}")
        shared = {**_OPTIONS, **options, "ssl": parts.scheme.startswith("rediss")}
        sentinel_login = {key: shared.pop(f"sentinel_{key}", None) for key in ("username", "password")}
        addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
        self._sentinel = Sentinel(
            [(address.hostname or "", address.port or SENTINEL_PORT) for address in addresses],
            sentinel_kwargs={**shared, **sentinel_login, "socket_timeout": 1.0},
            username=unquote(parts.username or "") or None,
            password=unquote(parts.password or "") or None,
            db=int(db or 0),
            **shared,
        )
        master: Redis = self._sentinel.master_for(self._service)
        return master

    async def ask(self, *commands: tuple[Any, ...]) -> list[Any]:
        """Sends the commands together, on one connection. The caller bounds how many ask at once.

        The client's own pool and timeouts would cost more than Redis takes to answer.
        """
        packed = [hiredis.pack_command((*name.split(), *arguments)) for name, *arguments in commands]
        idle = self._idle
        connection = await self._take_connection()
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await connection.send_packed_command(packed, False)
                answers = [await self._client.parse_response(connection, command[0]) for command in commands]
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        if idle is self._idle:
            idle.append(connection)
        else:
            await connection.disconnect(nowait=True)
        return answers

    async def _take_connection(self) -> AbstractConnection:
        while self._idle:
            connection = self._idle.pop()
            # Only one that Redis has closed has anything to read.
            with suppress(RedisError):
                if not await connection.can_read():
                    return connection
            await connection.disconnect(nowait=True)
        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        fresh: AbstractConnection = self._client.connection_pool.make_connection()
        await fresh.connect()  # type: ignore[no-untyped-call]
        # redis-py connects through wait_for, which before Python 3.12 can swallow a cancellation.
        if task.cancelling() > cancellations:
            await fresh.disconnect(nowait=True)
            raise asyncio.CancelledError
        fresh.socket_timeout = None
        return fresh

    async def drop_connections(self) -> None:
        """After a failover they may still lead to the old master."""
        idle, self._idle = self._idle, []
        for connection in idle:
            await connection.disconnect(nowait=True)

    async def live_replicas_by_sentinel(self) -> list[int]:
        """One count from each Sentinel that answers and knows the service."""
        if self._sentinel is None:
            return []
        questions = (sentinel.sentinel_slaves(self._service) for sentinel in self._sentinel.sentinels)
        views = await asyncio.gather(*questions, return_exceptions=True)
        return [len(self._sentinel.filter_slaves(view)) for view in views if isinstance(view, list)]

    async def promotable_replicas(self) -> int:
        """How many replicas must hold a write before no failover can lose it. 0 without Sentinel."""
        if self._sentinel is None:
            return 0
        await self._sentinel.discover_master(self._service)
        # One Sentinel may be cut off from the very replica that the others are about to promote.
        counts, listed = await self.live_replicas_by_sentinel(), len(self._sentinel.sentinels)
        if 2 * len(counts) <= listed:
            raise Unavailable(
                f"only {len(counts)} of {listed} Sentinels answer, so jobs would not be safe; start more",
                "STORE_UNAVAILABLE",
            )
        if not (replicas := max(counts)):
            raise Unavailable(
                f"Sentinel knows no live replica of {self._service!r}, so jobs would not be safe; start one",
                "STORE_UNAVAILABLE",
            )
        return replicas

    async def close(self) -> None:
        await self.drop_connections()
        for sentinel in self._sentinel.sentinels if self._sentinel else ():
            await sentinel.aclose()
