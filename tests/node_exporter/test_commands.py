import os
import sys
from pathlib import Path

import psutil
import pytest

from edgebroker.limits import BATCH_BYTES, MAX_OUTPUT_BYTES, MAX_PAYLOAD_BYTES, MIB
from edgebroker.v1.nodes_pb2 import EXITED, INTERRUPTED
from node_exporter.collectors.cgroup import cpu_quota
from node_exporter.jobs.plans import THREAD_VARIABLES
from tests.node_exporter.conftest import make_rig
from tests.node_exporter.harness import FAMILY, is_alive, needs_cgroup, until


@pytest.fixture(scope="module")
def shared():
    with make_rig() as rig:
        yield rig.broker, rig.join()


@pytest.fixture
def broker(shared):
    return shared[0]


def test_a_command_gets_its_payload_and_gives_its_output_and_code(broker):
    result = broker.run("sh", "-c", "cat; echo oops >/dev/stderr; exit 3", payload=b"in\0put")
    assert (result.end, result.exit_code) == (EXITED, 3)
    assert (result.output.stdout, result.output.stderr) == (b"in\0put", b"oops\n")
    assert result.run_seconds > 0


def test_no_shell_reads_the_arguments(broker):
    assert broker.run("echo", "$HOME; *").output.stdout == b"$HOME; *\n"


def test_a_silent_command_has_no_output_and_an_empty_stdin(broker):
    result = broker.run("cat")
    assert result.exit_code == 0 and not result.HasField("output")


def test_the_largest_payloads_come_back_whole_in_bounded_messages(broker):
    payload = os.urandom(MAX_PAYLOAD_BYTES)
    for job in [broker.assign("cat", payload=payload) for _ in range(4)]:
        output = broker.result(job).output
        assert output.stdout == payload and not output.stdout_truncated
    assert broker.largest_message < BATCH_BYTES + MAX_OUTPUT_BYTES + 1000


def test_the_environment_is_minimal(broker):
    job = broker.assign("env", cores=1.5, env={"MODE": "fast", "GOMAXPROCS": "7"})
    env = dict(line.split("=", 1) for line in broker.result(job).output.stdout.decode().splitlines())
    assert env.pop("HOME") == env.pop("TMPDIR")
    assert env.pop("PATH") and env.pop("LANG")
    assert env == dict.fromkeys(THREAD_VARIABLES, "2") | {
        "EDGEBROKER_JOB_ID": str(job),
        "EDGEBROKER_ATTEMPT": "1",
        "EDGEBROKER_SITE": "lab",
        "EDGEBROKER_HOST": "laptop",
        "EDGEBROKER_CORES": "1.5",
        "MODE": "fast",
        "GOMAXPROCS": "7",
    }


def test_a_job_has_a_process_group_low_priority_and_only_three_descriptors(broker):
    job = broker.assign("sh", "-c", "echo $$; kill -STOP $$")
    process = psutil.Process(*broker.printed_pids(job))
    until(lambda: process.status() == psutil.STATUS_STOPPED)
    assert os.getpgid(process.pid) == process.pid
    assert process.nice() == min(os.nice(0) + 10, 19)
    assert process.num_fds() == 3
    broker.cancel(job, superseded=True)
    assert broker.result(job).end == INTERRUPTED


def test_a_job_starts_in_an_empty_directory_that_is_removed(broker):
    first = broker.run("sh", "-c", "pwd; mkdir -p a/b; touch a/b/c; chmod 0 a/b a")
    assert not Path(first.output.stdout.decode().strip()).exists()
    assert not broker.run("ls", "-A").HasField("output")


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["no-such-program"], 127, "'no-such-program' is not on this node"),
        (["/no/such/program"], 127, "is not on this node"),
        (["/etc/passwd"], 126, "Permission denied"),
        (["echo", "a\0b"], 126, "null byte"),
        ([""], 126, "cannot start"),
        (["sh", "-c", "kill -SEGV $$"], 139, ""),
    ],
)
def test_failures_have_a_code_and_a_message(broker, args, code, words):
    result = broker.run(*args)
    assert (result.end, result.exit_code) == (EXITED, code)
    assert words in result.message


def test_the_jobs_own_path_is_searched(broker):
    assert broker.run("true", env={"PATH": "/nowhere"}).exit_code == 127
    assert broker.run("true").exit_code == 0


def test_output_is_capped_and_marked(broker):
    output = broker.run("sh", "-c", "head -c 9000000 /dev/zero; echo end >&2").output
    assert len(output.stdout) == MAX_OUTPUT_BYTES and output.stdout_truncated
    assert output.stderr == b"end\n" and not output.stderr_truncated


def test_cancel_ends_the_whole_tree_with_term_first(broker):
    job = broker.assign("sh", "-c", f"trap 'echo bye; exit 9' TERM; {FAMILY}; wait")
    pids = broker.printed_pids(job)
    broker.cancel(job)
    result = broker.result(job)
    assert (result.end, result.exit_code) == (INTERRUPTED, 9)
    assert result.output.stdout.endswith(b"bye\n")
    assert not any(map(is_alive, pids))


def test_a_job_that_ignores_term_is_killed(broker):
    job = broker.assign("sh", "-c", f"trap '' TERM; {FAMILY}; wait")
    pids = broker.printed_pids(job)
    broker.cancel(job)
    assert broker.result(job).exit_code == 137
    assert not any(map(is_alive, pids))


def test_what_a_job_leaves_running_ends_with_it(broker):
    result = broker.run("sh", "-c", f"trap '' TERM; {FAMILY}")
    pids = [int(pid) for pid in result.output.stdout.split()]
    assert result.exit_code == 0 and len(pids) == 3
    assert not any(map(is_alive, pids))


def test_a_job_that_kills_its_worker_leaves_nothing(broker):
    result = broker.run("sh", "-c", f"{FAMILY}; kill -KILL $PPID; wait")
    assert result.exit_code == 137
    assert not any(is_alive(int(pid)) for pid in result.output.stdout.split())


def test_the_time_limit(broker):
    result = broker.run("sleep", "300", time_limit_seconds=0.2)
    assert (result.end, result.exit_code) == (EXITED, 124)
    assert "time limit of 0.2 s" in result.message


def test_output_can_be_followed(broker, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    job = broker.assign("sh", "-c", f"echo one; cat {gate} >&2; sleep 300")
    assert broker.reply(broker.ask_for_output(job)).stdout == b"one\n"
    assert broker.reply(broker.ask_for_output(job, 0.05, stdout_offset=4)).stdout == b""
    pending = broker.ask_for_output(job, stdout_offset=4)
    gate.write_text("two")
    assert (broker.reply(pending).stdout, broker.reply(pending).stderr) == (b"", b"two")
    pending = broker.ask_for_output(job, 1000, stdout_offset=4, stderr_offset=3)
    broker.cancel(job, superseded=True)
    assert broker.reply(pending).stdout == b""
    assert broker.reply(broker.ask_for_output(10**9, 1000)).stdout == b""


def test_a_repeated_assignment_runs_once(broker, tmp_path):
    assignment = broker.assignment("sh", "-c", f"echo ran >> {tmp_path}/runs")
    broker.result(broker.assign_all([assignment, assignment])[0])
    broker.run("true")
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_many_small_commands_each_get_their_own_output(broker):
    jobs = broker.assign_all([broker.assignment("echo", str(n), cores=0.01) for n in range(200)])
    assert [int(broker.result(job).output.stdout) for job in jobs] == [*range(200)]


def test_small_commands_that_last_all_run_at_once(broker):
    jobs = broker.assign_all(
        [broker.assignment("sh", "-c", "echo $$; exec sleep 300", cores=0.05) for _ in range(30)]
    )
    pids = [broker.printed_pids(job)[0] for job in jobs]
    assert all(map(is_alive, pids))
    for job in jobs:
        broker.cancel(job)
    assert {broker.result(job).end for job in jobs} == {INTERRUPTED}


def test_heartbeats_survive_full_cpu_and_a_log_flood(broker):
    jobs = [
        broker.assign("yes"),
        broker.assign("yes"),
        broker.assign("sh", "-c", "echo; while :; do :; done"),
    ]
    for job in jobs:
        broker.reply(broker.ask_for_output(job))
    before = broker.messages
    until(lambda: broker.messages >= before + 4)
    for job in jobs:
        broker.cancel(job)
    assert {broker.result(job).end for job in jobs} == {INTERRUPTED}
    assert len(broker.hellos) == 1


def test_the_helper_and_its_workers_never_load_grpc(shared):
    broker, node = shared
    worker = int(broker.run("sh", "-c", "echo $PPID").output.stdout)
    assert psutil.Process(worker).ppid() == node.helper.pid
    for pid, expected in (node.process.pid, True), (node.helper.pid, False), (worker, False):
        assert ("cygrpc" in Path(f"/proc/{pid}/maps").read_text()) == expected


def test_memory_is_enforced(shared):
    broker, node = shared
    needs_cgroup(node, "memory")
    hog = sys.executable, "-S", "-c", "b'x' * (100 << 20)"
    result = broker.run(*hog, memory_bytes=32 * MIB)
    assert result.exit_code == 137 and "more than its 32 MiB" in result.message
    assert broker.run(*hog).exit_code == 0


def test_cores_are_enforced(shared):
    broker, node = shared
    needs_cgroup(node, "cpu")
    job = broker.assign("sh", "-c", "echo $$; exec sleep 300", cores=0.25)
    (pid,) = broker.printed_pids(job)

    view = node.proc_as_seen_by(pid)
    until(lambda: cpu_quota(view) == 0.25)
    broker.cancel(job)
    assert broker.result(job).end == INTERRUPTED
