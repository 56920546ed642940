"""Calls a broker as any gRPC client would, without the SDK's retries."""

import queue
from contextlib import contextmanager

import grpc
import pytest

from edgebroker.sdk.status import error_from_rpc
from edgebroker.transport import MESSAGE_OPTIONS, TLS_NAME, channel_credentials
from edgebroker.v1.fleet_pb2_grpc import FleetStub
from edgebroker.v1.history_pb2_grpc import HistoryStub
from edgebroker.v1.jobs_pb2 import WatchJobsRequest
from edgebroker.v1.jobs_pb2_grpc import JobsStub
from edgebroker.v1.nodes_pb2_grpc import NodesStub

OPTIONS = (
    *MESSAGE_OPTIONS,
    ("grpc.ssl_target_name_override", TLS_NAME),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
)


class Wire:
    def __init__(self, credential, address=None, options=()):
        tls = channel_credentials(credential)
        if credential.token:
            tls = grpc.composite_channel_credentials(
                tls, grpc.access_token_call_credentials(credential.token)
            )
        self.channel = grpc.secure_channel(address or credential.addresses[0], tls, (*OPTIONS, *options))
        self.jobs, self.fleet = JobsStub(self.channel), FleetStub(self.channel)
        self.nodes, self.history = NodesStub(self.channel), HistoryStub(self.channel)

    def ended(self, *job_ids):
        """The jobs once they have ended."""
        responses = self.jobs.WatchJobs(WatchJobsRequest(ids=job_ids))
        latest = {job.id: job for response in responses for job in response.jobs}
        return [latest[job_id] for job_id in job_ids]


class Feed(queue.SimpleQueue):
    """The request side of a stream. None ends it."""

    def __iter__(self):
        return iter(self.get, None)


@contextmanager
def refused(code, reason=None):
    with pytest.raises(grpc.RpcError) as failure:
        yield failure
    assert failure.value.code().name == code, failure.value.details()
    assert "\n" not in failure.value.details()
    assert reason in (None, error_from_rpc(failure.value).reason)
