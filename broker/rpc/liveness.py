"""The Liveness service: heartbeats on a connection that carries no jobs."""

import asyncio
import secrets
from collections.abc import AsyncIterator

from broker.core.settings import HEARTBEAT_SECONDS, SILENT_AFTER_SECONDS
from broker.rpc.access import current
from broker.rpc.status import Context
from broker.term import Term
from edgebroker.clock import get_uptime
from edgebroker.liveness import GapEstimator
from edgebroker.v1.fleet_pb2 import ADMIN, NODE
from edgebroker.v1.liveness_pb2 import BrokerHeartbeat, GetHeartbeatRequest, NodeHeartbeat

# Bounds the work that one stream can cause.
MIN_READ_INTERVAL = 0.05


class LivenessService:
    def __init__(self) -> None:
        self._process_id = secrets.token_hex(8)

    def _build_heartbeat(self) -> BrokerHeartbeat:
        return BrokerHeartbeat(process_id=self._process_id, sent_at=get_uptime())

    async def GetHeartbeat(self, _request: GetHeartbeatRequest, _context: Context) -> BrokerHeartbeat:
        return self._build_heartbeat()

    async def ExchangeHeartbeats(self, heartbeats: AsyncIterator[NodeHeartbeat], context: Context) -> None:
        term, call = current()
        receiver = _HeartbeatReceiver(term, call.caller.name)
        async with asyncio.TaskGroup() as tasks:
            if call.caller.role in (NODE, ADMIN):
                tasks.create_task(receiver.receive_heartbeats(heartbeats))
            while True:
                await context.write(self._build_heartbeat())
                await asyncio.sleep(HEARTBEAT_SECONDS)
                receiver.excuse_congestion()


class _HeartbeatReceiver:
    """Keeps one node from being counted as silent while its heartbeats arrive."""

    def __init__(self, term: Term, node_name: str) -> None:
        self._term = term
        self._node_name = node_name
        self._process_id = ""
        self._excused_until = 0.0

    async def receive_heartbeats(self, heartbeats: AsyncIterator[NodeHeartbeat]) -> None:
        estimator = GapEstimator()
        async for heartbeat in heartbeats:
            now = get_uptime()
            gap_seconds = estimator.estimate_gap(heartbeat.sent_at, now)
            self._process_id = heartbeat.process_id
            self._excused_until = now + gap_seconds - SILENT_AFTER_SECONDS + HEARTBEAT_SECONDS
            self._record_heartbeat()
            await asyncio.sleep(MIN_READ_INTERVAL)

    def excuse_congestion(self) -> None:
        """Count the node as heard while a deep queue can still explain its silence."""
        if get_uptime() < self._excused_until:
            self._record_heartbeat()

    def _record_heartbeat(self) -> None:
        term = self._term
        node = term.core.roster.nodes.get(self._node_name)
        if node and node.connected and node.record.process_id == self._process_id:
            was_online = node.online
            term.core.membership.hear(node, term.clock())
            if not was_online:
                term.wake()
