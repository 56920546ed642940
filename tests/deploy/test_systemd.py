"""Checks the units with systemd's own tools, and runs their commands."""

import re
import sys
from pathlib import Path
from string import Template

import pytest

from tests.deploy.isolation import AS_A_USER, DEPLOY, code_blocks, need
from tests.deploy.machines import HOME, as_root_with, closed_lan

UNITS = DEPLOY / "systemd"
# There is no running systemd to start a unit, so the real systemctl only enables it.
STAND_INS = """
sudo() { "$@"; }
systemctl() { [ "$2" = --now ] && command systemctl --root=/ "$1" "$3"; }
cd ~/edgebroker
"""
# systemd-analyze's exposure, from 0 to 100. An unconfined service has 96.
MOST_EXPOSURE = {"broker": 25, "trainer": 25, "node": 45}


def setting(service, key):
    return re.search(f"^{key}=(.*)", (UNITS / f"edgebroker-{service}.service").read_text(), re.M)[1]


def start(machine, service, prefix=AS_A_USER):
    variables = {"CREDENTIALS_DIRECTORY": "/etc/edgebroker", "FLAGS": ""}
    command = Template(setting(service, "ExecStart")).substitute(variables)
    machine.run(["mkdir", "-p", f"/var/lib/{setting(service, 'StateDirectory')}"], prefix=())
    return machine.start(command.split(), prefix)


@pytest.fixture
def machine(tmp_path):
    need("systemd-analyze", "systemd-sysusers", "setpriv")
    with closed_lan(tmp_path) as lan:
        yield lan.machine("laptop-1", {"/opt/edgebroker": Path(sys.prefix)})


def test_the_units_are_valid_and_confined(machine):
    for service, most in MOST_EXPOSURE.items():
        unit = UNITS / f"edgebroker-{service}.service"
        assert "edgebroker" not in machine.run(["systemd-analyze", "verify", unit], prefix=()).stderr
        machine.run(["systemd-analyze", "security", "--offline=yes", f"--threshold={most}", unit], prefix=())


@pytest.mark.parametrize("service", ["node", "trainer"])
def test_background_units_are_in_a_top_level_slice_with_low_cpu_weight(service):
    slice_name = setting(service, "Slice")
    # A dash in the name would nest the slice in another one.
    assert "-" not in slice_name
    assert re.findall(r"^CPUWeight=(\d+)", (UNITS / slice_name).read_text(), re.M) == ["11"]


def test_units_avoid_settings_that_fail_on_systemd_249():
    for unit in UNITS.glob("*.service"):
        assert not re.search(r"^[^#\n]*%d", unit.read_text(), re.M)
    # Each of these restricts which devices a job may open.
    node_unit = (UNITS / "edgebroker-node.service").read_text()
    assert not re.search(r"^(ProtectClock|PrivateDevices|DeviceAllow|DevicePolicy)=", node_unit, re.M)


def test_their_commands_make_a_fleet_whose_jobs_cannot_read_the_credential(machine):
    pytest.importorskip("numba", reason="install the `train` extra")
    machine.env["EDGEBROKER_CONFIG"] = "/var/lib/edgebroker-broker/admin.toml"
    broker = start(machine, "broker")
    broker.wait_for(lambda: "to use it" in broker.log)
    machine.run(f"edgebroker credentials create laptop-1 --role node --out {HOME}/laptop-1.toml")
    (block,) = code_blocks("docs/deployment.md")["As services"]
    machine.run(STAND_INS + block, prefix=())
    machine.run("edgebroker credentials create trainer --role trainer --out /etc/edgebroker/trainer.toml")
    trainer = start(machine, "trainer")
    node = start(machine, "node", as_root_with(setting("node", "CapabilityBoundingSet").split()))
    node.wait_for(lambda: "joined site" in node.log)

    script = "id -un; mkdir -m 0 closed; cat /etc/edgebroker/node.toml"
    job = machine.run(["edgebroker", "submit", "--wait", "--", "sh", "-c", script], check=False)
    assert (job.stdout, "Permission denied" in job.stderr) == ("edgebroker-jobs\n", True)
    trainer.wait_for(lambda: "reading the broker's history" in trainer.log)
    assert [process.stop() for process in (node, trainer, broker)] == [0, 0, 0]
