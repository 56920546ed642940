"""The one gate that every call passes: its token, its role and its limits, before its body is read."""

import asyncio
import logging
import traceback
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from types import AsyncGeneratorType
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message

from broker.calls import Call, Calls
from broker.rpc.status import Context, abort
from broker.term import Term
from edgebroker.errors import EdgebrokerError, InvalidInput, PermissionDenied, Unauthenticated, Unavailable
from edgebroker.v1.fleet_pb2 import ADMIN, DEVICE, MONITOR, NODE, TRAINER, Credential, Role

log = logging.getLogger(__name__)

_EVERYONE = (ADMIN, DEVICE, NODE, TRAINER, MONITOR)
LIVENESS_SERVICE = "edgebroker.v1.Liveness"
# A service that is not listed is open to nobody.
ROLES_BY_SERVICE = {
    "edgebroker.v1.Jobs": (ADMIN, DEVICE),
    "edgebroker.v1.Fleet": (ADMIN,),
    "edgebroker.v1.Nodes": (ADMIN, NODE),
    "edgebroker.v1.History": (ADMIN, TRAINER),
    "edgebroker.v1.Models": (ADMIN,),
    "edgebroker.v1.Backups": (ADMIN,),
    LIVENESS_SERVICE: _EVERYONE,
    "grpc.health.v1.Health": _EVERYONE,
    "grpc.reflection.v1alpha.ServerReflection": _EVERYONE,
}
ROLES_BY_METHOD = dict.fromkeys(("PushModel", "ListModels", "GetModel"), (ADMIN, TRAINER))
# A refusal is slow so that a client that hammers the broker uses little of it.
REFUSAL_SECONDS = 0.25

_CURRENT: ContextVar[tuple[Term, Call]] = ContextVar("current")


def current() -> tuple[Term, Call]:
    return _CURRENT.get()


@dataclass(frozen=True, slots=True)
class _Route:
    name: str
    roles: tuple[Role, ...]
    behaviour: Callable[[Any, Context], Any]
    parse: Callable[[bytes], Message]
    request_streaming: bool
    response_streaming: bool
    service: str

    def get_calls(self, term: Term) -> Calls:
        return term.liveness_calls if self.service == LIVENESS_SERVICE else term.calls


class _Handler:
    """gRPC's RpcMethodHandler, for one call."""

    def __init__(self, route: _Route, serve: Callable[[Any, Context], Any]) -> None:
        self.request_streaming = route.request_streaming
        self.response_streaming = route.response_streaming
        self.request_deserializer = route.parse if route.request_streaming else None
        self.unary_unary = self.unary_stream = self.stream_stream = serve

    @staticmethod
    def response_serializer(answer: Message | bytes) -> bytes:
        """An answer may be any message with the right bytes, or those bytes as they are stored."""
        return answer if isinstance(answer, bytes) else answer.SerializeToString()


class Gate(grpc.GenericRpcHandler):
    """Services are added to it as to a server.

    It is the server's only handler: for each call, gRPC spends time on every method that it knows by name.
    """

    def __init__(self, current_term: Callable[[], Term], on_attach_call: Callable[[str], None]) -> None:
        self._on_attach_call = on_attach_call
        self._current_term = current_term
        self._routes: dict[str, _Route] = {}

    def add_generic_rpc_handlers(self, _handlers: object) -> None:
        """Generated code passes the same handlers to the next method too."""

    def add_registered_method_handlers(self, service: str, handlers: Mapping[str, Any]) -> None:
        for method, handler in handlers.items():
            self._routes[f"/{service}/{method}"] = _Route(
                method,
                ROLES_BY_METHOD.get(method) or ROLES_BY_SERVICE.get(service, ()),
                handler.unary_unary or handler.unary_stream or handler.stream_stream,
                handler.request_deserializer,
                handler.request_streaming,
                handler.response_streaming,
                service,
            )

    def service(self, details: grpc.HandlerCallDetails) -> Any:
        route = self._routes.get(details.method)
        if route is None:
            return None
        try:
            term, caller = self._admit(route, details)
        except EdgebrokerError as error:
            return _refusing(error)
        return self._serving(route, term, caller)

    def _admit(self, route: _Route, details: grpc.HandlerCallDetails) -> tuple[Term, Credential]:
        scheme, _, token = str(dict(details.invocation_metadata).get("authorization", "")).partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated("the call has no token; send `authorization: Bearer TOKEN`", "NO_TOKEN")
        if route.name == "Attach":
            self._on_attach_call(token.strip())
        term = self._current_term()
        now = term.clock()
        caller = term.core.credentials.authenticate(token.strip(), now)
        if caller.role not in route.roles:
            allowed = " or ".join(Role.Name(role).lower() for role in route.roles)
            raise PermissionDenied(
                f"{caller.name!r} has the role {Role.Name(caller.role).lower()}, "
                f"and {route.name} needs {allowed}; use such a credential",
                "WRONG_ROLE",
            )
        route.get_calls(term).admit(caller, now)
        return term, caller

    def _serving(self, route: _Route, term: Term, caller: Credential) -> Any:
        async def serve(request: Any, context: Context) -> Any:
            calls = route.get_calls(term)
            call = calls.open(caller)
            try:
                # The term may have ended while the request's body was on its way.
                if term is not self._current_term():
                    raise Unavailable("the broker has reloaded; try again", "NOT_LEADER")
                calls.check(call, term.clock())
                _CURRENT.set((term, call))
                if not route.request_streaming:
                    request = route.parse(request)
                answer = route.behaviour(request, context)
                if not isinstance(answer, AsyncGeneratorType):
                    return await answer
                async for message in answer:
                    await context.write(message)
                return None
            except asyncio.CancelledError as cancellation:
                # gRPC keeps the traceback in a reference cycle, and its frames may hold megabytes of output.
                traceback.clear_frames(cancellation.__traceback__)
                if call.interruption is None:
                    raise
                error = call.interruption
            except grpc.aio.InternalError:
                # A write failed because the caller left, as in `abort`.
                raise asyncio.CancelledError from None
            except grpc.aio.BaseError:
                raise
            except Exception as failure:
                error = _as_error(failure)
            finally:
                calls.close(call)
            return await abort(context, error)

        return _Handler(route, serve)


def _as_error(failure: BaseException) -> EdgebrokerError:
    while isinstance(failure, ExceptionGroup):
        failure = failure.exceptions[0]
    if isinstance(failure, EdgebrokerError):
        return failure
    if isinstance(failure, DecodeError):
        return InvalidInput(
            "the request is not a valid message; build it from the .proto files", "BAD_MESSAGE"
        )
    if isinstance(failure, grpc.aio.BaseError):
        return Unavailable("the stream was closed")
    log.error("a call failed", exc_info=failure)
    return EdgebrokerError("the broker failed on this call; see its log")


def _refusing(error: EdgebrokerError) -> Any:
    async def refuse(_requests: object, context: Context) -> None:
        if not isinstance(error, Unavailable):
            await asyncio.sleep(REFUSAL_SECONDS)
        await abort(context, error)

    # As a stream, so that the request's body is never read.
    return grpc.stream_stream_rpc_method_handler(refuse)
