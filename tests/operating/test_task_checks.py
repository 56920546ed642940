"""`topology apply` checks new and changed tasks on the connected nodes."""

import pytest

from broker.rpc.task_checks import evaluate_checks
from edgebroker.errors import WrongState
from edgebroker.v1.nodes_pb2 import NodeStatus
from tests.cluster.harness import Cluster, wait_for

SITES = '[sites.lab]\ntier = "far-edge"\n'
SHOUT = SITES + '[tasks.shout]\npython = "shouting:run"\n'


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Two nodes, of which only "stocked" has the modules of the test directory."""
    with Cluster(tmp_path_factory.mktemp("fleet")) as cluster:
        (cluster.dir / "shouting.py").write_text("run = bytes.upper\n")
        cluster.broker(topology=SITES)
        cluster.first_apply = cluster.run("topology", "apply", cluster.topology_file(SHOUT))
        cluster.node("bare")
        cluster.node("stocked", "--task-path", cluster.dir)
        yield cluster


def run_task(client, task):
    wait_for(lambda: any(task in node.tasks for node in client.nodes()))
    return client.submit(task=task, payload=b"up").result(60).value


def test_with_no_node_connected_a_task_is_applied_unchecked(fleet):
    assert fleet.first_apply.returncode == 0
    assert fleet.first_apply.stderr == "not checked, as no suitable node is connected: shout\n"


def test_a_task_that_no_node_can_load_is_refused_unless_forced(fleet):
    client, file = fleet.client(), fleet.topology_file(SHOUT.replace("shouting", "shuoting"))
    refused = fleet.run("topology", "apply", file)
    assert refused.returncode == 65
    assert "No module named 'shuoting'" in refused.stderr and "--force" in refused.stderr
    assert run_task(client, "shout") == b"UP"

    assert fleet.run("topology", "apply", "--force", file).returncode == 0
    wait_for(lambda: not any("shout" in node.tasks for node in client.nodes()))
    assert client.apply_topology(fleet.topology_file(SHOUT)) == []
    assert run_task(client, "shout") == b"UP"


@pytest.mark.parametrize(
    ("topology", "expected_error"),
    [
        (SHOUT + '[tasks.new]\ncommand = ["no-such-program"]', "no-such-program"),
        (SHOUT.replace(":run", ":missing_function"), "missing_function"),
        (SITES + '[tasks.shout]\nimage = "busybox"', "no container images"),
    ],
    ids=["program", "function", "kind"],
)
def test_other_unloadable_tasks_are_refused(fleet, topology, expected_error):
    client = fleet.client()
    wait_for(lambda: any("shout" in node.tasks for node in client.nodes()))
    before = client.status().topology
    with pytest.raises(WrongState, match=expected_error) as error:
        client.apply_topology(fleet.topology_file(topology))
    assert (error.value.reason, client.status().topology) == ("TASK_NOT_LOADABLE", before)


def test_a_new_image_task_may_precede_its_kubernetes_node(fleet):
    file = fleet.topology_file(SHOUT + '[tasks.boxed]\nimage = "busybox"')
    assert fleet.client().apply_topology(file) == ["boxed"]


def test_a_task_is_pending_until_one_node_loads_it_or_all_fail():
    def create_status(check_id, error):
        return NodeStatus(candidate_results={"check_id": check_id, "tasks": {"task": {"error": error}}})

    statuses = {"failed": create_status("new", "no module"), "slow": create_status("old", "")}
    assert evaluate_checks(["task"], "new", statuses).pending == ["task"]
    statuses["slow"] = create_status("new", "no module either")
    assert evaluate_checks(["task"], "new", statuses).errors == {"task": "node failed: no module"}
