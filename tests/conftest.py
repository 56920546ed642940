from pathlib import Path

import pytest

from tests.cluster.harness import Cluster

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture
def cluster(tmp_path):
    """An empty Cluster: call its `dev`, or its `redis`, `broker` and `node`."""
    with Cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def workloads():
    if not (SHARED / "workloads").is_dir():
        pytest.skip("the reference workloads are not beside the checkout")
    return SHARED / "workloads"
