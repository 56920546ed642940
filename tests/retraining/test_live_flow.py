"""A model with actors, served by a real broker."""

from edgebroker.topology import load_topology
from tests.cluster.harness import THREE_TIERS, wait_for
from tests.retraining.support import SHIPPED, controller
from trainer.flow.onnx_part import with_flow

SCENARIOS = '[scenarios.broadband]\n[scenarios.iot]\nshare = "40%"\n[scenarios.mission-critical]\n'


def test_a_hand_rule_sets_weights_for_a_share_with_no_trainer(cluster):
    cluster.broker("--policy", "thrifty", topology=THREE_TIERS + SCENARIOS)
    cluster.node("near", cores=2)
    client = cluster.client()
    running = client.submit(["sleep", "600"], origin="lab", cores=2, scenario="broadband")
    wait_for(lambda: client.get(running.id).state == "running")
    waiting = client.submit(["true"], origin="lab", scenario="iot")
    assert wait_for(lambda: client.explain(waiting.id).flow_weight) > 0


def test_a_pushed_models_actors_set_weights_within_its_bounds(cluster):
    cluster.broker(topology=THREE_TIERS + SCENARIOS)
    cluster.node("near")
    model = cluster.dir / "steered.onnx"
    topology = load_topology(cluster.dir / "topology.toml")
    model.write_bytes(with_flow(SHIPPED, controller(mean=10.0, sigma=1.0), topology))
    assert cluster.run("models", "push", model).returncode == 0
    cluster.run("models", "pin")
    client = cluster.client()

    def weight_at_start(**options):
        job = client.submit(["sleep", "0.05"], origin="lab", **options).result()
        assert job.ok
        return client.explain(job.id).flow_weight

    assert 8 <= wait_for(lambda: weight_at_start(scenario="iot")) <= 12
    assert weight_at_start() == 0
    cluster.run("models", "rollback")
    assert weight_at_start(scenario="iot") == 0
