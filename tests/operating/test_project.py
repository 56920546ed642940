"""The README's promises, the generated code and the package."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest

from scripts.generate_protos import generate
from tests.cluster.harness import EDGEBROKER, wait_for

ROOT = Path(__file__).resolve().parents[2]
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
ONE_SITE = '[sites.lab]\ntier = "far-edge"\nhosts = 1\ncores = 4\n'


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def run_in_bash(cluster, script):
    env = {**cluster.env, "PATH": PATH}
    run = subprocess.run(["bash", "-ec", script], cwd=cluster.dir, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def test_the_operating_guide_runs(cluster):
    cluster.dev(topology=ONE_SITE)
    output = run_in_bash(cluster, "\n".join(blocks("docs/operating.md", "sh")) + "complete -p edgebroker")
    for expected in (
        "applied: 2 sites",
        "would have started at lab",
        "pinned",
        "1 node online",
        "argcomplete",
    ):
        assert expected in output


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl_submits_a_job_as_the_api_page_shows(cluster):
    cluster.dev(topology=ONE_SITE)
    assert "edgebroker.v1.Jobs" in run_in_bash(cluster, "\n".join(blocks("docs/api.md", "sh")))
    result = cluster.client().wait(1)
    assert (result.ok, result.owner, result.tolerance, result.request_id) == (
        True,
        "probe",
        "critical",
        "first",
    )


def test_the_readme_runs(cluster):
    making, starting, using = blocks("README.md", "sh")
    for target in re.findall(r"^make (\S+)", making + starting, re.M):
        subprocess.run(["make", "--dry-run", target], cwd=ROOT, check=True, capture_output=True)
    assert "edgebroker dev" in starting
    cluster.dev(topology=ONE_SITE)
    assert "hello" in run_in_bash(cluster, using.replace("source .venv/bin/activate", ""))
    (program,) = blocks("README.md", "python")
    run = subprocess.run([sys.executable, "-c", program], env=cluster.env, capture_output=True, text=True)
    assert run.stdout == "lab b'HELLO'\n", run.stderr


def test_the_demo_compares_a_live_run_with_the_rules_and_leaves_nothing(tmp_path):
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    with psutil.Popen([*EDGEBROKER, "demo"], env=env, stdout=subprocess.PIPE, text=True) as demo:
        wait_for(lambda: list(tmp_path.glob("*/admin.toml")))
        services = demo.children(recursive=True)
        output = demo.communicate()[0]
    assert demo.returncode == 0
    assert "succeeded 360" in output
    assert re.findall(r"^(.*?) +\d\.\d{3} ", output, re.M) == [
        "model, live",
        "model, simulated",
        "thrifty rule, simulated",
        "nearest rule, simulated",
    ]
    assert not psutil.wait_procs(services, timeout=10)[1]
    assert not list(tmp_path.glob("edgebroker*"))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("edgebroker mod", {"models"}),
        ("edgebroker models p", {"push", "pin"}),
        ("edgebroker node --k", {"--keep-cores"}),
    ],
)
def test_the_shell_completes_commands_and_flags(tmp_path, line, expected):
    answers = tmp_path / "answers"
    env = {"COMP_LINE": line, "COMP_POINT": str(len(line)), "_ARGCOMPLETE_STDOUT_FILENAME": str(answers)}
    subprocess.run(EDGEBROKER, env={**os.environ, **env, "_ARGCOMPLETE": "1"}, check=True)
    assert expected <= set(answers.read_text().split())


def test_generated_code_matches_the_protos(tmp_path):
    generate(tmp_path)
    fresh = {path.relative_to(tmp_path): path.read_text() for path in tmp_path.rglob("*_pb2*")}
    committed = [*ROOT.glob("edgebroker/v1/*_pb2*"), *ROOT.glob("broker/store/*_pb2*")]
    assert {path.relative_to(ROOT): path.read_text() for path in committed} == fresh, "run `make protos`"


def test_the_wheel_has_its_data_files(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {
        "agent_runtime/models/default.onnx",
        "broker/web/page/index.html",
        "edgebroker/py.typed",
        "trainer/demo_data/jobs.csv",
    } <= names
    assert not [name for name in names if name.startswith(("tests/", "benchmarks/"))]
