"""A bounded HTTP/1.1 server for requests without a body. h11 does all the parsing."""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import parse_qsl

import h11

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 64
MAX_HEAD_BYTES = 16 * 1024
HANDSHAKE_SECONDS = 10.0
# For a request to arrive and its answer to be taken.
EXCHANGE_SECONDS = 60.0
ACCEPT_RETRY_SECONDS = 0.1
# The page may load only its own files, and cannot turn a string into markup or code.
EVERY_RESPONSE = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


@dataclass(frozen=True)
class Request:
    path: str
    query: Mapping[str, str]
    authorization: str = field(repr=False)


@dataclass(frozen=True)
class Response:
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: int = HTTPStatus.OK
    headers: Mapping[str, str] = field(default_factory=dict)


Handler = Callable[[Request], Awaitable[Response]]


class HttpServer:
    def __init__(self, listener: socket.socket, tls: ssl.SSLContext | None, handler: Handler) -> None:
        self._listener = listener
        self._tls = tls
        self._handler = handler
        # The one that has gone longest without a request comes first.
        self._connections: dict[socket.socket, asyncio.Task[None]] = {}

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        async with asyncio.TaskGroup() as tasks:
            while True:
                try:
                    peer, _ = await loop.sock_accept(self._listener)
                except OSError:
                    await asyncio.sleep(ACCEPT_RETRY_SECONDS)
                    continue
                # Refusing the newcomer instead would let idle connections fail the health probes.
                if len(self._connections) >= MAX_CONNECTIONS:
                    self._connections.pop(next(iter(self._connections))).cancel()
                self._connections[peer] = tasks.create_task(self._serve(peer))
                await asyncio.sleep(0)

    async def _serve(self, peer: socket.socket) -> None:
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(MAX_HEAD_BYTES)
        protocol = asyncio.StreamReaderProtocol(reader)
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                transport, _ = await loop.connect_accepted_socket(lambda: protocol, peer, ssl=self._tls)
            try:
                await self._converse(peer, reader, asyncio.StreamWriter(transport, protocol, reader, loop))
            finally:
                transport.abort()
        except OSError:
            pass  # The peer left, stalled, or does not trust the certificate.
        except Exception:
            log.exception("a web connection failed")
        finally:
            self._connections.pop(peer, None)

    async def _converse(
        self, peer: socket.socket, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        connection = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
        while True:
            async with asyncio.timeout(EXCHANGE_SECONDS):
                try:
                    head = await _next_head(connection, reader)
                except h11.RemoteProtocolError as error:
                    head, response = None, _refusal(HTTPStatus(error.error_status_hint))
                else:
                    if head is None:
                        return
                    self._connections[peer] = self._connections.pop(peer)
                    response = await self._answer(head, connection)
                writer.write(_encode(connection, response, head is None or head.method != b"HEAD"))
                await writer.drain()
                if connection.our_state is not h11.DONE:
                    writer.close()
                    with contextlib.suppress(OSError):
                        await writer.wait_closed()
                    return
            connection.start_next_cycle()
            # Requests that came in one packet must not keep the loop to themselves.
            await asyncio.sleep(0)

    async def _answer(self, head: h11.Request, connection: h11.Connection) -> Response:
        if head.method not in (b"GET", b"HEAD"):
            return _refusal(HTTPStatus.METHOD_NOT_ALLOWED)
        headers = dict(head.headers)
        if b"transfer-encoding" in headers or int(headers.get(b"content-length", 0)):
            return _refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        connection.next_event()  # The end of the empty body.
        path, _, query = head.target.decode("latin-1").partition("?")
        authorization = headers.get(b"authorization", b"").decode("latin-1")
        return await self._handler(Request(path, dict(parse_qsl(query)), authorization))


async def _next_head(connection: h11.Connection, reader: asyncio.StreamReader) -> h11.Request | None:
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(await reader.read(MAX_HEAD_BYTES))
    return event if isinstance(event, h11.Request) else None


def _refusal(status: HTTPStatus) -> Response:
    headers = {"allow": "GET, HEAD", "connection": "close"}
    return Response(f"{status.phrase}\n".encode(), status=status, headers=headers)


def _encode(connection: h11.Connection, response: Response, with_body: bool) -> bytes:
    headers = {
        **EVERY_RESPONSE,
        **response.headers,
        "content-type": response.content_type,
        "content-length": str(len(response.body)),
    }
    status = HTTPStatus(response.status)
    head = connection.send(h11.Response(status_code=status, reason=status.phrase, headers=[*headers.items()]))
    body = connection.send(h11.Data(response.body)) if with_body else b""
    return head + body + connection.send(h11.EndOfMessage())
