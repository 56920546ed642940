"""Passes on what a job wrote, and says how it ended."""

import base64
import sys
from collections.abc import Iterable
from typing import Any

from edgebroker.cli.display import tell
from edgebroker.sdk.job import Job, LogChunk, Result


def write_output(job_id: int, output: Result | LogChunk) -> None:
    """Byte for byte. Standard output is left for the caller to flush."""
    if stdout := output.stdout:
        sys.stdout.buffer.write(stdout)
    if stderr := output.stderr:
        sys.stdout.flush()
        sys.stderr.buffer.write(stderr)
        sys.stderr.flush()
    if value := output.value:
        sys.stdout.buffer.write(value)
    if output.stdout_truncated:
        tell(f"job {job_id} wrote more to stdout than its node keeps; only the start is shown")
    if output.stderr_truncated:
        tell(f"job {job_id} wrote more to stderr than its node keeps; only the start is shown")


def write_chunks(job_id: int, chunks: Iterable[LogChunk]) -> bool:
    """Write each chunk as it arrives. Return whether the last attempt wrote to stderr."""
    attempt = stderr_attempt = 0
    for chunk in chunks:
        if attempt and chunk.attempt != attempt:
            tell(f"job {job_id} has started again, as attempt {chunk.attempt}")
        attempt = chunk.attempt
        stderr_attempt = attempt if chunk.stderr else stderr_attempt
        write_output(job_id, chunk)
        sys.stdout.flush()
    return 0 < stderr_attempt == attempt


def exit_code(job: Job) -> int:
    """The job's own code. One that did not succeed never gives 0, even if it caught its signal."""
    return 0 if job.ok else (job.exit_code or 1) % 256 or 1


def ending(job: Job) -> str:
    verb = {"cancelled": "was cancelled", "lost": "was lost"}.get(job.state, job.state)
    if job.message and job.message != job.state:
        return f"job {job.id} {verb}: {job.message}"
    return f"job {job.id} {verb}" + (f" with exit code {job.exit_code}" if job.state == "failed" else "")


def result_json(result: Result) -> dict[str, Any]:
    return result.to_json() | {
        "stdout": result.stdout.decode(errors="backslashreplace"),
        "stderr": result.stderr.decode(errors="backslashreplace"),
        "value_base64": base64.b64encode(result.value).decode(),
        "stdout_truncated": result.stdout_truncated,
        "stderr_truncated": result.stderr_truncated,
    }
