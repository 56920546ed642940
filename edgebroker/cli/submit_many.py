"""`edgebroker submit --from`: sends a file's jobs, and reports on them in the file's order."""

import gc
from collections import Counter, deque
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from edgebroker.cli.display import counted, print_json, tell
from edgebroker.cli.job_file import FileJob
from edgebroker.cli.options import INTERRUPTED
from edgebroker.cli.output import ending, exit_code, result_json, write_output
from edgebroker.cli.wait_reporter import WaitReporter
from edgebroker.errors import EdgebrokerError, Overloaded, Unauthenticated, Unavailable
from edgebroker.limits import MAX_PAGE_JOBS
from edgebroker.sdk.client import Client
from edgebroker.sdk.handle import Handle

MAX_ERROR_LINES = 10
# The jobs that follow would meet the same error.
_FATAL = (Unavailable, Unauthenticated, Overloaded)


class _Report:
    def __init__(self, wait: bool, as_json: bool) -> None:
        self.wait = wait
        self.as_json = as_json
        self.ids: list[int] = []
        self.records: list[dict[str, Any]] = []
        self.states: Counter[str] = Counter()
        self.error_lines: dict[str, list[int]] = {}
        self.code = 0
        self.fatal = False

    def take(self, line: int, handle: Handle) -> None:
        try:
            if not self.wait:
                self.ids.append(handle.id)
                return
            result = handle.result()
        except EdgebrokerError as error:
            self.error_lines.setdefault(str(error), []).append(line)
            self.code = self.code or error.exit_code
            self.fatal = self.fatal or isinstance(error, _FATAL)
            return
        self.states[state := result.state] += 1
        if self.as_json:
            self.records.append(result_json(result))
        elif result._job.output_bytes:
            write_output(result.id, result)
        if state != "succeeded":
            self.code = self.code or exit_code(result)
            tell(f"line {line}: {ending(result)}")

    def finish(self, client: Client, unsent: list[FileJob]) -> None:
        if self.as_json:
            print_json(self.records if self.wait else _as_they_are(client, self.ids))
        elif self.ids:
            print("\n".join(map(str, self.ids)))
        for message, lines in list(self.error_lines.items())[:MAX_ERROR_LINES]:
            more = f" and {len(lines) - 1:,} more" if len(lines) > 1 else ""
            tell(f"error: line {lines[0]}{more}: {message}")
        if len(self.error_lines) > MAX_ERROR_LINES:
            tell(f"error: {counted(len(self.error_lines) - MAX_ERROR_LINES, 'other error')} not shown")
        if unsent:
            tell(f"error: the {counted(len(unsent), 'job')} from line {unsent[0].line} on went unsent")
        if self.states:
            tell(", ".join(f"{count:,} {state}" for state, count in self.states.most_common()))


def _as_they_are(client: Client, ids: list[int]) -> list[dict[str, Any]]:
    """A watch begins with many jobs at once, where a call for each would be slow."""
    records = {}
    for start in range(0, len(ids), MAX_PAGE_JOBS):
        unseen = set(ids[start : start + MAX_PAGE_JOBS])
        for job in client.watch(*unseen):
            records[job.id] = job.to_json()
            unseen.discard(job.id)
            if not unseen:
                break
    return [records[job_id] for job_id in ids]


def submit_many(config: Path | None, jobs: list[FileJob], wait: bool, as_json: bool) -> int:
    """The exit code is that of the first job that was refused or did not succeed."""
    # Jobs and results make no cycles, and collections over so many of them would cost more than they do.
    gc.disable()
    report = _Report(wait, as_json)
    is_due = Handle.done if wait else Handle._answered
    pending: deque[tuple[int, Handle]] = deque()
    sent = 0
    with Client(config) as client, WaitReporter(client) if wait else nullcontext():
        if not wait:
            client._pipeline.preserve_unread_results()
        try:
            for line, spec, payload, request_id in jobs:
                pending.append((line, client._pipeline.submit(spec, payload, request_id)))
                sent += 1
                while pending and is_due(pending[0][1]):
                    report.take(*pending.popleft())
                if report.fatal:
                    break
            while pending:
                report.take(*pending.popleft())
        except KeyboardInterrupt:
            client._close(flush=False)
            tell(
                f"interrupted with up to {sent:,} of {counted(len(jobs), 'job')} submitted; "
                "they go on, and `edgebroker jobs` lists them"
            )
            return INTERRUPTED
        report.finish(client, jobs[sent:])
    return report.code
