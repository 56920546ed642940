import pytest

from tests.broker.rig import Rig


@pytest.fixture
def rig():
    """A core with one node, "a", of two cores."""
    rig = Rig()
    rig.join()
    rig.step()
    return rig
