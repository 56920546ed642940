"""A scripted broker, and real node processes to talk to it."""

import itertools
import os
import queue
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import psutil
import pytest

from edgebroker.transport import MESSAGE_OPTIONS
from edgebroker.v1 import jobs_pb2, nodes_pb2, nodes_pb2_grpc
from node_exporter.collectors.cgroup import own_cgroup

PATIENCE = 40
TOKEN = "the-nodes-secret-token"
NOOP = {"noop": nodes_pb2.TaskDefinition(python="node_exporter.builtin:noop")}
# Prints the pids of itself, of a child, and of an orphan in another session.
FAMILY = "sleep 300 & orphan=$(setsid sleep 300 >/dev/null 2>&1 & echo $!); echo $$ $! $orphan"


def until(condition):
    give_up_at = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < give_up_at, "the condition never came true"
        time.sleep(0.01)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def needs_cgroup(node, controller):
    if any(controller in line and "not enforced" in line for line in node.log.splitlines()):
        pytest.skip(f"the {controller} cgroup is not ours to use")


class Broker(nodes_pb2_grpc.NodesServicer):
    def __init__(self, identity, tasks=None):
        self.identity = identity
        self.tasks = NOOP | (tasks or {})
        self.store_id = "first-store"
        self.refusal = None
        self.acknowledges = True
        self.port = 0
        self.calls = 0
        self.messages = 0
        self.largest_message = 0
        self.hellos, self.statuses = [], []
        self.results, self.replies = {}, {}
        self.starts = []
        # For each result, the node's latest status when the result arrived.
        self.status_before_result = {}
        self.clock_offset = 1e9
        self.changed = threading.Condition()
        self._ids = itertools.count(1)
        self.start()

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def start(self):
        self._server = grpc.server(ThreadPoolExecutor(4), options=MESSAGE_OPTIONS)
        nodes_pb2_grpc.add_NodesServicer_to_server(self, self._server)
        pair = self.identity.key.encode(), self.identity.certificate.encode()
        self.port = self._server.add_secure_port(self.address, grpc.ssl_server_credentials([pair]))
        self._server.start()

    def stop(self):
        self._server.stop(0).wait()

    def Attach(self, requests, context):
        self.calls += 1
        if dict(context.invocation_metadata())["authorization"] != f"Bearer {TOKEN}":
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong token")
        if self.refusal:
            context.abort(self.refusal, "scripted refusal")
        hello = next(requests).hello
        self.outgoing = outgoing = queue.SimpleQueue()
        self.welcome()
        self.hellos.append(hello)
        threading.Thread(target=self._listen, args=(requests, outgoing), daemon=True).start()
        yield from iter(outgoing.get, None)

    def _listen(self, requests, outgoing):
        with suppress(grpc.RpcError):
            for message in requests:
                with self.changed:
                    self._record(message)
                    self.changed.notify_all()
        outgoing.put(None)

    def _record(self, message):
        self.messages += 1
        self.largest_message = max(self.largest_message, message.ByteSize())
        if message.HasField("status"):
            self.statuses.append(message.status)
        self.replies |= {reply.request_id: reply for reply in message.output_replies}
        self.starts += message.starts
        for result in message.results if self.statuses else ():
            self.status_before_result[result.job_id] = self.statuses[-1]
        self.results.update((result.job_id, result) for result in message.results)
        if message.results and self.acknowledges:
            self.send(
                acknowledged_job_ids=[result.job_id for result in message.results],
                acknowledged_attempts=[result.attempt for result in message.results],
            )

    def get_time(self):
        return time.monotonic() + self.clock_offset

    def send(self, **fields):
        self.outgoing.put(nodes_pb2.BrokerMessage(broker_time=self.get_time(), **fields))

    def welcome(self):
        self.send(
            welcome=nodes_pb2.Welcome(
                store_id=self.store_id, heartbeat_seconds=0.2, tasks=self.tasks, site="lab"
            )
        )

    def assignment(self, *args, payload=b"", job_id=None, owner_id="", start_deadline=0, **spec):
        if args:
            spec["command"] = jobs_pb2.Command(args=args)
        spec = jobs_pb2.JobSpec(**{"cores": 1} | spec)
        return nodes_pb2.Assignment(
            job_id=job_id or next(self._ids),
            attempt=1,
            host="laptop",
            spec=spec,
            payload=payload,
            owner_id=owner_id,
            start_deadline=start_deadline,
        )

    def assign_all(self, assignments):
        self.send(assignments=assignments)
        return [assignment.job_id for assignment in assignments]

    def assign(self, *args, **options):
        return self.assign_all([self.assignment(*args, **options)])[0]

    def result(self, job_id):
        with self.changed:
            assert self.changed.wait_for(lambda: job_id in self.results, PATIENCE), "no result came"
        return self.results[job_id]

    def run(self, *args, **options):
        return self.result(self.assign(*args, **options))

    def cancel(self, job_id, superseded=False):
        self.send(stops=[nodes_pb2.Stop(job_id=job_id, attempt=1, superseded=superseded)])

    def ask_for_output(self, job_id, wait_seconds=PATIENCE, **offsets):
        request = nodes_pb2.OutputRequest(
            request_id=next(self._ids), job_id=job_id, attempt=1, wait_seconds=wait_seconds, **offsets
        )
        self.send(output_requests=[request])
        return request.request_id

    def reply(self, request_id):
        return until(lambda: self.replies.get(request_id))

    def printed_pids(self, job_id):
        """Waits for the job's first output."""
        pids = [int(word) for word in self.reply(self.ask_for_output(job_id)).stdout.split()]
        assert pids
        return pids


class Node:
    def __init__(self, directory, flags, prelude=""):
        self.state = directory / "state"
        self._log = directory / f"node-{time.monotonic_ns()}.log"
        # The prelude runs in the node's process before anything else does.
        (hooks := self._log.with_suffix("")).mkdir()
        hook = f"import sys\nif 'node' in sys.orig_argv: exec({prelude!r})"
        (hooks / "sitecustomize.py").write_text(hook)
        command = ["node", "--config", directory / "node.toml", "--state-dir", self.state]
        command += ["--exit-with-stdin", "--no-pause-on-battery", *flags]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "edgebroker", *map(str, command)],
                stdin=subprocess.PIPE,
                stderr=log,
                env=os.environ | {"NODE_SECRET": "hush", "PYTHONPATH": str(hooks)},
            )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def helper(self):
        return psutil.Process(self.process.pid).children()[0]

    def proc_as_seen_by(self, pid):
        view = self.state.parent / f"proc-{pid}"
        view.mkdir()
        (view / "self").symlink_to(f"/proc/{pid}")
        return view

    def cgroups_of(self, pid):
        """Those that the node made for all its workers."""
        view = self.proc_as_seen_by(pid)
        parents = [group.directory.parent for name in ("cpu", "memory") if (group := own_cgroup(name, view))]
        return [parent for parent in parents if parent.name.startswith("edgebroker-")]

    def exit_code(self):
        return self.process.wait(PATIENCE)

    def close(self):
        self.process.stdin.close()
        try:
            self.exit_code()
        finally:
            self.process.kill()
        assert "Traceback" not in self.log, self.log
        assert TOKEN not in self.log
