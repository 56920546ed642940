"""`edgebroker purge`."""

import sys
from dataclasses import asdict
from functools import partial
from typing import Annotated

from edgebroker.cli.display import counted, print_json, tell
from edgebroker.cli.options import Config, Flag, Json, option, split_commas, switch
from edgebroker.errors import InvalidInput, NotFound
from edgebroker.sdk.client import Client
from edgebroker.sdk.purge import PurgeResult
from edgebroker.sdk.spec import checked_id
from edgebroker.units import format_size


def _format_result(result: PurgeResult) -> str:
    return f"{counted(result.job_count, 'finished job')} ({format_size(result.freed_bytes)})"


def _confirm_deletion(preview: PurgeResult) -> bool:
    tell(f"Delete {_format_result(preview)}, unread results included? [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def purge(
    job_ids: Annotated[
        list[str], Flag(metavar="ID", nargs="*", help="Default: every finished job that you may see.")
    ],
    older_than: Annotated[
        str | None, option("--older-than", "TIME", "Only jobs that ended at least this long ago.")
    ] = None,
    owner: Annotated[str | None, option("--owner", "NAME", "Only the jobs of this credential.")] = None,
    state: Annotated[
        list[str] | None,
        option("--state", "S", "succeeded, failed, cancelled or lost. Repeat for more.", action="append"),
    ] = None,
    everything: Annotated[
        bool, switch("--all", "Every finished job, without the question that a terminal gets.")
    ] = False,
    include_kept: Annotated[bool, switch("--include-kept", "Also jobs submitted with --keep.")] = False,
    dry_run: Annotated[bool, switch("--dry-run", "Count the jobs, and delete nothing.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> int:
    """Delete finished jobs and their results, read or not."""
    if job_ids and everything:
        raise InvalidInput("give either job ids or --all")
    ids = {checked_id(job_id) for job_id in job_ids}
    has_filter = (older_than, owner, state) != (None, None, None)
    is_interactive = sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
    with Client(config) as client:
        purge_jobs = partial(
            client.purge,
            ids or None,
            older_than=older_than,
            owner=owner,
            states=split_commas(state),
            include_kept=include_kept,
        )
        if is_interactive and not (ids or has_filter or everything or dry_run):
            preview = purge_jobs(dry_run=True)
            if preview.job_count and not _confirm_deletion(preview):
                tell("nothing was deleted")
                return 1
        result = purge_jobs(dry_run=dry_run)
    if as_json:
        print_json(asdict(result) | {"dry_run": dry_run})
    else:
        print(f"{'would delete' if dry_run else 'deleted'} {_format_result(result)}")
    if not has_filter and (skipped_count := len(ids) - result.job_count) > 0:
        tell(f"error: skipped {counted(skipped_count, 'id')}: no such job")
        return NotFound.exit_code
    return 0
