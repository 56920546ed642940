"""The speed benchmark does the work that it reports. Times are not judged here."""

import tempfile
from pathlib import Path

import pytest

from benchmarks.speed import report
from benchmarks.speed.measures import Failed, require_all
from benchmarks.speed.session import MEASURES, OURS, run_session
from benchmarks.speed.settings import Settings
from benchmarks.speed.verdicts import targets

SMALL = Settings(jobs=40, file_jobs=30, slow_jobs=6, large_jobs=2, samples=3, idle_seconds=0.1, rounds=1)


def test_every_measure_runs_its_jobs(capsys):
    # Not under tmp_path, which the job user may not pass through.
    with tempfile.TemporaryDirectory() as directory:
        results = {OURS: run_session(OURS, MEASURES, SMALL, Path(directory))}
    figures = {name: taken["median"] for name, taken in results[OURS]["measures"].items()}
    assert tuple(figures) == MEASURES
    counts = {name: row["jobs"] for name, row in figures.items() if "jobs" in row}
    assert counts == {"noop": 40, "unary": 40, "file": 30, "true": 6, "whole-core": 6, "large": 2}
    assert figures["latency"]["samples"] == figures["logs"]["samples"] == 3
    assert figures["idle"]["processes/node far"] > 1
    report.print_results(results)
    report.print_targets(targets(results))
    assert "idle broker, RSS" in capsys.readouterr().out


@pytest.mark.parametrize("results", [[True, False], [True]])
def test_a_failed_or_missing_job_fails_the_measure(results):
    with pytest.raises(Failed):
        require_all(2, results, bool)


def test_ratios_are_to_the_best_peer_of_each_row():
    def system(rate, p50, p99):
        noop = {"median": {"per_second": rate}, "rounds": [{"model_share": 0.95}, {"model_share": 0.8}]}
        return {"measures": {"noop": noop, "latency": {"median": {"p50_ms": p50, "p99_ms": p99}}}}

    found = targets({OURS: system(800, 1, 8), "ray": system(100, 2, 9), "celery": system(200, 3, 4)})
    assert [(target.value, target.best_peer, target.verdict) for target in found] == [
        (4, "celery", "must met"),
        (0.5, "ray", "aim met"),
        (2, "celery", "MISSED"),
        (80, "", "MISSED"),
    ]
