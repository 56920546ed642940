"""Detects a frozen or unreachable broker, without mistaking a slow link for one.

The broker pushes heartbeats on a second connection, where no payload is queued ahead of them. The
timeout applies to the interval between their arrivals, and grows with the queueing delay of the path.
"""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import grpc

from edgebroker.clock import ClockOffset, get_uptime
from edgebroker.credential import Credential
from edgebroker.transport import call_metadata, open_channel
from edgebroker.v1.liveness_pb2 import GetHeartbeatRequest, NodeHeartbeat
from edgebroker.v1.liveness_pb2_grpc import LivenessStub

# After this long with no heartbeat, the other addresses are probed, and a different leader is followed.
PROBE_AFTER_SECONDS = 2.0
# After this long, the connection is closed even if no other broker leads.
HEARTBEAT_TIMEOUT = 7.5
MAX_HEARTBEAT_GAP = 60.0
# Seconds of measured queueing delay that are forgotten each second.
PEAK_DECAY_RATE = 0.5
CHECK_INTERVAL = 0.2
RECONNECT_INTERVAL = 1.0
# The stream stays open this long after the last call, so that frequent calls do not each open one.
IDLE_TIMEOUT = 10.0
NO_HEARTBEAT = "no answer; check the address and any firewall"

_NETWORK_ERRORS = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.UNKNOWN)


class GapEstimator:
    """Estimates the longest gap in one stream of heartbeats that congestion can explain."""

    def __init__(self) -> None:
        self._offset = ClockOffset()
        self._peak_delay = 0.0
        self._received_at = 0.0

    def estimate_gap(self, sent_at: float, received_at: float) -> float:
        """Record a heartbeat, and return the seconds that the next one may take."""
        decayed_peak = self._peak_delay - PEAK_DECAY_RATE * (received_at - self._received_at)
        self._peak_delay = delay = max(decayed_peak, self._offset.observe(sent_at, received_at))
        self._received_at = received_at
        # TCP retransmits after about two queueing delays, and the copy takes a third. A queue of several
        # seconds may still be growing, and can double meanwhile.
        return min(MAX_HEARTBEAT_GAP, max(1 + 3 * delay, 6 * (delay - 1)))


class BrokerMonitor:
    """Monitors the broker at `address` while calls to it are open. It is safe to share between threads.

    If the broker fails, the monitor closes itself and calls `on_failure` from its own thread, with the
    address of the new leader or None. With `ip_address`, it dials that instead of resolving `address`.
    """

    def __init__(
        self,
        credential: Credential,
        address: str,
        on_failure: Callable[[str | None], None],
        ip_address: str | None = None,
    ) -> None:
        self._credential = credential
        self._address = address
        self._on_failure = on_failure
        # Small calls that must not wait behind a payload may use it too.
        self.channel = open_channel(credential, ip_address or address)
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._is_running = False
        self._call_count = 0
        self._idle_seconds = 0.0
        self._silent_seconds = 0.0
        self._timeout = HEARTBEAT_TIMEOUT
        self._broker_process_id = ""
        self._stream: Any = None
        self._requests: queue.SimpleQueue[NodeHeartbeat | None] = queue.SimpleQueue()
        # On the monotonic clock.
        self.last_heartbeat_at = float("-inf")

    def begin_call(self) -> None:
        with self._lock:
            self._call_count += 1
            self._idle_seconds = 0.0
            if not self._is_running:
                self._is_running, self._silent_seconds, self._timeout = True, 0.0, HEARTBEAT_TIMEOUT
                threading.Thread(target=self._run, name="edgebroker-monitor", daemon=True).start()

    def end_call(self) -> None:
        with self._lock:
            self._call_count -= 1

    def send_heartbeat(self, process_id: str) -> None:
        """Send a node's heartbeat, unless the previous one is still queued."""
        if self._requests.empty():
            self._requests.put(NodeHeartbeat(process_id=process_id, sent_at=get_uptime()))

    def close(self) -> None:
        self._closed.set()
        self.channel.close()

    def _run(self) -> None:
        probes: dict[str, _LeaderProbe] = {}
        opened_at = float("-inf")
        try:
            while True:
                if self._stream is None and time.monotonic() - opened_at >= RECONNECT_INTERVAL:
                    opened_at = time.monotonic()
                    self._open_stream()
                checked_at = time.monotonic()
                if self._closed.wait(CHECK_INTERVAL) or self._stop_if_idle():
                    return
                # Capped, because a pause of this process is not the broker's silence.
                self._silent_seconds += min(time.monotonic() - checked_at, 3 * CHECK_INTERVAL)
                leader_address = self._find_new_leader(probes)
                if leader_address or self._silent_seconds >= self._timeout:
                    self._on_failure(leader_address)
                    self.close()
        finally:
            _close_probes(probes)

    def _stop_if_idle(self) -> bool:
        with self._lock:
            if self._call_count:
                return False
            self._idle_seconds += CHECK_INTERVAL
            if stream := self._stream:
                if self._idle_seconds >= IDLE_TIMEOUT:
                    stream.cancel()
                return False
            self._is_running = False
            return True

    def _open_stream(self) -> None:
        self._requests = queue.SimpleQueue()
        # gRPC raises ValueError if the channel was closed meanwhile.
        with suppress(ValueError):
            self._stream = LivenessStub(self.channel).ExchangeHeartbeats(
                iter(self._requests.get, None), metadata=call_metadata(self._credential)
            )
            threading.Thread(
                target=self._receive_heartbeats, name="edgebroker-heartbeats", daemon=True
            ).start()

    def _receive_heartbeats(self) -> None:
        estimator = GapEstimator()
        try:
            for heartbeat in self._stream:
                self._timeout = max(
                    HEARTBEAT_TIMEOUT, estimator.estimate_gap(heartbeat.sent_at, get_uptime())
                )
                self._broker_process_id = heartbeat.process_id
                self._silent_seconds, self.last_heartbeat_at = 0.0, time.monotonic()
        except grpc.RpcError as error:
            # A rejection, as for too many open calls, also shows that the broker is alive.
            if error.code() not in _NETWORK_ERRORS:
                self._silent_seconds = 0.0
        finally:
            self._requests.put(None)
            self._stream = None

    def _find_new_leader(self, probes: dict[str, "_LeaderProbe"]) -> str | None:
        """Return the address of a leader that is not the monitored broker under another address."""
        if self._silent_seconds < PROBE_AFTER_SECONDS:
            _close_probes(probes)
            return None
        for address in self._credential.addresses:
            if address != self._address:
                if address not in probes:
                    probes[address] = _LeaderProbe(self._credential, address)
                if probes[address].poll_process_id() not in (None, self._broker_process_id):
                    return address
        return None


class _LeaderProbe:
    """Asks one address whether its broker leads, repeatedly and without blocking."""

    def __init__(self, credential: Credential, address: str) -> None:
        self.channel = open_channel(credential, address)
        self._metadata = call_metadata(credential)
        self._send_request()

    def _send_request(self) -> None:
        self._response = LivenessStub(self.channel).GetHeartbeat.future(
            GetHeartbeatRequest(), metadata=self._metadata, timeout=HEARTBEAT_TIMEOUT
        )

    def poll_process_id(self) -> str | None:
        """Return the broker's process id if it has answered as the leader."""
        if not self._response.done():
            return None
        if self._response.exception() is None:
            return self._response.result().process_id
        self._send_request()
        return None


def _close_probes(probes: dict[str, _LeaderProbe]) -> None:
    while probes:
        probes.popitem()[1].channel.close()
