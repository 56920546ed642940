import csv
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

from agent_runtime.policy import load_policy
from agent_runtime.types import Rails
from edgebroker.errors import InvalidInput
from edgebroker.topology import load_topology
from edgebroker.trace import load_trace
from trainer import cli
from trainer.simulator import simulate
from trainer.workloads import random_workload

WORKLOADS = Path(__file__).parents[3] / "shared" / "workloads"
TOPOLOGY = """
[sites.lab]
tier = "far-edge"
hosts = 1
cores = 2
links = ["hub"]

[sites.hub]
tier = "edge"
hosts = 1
cores = 2
"""
TRACE = """id,arrival,duration,cores,origin,tolerance,deadline
=a,0,2.5,2,lab,critical,0
b,0,4,2,lab,critical,1
c,1.25,1,2,lab,moderate,1
"""


@pytest.fixture
def files(tmp_path):
    (tmp_path / "fleet.toml").write_text(TOPOLOGY)
    (tmp_path / "jobs.csv").write_text(TRACE)
    return {"topology": [tmp_path / "fleet.toml"], "trace": tmp_path / "jobs.csv"}


def run_without_training_packages(*arguments):
    script = "import sys; sys.modules.update(torch=None, numba=None, onnx=None, gymnasium=None)\n"
    script += "from edgebroker.cli.main import main; main()"
    return subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )


@pytest.mark.skipif(not WORKLOADS.exists(), reason="needs the reference workloads")
@pytest.mark.parametrize("suite", ["paper", "contended", "real"])
def test_the_hand_rules_match_an_independent_implementation(suite):
    for row in csv.DictReader((WORKLOADS / suite / "reference.csv").read_text().splitlines()):
        topology = load_topology(WORKLOADS / suite / row["topology"])
        jobs = load_trace(WORKLOADS / suite / row["trace"], topology)
        nearest, thrifty = (simulate(topology, jobs, load_policy(name), 1) for name in ("nearest", "thrifty"))
        expected = [float(row[key]) for key in ("nearest_slot_reward", "nearest_loss", "thrifty_loss")]
        found = [nearest.slot_reward(), nearest.score().loss, thrifty.score().loss]
        assert found == pytest.approx(expected, abs=1e-4)


def test_the_shipped_model_beats_thrifty_on_fresh_workloads():
    workloads = [random_workload(np.random.default_rng([3, seed]), sites=4, jobs=400) for seed in range(20)]
    model, thrifty = (
        fmean(simulate(one.topology, one.trace(), policy).score().loss for one in workloads)
        for policy in (load_policy("default"), load_policy("thrifty"))
    )
    assert model < 0.9 * thrifty


def test_the_model_places_alike_at_any_scale_of_time():
    workload = random_workload(np.random.default_rng(5), sites=4, jobs=300)

    def hosts(factor):
        times = ("arrival", "duration", "deadline")
        jobs = [
            replace(job, estimate=None, **{name: factor * getattr(job, name) for name in times})
            for job in workload.trace()
        ]
        rails = Rails(60 * factor, 5 * factor, grace=0)
        runs = simulate(workload.topology, jobs, load_policy("default"), rails=rails).runs
        return [(run.site, run.host) for run in runs]

    assert hosts(1 / 64) == hosts(1) == hosts(1024)


@pytest.mark.parametrize(("slot", "last_start"), [(None, "2.5"), ("1", "3")])
def test_schedule_and_json(files, tmp_path, capsys, slot, last_start):
    cli.simulate(**files, policies=["thrifty"], slot=slot, schedule=tmp_path / "out.csv", as_json=True)
    rows = ["id,start,site,host", "'=a,0,lab,0", "b,1,hub,0", f"c,{last_start},lab,0"]
    assert (tmp_path / "out.csv").read_text().splitlines() == rows
    summary = json.loads(capsys.readouterr().out)
    assert (summary["jobs"], summary["loss"], summary["late"]) == pytest.approx((3, 0.5, 1 / 3))
    assert summary["p99_wait"] == float(last_start) - 1.25


def test_column_flag_maps_a_header_name(files, capsys):
    files["trace"].write_text(TRACE.replace("arrival", "submission_time"))
    cli.simulate(**files, policies=["thrifty"], column_pairs=["arrival=submission_time"], as_json=True)
    assert json.loads(capsys.readouterr().out)["p99_wait"] == 1.25


def test_policies_and_fleets_share_one_table_and_picture(files, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("[b]$x$.toml").write_text(TOPOLOGY.replace("hosts = 1", "hosts = 3"))
    topologies = [Path("fleet.toml"), Path("[b]$x$.toml")]
    cli.simulate(topologies, files["trace"], ["thrifty", "random"], plot=Path("out.png"))
    lines = capsys.readouterr().out.splitlines()
    assert any("thrifty on fleet.toml" in line and "0.500" in line for line in lines)
    assert any("thrifty on [b]$x$.toml" in line and "0.000" in line for line in lines)
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"slot": "0"}, "--slot must be"),
        ({"policies": ["thrifty", "nearest"], "schedule": Path("out.csv")}, "holds one run"),
        ({"schedule": Path("no/such/folder.csv")}, "cannot write"),
        ({"schedule": Path("jobs.csv")}, "would be overwritten"),
        ({"plot": Path("out.txt")}, "end its name"),
        ({"deadline": "3"}, "for SWF logs"),
    ],
)
def test_bad_flags(files, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInput, match=message):
        cli.simulate(**files, **flags)


@pytest.mark.parametrize(
    ("old", "new", "message"), [("cores = 2", "cores = 1", "ask for at most 1"), ("hosts = 1", "", "no host")]
)
def test_a_job_that_could_never_run_is_an_error(files, old, new, message):
    files["topology"][0].write_text(TOPOLOGY.replace(old, new))
    with pytest.raises(InvalidInput, match=message):
        cli.simulate(**files)


def test_a_base_install_simulates_and_says_how_to_train(files, tmp_path):
    inputs = "--topology", *files["topology"], "--trace", files["trace"]
    assert json.loads(run_without_training_packages("simulate", *inputs, "--json").stdout)["fallbacks"] == 0
    refused = run_without_training_packages("train", "--out", tmp_path / "model.onnx")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert ".[train]" in refused.stderr


def test_guard_rail_flags_are_refused_when_no_policy_reads_them(files):
    with pytest.raises(InvalidInput, match="apply only to a model"):
        cli.simulate(**files, policies=["thrifty"], starve_after="1s")
