"""`edgebroker submit`."""

from pathlib import Path
from typing import Annotated

from edgebroker.cli.display import print_json, tell
from edgebroker.cli.job_file import STDIN, Defaults, parse_pairs, read_job_file, read_payload
from edgebroker.cli.options import INTERRUPTED, Config, Flag, Json, option, switch
from edgebroker.cli.output import ending, exit_code, result_json, write_chunks, write_output
from edgebroker.cli.wait_reporter import WaitReporter
from edgebroker.errors import InvalidInput
from edgebroker.sdk.client import Client
from edgebroker.sdk.handle import Handle
from edgebroker.sdk.job import Job
from edgebroker.sdk.spec import build_spec, checked_request_id, spec_fields
from edgebroker.v1.jobs_pb2 import ExplainJobRequest

# A job that ends sooner than this brings its output with its result, and needs no log stream.
FOLLOW_AFTER = 0.25


def submit(
    command: Annotated[
        list[str] | None,
        Flag(metavar="CMD", nargs="*", help="After `--`: a program and its arguments. No shell runs it."),
    ] = None,
    task: Annotated[
        str | None, option("--task", "NAME", "Run a registered task instead of a command.")
    ] = None,
    image: Annotated[
        str | None, option("--image", "IMAGE", "Run in this container image, on a Kubernetes site.")
    ] = None,
    job_file: Annotated[
        str | None, option("--from", "FILE", "Many jobs, one JSON object a line; flags give the defaults.")
    ] = None,
    wait: Annotated[bool, switch("--wait", "Print the job's output, and exit with its code.")] = False,
    dry_run: Annotated[bool, switch("--dry-run", "Say what would happen, and submit nothing.")] = False,
    payload: Annotated[
        str | None, option("--payload", "FILE", "The job's input; - is standard input.")
    ] = None,
    cores: Annotated[str | None, option("--cores", "N", "Such as 2, 0.5 or 500m. Default 1.")] = None,
    memory: Annotated[str | None, option("--memory", "SIZE", "Such as 512MiB.")] = None,
    origin: Annotated[
        str | None,
        option(
            "--origin",
            "SITE",
            "Where it comes from. Default: the credential's site, or the only far-edge site.",
        ),
    ] = None,
    tolerance: Annotated[
        str | None, option("--tolerance", "T", "Of distance: tolerant, moderate (the default) or critical.")
    ] = None,
    deadline: Annotated[
        str | None, option("--deadline", "TIME", "The longest it should wait to start. Default 5s.")
    ] = None,
    estimate: Annotated[
        str | None, option("--estimate", "TIME", "Its expected run time, a hint for placement.")
    ] = None,
    scenario: Annotated[str | None, option("--scenario", "NAME", "Its class of traffic.")] = None,
    time_limit: Annotated[
        str | None, option("--time-limit", "TIME", "Stop an attempt that runs longer.")
    ] = None,
    queue_limit: Annotated[
        str | None, option("--queue-limit", "TIME", "Fail if it waits longer to start.")
    ] = None,
    retries: Annotated[
        str | None, option("--retries", "N", "Further attempts after a failure. Default 0.")
    ] = None,
    at_most_once: Annotated[
        bool, switch("--at-most-once", "Never start it twice, even if its node is lost.")
    ] = False,
    keep: Annotated[
        bool, switch("--keep", "Store its result for the whole retention, even after it was read.")
    ] = False,
    env: Annotated[
        list[str] | None, option("--env", "K=V", "An environment variable. Repeat for more.", action="append")
    ] = None,
    label: Annotated[
        list[str] | None,
        option("--label", "K=V", "A label that its node must have. Repeat for more.", action="append"),
    ] = None,
    name: Annotated[str | None, option("--name", "TEXT", "A name, for people.")] = None,
    request_id: Annotated[
        str | None, option("--request-id", "ID", "A repeat with the same id gives the first job.")
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> int:
    """Submit a job, and print its id."""
    if not (command or task or image or job_file):
        raise InvalidInput("nothing to run; give a command after `--`, or --task NAME, or --from JOBS.jsonl")
    if job_file == payload == STDIN:
        raise InvalidInput("--from and --payload cannot both read standard input; put one in a file")
    options = {
        "command": command or None,
        "task": task,
        "image": image,
        "cores": cores,
        "memory": memory,
        "origin": origin,
        "tolerance": tolerance,
        "deadline": deadline,
        "estimate": estimate,
        "scenario": scenario,
        "time_limit": time_limit,
        "queue_limit": queue_limit,
        "retries": retries,
        "at_most_once": at_most_once or None,
        "keep": keep or None,
        "env": parse_pairs(env, "--env") if env else None,
        "labels": parse_pairs(label, "--label") if label else None,
        "name": name,
    }
    defaults = Defaults(
        spec_fields(options),
        b"" if payload is None else read_payload(payload),
        None if request_id is None else checked_request_id(request_id),
    )
    if dry_run:
        if job_file or wait:
            raise InvalidInput("--dry-run explains one job and runs nothing; leave out --from and --wait")
        return _dry_run(config, defaults, as_json)
    if job_file is None:
        return _submit_one(config, defaults, wait, as_json)
    from edgebroker.cli.submit_many import submit_many

    return submit_many(config, read_job_file(job_file, defaults), wait, as_json)


def _dry_run(config: Path | None, job: Defaults, as_json: bool) -> int:
    from edgebroker.cli.explain import print_explanation

    with Client(config) as client:
        print_explanation(client._explain(ExplainJobRequest(dry_run=build_spec(job.fields)[0])), as_json)
    return 0


def _submit_one(config: Path | None, job: Defaults, wait: bool, as_json: bool) -> int:
    spec = build_spec(job.fields)
    with Client(config) as client:
        handle = client._pipeline.submit(spec, job.payload, job.request_id)
        try:
            if wait:
                with WaitReporter(client, handle.id):
                    return _report(client, handle, as_json)
            if as_json:
                print_json(client.get(handle.id).to_json())
            else:
                print(handle.id)
            return 0
        except KeyboardInterrupt:
            client._close(flush=False)
            if job_id := handle._id:
                tell(f"job {job_id} goes on; `edgebroker cancel {job_id}` stops it")
            else:
                tell("interrupted before the broker answered; `edgebroker jobs` shows whether it has the job")
            return INTERRUPTED


def _report(client: Client, handle: Handle, as_json: bool) -> int:
    job_id = handle.id
    if as_json:
        print_json(result_json(handle.result()))
        return exit_code(handle.result())
    job: Job
    try:
        job = result = handle.result(FOLLOW_AFTER)
        write_output(job_id, result)
        has_stderr = bool(result.stderr)
    except TimeoutError:
        # Otherwise the output would be downloaded twice: as logs, and with the result.
        client._pipeline.stop()
        has_stderr = write_chunks(job_id, client.logs(job_id, follow=True))
        job = client.get(job_id)
    # A program that failed by itself, and said why, needs no second voice.
    explained = job.state == "failed" and has_stderr and 0 < (job.exit_code or 0) < 124
    if not job.ok and not explained:
        tell(ending(job))
    return exit_code(job)
