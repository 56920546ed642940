"""Keeps one stream open to whichever broker is active."""

import asyncio
import logging
import random
import time
from contextlib import suppress
from typing import Protocol, TypeAlias

import grpc

from edgebroker import errors, transport
from edgebroker.credential import Credential, load_credential
from edgebroker.liveness import NO_HEARTBEAT, BrokerMonitor
from edgebroker.v1.nodes_pb2 import BrokerMessage, Hello, NodeMessage
from node_exporter.outbox import Outbox

log = logging.getLogger(__name__)

ATTACH = "/edgebroker.v1.Nodes/Attach"
# Enough for a large Hello on a slow link. A failed broker is detected by its missing heartbeats.
WELCOME_SECONDS = 120.0
# A connection that takes longer goes on in the background, so a dead address does not delay a live one.
CONNECT_SECONDS = 0.15
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.05, 0.4
# Long enough for the broker to notice that an earlier process of this node has gone.
NAME_TAKEN_SECONDS = 10.0
# `credentials rotate --overlap 0` ends the token a moment before it writes the new file.
TOKEN_RELOAD_SECONDS = 2.0
CHANNEL_OPTIONS = tuple((dict(transport.CHANNEL_OPTIONS) | {"grpc.max_reconnect_backoff_ms": 500}).items())
REFUSALS = {
    transport.STATUS_CODES[kind]: kind
    for kind in (errors.Unauthenticated, errors.PermissionDenied, errors.WrongState, errors.Conflict)
}

Call: TypeAlias = "grpc.aio.StreamStreamCall[bytes, BrokerMessage]"


class Listener(Protocol):
    def hello(self) -> Hello: ...
    def on_attached(self) -> None: ...
    def on_message(self, message: BrokerMessage) -> None: ...


class _Endpoint:
    """The channel to one address, and the monitor of its broker."""

    def __init__(self, credential: Credential, address: str) -> None:
        self.address = address
        secrets = transport.channel_credentials(credential)
        self.channel = grpc.aio.secure_channel(f"dns:///{address}", secrets, CHANNEL_OPTIONS)
        self.monitor = BrokerMonitor(credential, address, self._set_failed)
        self.failed = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    def _set_failed(self, _leader_address: str | None) -> None:
        # The event loop may have closed.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self.failed.set)

    async def close(self) -> None:
        self.monitor.close()
        await self.channel.close()


class Link:
    def __init__(self, credential: Credential, outbox: Outbox, listener: Listener) -> None:
        self._credential = credential
        self._outbox = outbox
        self._listener = listener
        self._endpoints: dict[str, _Endpoint] = {}
        self._dropped = asyncio.Event()
        self._heartbeat_seconds = 1.0
        self._pause = FIRST_PAUSE_SECONDS
        self._outage_is_logged = False
        self._name_taken_since: float | None = None
        self._token_rejected_since: float | None = None
        self.is_attached = False

    async def run(self) -> None:
        """Ends only by raising the broker's refusal of this node."""
        try:
            while True:
                for address in self._credential.addresses:
                    await self._try(address)
                await asyncio.sleep(self._pause * random.uniform(0.7, 1))
                self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)
        finally:
            await self._close_channels()

    def drop(self) -> None:
        """Abandons the stream, with whatever it has yet to deliver."""
        self._dropped.set()

    async def _try(self, address: str) -> None:
        credential = self._credential
        if address not in self._endpoints:
            self._endpoints[address] = _Endpoint(self._credential, address)
        endpoint = self._endpoints[address]
        # Before any job is sent, so that the monitor's handshake is not queued behind one.
        endpoint.monitor.begin_call()
        try:
            if endpoint.failed.is_set():
                problem = NO_HEARTBEAT
            elif await _has_settled(endpoint.channel):
                problem = await self._attach(endpoint)
            else:
                # Not an outage yet: on a slow link the first handshake takes a few rounds.
                return
        finally:
            endpoint.monitor.end_call()
        if not self._outage_is_logged:
            log.warning("no broker at %s (%s); jobs go on, and the node keeps trying", address, problem)
        self._outage_is_logged = True
        if self.is_attached or credential is not self._credential:
            self.is_attached = False
            await self._close_channels()
        elif endpoint.failed.is_set():
            await self._endpoints.pop(address).close()

    async def _attach(self, endpoint: _Endpoint) -> str:
        """Returns why the stream ended."""
        attach: grpc.aio.StreamStreamMultiCallable[bytes, BrokerMessage]
        attach = endpoint.channel.stream_stream(ATTACH, response_deserializer=BrokerMessage.FromString)
        call = attach(metadata=transport.call_metadata(self._credential))
        self._dropped.clear()
        tasks = [
            asyncio.create_task(self._receive(endpoint, call)),
            asyncio.create_task(self._dropped.wait()),
            asyncio.create_task(endpoint.failed.wait()),
        ]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if not tasks[0].done():
                return "this machine was asleep" if self._dropped.is_set() else NO_HEARTBEAT
            tasks[0].result()
            return "it closed the stream"
        except TimeoutError:
            return "it does not answer"
        except grpc.aio.AioRpcError as error:
            self._raise_if_final(error)
            return " ".join((error.details() or error.code().name).split())
        finally:
            call.cancel()
            for task in tasks:
                task.cancel()

    async def _receive(self, endpoint: _Endpoint, call: Call) -> None:
        hello = self._listener.hello()
        async with asyncio.timeout(WELCOME_SECONDS):
            await _write(call, NodeMessage(hello=hello).SerializeToString())
            message = await call.read()
        if not isinstance(message, BrokerMessage):
            return
        log.info("joined site %s through the broker at %s", message.welcome.site, endpoint.address)
        self.is_attached, self._outage_is_logged = True, False
        self._name_taken_since = self._token_rejected_since = None
        self._pause = FIRST_PAUSE_SECONDS
        await self._close_channels(but=endpoint.address)
        self._outbox.start_stream()
        self._listener.on_attached()
        sender = asyncio.create_task(self._send(call, endpoint.monitor, hello.process_id))
        try:
            while isinstance(message, BrokerMessage):
                if message.HasField("welcome"):
                    self._heartbeat_seconds = max(message.welcome.heartbeat_seconds or 1.0, 0.01)
                self._listener.on_message(message)
                message = await call.read()
        finally:
            sender.cancel()

    async def _send(self, call: Call, monitor: BrokerMonitor, process_id: str) -> None:
        loop, news = asyncio.get_running_loop(), self._outbox.has_news
        timer: asyncio.TimerHandle

        def beat() -> None:
            nonlocal timer
            news.set()
            # The heartbeat on `call` may be queued behind a large result.
            monitor.send_heartbeat(process_id)
            timer = loop.call_later(self._heartbeat_seconds, beat)

        timer = loop.call_later(self._heartbeat_seconds, beat)
        try:
            while await news.wait() and await _write(call, self._outbox.take()):
                pass
        finally:
            timer.cancel()

    def _raise_if_final(self, error: grpc.aio.AioRpcError) -> None:
        kind = REFUSALS.get(error.code())
        if kind is errors.Conflict:
            self._name_taken_since = self._name_taken_since or time.monotonic()
            if time.monotonic() - self._name_taken_since < NAME_TAKEN_SECONDS:
                return
        if kind is errors.Unauthenticated:
            self._token_rejected_since = self._token_rejected_since or time.monotonic()
            if self._reload_token() or time.monotonic() - self._token_rejected_since < TOKEN_RELOAD_SECONDS:
                return
        if kind:
            raise kind(f"the broker refused this node: {error.details()}") from None

    def _reload_token(self) -> bool:
        """Adopt a rotated token from the credential file. Return whether the file has one."""
        current = self._credential
        try:
            loaded = load_credential(current.path) if current.path else current
        except errors.InvalidInput:
            return False
        if loaded.token == current.token or (loaded.name, loaded.ca) != (current.name, current.ca):
            return False
        log.info("using the new token in %s", current.path)
        self._credential, self._token_rejected_since = loaded, None
        return True

    async def _close_channels(self, but: str = "") -> None:
        for address in self._endpoints.keys() - {but}:
            await self._endpoints.pop(address).close()


async def _write(call: Call, message: bytes) -> bool:
    """False if the stream has ended; reading it tells why."""
    try:
        await call.write(message)
    except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
        return False
    return True


async def _has_settled(channel: grpc.aio.Channel) -> bool:
    """Whether a call would start, or fail, at once."""
    settled = grpc.ChannelConnectivity.READY, grpc.ChannelConnectivity.TRANSIENT_FAILURE
    give_up_at = time.monotonic() + CONNECT_SECONDS
    while channel.get_state(try_to_connect=True) not in settled:
        if time.monotonic() > give_up_at:
            return False
        await asyncio.sleep(0.01)
    return True
