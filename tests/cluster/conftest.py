import pytest

from tests.cluster.harness import Cluster
from tests.cluster.wire import Wire


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Redis, a broker and the node "lab-1", for the tests of one module. They leave no job running."""
    with Cluster(tmp_path_factory.mktemp("shared")) as cluster:
        cluster.store = cluster.redis()
        cluster.leader = cluster.broker(store=cluster.store.url)
        cluster.node("lab-1", cores=4)
        yield cluster
    assert "Traceback" not in cluster.leader.log


@pytest.fixture
def wire():
    """Makes a Wire, and closes it after the test."""
    opened = []
    yield lambda *arguments, **options: opened.append(Wire(*arguments, **options)) or opened[-1]
    for one in opened:
        one.channel.close()


@pytest.fixture
def admin(shared, wire):
    return wire(shared.admin)
