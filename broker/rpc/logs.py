"""ReadLogs: from the node while an attempt runs, and from the store once it has ended."""

import asyncio
import contextlib
from collections.abc import Iterator

from broker.core.job_records import make_attempt_key
from broker.core.lifecycle import has_ended
from broker.rpc.reading import read_job
from broker.rpc.status import Context
from broker.store.base import Key, Table
from broker.term import Term
from broker.watchers import Watcher
from edgebroker.errors import EdgebrokerError, NotFound, WrongState
from edgebroker.limits import MIB
from edgebroker.v1.fleet_pb2 import Credential
from edgebroker.v1.jobs_pb2 import RUNNING, Job, LogChunk, Output, ReadLogsRequest
from edgebroker.v1.nodes_pb2 import OutputReply, OutputRequest

NODE_WAIT_SECONDS = 2.0
# After an empty answer the attempt has probably ended, and its result is on the way.
PAUSE_SECONDS = 0.25
# Keeps a chunk under the 4 MiB that a gRPC client accepts by default.
CHUNK_BYTES = MIB


def chunks_of(output: Output, stdout_offset: int, stderr_offset: int) -> Iterator[Output]:
    stdout, stderr = output.stdout[stdout_offset:], output.stderr[stderr_offset:]
    for start in range(0, max(len(stdout), len(stderr)), CHUNK_BYTES):
        yield Output(stdout=stdout[start : start + CHUNK_BYTES], stderr=stderr[start : start + CHUNK_BYTES])
    last = Output(
        value=output.value, stdout_truncated=output.stdout_truncated, stderr_truncated=output.stderr_truncated
    )
    if last.ListFields():
        yield last


def _locate_output(job: Job, attempt: int) -> tuple[Table, Key, int]:
    """Return the table, key and size of an attempt's output. Raise NotFound if it is no longer listed."""
    if attempt == job.attempts:
        return Table.OUTPUTS, job.id, job.output_bytes
    for earlier in job.earlier_attempts:
        if earlier.number == attempt:
            return Table.ATTEMPT_OUTPUTS, make_attempt_key(job.id, attempt), earlier.output_bytes
    raise NotFound(
        f"attempt {attempt} of job {job.id} is no longer stored; `edgebroker job {job.id}` lists the others",
        "UNKNOWN_ATTEMPT",
    )


class LogReader:
    def __init__(self, term: Term, caller: Credential, request: ReadLogsRequest, context: Context) -> None:
        self._term = term
        self._caller = caller
        self._context = context
        # Its attempt and offsets move on as output is sent.
        self._position = request

    async def run(self, watcher: Watcher) -> Job:
        """Send the output, and return the job as it was last read."""
        term, position = self._term, self._position
        term.watchers.add(watcher, [position.id])
        sent_from_store = 0
        while True:
            watcher.wake.clear()
            job = await read_job(term.store, self._caller, position.id)
            attempt = position.only_attempt or job.attempts
            if attempt > job.attempts:
                raise NotFound(
                    f"job {job.id} has no attempt {attempt}; it has made {job.attempts}", "UNKNOWN_ATTEMPT"
                )
            if attempt != position.attempt:
                position.attempt, position.stdout_offset, position.stderr_offset = attempt, 0, 0
            is_running = job.state == RUNNING and attempt == job.attempts
            if is_running and not job.spec.HasField("reservation"):
                await self._relay(job, watcher)
            elif sent_from_store != attempt:
                if not await self._send_stored_output(job, attempt):
                    continue
                sent_from_store = attempt
            is_complete = has_ended(job) or (position.only_attempt and not is_running)
            if is_complete or not (position.follow or watcher.wake.is_set()):
                return job
            await watcher.wake.wait()

    async def _send_stored_output(self, job: Job, attempt: int) -> bool:
        """Return False if the output was deleted after `job` was read."""
        if job.output_evicted:
            raise WrongState(
                f"the output of job {job.id} was delivered, and later evicted to free storage; "
                "submit with --keep to protect a result",
                "RESULT_EVICTED",
            )
        table, key, size = _locate_output(job, attempt)
        if not size:
            return True
        async with self._term.calls.reserve_response_bytes(self._caller, size):
            (data,) = await self._term.store.get(table, [key])
            if data is None and job == await read_job(self._term.store, self._caller, job.id):
                raise EdgebrokerError(f"the store has lost the output of job {job.id}; restore a backup")
            position = self._position
            for chunk in chunks_of(
                Output.FromString(data or b""), position.stdout_offset, position.stderr_offset
            ):
                await self._send(chunk)
        return data is not None

    async def _relay(self, job: Job, watcher: Watcher) -> None:
        """Until the job changes or, if not following, there is nothing more."""
        while not watcher.wake.is_set():
            reply = await self._ask_node(job)
            if reply is not None and (reply.stdout or reply.stderr):
                await self._send(Output(stdout=reply.stdout, stderr=reply.stderr))
            elif self._position.follow:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(PAUSE_SECONDS):
                        await watcher.wake.wait()
            elif reply is None:
                raise WrongState(
                    f"job {job.id} is on {job.host}, which is not answering; try later, or use --follow",
                    "NODE_OFFLINE",
                )
            else:
                return

    async def _ask_node(self, job: Job) -> OutputReply | None:
        term, node_name = self._term, job.host.partition("/")[0]
        attached = term.links.get(node_name)

        def is_node_online() -> bool:
            return term.links.get(node_name) is attached and term.core.roster.nodes[node_name].online

        position = self._position
        request = OutputRequest(
            job_id=job.id,
            attempt=job.attempts,
            stdout_offset=position.stdout_offset,
            stderr_offset=position.stderr_offset,
            wait_seconds=NODE_WAIT_SECONDS if position.follow else 0,
        )
        return await attached[0].ask_for_output(request, is_node_online) if attached else None

    async def _send(self, output: Output) -> None:
        await self._context.write(LogChunk(attempt=self._position.attempt, output=output))
        self._position.stdout_offset += len(output.stdout)
        self._position.stderr_offset += len(output.stderr)
