"""The collectors, on the /proc and sysfs layouts of real machines."""

import os
import subprocess
import sys

import pytest

from node_exporter.collectors import battery, cgroup, cpu, memory, own
from node_exporter.monitor import Monitor
from node_exporter.offer import Size
from node_exporter.settings import Settings
from tests.node_exporter.test_measuring import make_tree

MIB = 1 << 20
MOUSE = {"hidpp_battery_0": "type=Battery scope=Device status=Discharging online=1"}
PLUGGED = {"ADP1": "type=Mains online=1"}
UNPLUGGED = {"ADP1": "type=Mains online=0"}
DISCHARGING = {"BAT1": "type=Battery present=1 status=Discharging"}
USB_C = "type=USB online=1 device/typec/port0/power_role="
POWER_SUPPLY_LAYOUTS = {
    "desktop": ({}, None),
    "desktop with a wireless mouse": (MOUSE, None),
    "desktop with a mouse and an unused adapter": (MOUSE | UNPLUGGED, None),
    "empty battery bay": (UNPLUGGED | {"BAT0": "type=Battery present=0 status=Unknown"}, None),
    "plugged laptop with a mouse": (MOUSE | PLUGGED | {"BAT0": "type=Battery status=Not_charging"}, False),
    "unplugged laptop with a mouse": (MOUSE | UNPLUGGED | DISCHARGING, True),
    "battery calibration": (PLUGGED | DISCHARGING, False),
    "second battery discharging": ({"BAT0": "type=Battery status=Not_charging"} | DISCHARGING, True),
    "one battery charging the other": ({"BAT0": "type=Battery status=Charging"} | DISCHARGING, True),
    "battery with another name": ({"cw2015": "type=Battery status=Discharging"}, True),
    "battery without a status": (UNPLUGGED | {"CMB0": "type=Battery"}, True),
    "full battery and no adapter": ({"BAT0": "type=Battery status=Full"}, False),
    "charging from an unlisted adapter": (UNPLUGGED | {"BAT0": "type=Battery status=Charging"}, False),
    "programmable USB charger": (UNPLUGGED | DISCHARGING | {"tcpm": "type=USB online=2"}, False),
    "USB-C port as a sink": (UNPLUGGED | DISCHARGING | {"ucsi": USB_C + "source_[sink]"}, False),
    "USB-C port as a source": (UNPLUGGED | DISCHARGING | {"ucsi": USB_C + "[source]_sink"}, True),
    "phone being charged": (DISCHARGING | {"apple_mfi_fastcharge": "type=USB scope=Device online=1"}, True),
    "UPS on mains": ({"ups": "type=UPS online=1 status=Full"}, False),
    "UPS in a power failure": (PLUGGED | {"ups": "type=UPS status=Discharging"}, True),
    "UPS without a status": ({"ups": "type=UPS online=0"}, True),
}


@pytest.mark.parametrize("layout", POWER_SUPPLY_LAYOUTS)
def test_on_battery_considers_only_system_power_supplies(tmp_path, layout):
    supplies, expected = POWER_SUPPLY_LAYOUTS[layout]
    for supply, attributes in supplies.items():
        for name, value in (attribute.split("=") for attribute in attributes.split()):
            (tmp_path / supply / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / supply / name).write_text(value.replace("_", " ") + "\n")
    assert battery.on_battery(tmp_path) is expected


def test_on_battery_is_none_without_sysfs(tmp_path):
    assert battery.on_battery(tmp_path / "missing") is None


def write_proc_stat(directory, busy_seconds_by_cpu):
    ticks = {number: seconds * cpu.TICKS_PER_SECOND for number, seconds in busy_seconds_by_cpu.items()}
    lines = [f"cpu{number} {count // 2} 0 {count // 2} 999 9 9 9 0 0 0" for number, count in ticks.items()]
    (directory / "stat").write_text("\n".join(["cpu  1 1 1 1 1 1 1 0 0 0", *lines, "intr 5 0 0\n"]))


@pytest.mark.parametrize(
    ("listed_cpus", "allowed_cpus", "expected_seconds"),
    [
        pytest.param({0: 1, 2: 2, 4: 4, 6: 8}, [0, 2, 4, 6], 15, id="SMT siblings offline"),
        pytest.param({0: 1, 2: 2, 3: 4, 10: 8}, [2, 10], 10, id="offline CPUs and an affinity mask"),
        pytest.param({0: 1, 2: 2}, [0, 1], 1, id="an allowed CPU just went offline"),
        pytest.param({0: 1, 1: 2, 2: 4, 3: 8}, [1, 2], 6, id="affinity mask"),
        pytest.param({0: 1, 1: 2}, [5, 9], 3, id="renumbered by lxcfs"),
    ],
)
def test_busy_seconds_matches_cpus_by_number(tmp_path, listed_cpus, allowed_cpus, expected_seconds):
    write_proc_stat(tmp_path, listed_cpus)
    assert cpu.busy_seconds(allowed_cpus, tmp_path) == expected_seconds


def test_offer_follows_cpu_hotplug_without_a_load_spike(monkeypatch):
    machine = {"seconds": 0, "cpus": [0, 1, 2, 3]}
    monkeypatch.setattr("time.monotonic", lambda: machine["seconds"])
    monkeypatch.setattr(cpu, "allowed_cpus", lambda: machine["cpus"])
    # The owner uses one core, and each CPU was busy for 1,000 s before.
    monkeypatch.setattr(cpu, "busy_seconds", lambda cpus: 1000 * len(cpus) + machine["seconds"])
    monkeypatch.setattr(own, "usage", lambda _: own.Usage(0, 0))
    monitor = Monitor(Settings(("",), Size(4, MIB), 0, False, False, {}, False, None, (), False))
    offers = []
    for cpus in [[0, 1, 2, 3]] * 8 + [[0, 2]] * 2 + [[0, 1, 2, 3]] * 2:
        machine.update(seconds=machine["seconds"] + 1, cpus=cpus)
        monitor.sample()
        offers.append(monitor.hosts()[0].offered_millicores)
    assert offers[7:] == [3000, 1000, 1000, 3000, 3000]


@pytest.mark.parametrize(
    ("membership", "filesystem", "limit_name", "usage_name", "prefix"),
    [
        ("0::/a/b", "cgroup2", "memory.max", "memory.current", ""),
        ("1:memory:/a/b", "cgroup", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_available_memory_excludes_other_processes_in_the_container(
    tmp_path, membership, filesystem, limit_name, usage_name, prefix
):
    files = {
        f"g/a/{limit_name}": str(100 * MIB),
        f"g/a/{usage_name}": str(90 * MIB),
        "g/a/memory.stat": f"{prefix}active_file {5 * MIB}\n{prefix}inactive_file {15 * MIB}\n",
        f"g/a/b/{limit_name}": "max" if filesystem == "cgroup2" else "9223372036854771712",
        f"g/a/b/{usage_name}": str(MIB),
    }
    proc = make_tree(tmp_path, membership, [("/", "g", filesystem, "memory")], files)
    assert memory.available(proc) == 30 * MIB


def test_cgroup_is_found_among_escaped_and_undecodable_mount_paths(tmp_path):
    mounts = [(r"/machine.slice/lxc\134x2d1.scope", r"my\040cgroups", "cgroup2", "")]
    files = {"my cgroups/app/cpu.max": "50000 100000"}
    proc = make_tree(tmp_path, r"0::/machine.slice/lxc\x2d1.scope/app", mounts, files)
    mountinfo = proc / "self/mountinfo"
    mountinfo.write_bytes(b"9 1 8:1 / /media/caf\xe9\x0c rw - vfat  rw\n" + mountinfo.read_bytes())
    assert cgroup.cpu_quota(proc) == 0.5


def test_memory_shared_with_forks_is_counted_once():
    code = "import os; data = b'x' * (64 << 20); os.fork(); os.fork(); os.write(1, b'.'); os.read(0, 1)"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        assert parent.stdout.read(4) == b"...."
        assert 64 * MIB < own.usage(parent.pid).memory_bytes < 96 * MIB
        assert own.usage(os.getpid()).memory_bytes > 64 * MIB
