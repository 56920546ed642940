import json
import subprocess
import sys

import numpy as np
import pytest

from edgebroker.errors import InvalidInput
from tests.cluster.harness import EDGEBROKER
from trainer.reproduce.placement import runs
from trainer.reproduce.placement.claims import verdict
from trainer.reproduce.placement.command import placement
from trainer.reproduce.placement.setups import PAPER

HEADER = "id,arrival,duration,cores,origin,tolerance,deadline\n"


def edgebroker(*arguments):
    run = subprocess.run([*EDGEBROKER, *map(str, arguments)], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run


def test_the_quick_form_writes_its_report_pictures_and_models(tmp_path):
    trace, out = tmp_path / "mine.CSV", tmp_path / "out"
    trace.write_text(f"{HEADER}a,2,1.5,8,UCD,critical,0\nb,2,3,1,dcu,tolerant,1\nc,9.5,3,2,dcu,moderate,0\n")
    run = edgebroker("reproduce", "placement", "--quick", "--out", out, "--traces", tmp_path)

    report = (out / "placement.md").read_text()
    assert report in run.stdout
    assert "32/32" in run.stderr
    assert "| PPO-X ends above the heuristic on C |" in report
    # A critical job too wide for the far edge, and one that falls due between two slots.
    assert "| heuristic | 1.25 | 0.500 | 1.25 | 0.500 |" in report.partition("on the given traces")[2]
    assert [path.read_bytes()[:4] for path in out.glob("*.png")] == [b"\x89PNG"] * 2
    flags = ["--topology", out / "env-b.toml", "--trace", trace, "--policy", out / "ppo-x-b.onnx", "--json"]
    simulated = json.loads(edgebroker("simulate", *flags).stdout)
    assert (simulated["jobs"], simulated["fallbacks"]) == (3, 0)


def test_a_stopped_study_resumes_to_the_same_result(tmp_path):
    home, transfer = (runs.Run(PAPER, runs.EXTENDED, fleet, seed=0) for fleet in "BC")
    whole, stopped = (runs.Runs(tmp_path / name, runs.QUICK) for name in ("whole", "stopped"))

    def interrupt():
        raise KeyboardInterrupt

    whole.result(home)
    stopped.result(home)
    with pytest.raises(KeyboardInterrupt):
        stopped.result(transfer, interrupt)
    resumed = runs.Runs(tmp_path / "stopped", runs.QUICK)
    resumed.result(home, interrupt)
    assert resumed.result(transfer)["curve"] == whole.result(transfer)["curve"]

    learned, moved_on = (resumed.network(run).parameters.value for run in (home, transfer))
    assert 0.9 < np.corrcoef(learned, moved_on)[0, 1] < 1
    next(resumed.folder.glob("*Env-B*.npy")).write_bytes(b"")
    with pytest.raises(InvalidInput, match=r"delete .*Env-B-seed-0\.json"):
        resumed.network(home)


def test_a_curve_has_a_point_where_no_episode_ended():
    assert runs.curve_of([[], [1, 3], [], [5]]) == [2, 2, 2, 5]


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        (None, "holds no CSV trace"),
        ("a,0,1,1,paris,tolerant,1\n", "line 2: unknown site 'paris'"),
        ("a,0,1,1,dublin,tolerant,1\n", "use only aau, dcu, ucd"),
        ("a,0,1,17,ucd,tolerant,1\n", "at most 16 cores"),
        ("a,1e6,1,1,ucd,tolerant,1\n", "arrive within"),
        ("".join(f"{number},0,1,1,ucd,tolerant,1\n" for number in range(129)), "keep to 128 jobs"),
    ],
    ids=["none", "unknown", "edge", "wide", "long", "many"],
)
def test_unfit_traces_are_refused_before_any_work(tmp_path, rows, problem):
    if rows:
        (tmp_path / "trace.csv").write_text(HEADER + rows)
    with pytest.raises(InvalidInput, match=problem):
        placement(tmp_path / "out", traces=tmp_path)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("differences", "word"),
    [([1, 1.2, 0.9], "holds:"), ([-1, -1.2, -0.9], "does not hold:"), ([2, 0.1, 1], "cannot be told:")],
)
def test_a_claim_needs_its_whole_interval(differences, word):
    assert verdict(np.array(differences)).startswith(word)


def test_the_command_is_light_until_it_runs():
    program = "import sys, trainer.reproduce.placement.command; print({'numpy', 'numba'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"
