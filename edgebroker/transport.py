"""How every client dials a broker, and how errors cross the wire."""

import os
import random
import socket

import grpc

from edgebroker import errors
from edgebroker.credential import Credential
from edgebroker.limits import MAX_MESSAGE_BYTES

# The name in the broker's certificate, whatever its address is.
TLS_NAME = "edgebroker"
DEFAULT_PORT = 7443
ERROR_DOMAIN = "edgebroker"

# gRPC's own resolver reads only /etc/hosts and DNS. This one calls getaddrinfo, and so knows mDNS names too.
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")

MESSAGE_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
)
# These only free a dead connection in the end; edgebroker.liveness is what detects a failed peer.
KEEPALIVE_OPTIONS = (
    ("grpc.keepalive_time_ms", 10_000),
    # gRPC sets TCP_USER_TIMEOUT to this: how long sent bytes may stay unacknowledged.
    ("grpc.keepalive_timeout_ms", 60_000),
    # A ping waits behind data, and a message of MAX_MESSAGE_BYTES takes 9 minutes at 256 kbit/s.
    ("grpc.http2.ping_timeout_ms", 900_000),
    ("grpc.http2.max_pings_without_data", 0),
)
CHANNEL_OPTIONS = (
    *MESSAGE_OPTIONS,
    *KEEPALIVE_OPTIONS,
    ("grpc.ssl_target_name_override", TLS_NAME),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Despite its name, this is the time allowed for a connection and its handshake.
    ("grpc.min_reconnect_backoff_ms", 10_000),
)

STATUS_CODES: dict[type[errors.EdgebrokerError], grpc.StatusCode] = {
    errors.InvalidInput: grpc.StatusCode.INVALID_ARGUMENT,
    errors.NotFound: grpc.StatusCode.NOT_FOUND,
    errors.Unavailable: grpc.StatusCode.UNAVAILABLE,
    errors.Overloaded: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.Unauthenticated: grpc.StatusCode.UNAUTHENTICATED,
    errors.PermissionDenied: grpc.StatusCode.PERMISSION_DENIED,
    errors.Conflict: grpc.StatusCode.ALREADY_EXISTS,
    errors.WrongState: grpc.StatusCode.FAILED_PRECONDITION,
    errors.EdgebrokerError: grpc.StatusCode.INTERNAL,
}


def channel_credentials(credential: Credential) -> grpc.ChannelCredentials:
    return grpc.ssl_channel_credentials(credential.ca.encode())


def resolve_address(address: str) -> str | None:
    """Return `address` with its host replaced by one of its IP addresses, or None if it has none."""
    host, _, port = address.rpartition(":")
    try:
        family, *_, socket_address = random.choice(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError):
        return None
    return f"[{socket_address[0]}]:{port}" if family == socket.AF_INET6 else f"{socket_address[0]}:{port}"


def open_channel(credential: Credential, address: str) -> grpc.Channel:
    """Return a channel with a connection of its own, which is dialled when the channel is first used."""
    return grpc.secure_channel(f"dns:///{address}", channel_credentials(credential), CHANNEL_OPTIONS)


def call_metadata(credential: Credential) -> tuple[tuple[str, str], ...]:
    return (("authorization", f"Bearer {credential.token}"),)
