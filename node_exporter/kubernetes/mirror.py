"""Keeps what the node needs of a list of Kubernetes objects current, by watching it."""

import asyncio
import json
import logging
from collections.abc import Callable
from http import HTTPStatus
from typing import Generic, TypeVar

from node_exporter.kubernetes.api import (
    FIRST_PAUSE_SECONDS,
    LONGEST_PAUSE_SECONDS,
    Api,
    ApiError,
    Object,
    Query,
)

log = logging.getLogger(__name__)

# The server ends each watch after this long, so one that outlasts it is on a dead connection.
WATCH_SECONDS = 60

Digest = TypeVar("Digest")


class Mirror(Generic[Digest]):
    def __init__(
        self,
        api: Api,
        path: str,
        query: Query,
        digest: Callable[[Object], Digest],
        on_change: Callable[[Digest | None, Digest | None], None],
    ) -> None:
        """`on_change` gets an object's old and new digests. None stands for no object."""
        self._api, self._path, self._query = api, path, query
        self._digest, self._on_change = digest, on_change
        self._by_uid: dict[str, Digest] = {}
        self._version = ""
        # If not empty, why the mirror may be out of date.
        self.problem = ""

    async def load(self) -> None:
        found: dict[str, Digest] = {}
        async for page in self._api.pages(self._path, self._query):
            found |= {item["metadata"]["uid"]: self._digest(item) for item in page["items"]}
        for uid in self._by_uid.keys() - found.keys():
            self._set(uid, None)
        for uid, digest in found.items():
            self._set(uid, digest)
        self._version = page["metadata"]["resourceVersion"]

    async def follow(self) -> None:
        pause = FIRST_PAUSE_SECONDS
        while True:
            try:
                if not self._version:
                    await self.load()
                await self._watch()
                pause = FIRST_PAUSE_SECONDS
            except ApiError as error:
                if error.status == HTTPStatus.GONE:
                    self._version = ""
                elif not self.problem:
                    self.problem = str(error)
                    log.warning(
                        "cannot watch %s (%s); jobs go on, and the node keeps trying", self._path, error
                    )
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(pause)

    async def _watch(self) -> None:
        query = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": WATCH_SECONDS,
        }
        async with self._api.open("GET", self._path, query, seconds=WATCH_SECONDS + 10) as lines:
            self.problem = ""
            async for line in lines:
                if not line.endswith(b"\n"):
                    return
                event = json.loads(line)
                kind, item = event["type"], event["object"]
                if kind == "ERROR":
                    # Whatever the cause, the next watch starts from a fresh list.
                    raise ApiError(HTTPStatus.GONE, item.get("message", ""))
                self._version = item["metadata"]["resourceVersion"]
                if kind != "BOOKMARK":
                    # A deleted pod's last state may be the only one that has its exit code.
                    self._set(item["metadata"]["uid"], self._digest(item))
                if kind == "DELETED":
                    self._set(item["metadata"]["uid"], None)

    def _set(self, uid: str, new: Digest | None) -> None:
        old = self._by_uid.pop(uid, None)
        if new is not None:
            self._by_uid[uid] = new
        if new != old:
            self._on_change(old, new)
