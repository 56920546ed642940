"""Opens the web port, and keeps the dashboard's series for as long as it is open."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Callable

from broker.addresses import EVERYWHERE
from broker.identity import Identity, create_server_context
from broker.term import Term
from broker.web.http import MAX_CONNECTIONS, HttpServer
from broker.web.routes import Routes
from broker.web.series import Series
from edgebroker.errors import Conflict


@contextlib.asynccontextmanager
async def serve_web(
    host: str,
    port: int,
    identity: Identity,
    current_term: Callable[[], Term],
    *,
    tls: bool,
    link_token: str | None = None,
) -> AsyncIterator[int]:
    """Yields the port, which the system chooses if `port` is 0. `link_token` opens this port alone."""
    series = Series()
    routes = Routes(current_term, series, link_token)
    with _listen(host, port) as listener:
        listener.setblocking(False)
        server = HttpServer(listener, create_server_context(identity) if tls else None, routes.answer)
        tasks = [asyncio.create_task(server.run()), asyncio.create_task(series.follow(current_term))]
        try:
            yield listener.getsockname()[1]
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


def _listen(host: str, port: int) -> socket.socket:
    both = host == EVERYWHERE and socket.has_dualstack_ipv6()
    name = "" if host == EVERYWHERE else host.strip("[]")
    family = socket.AF_INET6 if both or ":" in name else socket.AF_INET
    try:
        return socket.create_server((name, port), family=family, backlog=MAX_CONNECTIONS, dualstack_ipv6=both)
    except (OSError, OverflowError):
        raise Conflict(
            f"cannot serve the dashboard on {host}:{port}: the port is taken, or the address is not this "
            "machine's; stop what uses it, or choose another with --web-port"
        ) from None
