"""Flags, the job user, and what the node offers."""

import os
import pwd
import subprocess
import sys
import time

import pytest

from edgebroker.limits import MIB
from edgebroker.v1.nodes_pb2 import NOT_STARTED, TaskDefinition
from tests.node_exporter.harness import until

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def refusal(node):
    assert node.exit_code() == 2
    assert node.log.count("\n") == 1
    return node.log


def test_the_status_describes_the_hosts(rig):
    flags = "--as-caller --ignore-load --hosts 3 --cores 64 --memory 1GiB --label gpu=yes --label a=b=c"
    node = rig.join(*flags.split())
    status = rig.broker.statuses[-1]
    assert [host.name for host in status.hosts] == ["0", "1", "2"]
    sizes = {
        (h.millicores, h.offered_millicores, h.memory_bytes, h.offered_memory_bytes) for h in status.hosts
    }
    assert sizes == {(64_000, 64_000, 1024 * MIB, 1024 * MIB)}
    assert status.labels == {"gpu": "yes", "a": "b=c"} and not status.paused
    assert "can read that user's files" in node.log
    statuses, messages = len(rig.broker.statuses), rig.broker.messages
    until(lambda: rig.broker.messages > messages + 6)
    assert len(rig.broker.statuses) == statuses


def test_capacity_honours_affinity_and_kept_cores_and_the_owner_comes_first(rig):
    cpu = min(os.sched_getaffinity(0))
    pin = f"import os; os.sched_setaffinity(0, [{cpu}])"
    rig.join("--as-caller", "--keep-cores", "0.25", prelude=pin)
    (host,) = rig.broker.statuses[0].hosts
    assert (host.name, host.millicores) == ("", 750)
    assert 0 < host.offered_memory_bytes <= host.memory_bytes
    with subprocess.Popen([sys.executable, "-c", f"{pin}\nwhile True: pass"]) as owner:
        try:
            until(lambda: rig.broker.statuses[-1].hosts[0].offered_millicores <= 250)
        finally:
            owner.kill()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--cores 99999", "more than there is"),
        ("--cores nan", "not a number of cores"),
        ("--keep-cores 99999", "--keep-cores must be"),
        ("--memory lots", "is not a size"),
        ("--label gpu", "KEY=VALUE"),
        ("--task-path /no/such", "is not a directory"),
        ("--user no-such-user", "useradd"),
        ("--user root", "unprivileged"),
        ("--state-dir /etc/passwd/x", "cannot use the state directory"),
    ],
)
def test_bad_flags_get_one_line(rig, flags, words):
    assert words in refusal(rig.launch("--as-caller", *flags.split()))


def test_a_credential_that_others_can_read_is_refused(rig):
    (rig.directory / "node.toml").chmod(0o644)
    assert f"chmod 600 {rig.directory}/node.toml" in refusal(rig.launch())


@as_root
def test_root_must_name_a_user_who_can_reach_the_jobs_and_not_the_credential(rig):
    assert "--user NAME" in refusal(rig.launch("--ignore-load"))
    rig.directory.chmod(0o700)
    assert f"chmod o+x {rig.directory}" in refusal(rig.launch("--user", "nobody"))
    rig.directory.chmod(0o777)
    assert f"nobody can change {rig.directory}" in refusal(rig.launch("--user", "nobody"))
    os.chown(rig.directory / "node.toml", pwd.getpwnam("nobody").pw_uid, -1)
    assert "chown root" in refusal(rig.launch("--user", "nobody"))


@as_root
def test_a_node_stays_unhealthy_while_the_job_user_cannot_reach_its_directories(rig):
    broker = rig.broker
    node = rig.join("--user", "nobody")
    mode = rig.directory.stat().st_mode
    rig.directory.chmod(0o700)
    assert broker.run("true").end == NOT_STARTED
    # Long enough for two probes.
    time.sleep(2.5)
    assert "healthy again" not in node.log and "Permission denied" in broker.statuses[-1].unhealthy
    rig.directory.chmod(mode)
    until(lambda: not broker.statuses[-1].unhealthy)
    assert broker.run("echo", "ran").output.stdout == b"ran\n"


@as_root
def test_the_job_user_can_work_but_not_read_the_nodes_secrets(rig):
    (rig.directory / "reader.py").write_text("def read(path): return open(path, 'rb').read()")
    broker = rig.broker
    broker.tasks["read"] = TaskDefinition(python="reader:read")
    node = rig.join("--user", "nobody", "--task-path", rig.directory)
    nobody = pwd.getpwnam("nobody")
    output = broker.run(
        "sh", "-c", "touch file && cat && id -u && id -G >/dev/stderr", payload=b"uid "
    ).output
    assert (output.stdout, output.stderr) == (b"uid %d\n" % nobody.pw_uid, b"%d\n" % nobody.pw_gid)
    status = broker.run(task="read", payload=b"/proc/self/status").output.value.decode()
    assert "NoNewPrivs:\t1" in status and f"CapPrm:\t{0:016}" in status
    assert broker.run("no-such-program").exit_code == 127
    secrets = [rig.directory / "node.toml", node.state / "results.journal"]
    secrets += [
        f"/proc/{pid}/{name}" for pid in (node.process.pid, node.helper.pid) for name in ("environ", "mem")
    ]
    for secret in map(str, secrets):
        assert b"Permission denied" in broker.run("cat", secret, env={"LANG": "C"}).output.stderr
        assert "PermissionError" in broker.run(task="read", payload=secret.encode()).message
    assert broker.run("ls", str(node.state)).exit_code != 0
