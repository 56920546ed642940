"""Errors as gRPC statuses."""

import asyncio
from typing import Any, NoReturn, TypeAlias

import grpc
from google.protobuf.any import pack
from google.protobuf.duration import from_nanoseconds
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from edgebroker.errors import EdgebrokerError, Overloaded
from edgebroker.transport import ERROR_DOMAIN, STATUS_CODES
from edgebroker.v1.jobs_pb2 import Refusal

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
# The message travels in a header, twice.
MAX_MESSAGE_CHARS = 600


def refusal(error: EdgebrokerError) -> Refusal:
    code = next(STATUS_CODES[kind] for kind in type(error).__mro__ if kind in STATUS_CODES)
    return Refusal(
        code=code.value[0],
        reason=error.reason or code.name,
        message=str(error)[:MAX_MESSAGE_CHARS],
        retry_after_seconds=error.retry_after if isinstance(error, Overloaded) else 0,
    )


async def abort(context: Context, error: EdgebrokerError) -> NoReturn:
    refused = refusal(error)
    details = [pack(error_details_pb2.ErrorInfo(reason=refused.reason, domain=ERROR_DOMAIN))]
    if refused.retry_after_seconds:
        delay = from_nanoseconds(round(refused.retry_after_seconds * 1e9))
        details.append(pack(error_details_pb2.RetryInfo(retry_delay=delay)))
    status = rpc_status.to_status(
        status_pb2.Status(code=refused.code, message=refused.message, details=details)
    )
    try:
        await context.abort(status.code, status.details, status.trailing_metadata)
    except grpc.aio.InternalError:
        # The caller left before the status was sent. gRPC would log any other exception with a traceback.
        raise asyncio.CancelledError from None
