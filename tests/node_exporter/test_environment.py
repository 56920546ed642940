import subprocess
import sys

SCRIPT = """
import os, psutil
from node_exporter.spawn.environment import set_variable

before = psutil.Process().memory_info().rss
for number in range(200_000):
    set_variable(b"JOB", b"%d" % number)
print(psutil.Process().memory_info().rss - before, os.environ["JOB"], flush=True)
os.system("echo $JOB")
"""


def test_a_variable_that_changes_with_every_job_reaches_children_and_leaks_nothing():
    growth, in_python, in_child = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split()
    assert in_python == in_child == "199999"
    assert int(growth) < 2 << 20
