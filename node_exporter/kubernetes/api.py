"""Calls the API server through the official client.

Objects stay plain JSON, which spares a model class for every field of every pod in the cluster.
"""

import asyncio
import json
import os
import random
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any

import aiohttp
from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration

from edgebroker.clock import get_uptime
from edgebroker.errors import InvalidInput
from node_exporter.kubernetes.slots import SharedSlots

Object = dict[str, Any]
Query = Mapping[str, str | int]

CALL_SECONDS = 30.0
MAX_CALLS = 16
MAX_LOG_STREAMS = 500
PAGE_ITEMS = 500
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.2, 5.0
RETRYABLE_STATUSES = 0, HTTPStatus.UNAUTHORIZED, HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS


class ApiError(Exception):
    """The status is 0 if no answer came."""

    def __init__(self, status: int, message: str, reason: str = "") -> None:
        super().__init__(" ".join(message.split())[:500])
        self.status = status
        self.reason = reason

    @property
    def already_exists(self) -> bool:
        return self.reason == "AlreadyExists"

    @property
    def may_pass(self) -> bool:
        # Quota admission answers 409 Conflict when concurrent requests update one ResourceQuota.
        is_conflict = self.status == HTTPStatus.CONFLICT and not self.already_exists
        return is_conflict or self.status in RETRYABLE_STATUSES or self.status >= 500


async def _load_login(configuration: Configuration) -> None:
    if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
        config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
    else:
        await config.load_kube_config(  # type: ignore[no-untyped-call]
            os.environ.get("KUBECONFIG") or None, client_configuration=configuration, persist_config=False
        )


async def _refusal(response: aiohttp.ClientResponse) -> ApiError:
    text = (await response.content.read(1 << 16)).decode(errors="replace")
    try:
        status = json.loads(text)
        return ApiError(response.status, str(status["message"]), str(status.get("reason", "")))
    except (ValueError, KeyError, TypeError):
        return ApiError(response.status, text or response.reason or "")


class Api:
    def __init__(self, client: ApiClient, namespace: str) -> None:
        self._client = client
        self._calls = asyncio.Semaphore(MAX_CALLS)
        self.log_streams = SharedSlots(MAX_LOG_STREAMS)
        self.server: str = client.configuration.host
        self.jobs = f"/apis/batch/v1/namespaces/{namespace}/jobs"
        self.pods = f"/api/v1/namespaces/{namespace}/pods"
        self.secrets = f"/api/v1/namespaces/{namespace}/secrets"
        self.events = f"/api/v1/namespaces/{namespace}/events"
        self._clock_offset = time.time() - get_uptime()

    def get_cluster_time(self) -> float:
        """Return the API server's Unix time, to about a second. This machine's clock may differ."""
        return get_uptime() + self._clock_offset

    @asynccontextmanager
    async def open(
        self, method: str, path: str, query: Query, body: Object | None = None, seconds: float = CALL_SECONDS
    ) -> AsyncIterator[aiohttp.StreamReader]:
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        try:
            request = await self._client.param_serialize(
                method, path, None, [*query.items()], headers, body, auth_settings=["BearerToken"]
            )
            timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=10)
            async with (await self._client.call_api(*request, _request_timeout=timeout)).response as response:
                with suppress(KeyError, ValueError):
                    server_time = parsedate_to_datetime(response.headers["Date"]).timestamp()
                    self._clock_offset = server_time - get_uptime()
                if response.status == HTTPStatus.UNAUTHORIZED:
                    # A token from a login plugin lasts minutes, and the client does not renew it.
                    await _load_login(self._client.configuration)
                if not response.ok:
                    raise await _refusal(response)
                yield response.content
        except (aiohttp.ClientError, OSError, ValueError, config.ConfigException) as error:
            raise ApiError(0, str(error) or "it does not answer") from None

    async def call(self, method: str, path: str, body: Object | None = None, **query: str | int) -> Object:
        async with self._calls, self.open(method, path, query, body) as content:
            answer: Object = json.loads(await content.read())
        return answer

    async def insist(self, method: str, path: str, body: Object | None = None, **query: str | int) -> Object:
        """Retry until the error is not transient. The call must be safe to repeat."""
        pause = FIRST_PAUSE_SECONDS
        while True:
            try:
                return await self.call(method, path, body, **query)
            except ApiError as error:
                if not error.may_pass:
                    raise
            # With jitter, or calls that conflicted would conflict again.
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    async def delete(self, path: str, **query: str | int) -> None:
        try:
            await self.insist("DELETE", path, None, propagationPolicy="Background", **query)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    async def pages(self, path: str, query: Query) -> AsyncIterator[Object]:
        token = ""
        while True:
            yield (
                page := await self.call("GET", path, None, **query, limit=PAGE_ITEMS, **{"continue": token})
            )
            if not (token := page["metadata"].get("continue", "")):
                return


@asynccontextmanager
async def connect(namespace: str) -> AsyncIterator[Api]:
    """As the pod's service account, or else as kubectl would."""
    configuration = Configuration(connection_pool_maxsize=MAX_LOG_STREAMS + 2 * MAX_CALLS)
    try:
        await _load_login(configuration)
        # The default since Python 3.13 rejects the CAs of older clusters, which lack key identifiers.
        # The chain and the host name are still verified, as kubectl verifies them.
        configuration.disable_strict_ssl_verification = True
        client = ApiClient(configuration)
    except Exception as error:
        # The loader fails in many ways on a malformed file, and its messages may quote a key.
        cause = error if isinstance(error, config.ConfigException) else "its file is malformed"
        raise InvalidInput(
            f"cannot log in to Kubernetes ({cause}); set KUBECONFIG to a file that kubectl accepts"
        ) from None
    async with client:
        yield Api(client, namespace)
