"""Runs real jobs through random faults, and checks that none is lost or wrongly repeated.

It needs Linux, root, iproute2, redis-server 7 and cc. It runs in network, mount and process namespaces of its
own, so it touches nothing of the machine's network, and all that it starts ends with it.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.chaos.clocks import restart_on_client_clock
from benchmarks.chaos.network import enter_namespaces, run
from benchmarks.chaos.run import run_chaos

SHOWN_PROBLEMS = 20


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--jobs", type=int, default=20_000)
    parser.add_argument("--faults", type=int, default=200, help="at least this many")
    parser.add_argument("--seconds", type=float, default=300, help="jobs are spread over at least this long")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if min(options.jobs, options.faults, options.seconds) <= 0:
        parser.error("--jobs, --faults and --seconds must be above 0")
    enter_namespaces(parser, "redis-server", "cc")
    restart_on_client_clock()

    directory = Path(tempfile.mkdtemp(prefix="edgebroker-chaos-"))
    print(f"logs are in {directory}, and are kept only if the run fails", file=sys.stderr)
    report = run_chaos(directory, options.jobs, options.faults, options.seconds, options.seed)
    problems = report.pop("problems")
    print(
        json.dumps(
            {**report, "problems": len(problems), "first_problems": problems[:SHOWN_PROBLEMS]}, indent=2
        )
    )
    if not problems:
        for disk in filter(Path.is_mount, directory.iterdir()):
            run("umount", disk)
        shutil.rmtree(directory)
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
