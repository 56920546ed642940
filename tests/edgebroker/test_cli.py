"""The client commands as whole processes, against a real broker and node."""

import json
import os
import signal
import subprocess
import sys

import pytest

from edgebroker.credential import load_credential
from tests.cluster.harness import EDGEBROKER, wait_for


def outcome(run):
    return run.returncode, run.stdout, run.stderr


def as_json(live, *arguments):
    return json.loads(live.run(*arguments, "--json").stdout)


def start(live, command, *arguments):
    # A test run in the background ignores SIGINT, and so would its children.
    # A preexec_fn would fork beside gRPC's threads, which can abort the child (grpc#43055).
    return subprocess.Popen(
        ["env", "--default-signal=INT", *EDGEBROKER, command, "--config", live.admin_file, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_wait_passes_on_input_output_and_exit_code(live):
    script = 'cat; echo "$WORD $1" >&2; exit 3'
    flags = ("--wait", "--payload", "-", "--env", "WORD=a=b")
    assert outcome(live.run("submit", *flags, "--", "sh", "-c", script, "sh", "--", input="in")) == (
        3,
        "in",
        "a=b --\n",
    )
    assert outcome(live.run("submit", "--task", "encode", *flags, input="z")) == (0, "7A", "")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["submit", "--wait", "--", "no-such-program"], 127, "no-such-program"),
        (["submit", "--wait", "--time-limit", "50ms", "--", "sleep", "600"], 124, "time limit"),
        (["submit", "--wait", "--", "false"], 1, "failed with exit code 1"),
        (["submit", "--origin", "mars", "--", "true"], 2, "unknown site 'mars'"),
        (["submit", "--deadline", "soon", "--", "true"], 2, "deadline: 'soon' is not a duration"),
        (["submit", "--memory", "4000", "--", "true"], 2, "add a unit, as in 4000MiB"),
        (["purge", "--owner", ""], 2, "the owner is empty"),
        (["purge", "--state", "running"], 2, "invalid state 'running'"),
        (["submit", "--cpus", "2"], 2, "--cpus"),
        (["submit"], 2, "nothing to run"),
        (["job", "abc"], 2, "not a job id"),
        (["wait", "999999999"], 66, "no job 999999999"),
        (["jobs", "--state", "done"], 2, "unknown state 'done'"),
        (["forget", "bench"], 65, "bench"),
        (["jbos"], 2, "did you mean jobs?"),
    ],
)
def test_a_failure_is_one_line(live, arguments, code, message):
    run = live.run(*arguments)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (code, "", 1), run.stderr
    assert message in run.stderr


def test_output_is_live_and_ctrl_c_leaves_the_job_running(live, gate):
    waiting = start(live, "submit", "--wait", "--", *gate.command)
    assert waiting.stdout.readline() == "before\n"
    waiting.send_signal(signal.SIGINT)
    _, message = waiting.communicate()
    job_id = message.split()[1]
    assert (waiting.returncode, message) == (
        130,
        f"job {job_id} goes on; `edgebroker cancel {job_id}` stops it\n",
    )
    gate.open()
    assert outcome(live.run("logs", "-f", job_id)) == (0, "before\nafter\n", "")


def test_a_job_is_shown_cancelled_and_waited_for_with_its_name_as_text(live):
    name = "\x1b[2J[red]x"
    job_id = live.run("submit", "--name", name, "--", "sleep", "600").stdout.strip()
    job = as_json(live, "job", job_id)
    assert (job["id"], job["name"], job["exit_code"]) == (job_id, name, None)
    assert [listed.keys() for listed in as_json(live, "jobs", "--limit", 1)] == [job.keys()]
    assert live.run("cancel", job_id).returncode == 0
    for arguments in (["wait", job_id], ["job", job_id], ["jobs"]):
        run = live.run(*arguments)
        assert "\\x1b[2J[red]x" in run.stdout
        assert "cancelled" in run.stdout
        assert bool(run.returncode) == (arguments[0] == "wait")


def test_a_file_reports_in_its_order_and_names_refused_lines(live):
    lines = [
        {"command": ["sh", "-c", "sleep 0.1; echo first"]},
        {"command": ["true"], "origin": "mars"},
        {"task": "shout", "payload_text": "third\n"},
        {"command": ["false"]},
    ]
    run = live.run("submit", "--from", "-", "--wait", input="\n".join(map(json.dumps, lines)))
    assert (run.returncode, run.stdout) == (2, "first\nTHIRD\n")
    assert "error: line 2: unknown site 'mars'" in run.stderr
    assert "line 4: job" in run.stderr
    assert run.stderr.endswith("2 succeeded, 1 failed\n")


def test_a_file_with_a_bad_line_submits_nothing(live):
    run = live.run("submit", "--from", "-", "--name", "unsent", input='{"task": "noop"}\n{"task": }')
    assert run.returncode == 2
    assert "line 2" in run.stderr
    assert not any(job.name == "unsent" for job in live.client().jobs())


def test_a_file_is_safe_to_submit_again_and_json_lists_all_of_it(live, tmp_path):
    (tmp_path / "jobs.jsonl").write_text('{"task": "noop", "cores": 0.01}\n' * 1200)
    submit = ("submit", "--from", tmp_path / "jobs.jsonl", "--request-id", "batch")
    ids = live.run(*submit).stdout.split()
    assert len(set(ids)) == 1200
    assert [job["id"] for job in as_json(live, *submit)] == ids
    assert [(job["id"], job["state"]) for job in as_json(live, *submit, "--wait")] == [
        (n, "succeeded") for n in ids
    ]
    assert set(ids) <= {job["id"] for job in as_json(live, "jobs")}
    assert "--all" in live.run("jobs").stderr


def test_waiting_commands_say_why_a_job_is_queued(live):
    flags = ("--cores", "500m", "--time-limit", "1:30:00", "--keep")
    with live.client().reserve(cores=8):
        submitting = start(live, "submit", "--wait", *flags, "--", "echo", "started")
        job = wait_for(lambda: next(live.client().jobs("queued"), None))
        waiting = start(live, "wait", str(job.id))
        for process in (submitting, waiting):
            assert process.stderr.readline().startswith(f"job {job.id} is queued. It waits because")
    assert (submitting.communicate()[0], waiting.wait()) == ("started\n", 0)
    assert (job.cores, job.time_limit, job.keep) == (0.5, 5400, True)


def test_wait_prints_the_other_results_beside_a_missing_job(live):
    job_id = live.client().submit(["echo", "found"]).id
    run = live.run("wait", 999999999, job_id, "--json")
    assert (run.returncode, [job["stdout"] for job in json.loads(run.stdout)]) == (66, ["found\n"])
    assert "no job 999999999" in run.stderr


def test_a_closed_pipe_is_quiet(live):
    writing = start(live, "submit", "--wait", "--", "head", "-c", "200000", "/dev/zero")
    writing.stdout.close()
    assert (writing.stderr.read(), writing.wait()) == ("", 141)


def test_a_terminal_without_unicode_gets_escapes(live):
    job_id = live.client().submit(task="noop", name="café").id
    run = live.run("job", job_id, "--config", live.admin_file, env={**live.env, "PYTHONIOENCODING": "ascii"})
    assert "caf\\xe9" in run.stdout


def test_nodes_are_listed_drained_and_undrained(live):
    assert as_json(live, "drain", "bench", "--let-finish")["state"] in ("draining", "drained")
    assert live.run("undrain", "bench").stdout == "node bench is online\n"
    assert [(node["name"], node["hosts"][0]["cores"]) for node in as_json(live, "nodes")] == [("bench", 8)]
    assert live.run("nodes").stdout.splitlines()[1].split()[:4] == ["bench", "lab", "far-edge", "online"]
    assert "encode, noop, shout" in live.run("status").stdout


def test_a_credential_file_is_private_never_overwritten_and_expires(live, tmp_path):
    create = ("credentials", "create", "sensor", "--role", "device", "--quota-jobs", 7)
    assert live.run(*create, "--site", "mars", cwd=tmp_path).returncode == 2
    assert not os.listdir(tmp_path)
    created, file = live.run(*create, cwd=tmp_path), tmp_path / "sensor.toml"
    token = load_credential(file).token
    assert token not in created.stdout + created.stderr
    assert file.stat().st_mode & 0o777 == 0o600
    assert live.run(*create, cwd=tmp_path).returncode == 73
    assert load_credential(file).token == token
    assert {info["name"]: info["quota_jobs"] for info in as_json(live, "credentials", "list")}["sensor"] == 7
    assert live.run("jobs", "--config", file).returncode == 0
    assert "expired" in live.run("credentials", "expire", "sensor").stdout
    assert live.run("jobs", "--config", file).returncode == 77


def test_submit_loads_nothing_heavy(live):
    command = [sys.executable, "-X", "importtime", "-m", "edgebroker", "submit", "--task", "noop"]
    run = subprocess.run([*command, "--config", live.admin_file], capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "grpc" in loaded
    assert not loaded & {"pydantic", "numpy", "rich", "importlib.metadata", "grpc_status"}
