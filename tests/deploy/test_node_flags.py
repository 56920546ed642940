"""The node's flags for metrics and for Kubernetes."""

import re
import socket
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from edgebroker.errors import Conflict, InvalidInput
from edgebroker.metrics import serve_metrics
from node_exporter.cli import node
from node_exporter.settings import ClusterSettings
from tests.cluster.harness import Gated, wait_for
from tests.deploy.isolation import ROOT


def scrape(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as response:
        families = text_string_to_metric_families(response.read().decode())
    return {sample.name: sample.value for family in families for sample in family.samples}


def test_metrics_follow_the_node_through_an_outage(cluster):
    broker = cluster.broker()
    laptop = cluster.node("laptop", "--metrics-port", 0)
    url = re.search(r"http://127\.0\.0\.1:\d+/metrics", laptop.log)[0]

    def state():
        values = scrape(url)
        names = "connected", "offered_cores", "running_jobs", "unacknowledged_results"
        return [values[f"edgebroker_node_{name}"] for name in names]

    job = Gated(cluster, cluster.client())
    assert state() == [1, 2, 1, 0]
    broker.kill()
    job.open()
    wait_for(lambda: state() == [0, 2, 0, 1])
    broker.start()
    wait_for(lambda: state() == [1, 2, 0, 0])
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert [name for name in scrape(url) if name.startswith("edgebroker") and name not in manual] == []


def test_a_taken_metrics_port_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(Conflict, match="--metrics-port"):
        serve_metrics(*taken.getsockname())


@pytest.mark.parametrize(
    ("flags", "words"),
    [({"kubernetes": True, "cores": 2}, "--cores is for"), ({"namespace": "jobs"}, "add --kubernetes")],
)
def test_a_flag_for_the_other_kind_of_node_is_refused(flags, words, tmp_path):
    with pytest.raises(InvalidInput, match=words):
        node(config=tmp_path / "absent.toml", **flags)


@pytest.mark.parametrize("values", [("../x", "", "", 30), ("jobs", "", "a b", 30), ("jobs", "", "", 0)])
def test_bad_cluster_settings_are_refused(values):
    with pytest.raises(InvalidInput):
        ClusterSettings(*values)
