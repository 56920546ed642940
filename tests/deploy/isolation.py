"""Network and mount namespaces of a test's own, so that servers can have their usual ports and paths."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
CLONE_NEWNET = 0x40000000
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
# The caller's own rights under another number, for programs that refuse to run jobs as root.
AS_A_USER = ["unshare", "--user", "--map-user=10001", "--map-group=10001"]


def need(*programs, how="install it"):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"{missing[0]} is not on PATH; {how}")


def need_tools(*programs):
    need(*programs, how="run scripts/install-kubernetes-tools.sh PREFIX, and add PREFIX/bin")


def need_namespaces():
    need("ip", "unshare", "nsenter")
    if subprocess.run(["unshare", "--net", "--mount", *AS_A_USER, "true"], capture_output=True).returncode:
        pytest.skip("this test makes network, mount and user namespaces, which needs root")


def clean_environment(home):
    """Nothing of the caller's that could name another cluster, store or proxy."""
    kept = {name: value for name, value in os.environ.items() if name in ("LANG", "PYTHONPATH")}
    return {**kept, "PATH": PATH, "HOME": str(home)}


@contextmanager
def only_loopback():
    """Moves this thread, and what it starts, to a new network. gRPC's threads stay behind: use commands."""
    need_namespaces()
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outer:
        assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(outer.fileno(), CLONE_NEWNET) == 0


def run(command, env, check=True, **options):
    command = (
        ["bash", "-euo", "pipefail", "-c", command] if isinstance(command, str) else [*map(str, command)]
    )
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=150, **options)
    assert not (check and done.returncode), f"{command}\n{done.stdout}{done.stderr}"
    return done


def code_blocks(page):
    """By heading, the blocks under it."""
    blocks, heading = {}, ""
    for match in re.finditer(r"^#+ ([^\n]+)|^```\w+\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M):
        heading = match[1] or heading
        if match[2]:
            blocks.setdefault(heading, []).append(match[2])
    return blocks
