"""Runs the code blocks of the client manuals."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from edgebroker import Job
from edgebroker.sdk.spec import JobOptions

DOCS = Path(__file__).resolve().parents[2] / "docs"
INTERPRETERS = {"python": [sys.executable, "-c"], "sh": ["sh", "-ec"]}
BLOCKS = [
    pytest.param(language, code, id=f"{page}-{number}")
    for page in ("sdk.md", "cli.md")
    for number, (language, code) in enumerate(
        re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.S)
    )
]


@pytest.mark.parametrize(("language", "code"), BLOCKS)
def test_a_code_block_runs(live, tmp_path, language, code):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**live.env, "EDGEBROKER_CONFIG": str(live.admin_file), "PATH": path}
    run = subprocess.run(
        [*INTERPRETERS[language], code], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(("page", "names"), [("cli.md", Job), ("sdk.md", JobOptions)])
def test_every_field_is_documented(page, names):
    assert [name for name in names.__annotations__ if f"`{name}`" not in (DOCS / page).read_text()] == []
