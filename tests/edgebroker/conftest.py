import pytest

from broker.identity import new_identity
from tests.cluster.harness import Cluster
from tests.edgebroker.scripted_broker import ScriptedBroker


@pytest.fixture(scope="package")
def identity():
    return new_identity()


@pytest.fixture
def broker(identity):
    server = ScriptedBroker(identity)
    yield server
    server.stop()


@pytest.fixture(scope="package")
def live(tmp_path_factory):
    """One broker and the node `bench`, of 8 cores at `lab`, shared by tests that leave both running."""
    topology = """
        [sites.lab]
        tier = "far-edge"
        links = ["cloud"]

        [sites.cloud]
        tier = "cloud"

        [tasks.shout]
        command = ["tr", "a-z", "A-Z"]

        [tasks.encode]
        python = "base64:b16encode"
    """
    with Cluster(tmp_path_factory.mktemp("live")) as cluster:
        cluster.broker(topology=topology)
        cluster.node("bench", cores=8)
        yield cluster


@pytest.fixture
def gate(tmp_path):
    """A command that writes `before`, waits for `gate.open()`, then writes `after`."""

    class Gate:
        command = ("sh", "-c", f"echo before; until [ -e {tmp_path}/open ]; do sleep 0.02; done; echo after")
        open = (tmp_path / "open").touch

    yield Gate
    Gate.open()
