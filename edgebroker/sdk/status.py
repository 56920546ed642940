"""Turns what gRPC reports into edgebroker's errors, for blocking and asyncio callers alike."""

import grpc

from edgebroker.errors import EdgebrokerError, Overloaded, Unavailable
from edgebroker.transport import STATUS_CODES
from edgebroker.v1.jobs_pb2 import Refusal

# The reason of an Unavailable that came from the network, and not from a broker.
UNREACHABLE = "UNREACHABLE"
UNKNOWN_HOST = "the host name is unknown; check its spelling"

_ERRORS = {code.value[0]: kind for kind, code in STATUS_CODES.items()}
_BROKEN_CALL = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.DEADLINE_EXCEEDED)
_BROKEN_STREAM = ("stream removed", "rst_stream")
_WRONG_CA = "its certificate is not from this credential's CA; use a credential made by that cluster"
_CAUSES = {
    "connection refused": "connection refused; check that the broker is running, and its port",
    "certificate_verify_failed": _WRONG_CA,
    "verification check failed": _WRONG_CA,
    "wrong_version_number": "what answers there is not a broker; check the port",
    "resolv": UNKNOWN_HOST,
    "dns": UNKNOWN_HOST,
    "no route": "no route to the host; check the network",
    "unreachable": "no route to the host; check the network",
    "timed out": "no answer; check the address and any firewall",
    "timeout": "no answer; check the address and any firewall",
    "deadline": "no answer in time",
    "handshake": "the TLS handshake failed; check that a broker listens on that port",
}


def error_from_rpc(failure: grpc.RpcError) -> EdgebrokerError:
    """The error that a failed call stands for. A broken connection of any kind is Unavailable."""
    from google.rpc import error_details_pb2
    from grpc_status import rpc_status

    code, message = failure.code(), failure.details() or ""
    info, retry = error_details_pb2.ErrorInfo(), error_details_pb2.RetryInfo()
    status = rpc_status.from_call(failure)  # type: ignore[arg-type, unused-ignore]
    for detail in status.details if status else ():
        detail.Unpack(info if detail.Is(info.DESCRIPTOR) else retry)
    text = message.lower()
    if not info.reason and (code in _BROKEN_CALL or any(sign in text for sign in _BROKEN_STREAM)):
        cause = next((cause for sign, cause in _CAUSES.items() if sign in text), "the connection was lost")
        return Unavailable(cause, UNREACHABLE)
    return error_from_refusal(
        Refusal(
            code=code.value[0],
            reason=info.reason,
            message=message or code.name,
            retry_after_seconds=retry.retry_delay.ToNanoseconds() / 1e9,
        )
    )


def error_from_refusal(refusal: Refusal) -> EdgebrokerError:
    kind = _ERRORS.get(refusal.code, EdgebrokerError)
    if kind is Overloaded and refusal.retry_after_seconds:
        return Overloaded(refusal.message, refusal.reason, refusal.retry_after_seconds)
    return kind(refusal.message, refusal.reason)
