"""Pushed models on a real broker: checks, probation, pins and rollbacks."""

import json
import threading
from contextlib import contextmanager

import pytest

from broker.core.probation import MAX_PAIRS, Probation, Reading, Verdict, judge
from edgebroker.errors import WrongState
from edgebroker.sdk.connection import Connection
from edgebroker.v1.models_pb2 import Evidence, PushModelRequest, Trial
from edgebroker.v1.models_pb2_grpc import ModelsStub
from tests.cluster.harness import wait_for
from tests.operating.bad_models import CLOUD_FIRST, NEAR_FIRST, by_tier


def push(cluster, model):
    path = cluster.dir / "pushed.onnx"
    path.write_bytes(model)
    return cluster.run("models", "push", path)


def models(cluster):
    return {model["version"]: model for model in json.loads(cluster.run("models", "list", "--json").stdout)}


def states(cluster):
    return [model["state"] for model in models(cluster).values()]


@contextmanager
def traffic(cluster):
    """Bursts of critical jobs, all of which must succeed."""
    client, stop, results = cluster.client(), threading.Event(), []

    def send():
        while not stop.wait(0.1):
            results.extend(client.map("noop", [b""] * 30, origin="lab", tolerance="critical", cores=0.01))

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield results
    finally:
        stop.set()
        thread.join()
    assert results
    assert all(result.ok and result.attempts == 1 for result in results)


@pytest.fixture
def fleet(cluster):
    cluster.broker()
    cluster.node("near", site="lab", cores=8)
    cluster.node("far", site="cloud", cores=8)
    return cluster


def test_unsound_models_are_refused_while_jobs_flow(fleet):
    unsound = {
        "is not an ONNX model": by_tier("cut", NEAR_FIRST)[:200],
        "input schema": by_tier("newer", NEAR_FIRST, schema="99"),
        "NaN": by_tier("nan", [float("nan")] * 3),
        "ms for 1 waiting jobs": by_tier("slow", NEAR_FIRST, waste=1500),
        "over 4 MiB": bytes(5 << 20),
    }
    with traffic(fleet):
        for cause, model in unsound.items():
            refusal = push(fleet, model)
            assert (refusal.returncode, refusal.stderr.count("\n")) == (2, 1), refusal.stderr
            assert cause in refusal.stderr
    assert states(fleet) == ["serving"]


@pytest.mark.parametrize(
    ("model", "why"),
    [
        (by_tier("bad", CLOUD_FIRST), "its live loss was"),
        (by_tier("bad", NEAR_FIRST, poisoned_by_real_inputs=True), "meaningless answers"),
    ],
    ids=["harmful", "nan-only-in-service"],
)
def test_a_model_that_passes_its_check_and_fails_in_service_is_rolled_back(fleet, model, why):
    client = fleet.client()
    shipped = client.status().policy
    with traffic(fleet) as results:
        assert "probation" in push(fleet, model).stdout
        wait_for(lambda: client.status().policy == shipped, 120)
        served = len(results)
        wait_for(lambda: len(results) > served + 60)
    assert states(fleet) == ["rolled-back", "serving"]
    assert why in models(fleet)["bad"]["message"]
    assert "bad" in {result.first_start.policy for result in results}
    assert results[-1].first_start.policy == shipped


def test_pins_and_rollbacks_outlast_a_restart(cluster):
    broker = cluster.broker()
    push(cluster, by_tier("one", NEAR_FIRST))
    cluster.run("models", "pin")
    assert "pinned" in push(cluster, by_tier("two", (4, 2, 1))).stdout
    assert states(cluster) == ["stored", "pinned", "retired"]
    cluster.run("models", "pin", "two")
    cluster.run("models", "unpin")

    broker.kill()
    broker.start()
    assert states(cluster) == ["serving", "retired", "retired"]
    cluster.node("near")
    assert cluster.client().submit(task="noop", origin="lab").result().first_start.policy == "two"
    cluster.run("models", "rollback")
    assert states(cluster) == ["rolled-back", "serving", "retired"]
    cluster.run("models", "rollback")
    assert states(cluster) == ["rolled-back", "rolled-back", "serving"]
    assert cluster.run("models", "rollback").returncode == WrongState.exit_code
    cluster.run("models", "get", "one", "--out", cluster.dir / "one.onnx")
    assert (cluster.dir / "one.onnx").read_bytes() == by_tier("one", NEAR_FIRST)


def test_naming_another_policy_at_start_takes_a_pushed_model_out_of_service(cluster):
    broker = cluster.broker()
    push(cluster, by_tier("one", NEAR_FIRST))
    broker.stop()
    cluster.broker("--policy", "thrifty")
    assert cluster.client().status().policy == "thrifty"
    assert states(cluster) == ["retired", "serving"]


def test_a_trainer_offers_only_against_a_settled_serving_model(cluster):
    cluster.broker()
    shipped = cluster.client().status().policy
    trainer = Connection(cluster.credential("coach", "trainer"))

    def offer(version, based_on):
        evidence = Evidence(test_jobs=900, trials=[Trial(policy="candidate", loss=0.125)])
        request = PushModelRequest(onnx=by_tier(version, NEAR_FIRST), based_on=based_on, evidence=evidence)
        try:
            return trainer.call(lambda link: link.stub(ModelsStub).PushModel, request).state
        except WrongState as error:
            return error.reason

    assert offer("one", "some-other") == "STALE_MODEL"
    assert offer("one", shipped) == offer("one", shipped) == "probation"
    assert "loss on 900 later jobs: candidate 0.125" in cluster.run("models", "list").stdout
    assert offer("two", "one") == "ON_PROBATION"
    cluster.run("models", "rollback")
    assert offer("one", shipped) == "ROLLED_BACK"


@pytest.mark.parametrize(
    ("new", "previous", "verdict"),
    [
        ([0.5, 0.5], [0.1, 0.1], Verdict.UNDECIDED),
        ([0.5, 0.55, 0.45], [0.1, 0.1, 0.1], Verdict.WORSE),
        ([0.9, 0.0, 0.1], [0.1, 0.2, 0.1], Verdict.UNDECIDED),
        ([0.12] * MAX_PAIRS, [0.1] * MAX_PAIRS, Verdict.PASSED),
        # The load rose for both.
        ([0.1, 0.4, 0.8, 0.9] * 2, [0.2, 0.5, 0.8, 0.9] * 2, Verdict.PASSED),
    ],
)
def test_only_a_clear_and_steady_excess_condemns_a_model(new, previous, verdict):
    assert judge(new, previous) is verdict


def test_a_turn_settles_unscored_then_needs_both_jobs_and_time():
    probation = Probation(Reading(0, 0, 0, 0))
    for reading in (Reading(50, 1000, 900, 0), Reading(55, 1100, 910, 0)):
        probation.observe(reading, run_time=10)
        assert probation.new_models_turn
    probation.observe(Reading(80, 1100, 910, 0), run_time=10)
    assert not probation.new_models_turn
    assert probation.report().loss == pytest.approx(0.1)
    for reading in (Reading(130, 1200, 910, 0), Reading(500, 1210, 910, 0)):
        probation.observe(reading, run_time=10)
        assert not probation.new_models_turn
