import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from broker.identity import new_identity
from edgebroker.credential import Credential
from tests.node_exporter.harness import TOKEN, Broker, Node, until

ROOMY = ("--as-caller", "--ignore-load", "--cores", "8")


class Rig:
    def __init__(self, directory, cleanup, tasks):
        self.directory = directory
        self.cleanup = cleanup
        self.identity = new_identity()
        self.broker = self.add_broker(tasks)
        self.write_credential(self.broker.address)

    def add_broker(self, tasks=None):
        broker = Broker(self.identity, tasks)
        self.cleanup.callback(broker.stop)
        return broker

    def write_credential(self, *addresses, token=TOKEN):
        Credential(addresses, self.identity.ca, token, "laptop").save(self.directory / "node.toml")

    def launch(self, *flags, prelude=""):
        node = Node(self.directory, flags or ROOMY, prelude)
        self.cleanup.callback(node.close)
        return node

    def join(self, *flags, prelude=""):
        seen = len(self.broker.statuses)
        node = self.launch(*flags, prelude=prelude)
        until(lambda: self._has_offered(seen) or node.process.poll() is not None)
        assert node.process.poll() is None, node.log
        return node

    def _has_offered(self, seen):
        return any("noop" in status.tasks for status in self.broker.statuses[seen:])


@contextmanager
def make_rig(tasks=None):
    # Not pytest's own directory, which the job user could not enter.
    with tempfile.TemporaryDirectory() as name, ExitStack() as cleanup:
        Path(name).chmod(0o755)
        yield Rig(Path(name).resolve(), cleanup, tasks)


@pytest.fixture
def rig():
    with make_rig() as made:
        yield made
