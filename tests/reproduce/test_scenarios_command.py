import subprocess
import sys

import numpy as np
import pytest

from edgebroker.errors import InvalidInput
from trainer.reproduce.scenarios.claims import FIVE, Claim, claims
from trainer.reproduce.scenarios.command import scenarios
from trainer.reproduce.scenarios.findings import MEASURES, Findings
from trainer.reproduce.scenarios.runs import FULL, NO_FLOW


def test_the_quick_form_writes_its_report_and_resumes(tmp_path, capsys):
    scenarios(tmp_path, quick=True)
    printed, report = capsys.readouterr(), (tmp_path / "scenarios.md").read_text()
    assert "10/10" in printed.err
    assert report.startswith(printed.out.partition("\nEvery sweep")[0])
    assert [number for number in range(4, 14) if f"\n| {number} | " not in printed.out] == []
    assert "nan" not in report
    assert [path.read_bytes()[:4] for path in tmp_path.glob("*.png")] == [b"\x89PNG"] * 2

    lost = tmp_path / "scenarios-quick" / "DQN-seed-1.json"
    lost.unlink()
    others = {path: path.read_bytes() for path in lost.parent.iterdir()}
    scenarios(tmp_path, quick=True)
    assert lost.exists()
    assert {path: path.read_bytes() for path in others} == others
    assert (tmp_path / "scenarios.md").read_text().partition("## Claims")[2] == report.partition("## Claims")[
        2
    ]


def test_a_folder_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InvalidInput, match="cannot make the folder"):
        scenarios(tmp_path / "file" / "out")


def test_the_command_is_light_until_it_runs():
    program = "import sys, trainer.reproduce.scenarios.command; print({'torch', 'numba'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize(
    ("second", "verdict"),
    [([1, 1.2, 0.9], "holds"), ([-1, -1.2, -0.9], "does not hold"), ([2, 0.1, 1], "cannot be told")],
)
def test_a_claim_needs_the_whole_interval_of_every_margin(second, verdict):
    assert (
        Claim(4, "", "", {"first": np.array([5, 5.1, 5.2]), "second": np.array(second)}).verdict() == verdict
    )


def as_the_paper_says(method, setting, seed):
    """Seeds differ by far more than methods do, so only paired differences can tell."""
    behind = {"expert": 0, "MS-URS": 1, NO_FLOW: 1.5, "SM-NE": 5, "DQN": 6, "random": 7}[method]
    keen = {"expert": 4, "MS-URS": 3, NO_FLOW: 2.5, "SM-NE": 1, "DQN": 9, "random": 2}[method]
    if method == "random" and setting.devices < 10:
        keen = 4
    time = 100 * (1 + seed) + behind * setting.density / setting.range + setting.rate**2 - setting.gigahertz
    return {
        "cost": time,
        "completion": time - setting.range,
        "offloading": 100 * seed + keen + setting.devices + setting.range,
        "improvement": 100 * seed + setting.devices - behind,
        "loss": 0,
    }


def findings_of(measure, seconds):
    methods, seeds = (*FIVE, NO_FLOW), FULL.seeds
    sweeps = [
        {"scores": {name: [measure(name, setting, seed) for setting in FULL.settings] for name in methods}}
        for seed in seeds
    ]
    return Findings(FULL, sweeps, [[{"seconds": seconds(n)} for n in FULL.converge_devices] for _ in seeds])


def test_every_claim_holds_in_a_world_as_the_paper_describes_and_fails_in_its_mirror():
    def mirrored(*point):
        return {name: 1000 - as_the_paper_says(*point)[name] for name in MEASURES}

    true = findings_of(as_the_paper_says, lambda n: {"MS-URS": 1, "SM-NE": n, "DQN": 2 * n})
    false = findings_of(mirrored, lambda n: {"MS-URS": 99, "SM-NE": 60 - n, "DQN": 70 - n})
    assert [claim.text for claim in claims(true) if claim.verdict() != "holds"] == []
    # These are about distances and sizes, which a mirror keeps.
    kept = ("within 5%", "nearest to the expert", "differ less", "no faster than the work")
    for claim in claims(false):
        assert (claim.verdict() == "holds") == any(words in claim.text for words in kept), claim.text
