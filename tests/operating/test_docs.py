"""Validates every code block of every page. Most are also run, by the tests of their subject."""

import argparse
import json
import re
import shlex
import subprocess
import tempfile
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

from edgebroker.cli.main import all_commands
from edgebroker.cli.options import add_flags
from edgebroker.topology import parse_topology
from edgebroker.trace import load_trace

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*.md")]
BLOCKS = [
    pytest.param(language, code, id=f"{page.name}-{number}")
    for page in PAGES
    for number, (language, code) in enumerate(re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.S))
]
ONE_SITE = {"sites": {"lab": {"tier": "far-edge"}}}


def check_command(line):
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = []
    for word in lexer:
        if set(word) <= set(lexer.punctuation_chars):
            break
        words.append(word)
    command = all_commands()
    while isinstance(command, dict):
        command = command[words.pop(0)]
    parser = argparse.ArgumentParser(allow_abbrev=False)
    add_flags(parser, command)
    parser.parse_args(words)


def check_shell(code):
    subprocess.run(["bash", "-n"], input=code, text=True, check=True)
    for line in re.findall(r"^(?:sudo )?(?:\S*/)?edgebroker (.*)", code.replace("\\\n", " "), re.M):
        check_command(line)
    for module in re.findall(r"python -m ((?:benchmarks|tests)\.\S+)", code):
        assert find_spec(module)
    for target in re.findall(r"^make (\S+)", code, re.M):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()


def check_trace(text):
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(text)
        file.flush()
        assert load_trace(Path(file.name))


CHECKS = {
    "sh": check_shell,
    "python": lambda code: compile(code, "the block", "exec"),
    "toml": lambda code: parse_topology(ONE_SITE | tomllib.loads(code), "in the block"),
    "json": json.loads,
    "yaml": yaml.safe_load,
    "console": lambda code: check_shell("\n".join(re.findall(r"^\$ (.*)", code.replace("\\\n", " "), re.M))),
    "csv": check_trace,
    # Diagrams and output.
    "text": str,
}


@pytest.mark.parametrize(("language", "code"), BLOCKS)
def test_a_block_is_valid(language, code):
    CHECKS[language](code)


@pytest.mark.parametrize("line", ["edgebroker submit --coers 2 -- true", "edgebroker models push"])
def test_a_wrong_command_would_be_noticed(line):
    with pytest.raises(SystemExit):
        check_shell(line)


def test_every_link_between_pages_leads_somewhere():
    broken = []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor and path.is_file() else []
            anchors = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
            if not path.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []
