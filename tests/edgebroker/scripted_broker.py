"""A real gRPC server with TLS that fails on cue, for faults that a broker cannot be made to show on time."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.rpc import code_pb2, error_details_pb2, status_pb2
from grpc_status import rpc_status

from edgebroker import Credential
from edgebroker.transport import MESSAGE_OPTIONS
from edgebroker.v1 import jobs_pb2, jobs_pb2_grpc


def abort(context, code, reason, retry_after=None):
    status = status_pb2.Status(code=code, message=reason.lower())
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=reason))
    if retry_after:
        status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"nanos": int(retry_after * 1e9)}))
    context.abort_with_status(rpc_status.to_status(status))


class ScriptedBroker(jobs_pb2_grpc.JobsServicer):
    """Each job succeeds at once, and returns its payload."""

    def __init__(self, identity):
        self.ids = {}
        self.payloads = {}
        self.batches = []
        self.streams = 0
        self.standby = False
        # Each is taken once: "answer" breaks the stream before an acknowledgement, "results" after one,
        # and "receipts" before received_ids are recorded.
        self.breaks = []
        self.refuse = lambda job: None
        self.answering = threading.Event()
        self.answering.set()
        self.log_requests = []
        self.requests = []
        self.received_ids = []
        self.evicted_ids = set()
        self._next_id = itertools.count(1)
        self._server = grpc.server(ThreadPoolExecutor(8), options=MESSAGE_OPTIONS)
        jobs_pb2_grpc.add_JobsServicer_to_server(self, self._server)
        tls = grpc.ssl_server_credentials([(identity.key.encode(), identity.certificate.encode())])
        self.address = f"127.0.0.1:{self._server.add_secure_port('127.0.0.1:0', tls)}"
        self.credential = Credential((self.address,), identity.ca, "token")
        self._server.start()

    def stop(self):
        self.answering.set()
        self._server.stop(0).wait()

    def _break_at(self, point, context):
        if self.breaks[:1] == [point]:
            del self.breaks[0]
            context.abort(grpc.StatusCode.UNAVAILABLE, "cut")

    def _store(self, jobs):
        answer = jobs_pb2.SubmitJobsResponse()
        for position, job in enumerate(jobs):
            if refusal := self.refuse(job):
                answer.refusals[position].CopyFrom(refusal)
            elif job.request_id not in self.ids:
                self.ids[job.request_id] = job_id = next(self._next_id)
                self.payloads[job_id] = job.payload
            answer.ids.append(0 if refusal else self.ids[job.request_id])
        return answer

    def RunJobs(self, requests, context):
        self.streams += 1
        if self.standby:
            abort(context, code_pb2.UNAVAILABLE, "STANDBY")
        for request in requests:
            self.requests.append(request)
            self._break_at("receipts" if request.received_ids else None, context)
            self.received_ids += request.received_ids
            wanted = list(request.await_ids)
            if request.submit:
                self.batches.append((len(request.submit), request.ByteSize()))
                self.answering.wait()
                answer = self._store(request.submit)
                self._break_at("answer", context)
                yield jobs_pb2.RunJobsResponse(submitted=answer)
                self._break_at("results", context)
                wanted += filter(None, answer.ids)
            if not wanted:
                continue
            known = [job_id for job_id in wanted if job_id in self.payloads]
            yield jobs_pb2.RunJobsResponse(
                ended=[
                    {"id": job_id, "state": "SUCCEEDED", "output_evicted": job_id in self.evicted_ids}
                    for job_id in known
                ],
                outputs={
                    job_id: {"value": self.payloads[job_id]} for job_id in known if self.payloads[job_id]
                },
                unknown_ids=[job_id for job_id in wanted if job_id not in self.payloads],
            )

    def GetJob(self, request, context):
        if self.standby:
            abort(context, code_pb2.UNAVAILABLE, "STANDBY")
        if self.breaks[:1] == ["overload"]:
            del self.breaks[0]
            abort(context, code_pb2.RESOURCE_EXHAUSTED, "OVER_RATE", retry_after=0.02)
        return jobs_pb2.Job(id=request.id, state="RUNNING")

    def ReadLogs(self, request, context):
        self.log_requests.append((request.attempt, request.stdout_offset, request.stderr_offset))
        if len(self.log_requests) == 1:
            yield jobs_pb2.LogChunk(attempt=1, output={"stdout": b"first try"})
            yield jobs_pb2.LogChunk(attempt=2, output={"stdout": b"abc", "stderr": b"e"})
            context.abort(grpc.StatusCode.UNAVAILABLE, "cut")
        yield jobs_pb2.LogChunk(attempt=2, output={"stdout": b"abcdef"[request.stdout_offset :]})
