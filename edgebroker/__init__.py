"""Client SDK for edgebroker. docs/sdk.md is its manual."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgebroker.credential import Credential as Credential
    from edgebroker.errors import EdgebrokerError as EdgebrokerError
    from edgebroker.sdk.aio import AsyncClient as AsyncClient
    from edgebroker.sdk.aio import AsyncHandle as AsyncHandle
    from edgebroker.sdk.client import Client as Client
    from edgebroker.sdk.handle import Handle as Handle
    from edgebroker.sdk.job import Job as Job
    from edgebroker.sdk.job import LogChunk as LogChunk
    from edgebroker.sdk.job import Result as Result
    from edgebroker.sdk.reservation import Reservation as Reservation
else:
    # Loaded on first use, so that the simulator and the job launcher never load gRPC.
    _HOMES = {
        "AsyncClient": "sdk.aio",
        "AsyncHandle": "sdk.aio",
        "Client": "sdk.client",
        "Credential": "credential",
        "EdgebrokerError": "errors",
        "Handle": "sdk.handle",
        "Job": "sdk.job",
        "LogChunk": "sdk.job",
        "Reservation": "sdk.reservation",
        "Result": "sdk.job",
    }
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"edgebroker.{_HOMES[name]}"), name)
