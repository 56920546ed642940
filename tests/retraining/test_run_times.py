"""Run times that a model has learned: from the history, through its file, to the placer."""

import json
import math
from contextlib import closing

import numpy as np
import pytest

from agent_runtime.policy import ModelPolicy
from agent_runtime.run_times import MAX_EFFECTS, RUN_TIMES_KEY, RunTimes, RunTimesPart, signature_of
from benchmarks.retraining_workloads import assemble, misleading_estimates
from edgebroker.credential import load_credential
from edgebroker.errors import InvalidInput
from edgebroker.limits import MAX_SECONDS, MIB
from edgebroker.sdk.connection import Connection
from tests.retraining.support import SHIPPED
from trainer.onnx_file import with_part
from trainer.service.buffer import Buffer
from trainer.service.episodes import split
from trainer.service.reader import Reader
from trainer.service.retraining import learn_run_times
from trainer.service.run_times import Sample, predicted, stretched
from trainer.service.spans import read_spans
from trainer.service.trial import model_player
from trainer.simulator import simulate

ANN, BOB = signature_of("ann", (b"render",)), signature_of("bob", (b"probe",))


def carrying(part):
    return with_part(SHIPPED, RUN_TIMES_KEY, part.model_dump_json())


def history(signatures, durations, estimates=0.0):
    workload = assemble(np.random.default_rng(0), np.ones(len(durations)), durations, estimates)
    workload.jobs["signature"] = signatures
    return workload


def predict(part, signature, estimate=0.0):
    return RunTimes(part).predict(signature, 1000, 1, "north", "", estimate)


def test_each_submitter_gets_the_mean_of_their_runs_and_a_stranger_keeps_their_estimate():
    part = Sample([history([ANN, ANN, BOB] * 300, [10, 90, 2] * 300)]).fit()
    assert [predict(part, ANN), predict(part, BOB)] == pytest.approx([50, 2], rel=0.2)
    assert predict(part, signature_of("cy", (b"other",)), 7) == predict(part, 0, 7) == 7


def test_honest_estimates_are_followed_past_those_that_were_seen():
    durations = np.random.default_rng(0).integers(1, 30, 900)
    part = Sample([history(ANN, durations, 3 * durations)]).fit()
    assert predict(part, ANN, 3000) == pytest.approx(1000, rel=0.2)


def test_no_job_is_trained_on_with_its_own_run_time_as_its_estimate():
    rng = np.random.default_rng(0)
    jobs = history([signature_of(str(n // 2), (b"same",)) for n in range(600)], rng.choice([1, 40], 600))
    sample = Sample([jobs])
    (honest,) = predicted([jobs], [(stretch, RunTimes(part)) for stretch, part in sample.folds()])
    (leaky,) = predicted([jobs], [(slice(None), RunTimes(sample.fit()))])
    fits = [np.corrcoef(each.jobs["estimate"], jobs.jobs["duration"])[0, 1] for each in (honest, leaky)]
    assert abs(fits[0]) < 0.15 < 0.4 < fits[1]


def test_more_distinct_features_than_a_model_holds_keeps_the_most_frequent():
    scripts = [signature_of("ann", (str(number).encode(), b"sleep")) for number in range(MAX_EFFECTS)]
    part = Sample([history([*scripts, *[BOB] * 300], [40] * MAX_EFFECTS + [2] * 300, 5.0)]).fit()
    assert len(part.effects) == MAX_EFFECTS
    assert predict(part, BOB, 5.0) == pytest.approx(2, rel=0.3)


def test_a_stretch_spreads_run_times_about_the_usual_one():
    part = Sample([history([ANN, BOB] * 300, [40, 2] * 300)]).fit()
    expected = 3 * 10 * (predict(part, ANN) / 10) ** 2
    assert predict(stretched(part, 10, spread=2, scale=3), ANN) == pytest.approx(expected, rel=0.01)


def test_none_are_learned_for_a_broker_that_logs_no_signatures():
    jobs = misleading_estimates(0, 4000, None)
    assert learn_run_times(SHIPPED, split([jobs], 0.15, 0.3))[1]
    jobs.jobs["signature"] = 0
    assert learn_run_times(SHIPPED, split([jobs], 0.15, 0.3))[1] is None


def test_the_trial_and_the_placer_use_them_alike():
    jobs = misleading_estimates(0, 600, None)
    model = carrying(Sample([jobs]).fit())
    policy = ModelPolicy(model, "test")
    (told,) = predicted([jobs], [(slice(None), policy.run_times)])
    learned, given, plain = (
        [run.start for run in simulate(jobs.topology, each.trace(), ModelPolicy(file, "test")).runs]
        for each, file in ((jobs, model), (told, SHIPPED), (jobs, SHIPPED))
    )
    assert learned == given != plain
    assert (
        model_player(model, "test").replay([jobs]).loss == model_player(SHIPPED, "test").replay([told]).loss
    )


@pytest.mark.parametrize(
    "change", [{"format": 2}, {"base": math.nan}, {"slope": 1e300}, {"effects": {"owner 1": "long"}}]
)
def test_unsound_run_times_are_refused(change):
    text = json.dumps({"base": 0, "slope": 0, "effects": {}} | change)
    with pytest.raises(InvalidInput, match="unsound run times"):
        ModelPolicy(with_part(SHIPPED, RUN_TIMES_KEY, text), "test")


@pytest.mark.parametrize("base", [-1000, 1000])
def test_extreme_run_times_stay_in_range(base):
    known = Sample([history(ANN, np.ones(50))]).fit()
    assert (
        0
        < predict(RunTimesPart(base=base, slope=1000, effects=known.effects), ANN, 1e6)
        <= 1.01 * MAX_SECONDS
    )


def test_run_times_learned_from_a_brokers_history_change_where_it_places(cluster):
    cluster.broker()
    cluster.node("near", cores=4)
    cluster.node("far", site="cloud", cores=64)
    client, brief, slow = cluster.client(), ["true"], ["sleep", "0.5"]
    for job in [client.submit(command, origin="lab", cores=0.1) for command in [brief, slow] * 40]:
        assert job.result().ok
    connection = Connection(load_credential(cluster.admin_file))
    with closing(connection), closing(Buffer(cluster.dir / "trainer", 10 * MIB)) as buffer:
        Reader(connection, buffer).read(follow=False)
        (logged,) = read_spans(buffer.latest(500), 500)
    part = Sample([logged.played.workload]).fit()
    (told,) = predicted([logged.played.workload], [(slice(None), RunTimes(part))])
    short, long = told.jobs["estimate"][:2]
    assert short < long
    # A busy machine slows `true` most, so the two are set a fixed distance apart.
    spread = math.log(10_000) / math.log(long / short)
    (cluster.dir / "learned.onnx").write_bytes(carrying(stretched(part, math.sqrt(short * long), spread, 2)))

    def lead_of_the_cloud(command):
        job = client.submit(command, origin="lab", tolerance="tolerant", estimate=0.2).result()
        scores = {site.site: site.score for site in client.explain(job.id).sites}
        return scores["cloud"] - scores["lab"]

    # A quiet fleet would not ask the model.
    with client.reserve(origin="lab", cores=2, tolerance="critical", ttl=600):
        before = lead_of_the_cloud(slow) - lead_of_the_cloud(brief)
        assert cluster.run("models", "push", cluster.dir / "learned.onnx").returncode == 0
        assert cluster.run("models", "pin").returncode == 0
        after = lead_of_the_cloud(slow) - lead_of_the_cloud(brief)
    assert after > before + 0.75
