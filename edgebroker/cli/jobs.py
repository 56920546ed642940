"""The commands that look at jobs, wait for them and cancel them."""

import itertools
import shlex
import sys
from collections.abc import Iterable
from typing import Annotated

from edgebroker.cli.display import Record, format_duration, format_time, print_json, print_rows, shorten, tell
from edgebroker.cli.options import INTERRUPTED, Config, Flag, Json, between, option, split_commas, switch
from edgebroker.cli.output import ending, exit_code, result_json, write_chunks
from edgebroker.cli.wait_reporter import WaitReporter
from edgebroker.errors import EdgebrokerError, InvalidInput, NotFound, WrongState
from edgebroker.sdk.client import Client
from edgebroker.sdk.job import Result, build_eviction_error
from edgebroker.sdk.spec import checked_id
from edgebroker.units import format_size

TABLE_ROWS = 50
WORK_WIDTH = 40
_DURATIONS = ("deadline", "estimate", "time_limit", "queue_limit", "run_seconds")

Id = Annotated[str, Flag(metavar="ID", help="A job's id.")]
Ids = Annotated[list[str], Flag(metavar="ID", nargs="+", help="Job ids.")]


def _work(job: Record) -> str:
    if job["command"] or job["image"]:
        return shlex.join([*filter(None, [job["image"]]), *(job["command"] or ())])
    return f"task {job['task']}" if job["task"] else "reservation"


def _format_state(job: Record) -> str:
    return "running (starting)" if job["state"] == "running" and job["start_pending"] else str(job["state"])


def _print_attempts(job: Record) -> None:
    """Print the earlier attempts and, unless the job is queued again, the latest one."""
    attempts = list(job["earlier_attempts"])
    if job["attempts"] > attempts[-1]["number"]:
        # While it runs, the job's exit code, run time and message are still those of the attempt before.
        pending = (
            {"exit_code": None, "run_seconds": None, "message": None} if job["state"] == "running" else {}
        )
        latest = {**job, "number": job["attempts"], **pending}
        attempts.append(latest | {"message": latest["message"] or _format_state(job)})
    header = ("ATTEMPT", "SITE", "HOST", "EXIT", "STARTED", "RAN", "OUTCOME")
    rows = (
        (
            *(attempt[key] for key in ("number", "site", "host", "exit_code")),
            format_time(attempt["started_at"]),
            format_duration(attempt["run_seconds"]),
            attempt["message"] or ("failed" if attempt["exit_code"] else None),
        )
        for attempt in attempts
    )
    print_rows([header, *rows])


def _print_table(records: Iterable[Record]) -> None:
    header = ("ID", "STATE", "SITE", "EXIT", "ATTEMPTS", "CORES", "SUBMITTED", "RAN", "JOB")
    rows = (
        (
            job["id"],
            _format_state(job),
            *(job[key] for key in ("site", "exit_code", "attempts", "cores")),
            format_time(job["submitted_at"]),
            format_duration(job["run_seconds"]),
            shorten(job["name"] or _work(job), WORK_WIDTH),
        )
        for job in records
    )
    print_rows([header, *rows])


def _detail(key: str, job: Record) -> object:
    value = job[key]
    if key.endswith("_at"):
        return format_time(value)
    if key == "state":
        return _format_state(job)
    if key in _DURATIONS:
        return format_duration(value)
    if key == "first_start":
        wait = f"{format_duration(value['wait_seconds'])}{' (late)' if value['late'] else ''}"
        return (
            f"on {value['site']} after {wait}, "
            f"QoS {value['qos']:g}, by {value['reason']} (policy {value['policy']})"
        )
    return shlex.join(value) if key == "command" else format_size(value) if key == "memory" else value


def jobs(
    state: Annotated[
        list[str] | None,
        option(
            "--state",
            "S",
            "queued, running, succeeded, failed, cancelled or lost. Repeat for more.",
            action="append",
        ),
    ] = None,
    limit: Annotated[
        int | None,
        option("--limit", "N", f"The newest N. Default: {TABLE_ROWS} in a table, all in JSON.", type=int),
    ] = None,
    everything: Annotated[bool, switch("--all", "Every job that the broker keeps.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """List jobs, newest first."""
    if limit is not None and not 0 < limit < sys.maxsize:
        raise InvalidInput("--limit must be 1 or more; --all lists every job")
    if limit and everything:
        raise InvalidInput("give either --limit or --all")
    shown = limit or (None if everything or as_json else TABLE_ROWS)
    with Client(config) as client:
        found = client.jobs(*split_commas(state))
        records = [job.to_json() for job in itertools.islice(found, shown)]
        cut_short = not limit and next(found, None) is not None
    if as_json:
        print_json(records)
    elif records:
        _print_table(records)
    else:
        tell("no jobs")
    if cut_short:
        tell(f"these are the newest {shown}; --all lists every job")


def job(job_id: Id, as_json: Json = False, config: Config = None) -> None:
    """Show one job and its attempts."""
    with Client(config) as client:
        found = client.get(job_id)
    record = found.to_json()
    if as_json:
        print_json(record)
    else:
        print_rows(
            (key.replace("_", " ").replace("run seconds", "ran"), _detail(key, record))
            for key, value in record.items()
            if (value or (key == "exit_code" and value == 0))
            and key not in ("earlier_attempts", "start_pending")
        )
        if record["earlier_attempts"]:
            print()
            _print_attempts(record)
    if found.output_evicted:
        raise build_eviction_error(found._job)


def logs(
    job_id: Id,
    follow: Annotated[
        bool, Flag("-f", "--follow", action="store_true", help="Go on until the job ends.")
    ] = False,
    attempt: Annotated[
        int | None,
        option("--attempt", "N", "Only this attempt. Default: the latest.", type=between(1, 1_000_000)),
    ] = None,
    config: Config = None,
) -> None:
    """Print what a job has written, then a task's value."""
    with Client(config) as client:
        write_chunks(checked_id(job_id), client.logs(job_id, follow=follow, attempt=attempt))


def wait(job_ids: Ids, as_json: Json = False, config: Config = None) -> int:
    """Wait until jobs end, and exit with the code of the first that did not succeed."""
    ids = [checked_id(job_id) for job_id in job_ids]
    results: list[Result] = []
    errors: list[EdgebrokerError] = []
    code = 0
    try:
        with Client(config) as client, WaitReporter(client):
            # The table shows no output, so only JSON delivers a result that has some.
            if not as_json:
                client._pipeline.preserve_unread_results()
            for handle in [client.attach(job_id) for job_id in ids]:
                try:
                    results.append(handle._wait_for_result())
                    if as_json or not results[-1]._job.output_bytes:
                        handle.result()
                    code = code or exit_code(results[-1])
                except (NotFound, WrongState) as error:
                    # The other results count as delivered, so they must still be printed.
                    errors.append(error)
                    code = code or error.exit_code
    except KeyboardInterrupt:
        tell("stopped waiting; the jobs go on")
        return INTERRUPTED
    if results and as_json:
        print_json([result_json(result) for result in results])
    elif results:
        _print_table(result.to_json() for result in results)
    for result in results:
        if not result.ok:
            tell(ending(result))
    for problem in errors:
        tell(f"error: {problem}")
    return code


def cancel(job_ids: Ids, as_json: Json = False, config: Config = None) -> int:
    """Cancel jobs. A running one gets SIGTERM, then SIGKILL."""
    cancelled = []
    missing: list[EdgebrokerError] = []
    with Client(config) as client:
        for job_id in [checked_id(job_id) for job_id in job_ids]:
            try:
                cancelled.append(client.cancel(job_id))
            except NotFound as error:
                missing.append(error)
    if as_json:
        print_json([job.to_json() for job in cancelled])
    for job in () if as_json else cancelled:
        outcomes = {"cancelled": "is cancelled", "running": "is being stopped"}
        print(f"job {job.id} {outcomes.get(job.state, f'had already ended: {job.state}')}")
    for problem in missing:
        tell(f"error: {problem}")
    return NotFound.exit_code if missing else 0
