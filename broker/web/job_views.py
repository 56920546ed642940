"""What the page shows of jobs. Users' text is cut to a bound here, and is only ever text there."""

import base64
import shlex
from typing import cast

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from broker.rpc.explaining import explain
from broker.rpc.listing import list_jobs
from broker.rpc.logs import LogReader
from broker.rpc.status import Context
from broker.term import Term
from broker.web.census import oldest_jobs
from broker.web.query import Query
from edgebroker.v1 import jobs_pb2 as pb
from edgebroker.v1.fleet_pb2 import Credential

JOBS_SHOWN = 12
SITES_SHOWN = 30
ARGUMENTS_SHOWN = 100
ROW_CHARS = 120
PAGE_CHARS = 4000
OUTPUT_BYTES = 64 * 1024
FILTERS: dict[str, list[pb.JobState]] = {
    "recent": [],
    "running": [pb.RUNNING],
    "failed": [pb.FAILED, pb.LOST],
}


def as_json(message: Message) -> dict[str, object]:
    return MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)


def _work(spec: pb.JobSpec, most: int) -> str:
    if not spec.HasField("command"):
        return f"task {spec.task}" if spec.task else "reservation"
    arguments = spec.command.args
    text = shlex.join(argument[:most] for argument in arguments[:ARGUMENTS_SHOWN]) or spec.command.image
    return text[:most] + "…" if len(text) > most or len(arguments) > ARGUMENTS_SHOWN else text


def job_row(job: pb.Job) -> dict[str, object]:
    spec = job.spec
    return {
        "id": job.id,
        "state": pb.JobState.Name(job.state).lower(),
        "title": spec.name[:ROW_CHARS] or _work(spec, ROW_CHARS),
        "origin": spec.origin,
        "site": job.site,
        "cores": spec.cores,
        "tolerance": pb.Tolerance.Name(spec.tolerance).lower(),
        "deadline_seconds": spec.deadline_seconds,
        "queued_at": job.queued_at,
        "started_at": job.started_at,
        "start_pending": job.start_pending,
        "run_seconds": job.run_seconds,
        "first_start": as_json(job.first_start) if job.HasField("first_start") else None,
    }


async def jobs(term: Term, caller: Credential, query: Query) -> object:
    states = query.choice("show", FILTERS)
    if states == [pb.RUNNING]:
        # From the newest down, they would lie beyond the whole queue.
        found = await oldest_jobs(term.core, pb.RUNNING, min(JOBS_SHOWN, term.core.jobs.running_count))
    else:
        request = pb.ListJobsRequest(page_size=JOBS_SHOWN, states=states)
        found = list((await list_jobs(term, caller, request)).jobs)
    return {"now": term.clock(), "jobs": [job_row(job) for job in found]}


async def job(term: Term, caller: Credential, query: Query) -> object:
    explanation = await explain(term, caller, pb.ExplainJobRequest(id=query.number("id")))
    record = pb.Job()
    record.CopyFrom(explanation.job)
    explanation.ClearField("job")
    sites_left_out = len(explanation.choice.sites[SITES_SHOWN:])
    del explanation.choice.sites[SITES_SHOWN:]
    spec = record.spec
    return job_row(record) | {
        "now": term.clock(),
        "work": _work(spec, PAGE_CHARS),
        "image": spec.command.image,
        "owner": record.owner,
        "scenario": spec.scenario,
        "memory_bytes": spec.memory_bytes,
        "labels": [f"{key}={value}" for key, value in sorted(spec.labels.items())],
        # Their values may be secrets, and a dashboard is often on a shared screen.
        "variables": ", ".join(sorted(spec.env))[:PAGE_CHARS],
        "host": record.host,
        "attempts": record.attempts,
        "exit_code": record.exit_code if record.HasField("exit_code") else None,
        "message": record.message,
        "submitted_at": record.submitted_at,
        "ended_at": record.ended_at,
        "sites_left_out": sites_left_out,
        "explanation": as_json(explanation),
    }


class _Tail:
    """Takes the place of a gRPC stream, and keeps the end of what is written to it."""

    def __init__(self) -> None:
        self.output = pb.Output()
        self.value_bytes = 0
        self._attempt = 0

    async def write(self, chunk: pb.LogChunk) -> None:
        kept, new = self.output, chunk.output
        if chunk.attempt != self._attempt:
            self._attempt = chunk.attempt
            kept.Clear()
        kept.stdout = (kept.stdout + new.stdout)[-OUTPUT_BYTES:]
        kept.stderr = (kept.stderr + new.stderr)[-OUTPUT_BYTES:]
        kept.stdout_truncated, kept.stderr_truncated = new.stdout_truncated, new.stderr_truncated
        kept.value, self.value_bytes = new.value[:OUTPUT_BYTES], len(new.value)


async def output(term: Term, caller: Credential, query: Query) -> object:
    """The end of what a job has written since the given offsets. Bytes, as a character may be cut in two."""
    position = pb.ReadLogsRequest(
        id=query.number("id"),
        attempt=query.number("attempt", below=2**32),
        stdout_offset=query.number("stdout"),
        stderr_offset=query.number("stderr"),
    )
    tail = _Tail()
    with term.watchers.open() as watcher:
        await LogReader(term, caller, position, cast(Context, tail)).run(watcher)

    def stream(data: bytes, end: int, truncated: bool) -> object:
        return {"base64": base64.b64encode(data).decode(), "end": end, "truncated": truncated}

    kept = tail.output
    return {
        "attempt": position.attempt,
        "stdout": stream(kept.stdout, position.stdout_offset, kept.stdout_truncated),
        "stderr": stream(kept.stderr, position.stderr_offset, kept.stderr_truncated),
        "value": stream(kept.value, len(kept.value), tail.value_bytes > OUTPUT_BYTES),
    }
