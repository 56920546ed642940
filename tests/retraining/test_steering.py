"""Flow control as the broker runs it."""

import json

import numpy as np
import onnx
import pytest

from agent_runtime.flow_actors import FLOW_KEY, MAX_WEIGHT
from agent_runtime.policy import ModelPolicy, load_policy
from benchmarks.flow_workload import SITES, topology
from edgebroker.errors import InvalidInput
from edgebroker.topology import parse_topology
from tests.agent_runtime.support import CRITICAL, MODERATE, TOLERANT, decide, host, job, placer_with
from tests.retraining.support import FLEET, SHIPPED, controller, steered_policy
from trainer.flow.onnx_part import with_flow


def fleet_with(scenarios):
    return parse_topology({"sites": SITES, "scenarios": scenarios}, "test")


def busy_placer(policy, fleet=FLEET):
    placer = placer_with(policy, host("north1", 4), host("edge1", 4), host("cloud1", 64), topology=fleet)
    decide(placer, 0, job(0, 4, CRITICAL, origin="north", scenario="iot"))
    placer.steer(0)
    return placer


def weights(placer):
    return [layer.weight for layer in placer.layers()]


def with_part(change):
    model = onnx.load_from_string(with_flow(SHIPPED, controller(), FLEET))
    (entry,) = (entry for entry in model.metadata_props if entry.key == FLOW_KEY)
    entry.value = json.dumps(json.loads(entry.value) | change)
    return model.SerializeToString()


@pytest.mark.parametrize("favoured", [0, 1])
def test_a_weight_decides_who_gets_the_last_near_host(favoured):
    mean = np.zeros((3, 3))
    mean[favoured], mean[1 - favoured] = 20, -20
    placer = busy_placer(steered_policy(mean=mean, sigma=0.0))
    rivals = [
        job(number, 4, deadline=0, origin="north", scenario=name)
        for number, name in enumerate(("broadband", "iot"), 1)
    ]
    placed = decide(placer, 0, *rivals)
    assert placed[1 + favoured][0] == "edge1"
    assert placed[2 - favoured][0] == "cloud1"


def test_guard_rails_outrank_weights():
    placer = placer_with(steered_policy(mean=-20, sigma=0.0), host("north1", 4), topology=FLEET)
    for number in range(2):
        placer.enqueue(job(number, deadline=2, origin="north", scenario="iot"))
    placer.steer(0)
    assert decide(placer, 0) == {}
    assert set(decide(placer, placer.next_wake())) == {0, 1}
    assert placer.state.now == 2


def test_weights_keep_to_the_bounds_and_the_hard_limit():
    placer = busy_placer(steered_policy(mean=1.0, sigma=0.5, shaken=True))
    assert all((layer.low, layer.high) == (0, 2) and 0 < layer.weight < 2 for layer in placer.layers())
    huge = ModelPolicy(with_part({"low": [[1e6] * 3] * 3, "high": [[1e9] * 3] * 3}), "test")
    assert set(weights(busy_placer(huge))) == {MAX_WEIGHT}


def test_new_scenarios_and_jobs_with_none_have_no_weight():
    placer = busy_placer(steered_policy(mean=5.0), fleet_with({"video": {}, "iot": {"share": "40%"}}))
    assert placer.flow_weight("iot", MODERATE) == pytest.approx(5)
    assert [placer.flow_weight(name, MODERATE) for name in ("video", "", "broadband")] == [0, 0, 0]


def test_weights_end_with_the_preference_that_they_served():
    assert not any(weights(busy_placer(steered_policy(mean=5.0), topology({}))))


def test_weights_follow_the_policy_at_once():
    steered = steered_policy(mean=5.0)
    placer = busy_placer(steered)
    before = weights(placer)
    placer.policy = load_policy("default")
    assert all(before) and not any(weights(placer))
    placer.policy = steered
    assert weights(placer) == before


def test_failing_actors_are_benched_and_the_built_in_controller_takes_over():
    policy = steered_policy(mean=5.0)
    placer, built_in, calls = busy_placer(policy), busy_placer("default"), []
    policy.actors.weights = lambda *inputs: calls.append(inputs)
    for now in range(1, 50):
        placer.steer(now)
        built_in.steer(now)
    assert any(weights(placer)) and placer.layers() == built_in.layers()
    assert len(calls) == 3


def test_an_idle_fleet_runs_no_actors():
    policy = steered_policy()
    placer = busy_placer(policy)
    placer.release(0, 0.5)
    policy.actors.weights = lambda *inputs: pytest.fail("the actors ran")
    placer.steer(100)
    assert not any(layer.share for layer in placer.layers())


def test_shares_count_near_core_seconds_even_under_a_rule():
    placer = placer_with("thrifty", host("north1", 8), host("cloud1", 64), topology=FLEET)
    jobs = [(3, CRITICAL, "iot"), (2, MODERATE, "broadband"), (8, TOLERANT, "iot")]
    decide(placer, 0, *(job(n, c, t, origin="north", scenario=s) for n, (c, t, s) in enumerate(jobs)))
    placer.release(1, 0.5)
    placer.steer(1)
    shares = {(layer.scenario, layer.tolerance): layer.share for layer in placer.layers() if layer.share}
    assert shares == pytest.approx({("iot", CRITICAL): 0.75, ("broadband", MODERATE): 0.25})


@pytest.mark.parametrize(
    "change",
    [
        {"format": 2},
        {"graph_base64": "AAAA"},
        {"low": [[7, 7, 7]] * 3},
        {"high": [[float("nan")] * 3] * 3},
        {"period": 0},
        {"scenarios": ["iot"]},
        {"scenarios": ["iot"], "low": [[0] * 3], "high": [[1] * 3]},
    ],
)
def test_unsound_flow_control_is_refused(change):
    with pytest.raises(InvalidInput, match="unsound flow control"):
        ModelPolicy(with_part(change), "test")


def test_actors_that_return_nan_are_refused():
    broken = controller()
    broken.agents.biases[2].data.fill_(float("nan"))
    with pytest.raises(InvalidInput, match="unsound flow control"):
        ModelPolicy(with_flow(SHIPPED, broken, FLEET), "test")


@pytest.mark.parametrize(
    ("scenarios", "advice"),
    [
        ({"iot": {"share": 40}}, '"40%"'),
        ({"iot": {"share": "140%"}}, "from 1 to 99"),
        ({"iot": {"importance": "top"}}, "'low', 'normal' or 'high'"),
        ({"iot": {"share": "40%", "importance": "high"}}, "not both"),
        ({"iot": {"share": "60%"}, "video": {"share": "50%"}}, "add up to 110%"),
    ],
)
def test_bad_preferences_are_explained(scenarios, advice):
    with pytest.raises(InvalidInput, match=advice):
        fleet_with(scenarios)


def test_preferences_survive_the_brokers_json():
    fleet = fleet_with({"iot": {"share": "12.5%"}, "video": {"importance": "low"}})
    assert parse_topology(json.loads(fleet.model_dump_json()), "test") == fleet
    assert fleet.scenarios["iot"].share == 0.125
