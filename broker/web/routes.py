"""What each path answers, and to whom."""

import asyncio
import hmac
import json
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from http import HTTPStatus
from pathlib import Path

from broker.core.credentials import hash_token
from broker.rpc.access import REFUSAL_SECONDS
from broker.term import Term
from broker.web import fleet_views, job_views
from broker.web.http import Request, Response
from broker.web.query import Query
from broker.web.series import Series
from edgebroker import errors
from edgebroker.v1.fleet_pb2 import ADMIN, MONITOR, Credential, Role

log = logging.getLogger(__name__)

PAGE = Path(__file__).with_name("page")
CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
STATUSES: Mapping[type, HTTPStatus] = {
    errors.InvalidInput: HTTPStatus.BAD_REQUEST,
    errors.Unauthenticated: HTTPStatus.UNAUTHORIZED,
    errors.PermissionDenied: HTTPStatus.FORBIDDEN,
    errors.NotFound: HTTPStatus.NOT_FOUND,
    errors.WrongState: HTTPStatus.CONFLICT,
    errors.Unavailable: HTTPStatus.SERVICE_UNAVAILABLE,
    errors.EdgebrokerError: HTTPStatus.INTERNAL_SERVER_ERROR,
}
# It sees what an admin sees. The broker's gRPC port does not know its token.
LINK_HOLDER = Credential(name="the dashboard's link", role=ADMIN)

View = Callable[[Term, Credential, Query], Awaitable[object]]


class Routes:
    def __init__(self, current_term: Callable[[], Term], series: Series, link_token: str | None) -> None:
        self._current_term = current_term
        self._link_hash = hash_token(link_token) if link_token else b""
        self._files = {f"/{path.name}": path for path in PAGE.iterdir() if path.suffix in CONTENT_TYPES}
        self._files["/"] = PAGE / "index.html"
        self._views: Mapping[str, View] = {
            "/api/fleet": fleet_views.fleet,
            "/api/nodes": fleet_views.nodes,
            "/api/series": series.view,
            "/api/jobs": job_views.jobs,
            "/api/job": job_views.job,
            "/api/output": job_views.output,
        }

    async def answer(self, request: Request) -> Response:
        try:
            return await self._route(request)
        except errors.EdgebrokerError as error:
            if isinstance(error, errors.Unauthenticated | errors.PermissionDenied):
                await asyncio.sleep(REFUSAL_SECONDS)
            return _failure(error)
        except Exception:
            log.exception("a web request failed")
            return _failure(errors.EdgebrokerError("the broker failed on this request; see its log"))

    async def _route(self, request: Request) -> Response:
        if file := self._files.get(request.path):
            return Response(file.read_bytes(), f"{CONTENT_TYPES[file.suffix]}; charset=utf-8")
        if view := self._views.get(request.path):
            data = await view(*self._admit(request, [ADMIN]), Query(request.query))
            # The credential may have ended while the view was waiting.
            self._admit(request, [ADMIN])
            return _json(data)
        match request.path:
            case "/healthz":
                return Response(b"ok\n")
            case "/readyz":
                try:
                    self._current_term()
                except errors.Unavailable:
                    return Response(b"not leading\n", status=HTTPStatus.SERVICE_UNAVAILABLE)
                return Response(b"ok\n")
            case "/metrics":
                return await self._metrics(request)
        raise errors.NotFound("there is no such page; the dashboard is at /")

    async def _metrics(self, request: Request) -> Response:
        try:
            term, _caller = self._admit(request, [ADMIN, MONITOR])
        except errors.Unavailable:
            # A standby cannot check a token, so it says no more than /readyz does.
            term = None
        # Only a broker that is scraped pays for this library's memory.
        from broker.web import metrics

        return Response(await metrics.expose(term), metrics.CONTENT_TYPE)

    def _admit(self, request: Request, roles: Collection[Role]) -> tuple[Term, Credential]:
        scheme, _, token = request.authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise errors.Unauthenticated("there is no token; send `Authorization: Bearer TOKEN`", "NO_TOKEN")
        try:
            term = self._current_term()
        except errors.Unavailable as error:
            # Its own message may name the store, and this caller is not known yet.
            raise errors.Unavailable(
                "this broker is a standby, is starting, or cannot reach its store", error.reason
            ) from None
        if hmac.compare_digest(hash_token(token.strip()), self._link_hash):
            return term, LINK_HOLDER
        caller = term.core.credentials.authenticate(token.strip(), term.clock())
        if caller.role not in roles:
            allowed = " or ".join(map(Role.Name, roles)).lower()
            raise errors.PermissionDenied(
                f"{caller.name!r} has the role {Role.Name(caller.role).lower()}, and this needs {allowed}",
                "WRONG_ROLE",
            )
        return term, caller


def _json(data: object, status: int = HTTPStatus.OK) -> Response:
    headers = {"www-authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else {}
    return Response(json.dumps(data, separators=(",", ":")).encode(), "application/json", status, headers)


def _failure(error: errors.EdgebrokerError) -> Response:
    status = next(STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES)
    return _json({"error": str(error), "reason": error.reason}, status)
