import os
import subprocess
import sys

import psutil
import pytest

from node_exporter.collectors import battery, cgroup, cpu, memory, own
from node_exporter.jobs.cgroups import Cgroups
from node_exporter.monitor import Monitor
from node_exporter.offer import OwnerUse, Size, after_reading, offered
from node_exporter.settings import Settings

GIB = 1 << 30


def make_tree(root, memberships, mounts, files):
    lines = [
        f"36 27 0:32 {base} {root / name} rw - {kind} none rw,{options}"
        for base, name, kind, options in mounts
    ]
    files = files | {"proc/self/cgroup": memberships, "proc/self/mountinfo": "\n".join(lines)}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root / "proc"


def test_version_1_quotas_inside_a_container(tmp_path):
    mounts = [("/pod", "cpu", "cgroup", "cpu,cpuacct"), ("/pod", "mem", "cgroup", "memory")]
    files = {
        "cpu/cpu.cfs_quota_us": "50000",
        "cpu/cpu.cfs_period_us": "100000",
        "cpu/app/cpu.cfs_quota_us": "-1",
        "cpu/app/cpu.cfs_period_us": "100000",
        "mem/app/memory.limit_in_bytes": "1048576",
    }
    proc = make_tree(tmp_path, "2:cpu,cpuacct:/pod/app\n1:memory:/pod/app\n0::/", mounts, files)
    assert (cpu.capacity(proc), memory.capacity(proc)) == (0.5, 1 << 20)


def test_version_2_quotas_take_the_tightest_ancestor(tmp_path):
    files = {"g/a/cpu.max": "25000 100000", "g/a/b/cpu.max": "max 100000"}
    files |= {"g/a/memory.max": "max", "g/a/b/memory.max": "4096"}
    proc = make_tree(tmp_path, "0::/a/b", [("/", "g", "cgroup2", "")], files)
    assert (cpu.capacity(proc), memory.capacity(proc)) == (0.25, 4096)


def test_absent_is_not_zero(tmp_path):
    assert (cgroup.cpu_quota(tmp_path), cgroup.memory_limit(tmp_path)) == (None, None)
    assert cpu.capacity(tmp_path) == len(os.sched_getaffinity(0))
    assert Cgroups("tag", tmp_path).members() == set()


@pytest.mark.parametrize(("others", "controllers"), [("", ["cpu", "memory"]), (" 1", [])])
def test_version_2_limits_need_a_group_of_the_nodes_own(tmp_path, others, controllers):
    files = {"g/a/cgroup.controllers": "cpu memory", "g/a/cgroup.procs": f"{os.getpid()}{others}"}
    groups = Cgroups("tag", make_tree(tmp_path, "0::/a", [("/", "g", "cgroup2", "")], files))
    groups.create()
    groups.add_worker(7)
    groups.limit_cores(7, 1500)
    groups.limit_memory(7, GIB)
    assert groups.controllers == controllers
    written = {file.name: file.read_text() for file in tmp_path.glob("g/a/edgebroker-tag/7/*")}
    expected = {"cpu.max": "150000 100000", "memory.max": str(GIB), "memory.swap.max": "0"}
    assert written == (expected if controllers else {})


def test_our_own_time_includes_jobs_that_came_and_went():
    before = own.usage(os.getpid()).cpu_seconds
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.2: pass"], check=True)
    assert own.usage(os.getpid()).cpu_seconds - before >= 0.15


def loads_after(readings):
    use, loads = OwnerUse(), []
    for reading in readings:
        use = after_reading(use, reading, 8 * GIB, 16 * GIB)
        loads.append(use.load)
    return loads


def test_a_small_load_is_ignored():
    assert set(loads_after([0.45, 0.1, 0.49, -3] * 10)) == {0}


def test_noise_does_not_change_the_offer():
    assert len(set(loads_after([1.07, 1.18] * 20)[6:])) == 1


def test_the_offer_follows_the_owner_up_and_down():
    loads = loads_after([3] * 8 + [0] * 8)
    assert (loads[7], loads[-1]) == (3, 0)


def test_a_host_smaller_than_its_machine_shrinks_last():
    host = Size(2, 4 * GIB)
    assert offered(host, 1, 8, OwnerUse(load=5)) == host
    assert offered(host, 1, 8, OwnerUse(load=7, spare_memory=GIB)) == Size(1, GIB)
    assert offered(host, 1, 8, OwnerUse(load=9)).cores == 0


def test_the_nodes_own_jobs_are_not_subtracted(monkeypatch):
    seconds = {"clock": 0, "machine": 0, "ours": 0}
    monkeypatch.setattr("time.monotonic", lambda: seconds["clock"])
    monkeypatch.setattr(cpu, "allowed_cpus", lambda: [0, 1, 2, 3])
    monkeypatch.setattr(cpu, "busy_seconds", lambda _: seconds["machine"])
    monkeypatch.setattr(own, "usage", lambda _: own.Usage(seconds["ours"], 0))
    monitor = Monitor(Settings(("",), Size(4, GIB), 0, False, False, {}, False, None, (), False))
    for second in range(10):
        seconds.update(clock=second, machine=4 * second, ours=3 * second)
        monitor.sample()
    assert monitor.hosts()[0].offered_millicores == 3000


def test_min_cores_are_offered_on_a_saturated_machine(monkeypatch):
    seconds = {"clock": 0}
    monkeypatch.setattr("time.monotonic", lambda: seconds["clock"])
    monkeypatch.setattr(cpu, "allowed_cpus", lambda: [0, 1])
    monkeypatch.setattr(cpu, "busy_seconds", lambda _: 2 * seconds["clock"])
    monkeypatch.setattr(own, "usage", lambda _: own.Usage(0, 0))
    arguments = (("",), Size(2, GIB), 0, False, False, {}, False, None, (), False)
    monitors = [Monitor(Settings(*arguments, min_cores=min_cores)) for min_cores in (0, 1)]
    for seconds["clock"] in range(10):
        for monitor in monitors:
            monitor.sample()
    assert [monitor.hosts()[0].offered_millicores for monitor in monitors] == [0, 1000]


@pytest.mark.parametrize(("plugged", "expected"), [(True, False), (False, True), (None, None)])
def test_battery_state_comes_from_psutil_outside_linux(monkeypatch, plugged, expected):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(psutil, "sensors_battery", lambda: type("Battery", (), {"power_plugged": plugged}))
    assert battery.on_battery() is expected


def test_a_node_pauses_on_battery_but_finishes_its_jobs(rig):
    prelude = "from node_exporter.collectors import battery; battery.on_battery = lambda: True"
    rig.join("--as-caller", "--pause-on-battery", prelude=prelude)
    assert rig.broker.statuses[-1].paused == "on battery"
    assert rig.broker.run("true").exit_code == 0
