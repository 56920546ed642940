"""The `--metrics-port` of a node or a trainer."""

import logging

from prometheus_client import start_http_server

from edgebroker.errors import Conflict

log = logging.getLogger(__name__)


def serve_metrics(host: str, port: int) -> None:
    """Serves the library's own registry, on threads of its own, until the process ends."""
    try:
        server, _ = start_http_server(port, host.strip("[]"))
    except (OSError, UnicodeError):
        raise Conflict(
            f"cannot serve metrics on {host[:80]}:{port}: the port is taken, or the address is not this "
            "machine's; change --metrics-port or --metrics-host"
        ) from None
    log.info("serving metrics at http://%s:%d/metrics", host, server.server_port)
