"""One control plane and one broker for the whole package, on a network that has only loopback."""

import json
from contextlib import ExitStack

import pytest

from tests.cluster.harness import EDGEBROKER, Cluster, Process, wait_for
from tests.deploy.isolation import DEPLOY, clean_environment, need_tools, only_loopback, run
from tests.kubernetes.control_plane import PROGRAMS, ControlPlane
from tests.kubernetes.kubelet import NAMESPACE, Kubelet

TOPOLOGY = """
[sites.cloud]
tier = "cloud"

[sites.lab]
tier = "far-edge"
links = ["cloud"]

[tasks.shout]
command = ["tr", "a-z", "A-Z"]

[tasks.reverse]
image = "example.org/reverse:1"
"""


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    need_tools(*PROGRAMS)
    pytest.importorskip("kubernetes", reason="install the `kubernetes` extra")
    directory = tmp_path_factory.mktemp("kubernetes")
    with only_loopback(), ExitStack() as stack:

        def keep(process):
            stack.callback(process.kill)
            return process

        plane = ControlPlane(directory, keep, clean_environment(directory))
        plane.env = {**clean_environment(directory), "KUBECONFIG": str(plane.admin_config)}
        plane.kubelet = Kubelet(plane, directory / "pods")
        stack.callback(plane.kubelet.stop)
        plane.kubelet.add_machine("worker-1", "4", {"pool": "main"})
        run(["kubectl", "apply", "-f", DEPLOY / "kubernetes/site.yaml"], plane.env)
        wait_for(lambda: plane.call("GET", f"{NAMESPACE}/serviceaccounts/default"))
        yield plane


class Fleet(Cluster):
    """Driven by commands alone, since this process's gRPC threads are on another network."""

    def __init__(self, directory, plane):
        super().__init__(directory)
        self.plane = plane
        # The node has only the rights of site.yaml.
        login = plane.kubeconfig("node", plane.token_of("node"))
        self.env = {**clean_environment(self.dir), "KUBECONFIG": str(login)}

    def json(self, command, *arguments, **options):
        done = self.run(command, "--json", *arguments, **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def submit(self, *command, flags=(), image="busybox:1.37"):
        return self.json(
            "submit", "--image", image, "--cores", "0.1", "--deadline", "0s", *flags, "--", *command
        )

    def status_of(self, name):
        return next((node for node in self.json("nodes") if node["name"] == name), {})

    def credential_file(self, name, role, site):
        file = self.dir / f"{name}.toml"
        if not file.exists():
            done = self.run("credentials", "create", name, "--role", role, "--site", site, "--out", file)
            assert done.returncode == 0, done.stderr
        return file

    def start_node(self, name, site, *flags):
        command = [*EDGEBROKER, "node", "--config", self.credential_file(name, "node", site)]
        flags = "--state-dir", self.dir / name, *flags
        node = self.keep(Process([*command, *flags], self.dir / f"{name}.log", self.env))
        node.wait_for(lambda: self.status_of(name).get("state") == "online")
        return node


@pytest.fixture(scope="module")
def fleet(plane, tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet"), plane) as fleet:
        fleet.broker(topology=TOPOLOGY)
        fleet.cloud = fleet.start_node(
            "cloud",
            "cloud",
            "--kubernetes",
            "--patience",
            "1s",
            "--node-selector",
            "pool=main",
            "--task-image",
            "busybox:1.37",
        )
        yield fleet
