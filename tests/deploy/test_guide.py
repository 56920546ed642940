"""Follows docs/deployment.md."""

import json
import re
import shutil
import sys

import pytest

from tests.cluster.harness import wait_for
from tests.deploy.isolation import DEPLOY, ROOT, clean_environment, code_blocks, need, run
from tests.deploy.machines import closed_lan, follow

GUIDE = code_blocks("docs/deployment.md")
STEPS = "Start the broker", "Hand out credentials", "Start the nodes and the trainer", "Run jobs"
# scp -p FILE... HOST:
SCP = 'shift; to=${@: -1}; cp -p "${@:1:$#-1}" "$MACHINES/${to%:}/home/"'
OFFLINE_PIP = {"PIP_DRY_RUN": "1", "PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}


def test_every_block_has_a_test():
    elsewhere = "Install", "Add a cloud cluster", "As services", "The owner's priority", "With Compose"
    assert GUIDE.keys() == {*STEPS, *elsewhere}


def test_the_guide_gives_a_working_fleet(tmp_path):
    need("redis-server")
    pytest.importorskip("numba", reason="install the `train` extra")
    env = {"BASH_FUNC_scp%%": f"() {{ {SCP}; }}", "MACHINES": str(tmp_path)}
    with closed_lan(tmp_path) as lan:
        machines = {name: lan.machine(name, env=env) for name in ("hub", "laptop-1", "laptop-2")}
        *_, trainer, device, admin = follow([block for step in STEPS for block in GUIDE[step]], machines)

        assert device == "HELLO\n"
        assert admin.startswith("laptop-2\n")
        hub = machines["hub"]
        jobs = json.loads(hub.run("edgebroker jobs --json --config fleet/admin.toml").stdout)
        assert [(job["owner"], job["host"]) for job in jobs] == [
            ("admin", "laptop-2"),
            ("camera", "laptop-1"),
        ]
        assert int(hub.run("redis-cli -s fleet/redis.sock dbsize").stdout) > 0
        wait_for(lambda: "too little data" in trainer.log)


def test_the_install_commands_resolve(tmp_path):
    for package in "hatchling", "kubernetes", "numba":
        pytest.importorskip(package)
    context = tmp_path / "edgebroker"
    context.mkdir()
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    in_image = re.search(r"^RUN \S+/(pip install .+)", (DEPLOY / "Dockerfile").read_text(), re.M)[1]
    env = {**clean_environment(tmp_path), **OFFLINE_PIP, "EXTRA": "kubernetes"}
    assert shutil.which("pip", path=env["PATH"]).startswith(sys.prefix)
    for command in *GUIDE["Install"], in_image:
        assert "Would install edgebroker-" in run(command, env, cwd=context).stdout


def test_the_dockerfile_passes_its_linter():
    need("npx")
    done = run(["npx", "--yes", "dockerfile-utils@0.16.3", "lint", DEPLOY / "Dockerfile"], env=None)
    assert done.stdout.strip() == ""
