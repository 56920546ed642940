"""The chaos benchmark in its short form, and proof that its checker can fail."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.chaos.checker import check

RESULT = {"id": 7, "state": "succeeded", "attempts": 1, "losses": 0}
TOLD = {
    "asked": {"quirk": "at-most-once"},
    "acknowledged": {"id": 7},
    "result": {**RESULT, "stdout": "job 1\n"},
    "listed": RESULT,
}
DIARY = "start job 7 1\nend job 7 1\n"


def problems(tmp_path, diary=DIARY, **changes):
    notes = [{"event": event, "key": "job", **facts} for event, facts in (TOLD | changes).items() if facts]
    (tmp_path / "told").write_text("\n".join(map(json.dumps, notes)))
    (tmp_path / "diary").write_text(diary)
    return " ".join(check(tmp_path / "told", tmp_path / "diary")[0])


def test_the_checker_passes_a_true_story(tmp_path):
    assert not problems(tmp_path)


LOST = {**RESULT, "state": "lost"}


@pytest.mark.parametrize(
    ("planted", "words"),
    [
        ({"result": None}, "lost or doubled"),
        ({"listed": None}, "lost or doubled"),
        ({"diary": ""}, "never reached its end"),
        ({"asked": {"quirk": "plain"}, "result": LOST, "listed": LOST}, "for no good reason"),
        ({"diary": DIARY + "start job 7 2\n"}, "at-most-once, and ran 2 times"),
        ({"diary": DIARY * 2, "asked": {"quirk": "plain"}}, "one attempt ran twice"),
        ({"diary": DIARY + "start job 8 1\n", "asked": {"quirk": "plain"}}, "without the broker knowing"),
        ({"listed": LOST}, "its result changed"),
    ],
)
def test_the_checker_catches_a_planted_fault(tmp_path, planted, words):
    assert words in problems(tmp_path, **planted)


def can_make_namespaces():
    probe = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "ip", "link"]
    return shutil.which("unshare") and not subprocess.run(probe, capture_output=True).returncode


def test_the_short_form_is_clean():
    if not (can_make_namespaces() and shutil.which("cc")):
        pytest.skip("it needs root, iproute2 and a C compiler")
    command = [sys.executable, "-m", "benchmarks.chaos", "--jobs", "600", "--faults", "12", "--seconds", "12"]
    command += ["--seed", "326"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert (report["jobs"], report["problems"]) == (600, 0)
    assert report["faults"] >= 12
    expected_kinds = {"node: fill disk", "node: fill inode table", "clients: set clock forward"}
    expected_kinds |= {
        f"{host}: set clock {way}" for host in ("broker", "node") for way in ("forward", "back")
    }
    assert expected_kinds <= report["faults_by_kind"].keys()
    assert report["greedy_owner_jobs"]["accepted"] and report["greedy_owner_jobs"]["rejected"]
