"""Runs the three units under systemd and cgroup v2, in user-mode Linux. `make test-systemd` enables this."""

import os
import shlex
import time
from contextlib import contextmanager

import pytest

from tests.deploy.isolation import code_blocks
from tests.deploy.uml import boot_guest

pytestmark = [
    pytest.mark.skipif(not os.environ.get("EDGEBROKER_TEST_SYSTEMD"), reason="run `make test-systemd`"),
    pytest.mark.timeout(900),
]

UNITS = "edgebroker-broker edgebroker-node edgebroker-trainer"
TASK_DIRECTORY = "/opt/source/tests/deploy/guest"
TOPOLOGY = '[sites.lab]\ntier = "far-edge"\n' + "".join(
    f'[tasks.{name}]\npython = "guest_tasks:{name}"\n'
    for name in ("reverse_payload", "allocate_mebibytes", "measure_cpu_share")
)
BUSY_LOOP = "sh -c 'while :; do :; done'"
WARM_UP_SECONDS, MEASUREMENT_SECONDS = 2, 10


def wait_until(guest, condition):
    guest.run(f"timeout 300 bash -c {shlex.quote(f'until {condition}; do sleep 1; done')}")


def start_unit(guest, name, expected_log_text):
    guest.run(f"systemctl restart {name}")
    wait_for_log(guest, name, expected_log_text)


def wait_for_log(guest, name, expected_text):
    invocation = f"_SYSTEMD_INVOCATION_ID=$(systemctl show --value --property InvocationID {name})"
    is_logged = f"journalctl {invocation} | grep -F {shlex.quote(expected_text)}"
    wait_until(guest, f"systemctl is-active {name} || exit 1; {is_logged}")


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    """A guest whose three units were installed as docs/deployment.md says, and are running."""
    with boot_guest(tmp_path_factory.mktemp("guest")) as guest:
        (install_block,) = code_blocks("docs/deployment.md")["As services"]
        # The broker must issue the node's credential before the block's last two commands can run.
        *unit_commands, credential_command, enable_command = install_block.replace("sudo ", "").splitlines()
        guest.run("\n".join(unit_commands))
        guest.run(f"""
            mkdir /etc/edgebroker && cd /etc/edgebroker
            echo {shlex.quote(TOPOLOGY)} > topology.toml
            echo FLAGS=--topology /etc/edgebroker/topology.toml > broker.env
            echo FLAGS=--task-path {TASK_DIRECTORY} > node.env
            groupadd video && usermod --append --groups video edgebroker-jobs
        """)
        start_unit(guest, "edgebroker-broker", "to use it")
        guest.run(f"""
            edgebroker credentials create laptop-1 --role node --out ~/laptop-1.toml
            edgebroker credentials create trainer --role trainer --out /etc/edgebroker/trainer.toml
            {credential_command}
            {enable_command}
        """)
        wait_for_log(guest, "edgebroker-node", "joined site")
        start_unit(guest, "edgebroker-trainer", "reading the broker's history")
        yield guest


def run_job(guest, script, flags=""):
    return guest.run(f"edgebroker submit --wait --cores 0.25 {flags} -- sh -c {shlex.quote(script)}", False)


def run_task(guest, name, payload="", flags=""):
    submit = f"edgebroker submit --wait --cores 0.25 {flags} --task {name} --payload -"
    return guest.run(f"printf %s {shlex.quote(payload)} | {submit}", check=False)


def test_guest_has_cgroup_v2_a_read_only_root_and_only_loopback(guest):
    assert guest.run("stat --file-system --format %T /sys/fs/cgroup").stdout == "cgroup2fs\n"
    assert guest.run("findmnt --noheadings --output OPTIONS /").stdout.startswith("ro,")
    assert guest.run("ls /sys/class/net").stdout == "lo\n"


def test_command_runs_as_the_job_user_without_access_to_the_credential(guest):
    result = run_job(guest, "id -un; cat /etc/edgebroker/node.toml")
    assert (result.returncode, result.stdout) == (1, "edgebroker-jobs\n")
    assert "Permission denied" in result.stderr


def test_job_can_write_only_in_its_own_and_temporary_directories(guest):
    result = run_job(guest, 'touch a "$TMPDIR/b" /tmp/private && echo written; touch /var/c')
    assert (result.stdout, "Read-only file system" in result.stderr) == ("written\n", True), result.stderr
    guest.run("test ! -e /tmp/private")


def test_python_task_returns_its_value(guest):
    result = run_task(guest, "reverse_payload", "abc")
    assert (result.returncode, result.stdout.strip()) == (0, "cba"), result.stderr


def test_job_can_open_a_device_of_its_group_but_cannot_set_the_clock(guest):
    # The guest has no camera. Like one, a BSD pseudo-terminal is outside systemd's default allow-list.
    guest.run("mknod --mode 660 /dev/video0 c 2 0 && chgrp video /dev/video0")
    result = run_job(guest, "true < /dev/video0 && echo opened; date --set now > /dev/null")
    assert result.stdout == "opened\n", result.stderr
    assert "cannot set date: Operation not permitted" in result.stderr


@pytest.mark.parametrize(("mebibytes", "expected_exit_code"), [(20, 0), (200, 137)])
def test_memory_limit_is_enforced(guest, mebibytes, expected_exit_code):
    command = f"exec dd if=/dev/zero of=/dev/null bs={mebibytes}M count=1"
    for result in (
        run_job(guest, command, "--memory 64MiB"),
        run_task(guest, "allocate_mebibytes", str(mebibytes), "--memory 64MiB"),
    ):
        assert result.returncode == expected_exit_code, result.stderr
        assert ("memory" in result.stderr) == bool(expected_exit_code)


def test_memory_kill_inside_a_pipeline_fails_only_that_job(guest):
    killed = run_job(guest, "dd if=/dev/zero bs=200M count=1 | sort", "--memory 64MiB")
    assert (killed.returncode, "memory" in killed.stderr) == (137, True), killed.stderr
    following = run_job(guest, "exit 3", "--memory 64MiB")
    assert (following.returncode, "memory" in following.stderr) == (3, False), following.stderr


def test_core_limit_is_enforced(guest):
    code = "import guest_tasks; print(guest_tasks.measure_cpu_share(b''))"
    command = f"cd {TASK_DIRECTORY} && exec /opt/edgebroker/bin/python -c {shlex.quote(code)}"
    shares = [
        float(run_job(guest, command).stdout),
        float(run_task(guest, "measure_cpu_share").stdout),
    ]
    print(f"\nCPU share with --cores 0.25: command {shares[0]:.3f}, Python task {shares[1]:.3f}")
    assert all(0.1 < share < 0.3 for share in shares)


@contextmanager
def run_busy_job(guest):
    """Yield the process id of a running busy loop that reserved one core."""
    job_id = int(guest.run(f"edgebroker submit --cores 1 -- {BUSY_LOOP}").stdout)
    find_process = "grep -lsx sh /proc/[0-9]*/comm"
    try:
        wait_until(guest, find_process)
        yield int(guest.run(find_process, check=False).stdout.split("/")[2])
    finally:
        guest.run(f"edgebroker cancel {job_id}")
        wait_until(guest, f"! {find_process} | grep -q .")


def get_unit_cgroup(guest, name):
    return guest.run(f"systemctl show --value --property ControlGroup {name}").stdout.strip()


def read_cpu_microseconds(guest, cgroups):
    files = " ".join(f"/sys/fs/cgroup{cgroup}/cpu.stat" for cgroup in cgroups)
    return [int(word) for word in guest.run(f"grep -h ^usage_usec {files}").stdout.split()[1::2]]


def measure_cpu_times(guest, job_pid, slice_name):
    """Return the CPU microseconds of a busy loop in `slice_name`, of the job, and of the node's unit."""
    job_cgroup = guest.run(f"cat /proc/{job_pid}/cgroup").stdout.strip().removeprefix("0::")
    guest.run(f"systemd-run --collect --unit owner --slice {slice_name} {BUSY_LOOP}")
    try:
        cgroups = get_unit_cgroup(guest, "owner"), job_cgroup, get_unit_cgroup(guest, "edgebroker-node")
        time.sleep(WARM_UP_SECONDS)
        start_times = read_cpu_microseconds(guest, cgroups)
        time.sleep(MEASUREMENT_SECONDS)
        end_times = read_cpu_microseconds(guest, cgroups)
    finally:
        guest.run("systemctl stop owner")
    return [end - start for start, end in zip(start_times, end_times, strict=True)]


@contextmanager
def move_node_to_slice(guest, slice_name):
    directory = "/run/systemd/system/edgebroker-node.service.d"

    def reload_node(script):
        guest.run(f"systemctl stop edgebroker-node; {script}; systemctl daemon-reload")
        start_unit(guest, "edgebroker-node", "joined site")

    reload_node(f"mkdir {directory}; printf '[Service]\\nSlice={slice_name}\\n' > {directory}/slice.conf")
    try:
        yield
    finally:
        reload_node(f"rm -r {directory}")


def measure_owner_shares(guest, node_slice):
    """Return the owner's share against the node's unit, whose own overhead comes out of the job's share."""
    shares = []
    with run_busy_job(guest) as job_pid:
        for owner_slice in "user.slice", "system.slice":
            owner_time, job_time, unit_time = measure_cpu_times(guest, job_pid, owner_slice)
            assert job_time > 0
            shares.append(owner_time / (owner_time + unit_time))
            print(
                f"\nnode in {node_slice}, owner in {owner_slice}: the owner gets "
                f"{owner_time / (owner_time + job_time):.1%} against the job, "
                f"and {shares[-1]:.1%} against the node's unit"
            )
        assert guest.run(f"cat /proc/{job_pid}/comm").stdout == "sh\n"
    return shares


def test_systemd_restarts_a_killed_node_with_its_limits(guest):
    guest.run("systemctl kill --kill-who main --signal KILL edgebroker-node")
    wait_until(guest, "systemctl show --property NRestarts edgebroker-node | grep -v =0")
    wait_until(guest, "systemctl is-active edgebroker-node")
    wait_for_log(guest, "edgebroker-node", "joined site")
    assert run_task(guest, "allocate_mebibytes", "200", "--memory 64MiB").returncode == 137
    guest.run("systemctl reset-failed edgebroker-node")


def test_owner_has_cpu_priority_over_a_job(guest):
    assert min(measure_owner_shares(guest, "edgebroker.slice")) > 0.85


def test_owner_has_no_cpu_priority_without_the_slice(guest):
    with move_node_to_slice(guest, "system.slice"):
        assert max(measure_owner_shares(guest, "system.slice")) < 0.7


def test_units_never_restarted_and_stop_cleanly_with_a_running_job(guest):
    def get_properties(name):
        return guest.run(f"systemctl show --value --property {name} {UNITS}").stdout.split()

    assert (get_properties("ActiveState"), get_properties("NRestarts")) == (["active"] * 3, ["0"] * 3)
    with run_busy_job(guest) as job_pid:
        guest.run(f"systemctl stop edgebroker-node && test ! -e /proc/{job_pid}")
    guest.run(f"systemctl stop {UNITS}")
    assert (get_properties("Result"), get_properties("ExecMainStatus")) == (["success"] * 3, ["0"] * 3)
    assert "Traceback" not in guest.run("journalctl --unit 'edgebroker-*'").stdout
