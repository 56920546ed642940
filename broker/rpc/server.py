"""The gRPC server: TLS, the gate, and every service."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from broker.identity import Identity
from broker.rpc.access import ROLES_BY_SERVICE, Gate
from broker.rpc.backup import BackupsService
from broker.rpc.fleet import FleetService
from broker.rpc.history import HistoryService
from broker.rpc.jobs import JobsService
from broker.rpc.liveness import LivenessService
from broker.rpc.models import ModelsService
from broker.rpc.nodes import NodesService
from broker.term import Term
from edgebroker.errors import Conflict
from edgebroker.transport import KEEPALIVE_OPTIONS, MESSAGE_OPTIONS
from edgebroker.v1 import (
    backup_pb2_grpc,
    fleet_pb2_grpc,
    history_pb2_grpc,
    jobs_pb2_grpc,
    liveness_pb2_grpc,
    models_pb2_grpc,
    nodes_pb2_grpc,
)

SERVER_OPTIONS = (
    *MESSAGE_OPTIONS,
    *KEEPALIVE_OPTIONS,
    ("grpc.so_reuseport", 0),
    ("grpc.enable_channelz", 0),
    ("grpc.max_concurrent_streams", 256),
    ("grpc.server_handshake_timeout_ms", 10_000),
    ("grpc.max_connection_idle_ms", 600_000),
    # Clients may ping as often as they like.
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.http2.max_ping_strikes", 0),
)


class HealthService(health.aio.HealthServicer):  # type: ignore[misc]
    async def List(self, _request: object, _context: object) -> Any:
        """The library declares this call, and leaves it to raise."""
        serving = health_pb2.HealthCheckResponse(status="SERVING")
        return health_pb2.HealthListResponse(statuses=dict.fromkeys(("", *ROLES_BY_SERVICE), serving))


async def start_server(
    host: str,
    port: int,
    identity: Identity,
    state_dir: Path,
    current_term: Callable[[], Term],
    on_attach_call: Callable[[str], None],
) -> tuple[grpc.aio.Server, int]:
    """Returns the port too, which the system chooses if `port` is 0."""
    gate = Gate(current_term, on_attach_call)
    services: list[tuple[Callable[[Any, Any], None], object]] = [
        (jobs_pb2_grpc.add_JobsServicer_to_server, JobsService()),
        (fleet_pb2_grpc.add_FleetServicer_to_server, FleetService()),
        (nodes_pb2_grpc.add_NodesServicer_to_server, NodesService()),
        (history_pb2_grpc.add_HistoryServicer_to_server, HistoryService()),
        (models_pb2_grpc.add_ModelsServicer_to_server, ModelsService()),
        (backup_pb2_grpc.add_BackupsServicer_to_server, BackupsService(identity, state_dir)),
        (liveness_pb2_grpc.add_LivenessServicer_to_server, LivenessService()),
    ]
    for add, service in services:
        add(service, gate)
    # The gate answers UNAVAILABLE for a broker that does not lead, so one that gets this far is serving.
    health_service = HealthService()
    for name in ROLES_BY_SERVICE:
        await health_service.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(health_service, gate)
    reflection_service = reflection.aio.ReflectionServicer(list(ROLES_BY_SERVICE))
    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(reflection_service, gate)

    server = grpc.aio.server(handlers=[gate], options=SERVER_OPTIONS)
    tls = grpc.ssl_server_credentials([(identity.key.encode(), identity.certificate.encode())])
    try:
        port = server.add_secure_port(f"{host}:{port}", tls)
    except RuntimeError:
        raise Conflict(
            f"cannot listen on {host}:{port}: the port is taken, or the address is not this machine's; "
            "stop what uses it, or choose another with --port"
        ) from None
    await server.start()
    return server, port
