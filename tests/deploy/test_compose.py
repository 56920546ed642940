"""Has Compose read its file, then does what `up` would, with namespaces for containers."""

import json
import shlex
import time
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from tests.cluster.harness import wait_for
from tests.deploy.isolation import AS_A_USER, ROOT, clean_environment, code_blocks, need, need_tools, run
from tests.deploy.machines import as_root_with, closed_lan, image_command


def container_for(lan, name, project):
    service = project["services"][name]
    mounts = {
        each["target"]: Path(project["configs"][each["source"]]["file"])
        for each in service.get("configs", ())
    }
    for volume in service["volumes"]:
        mounts[volume["target"]] = source = lan.dir / "volumes" / volume["source"]
        source.mkdir(parents=True, exist_ok=True)
    return lan.machine(name, mounts, service.get("environment"))


def start(container, service):
    prefix = as_root_with(service["cap_add"]) if service.get("user") == "root" else AS_A_USER
    return container.start(image_command(service["image"], service["entrypoint"], service["command"]), prefix)


def test_the_services_make_a_fleet_that_prometheus_scrapes(tmp_path):
    need_tools("docker-compose")
    need("redis-server", "prometheus", "promtool", "setpriv")
    pytest.importorskip("numba", reason="install the `train` extra")
    (block,) = code_blocks("docs/deployment.md")["With Compose"]
    up, submit = map(shlex.split, block.splitlines())
    read = ["docker-compose", *up[2 : up.index("up")], "config", "--format", "json"]
    project = json.loads(run(read, clean_environment(tmp_path), cwd=ROOT).stdout)
    services = project["services"]
    needs = {name: service.get("depends_on", {}) for name, service in services.items()}

    with closed_lan(tmp_path) as lan:
        containers = {name: container_for(lan, name, project) for name in services}
        processes = {}
        for name in TopologicalSorter(needs).static_order():
            for other, dependency in needs[name].items():
                if dependency["condition"] == "service_completed_successfully":
                    assert processes[other].popen.wait(60) == 0, processes[other].log
            processes[name] = start(containers[name], services[name])
            if check := services[name].get("healthcheck"):
                test, container = check["test"][1:], containers[name]
                processes[name].wait_for(lambda c=container, t=test: c.run(t, check=False).returncode == 0)

        where, *command = submit[submit.index("exec") + 1 :]
        assert containers[where].run(command).stdout == "hello\n"
        # A second `up` runs these again.
        assert start(containers["lab-credential"], services["lab-credential"]).popen.wait(60) == 0
        # A lost volume gets a new token for the same credential.
        (lan.dir / "volumes" / "trainer" / "credential.toml").unlink()
        assert start(containers["trainer-credential"], services["trainer-credential"]).popen.wait(60) == 0
        assert (lan.dir / "volumes" / "trainer" / "credential.toml").stat().st_size

        query = "sum(up) + sum(edgebroker_node_connected) + sum(edgebroker_leading) == 4 + 2 + 1"
        ask = ["promtool", "query", "instant", "http://localhost:9090", query]
        wait_for(lambda: time.sleep(0.3) or "=> 7" in containers["prometheus"].run(ask, check=False).stdout)
