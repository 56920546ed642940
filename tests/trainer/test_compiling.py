"""Compiled code that separate processes have cached."""

import subprocess
import sys

import pytest

pytest.importorskip("numba")

PROGRAM = """
import sys
import numba
import numpy as np
from trainer.compiling import compiled

@numba.njit
def count_down(record, times):
    # Recursive, so that it stays a call.
    if times < 2:
        return record.wanted
    return count_down(record, times - 1) * count_down(record, times - 2) % 11

@compiled
def first(records, times):
    return count_down(records[0], times)

@compiled
def second(records, times):
    return count_down(records[0], times)

for name in sys.argv[1:]:
    fields = {"first": ("wanted", "other"), "second": ("other", "wanted")}[name]
    records = np.zeros(1, [(field, np.int64) for field in fields])
    records["wanted"] = 2
    print(globals()[name](records, 3))
"""


def test_one_function_cached_for_two_layouts_reads_each_by_its_own(tmp_path):
    (tmp_path / "layouts.py").write_text(PROGRAM)

    def run(*names):
        return subprocess.check_output([sys.executable, tmp_path / "layouts.py", *names], text=True).split()

    assert run("first") == run("second") == ["8"]
    assert run("first", "second") == ["8", "8"]
