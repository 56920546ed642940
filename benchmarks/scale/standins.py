"""Stand-ins for nodes. Each has its own credential, TLS connection and stream, and runs nothing.

A job is held until the benchmark asks for jobs to end, and is then reported as a success.
"""

import asyncio
import multiprocessing
import time
from collections import OrderedDict
from contextlib import suppress

import grpc
import uvloop

from benchmarks.speed.measures import NOOP, TIMEOUT_SECONDS, require
from benchmarks.speed.unary import aio_channel
from edgebroker.transport import call_metadata
from edgebroker.v1.nodes_pb2 import (
    EXITED,
    AttemptId,
    AttemptResult,
    Hello,
    HostStatus,
    NodeMessage,
    NodeStatus,
)
from edgebroker.v1.nodes_pb2_grpc import NodesStub

HOST_CORES = 9
HOST_MEMORY = 16 << 30
STATUS = NodeStatus(
    hosts=[
        HostStatus(
            millicores=1000 * HOST_CORES,
            offered_millicores=1000 * HOST_CORES,
            memory_bytes=HOST_MEMORY,
            offered_memory_bytes=HOST_MEMORY,
        )
    ],
    tasks=[NOOP],
)
# A job with this name ends at once, and the time at which it arrived is kept.
PROBE = "probe"
RETRY_SECONDS = 0.5


class Host:
    def __init__(self, credential, fleet, phase):
        self._credential, self._fleet, self._phase = credential, fleet, phase
        self._store_id = ""
        self._held, self._unacknowledged = set(), {}
        self._outbox = asyncio.Queue()

    def end(self, attempt):
        result = self._unacknowledged[attempt] = AttemptResult(
            job_id=attempt[0], attempt=attempt[1], end=EXITED
        )
        self._outbox.put_nowait(NodeMessage(results=[result]))

    async def run(self):
        # Real nodes neither join nor beat in step.
        await asyncio.sleep(self._phase)
        async with aio_channel(self._credential) as channel:
            while True:
                with suppress(grpc.RpcError):
                    await self._attach(NodesStub(channel))
                await asyncio.sleep(RETRY_SECONDS + self._phase)

    async def _attach(self, stub):
        welcome = asyncio.get_running_loop().create_future()
        try:
            async for message in stub.Attach(self._send(welcome), metadata=call_metadata(self._credential)):
                if message.HasField("welcome") and not welcome.done():
                    self._store_id = message.welcome.store_id
                    welcome.set_result(message.welcome)
                self._receive(message)
        finally:
            welcome.cancel()

    async def _send(self, welcome):
        held = [AttemptId(job_id=job_id, attempt=attempt) for job_id, attempt in self._held]
        yield NodeMessage(hello=Hello(process_id="stand-in", store_id=self._store_id, held=held))
        heartbeat = (await welcome).heartbeat_seconds
        outbox = self._outbox = asyncio.Queue()
        yield NodeMessage(status=STATUS, results=self._unacknowledged.values())
        while True:
            timer = asyncio.get_running_loop().call_later(heartbeat, outbox.put_nowait, NodeMessage())
            message = await outbox.get()
            timer.cancel()
            yield message

    def _receive(self, message):
        for assignment in message.assignments:
            attempt = assignment.job_id, assignment.attempt
            if attempt not in self._held:
                self._held.add(attempt)
                self._fleet.start(self, attempt, assignment.spec)
        for attempt in zip(message.acknowledged_job_ids, message.acknowledged_attempts, strict=True):
            self._held.discard(attempt)
            self._unacknowledged.pop(attempt, None)


class Fleet:
    def __init__(self):
        self._running = OrderedDict()
        self._started = 0
        self._probes = {}

    def start(self, host, attempt, spec):
        if spec.name == PROBE:
            self._probes[attempt[0]] = time.monotonic()
            host.end(attempt)
        else:
            self._started += 1
            self._running[attempt] = host, spec.cores

    def end_oldest(self, count):
        """The ids of the jobs that ended."""
        ended = [self._running.popitem(last=False) for _ in range(min(count, len(self._running)))]
        for attempt, (host, _) in ended:
            host.end(attempt)
        return [job_id for (job_id, _), _ in ended]

    def started(self):
        return self._started

    def cores_in_use(self):
        return sum(cores for _, cores in self._running.values())

    def probe_arrival(self, job_id):
        return self._probes.pop(job_id)


def _serve(credentials, pipe):
    async def main():
        fleet = Fleet()

        def answer():
            method, *arguments = pipe.recv()
            pipe.send(getattr(fleet, method)(*arguments))

        hosts = [Host(each, fleet, number / len(credentials)) for number, each in enumerate(credentials)]
        asyncio.get_running_loop().add_reader(pipe.fileno(), answer)
        await asyncio.gather(*(host.run() for host in hosts))

    uvloop.run(main())


class StandIns:
    """The process that holds them all."""

    def __init__(self, credentials):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(credentials, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def ask(self, method, *arguments):
        """Calls a method of its Fleet."""
        self._pipe.send((method, *arguments))
        require(self._pipe.poll(TIMEOUT_SECONDS), "the stand-in nodes do not answer")
        return self._pipe.recv()

    def stop(self):
        self._process.kill()
        self._process.join()
