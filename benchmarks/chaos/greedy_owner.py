"""A device that floods the broker with jobs that return large results, and never reads one."""

import itertools
import threading
from collections import Counter
from contextlib import suppress

import grpc

from edgebroker.transport import call_metadata, open_channel
from edgebroker.v1.jobs_pb2 import JobSpec, RunJobsRequest, SubmitJobRequest, SubmitJobsRequest
from edgebroker.v1.jobs_pb2_grpc import JobsStub

NAME = "greedy"
TASK_TOPOLOGY = """
[tasks.megabyte]
command = ["head", "-c", "1000000", "/dev/zero"]
"""
SPEC = JobSpec(task="megabyte", cores=0.125, tolerance="TOLERANT")
# Less than the default, because three copies of the store are held in memory.
QUOTA_BYTES = "32MiB"
BATCH_JOBS = 100
BATCH_INTERVAL = 0.25
UNREAD_STREAMS = 8
# An operator purges its results this often, so that it keeps running jobs.
PURGE_INTERVAL = 10.0


class GreedyOwner:
    def __init__(self, fleet):
        self.counts = Counter()
        self._admin = fleet.client
        credential = fleet.client.create_credential(NAME, "device", site="lab", quota_bytes=QUOTA_BYTES)
        self._metadata = call_metadata(credential)
        self._channels = [open_channel(credential, address) for address in fleet.addresses]
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=run, daemon=True) for run in (self._flood, self._purge)]
        for thread in self._threads:
            thread.start()

    def _flood(self):
        request = SubmitJobsRequest(jobs=[SubmitJobRequest(spec=SPEC)] * BATCH_JOBS)
        streams = []
        for channel in itertools.cycle(self._channels):
            if self._stopping.wait(BATCH_INTERVAL):
                return
            stub = JobsStub(channel)
            with suppress(grpc.RpcError):
                response = stub.SubmitJobs(request, metadata=self._metadata, timeout=3)
                job_ids = [*filter(None, response.ids)]
                self.counts.update(accepted=len(job_ids), rejected=len(response.refusals))
                if job_ids:
                    streams.append(
                        stub.RunJobs(iter([RunJobsRequest(await_ids=job_ids)]), metadata=self._metadata)
                    )
                if len(streams) > UNREAD_STREAMS:
                    streams.pop(0).cancel()

    def _purge(self):
        while not self._stopping.wait(PURGE_INTERVAL):
            self.counts.update(purged=self._admin.purge(owner=NAME).job_count)

    def stop(self):
        """Stop flooding, and cancel the jobs that have not ended."""
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        for channel in self._channels:
            channel.close()
        for job in self.list_unfinished_jobs():
            self._admin.cancel(job.id)

    def list_unfinished_jobs(self):
        return [job for job in self._admin.jobs("queued", "running") if job.owner == NAME]
