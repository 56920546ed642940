"""The node repairs its own faults or reports them, and charges a job only with the job's."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from edgebroker.limits import MIB
from edgebroker.v1.nodes_pb2 import EXITED, NODE_FAULT, NOT_STARTED
from node_exporter.spawn import tree
from node_exporter.spawn.directories import remove_tree
from tests.node_exporter.conftest import ROOMY
from tests.node_exporter.harness import is_alive, needs_cgroup, until
from tests.node_exporter.task_fleet import make_task_fleet

HOG = f"{sys.executable} -S -c \"b'x' * (100 << 20)\""
MAKE_DEEP_TREE = "import os\nprint(os.getcwd())\nfor _ in range(1500): os.mkdir('dir'); os.chdir('dir')"


@pytest.fixture(scope="module")
def fleet():
    with make_task_fleet() as task_fleet:
        yield task_fleet


@pytest.fixture
def small_disk():
    with tempfile.TemporaryDirectory() as name:
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m,mode=755", "tmpfs", name]).returncode:
            pytest.skip("mounting a tmpfs needs root")
        yield Path(name)
        subprocess.run(["umount", "--lazy", name], check=True)


def get_outcome(result):
    return result.end, result.exit_code


def wait_for_health(broker, reason=""):
    until(lambda: reason in (fault := broker.statuses[-1].unhealthy) and bool(fault) == bool(reason))


def fill_disk(path):
    with suppress(OSError):
        path.write_bytes(bytes(8 * MIB))


@pytest.mark.parametrize("pattern", ["running-jobs/*/*", "running-jobs/*", "running-jobs"])
def test_jobs_succeed_after_the_job_root_is_emptied(fleet, pattern):
    task = fleet.add_task()
    for _ in range(2):
        for owner in "abc":
            assert get_outcome(fleet.broker.run("touch", "file", owner_id=owner)) == (EXITED, 0)
            fleet.get_value(task, "open('file', 'w').close()", owner_id=owner)
            # These leave their directories in place for the next job.
            assert get_outcome(fleet.broker.run("true", owner_id=owner)) == (EXITED, 0)
            fleet.get_value(task, owner_id=owner)
        for path in fleet.node.state.glob(pattern):
            remove_tree(str(path))


def test_a_job_root_that_cannot_be_recreated_is_a_fault_until_it_can(rig):
    broker, node = rig.broker, rig.join()
    root = node.state / "running-jobs"
    while not root.is_file():
        with suppress(OSError):
            shutil.rmtree(root)
            root.write_text("")
    result = broker.run("true")
    assert result.end == NOT_STARTED and f"cannot create {root}" in result.message
    wait_for_health(broker, "cannot create")
    root.unlink()
    wait_for_health(broker)
    assert get_outcome(broker.run("true")) == (EXITED, 0)


def test_a_node_that_cannot_fork_hands_jobs_back_until_it_can(rig):
    hook = f"""
import errno, os
fork = os.fork
def fork_or_fail():
    if os.path.exists({str(rig.directory / "no-pids")!r}):
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
    return fork()
os.fork = fork_or_fail
"""
    (rig.directory / "sitecustomize.py").write_text(hook)
    # The helper takes its module search path from the node.
    rig.join(prelude=f"import sys; sys.path.insert(0, {str(rig.directory)!r})")
    (rig.directory / "no-pids").touch()
    for result in map(rig.broker.result, [rig.broker.assign(task="noop"), rig.broker.assign("true")]):
        assert result.end == NOT_STARTED and "Resource temporarily unavailable" in result.message
    wait_for_health(rig.broker, "cannot start a worker")
    (rig.directory / "no-pids").unlink()
    wait_for_health(rig.broker)
    assert get_outcome(rig.broker.run(task="noop")) == (EXITED, 0)


def test_removed_cgroups_are_recreated(rig):
    broker, node = rig.broker, rig.join()
    needs_cgroup(node, "memory")
    worker_pid = int(broker.run("sh", "-c", "echo $PPID").output.stdout)
    roots = node.cgroups_of(worker_pid)
    os.kill(worker_pid, 9)
    until(lambda: not any(path.is_dir() for root in roots for path in root.iterdir()))
    for root in set(roots):
        root.rmdir()
    assert broker.run("sh", "-c", f"exec {HOG}", memory_bytes=32 * MIB).exit_code == 137


def test_a_full_disk_is_the_nodes_fault_unless_the_job_filled_it(small_disk, rig):
    broker = rig.broker
    rig.join(*ROOMY, "--state-dir", small_disk / "state")
    assert broker.run("wc", "-c", payload=bytes(4 * MIB)).output.stdout == b"%d\n" % (4 * MIB)
    assert get_outcome(broker.run("sh", "-c", "cat /dev/zero > file")) == (EXITED, 1)
    wait_for_health(broker)
    os.mkfifo(gate := rig.directory / "gate")
    running = broker.assign("sh", "-c", f"echo $$; cat {gate}; echo result > file")
    broker.printed_pids(running)
    fill_disk(small_disk / "filler")
    gate.write_text("")
    assert broker.result(running).end == NODE_FAULT and "disk full" in broker.result(running).message
    assert {broker.run("true").end, broker.run(task="noop").end} == {NOT_STARTED}
    wait_for_health(broker, "disk full")
    (small_disk / "filler").unlink()
    wait_for_health(broker)
    assert get_outcome(broker.run("sh", "-c", "echo result > file")) == (EXITED, 0)


def test_a_job_that_breaks_its_worker_fails_and_runs_once(fleet):
    log = fleet.directory / "runs"
    script = f"with open('{log}', 'a') as log: log.write('ran')\nos.lstat = None"
    result = fleet.run_job(fleet.add_task(), script)
    assert (result.end, result.exit_code, log.read_text()) == (EXITED, 126, "ran")
    assert not fleet.broker.statuses[-1].unhealthy


def test_a_worker_that_died_while_idle_fails_no_job(fleet):
    task = fleet.add_task()
    for _ in range(5):
        os.kill(pid := fleet.get_pid(task), 9)
        assert fleet.get_pid(task) != pid


@pytest.mark.parametrize("script", [f"{HOG} | sort", f"{HOG}; sleep 300"])
def test_a_memory_kill_fails_the_job_that_caused_it(fleet, script):
    needs_cgroup(fleet.node, "memory")
    broker, fields = fleet.broker, {"memory_bytes": 50 * MIB}
    killed = broker.run("sh", "-c", script, **fields)
    assert killed.exit_code == 137 and "more than its 50 MiB" in killed.message
    following = broker.run("sh", "-c", "exit 3", **fields)
    assert (following.exit_code, following.message) == (3, "")


def test_a_memory_kill_in_a_batch_fails_only_its_job(fleet):
    needs_cgroup(fleet.node, "memory")
    task = fleet.add_task()
    job_ids = fleet.start_jobs(task, "", "", f"os.system({HOG!r})", "", "", memory_bytes=20 * MIB)
    assert [fleet.broker.result(job_id).exit_code for job_id in job_ids] == [0, 0, 137, 0, 0]


def test_ending_leftover_processes_does_not_count_towards_the_time_limit(fleet):
    script = "trap '' TERM; sleep 300 & echo $!"
    command = fleet.broker.assign("sh", "-c", script, time_limit_seconds=0.9)
    (function,) = fleet.start_jobs(
        fleet.add_task(), f"os.system({script!r})", cores=1, time_limit_seconds=0.9
    )
    for result in map(fleet.broker.result, (command, function)):
        assert get_outcome(result) == (EXITED, 0) and not is_alive(int(result.output.stdout))


def test_a_deep_directory_is_removed(fleet):
    result = fleet.broker.run(sys.executable, "-S", "-c", MAKE_DEEP_TREE)
    assert result.exit_code == 0 and not Path(result.output.stdout.decode().strip()).exists()


def test_remove_tree_follows_no_link(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").touch()
    (tmp_path / "tree/a/b").mkdir(parents=True)
    for link in "tree/a/b/link", "link":
        (tmp_path / link).symlink_to(tmp_path / "outside")
    (tmp_path / "tree/a").chmod(0)
    for name in "tree", "link", "missing":
        remove_tree(str(tmp_path / name))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "outside"]


def test_children_are_found_without_the_kernels_list():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        assert child.pid in tree.scan_children(os.getpid()) and not tree.scan_children(child.pid)


@pytest.mark.parametrize(
    ("content", "mode", "expected"),
    [
        (b"#!/bin/sh\r\necho\r\n", 0o755, "Windows (CRLF) line endings"),
        (b"#!/usr/bin/env sh\r\necho\r\n", 0o755, "Windows (CRLF) line endings"),
        (b"#!/no/such/python\n", 0o755, "its interpreter '/no/such/python' is not on this node"),
        (b"\xef\xbb\xbf#!/bin/sh\n", 0o755, "byte order mark"),
        (b"echo\n", 0o755, "no valid #! line"),
        (b"\x7fELF\0\0\0", 0o755, "not an executable for this node"),
        (b"#!/bin/sh\n", 0o644, "chmod +x"),
    ],
)
def test_a_script_that_cannot_start_names_the_cause(fleet, tmp_path, content, mode, expected):
    (script := tmp_path / "my-script").write_bytes(content)
    script.chmod(mode)
    for result in (
        fleet.broker.run(str(script)),
        fleet.broker.run("my-script", env={"PATH": f"{tmp_path}:/bin"}),
    ):
        assert result.exit_code in (126, 127) and expected in result.message


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (
            ["echo a | wc"],
            "no shell runs a command, and no program is named 'echo a | wc'; use sh -c 'echo a | wc'",
        ),
        (["/bin/echo a"], "use sh -c '/bin/echo a'"),
        (["MODE=fast", "env"], "use sh -c 'MODE=fast env'"),
        (["cd", "/tmp"], "use sh -c 'cd /tmp'"),
        (["./script.sh"], "a job starts in an empty directory"),
        (["/tmp"], "it is a directory"),
    ],
)
def test_a_command_that_needs_a_shell_or_a_path_says_so(fleet, args, expected):
    assert expected in fleet.broker.run(*args).message


def test_unix_sockets_fit_in_tmpdir_under_a_long_state_directory(rig):
    node = rig.join(*ROOMY, "--state-dir", rig.directory / ("long" * 30))
    script = "import multiprocessing, os; multiprocessing.Manager().shutdown(); print(os.environ['TMPDIR'])"
    result = rig.broker.run(sys.executable, "-c", script)
    assert (result.exit_code, result.output.stderr) == (0, b"")
    link = Path(result.output.stdout.decode().strip()).parent.parent
    link.unlink()
    assert get_outcome(rig.broker.run("mktemp")) == (EXITED, 0)
    node.close()
    assert not link.is_symlink()
