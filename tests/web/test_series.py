from types import SimpleNamespace

from broker.core.tally import Tally
from broker.web.query import Query
from broker.web.series import POINTS, Sample, Series, between


def a_core():
    return SimpleNamespace(jobs=SimpleNamespace(tally=Tally(), live={}, running_count=0))


def view(series, core, now, window):
    viewing = series.view(SimpleNamespace(core=core, clock=lambda: now), None, Query({"window": window}))
    try:
        viewing.send(None)
    except StopIteration as end:
        return end.value


def test_a_point_scores_only_its_own_jobs():
    point = between(Sample(0, 10, 5.0, 10, 0), Sample(5, 14, 6.0, 12, 2))
    assert (point["qos"], point["late"], point["loss"]) == (0.75, 0.5, 0.75)


def test_no_jobs_is_a_gap_and_late_jobs_count_before_they_start():
    assert between(Sample(0), Sample(5))["loss"] is None
    stuck = between(Sample(0), Sample(5, late=3))
    assert (stuck["qos"], stuck["loss"]) == (None, 1)


def test_a_window_is_bounded_and_forgets_what_is_older():
    series, core = Series(), a_core()
    for now in range(8000):
        core.jobs.tally.late += now < 7000
        core.jobs.tally.on_time += now >= 7000
        series.record(core, now)
    minutes, hour = (view(series, core, 8000, window) for window in ("5m", "1h"))
    assert POINTS - 2 <= len(minutes["points"]) <= POINTS + 1
    assert len(hour["points"]) <= POINTS + 1
    assert minutes["whole"]["late"] == 0
    assert 0.7 < hour["whole"]["late"] < 0.74


def test_a_new_term_starts_afresh():
    series, old = Series(), a_core()
    for now in range(100):
        old.jobs.tally.late += 1
        series.record(old, now)
    assert [point["late"] for point in view(series, a_core(), 100, "5m")["points"]] == [None]
