"""Runs edgebroker and tuned peers on the same work, one after another, and compares them."""

import argparse
import json
import multiprocessing
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from benchmarks.speed import peers, report
from benchmarks.speed.flags import add_file_flags, add_size_flag
from benchmarks.speed.namespace import enter_loopback_namespace
from benchmarks.speed.session import MEASURES, OURS, OURS_ON_SQLITE, SYSTEMS, run_session
from benchmarks.speed.settings import Settings
from benchmarks.speed.verdicts import targets

SIZES = {
    "jobs": "no-op jobs in a round",
    "file_jobs": "lines of the file for `submit --from`",
    "slow_jobs": "/bin/true jobs, and whole-core jobs, in a round",
    "large_jobs": "jobs with a 1 MB payload in a round",
    "samples": "latency samples in a round",
    "idle_seconds": "how long a round of idling is",
    "rounds": "each figure is the median of this many",
    "workers_per_site": "warm workers, and cores, of each of three nodes; peers get as many in all",
    "job_cores": "what an edgebroker job asks for",
}


def parse_flags():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed",
        description=__doc__,
        epilog=peers.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    for flag, names in (("--systems", SYSTEMS), ("--measures", MEASURES)):
        parser.add_argument(
            flag, nargs="+", choices=names, default=list(names), metavar="NAME", help=", ".join(names)
        )
    for name, text in SIZES.items():
        add_size_flag(parser, name, getattr(Settings, name), text)
    parser.add_argument("--tune", nargs="+", default=[], metavar="K=V", help=", ".join(peers.TUNING))
    add_file_flags(parser)
    flags = parser.parse_args()
    sizes = {name: getattr(flags, name) for name in SIZES}
    if min(sizes.values()) <= 0 or flags.samples < 2:
        parser.error("sizes must be above 0, and --samples at least 2")
    tuning = dict(pair.partition("=")[::2] for pair in flags.tune)
    if unknown := tuning.keys() - peers.TUNING.keys():
        parser.error(f"--tune knows no {unknown.pop()}; use {', '.join(peers.TUNING)}")
    for system in set(flags.systems) - {OURS, OURS_ON_SQLITE}:
        if not find_spec(system.partition("-")[0]):
            parser.error(f"{system} is not installed; run `pip install -r benchmarks/requirements.txt`")
    return flags, Settings(**sizes, tuning=tuning)


def main():
    flags, settings = parse_flags()
    enter_loopback_namespace()
    results, failed = {}, []
    with tempfile.TemporaryDirectory(prefix="speed-", dir=flags.dir) as name:
        directory = Path(name).resolve()
        # The job user passes through it.
        directory.chmod(0o711)
        machine = report.describe_machine(directory)
        for system in flags.systems:
            # A client of its own, so that its process tree is the whole system and nothing else.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as client:
                session = client.submit(run_session, system, flags.measures, settings, directory / system)
                try:
                    results[system] = session.result()
                except Exception:
                    traceback.print_exc()
                    failed.append(system)
    report.print_facts("machine", machine)
    print(f"each system has {settings.workers} workers; each figure is the median of {settings.rounds}")
    report.print_results(results)
    # Without one of the peers, the best of the rest would flatter us.
    judged = [] if failed else targets(results)
    report.print_targets(judged)
    if flags.json:
        content = {"version": 1, "machine": machine, "settings": asdict(settings), "systems": results}
        flags.json.write_text(json.dumps(content | {"targets": report.targets_json(judged)}, indent=1))
    if failed:
        sys.exit(f"no verdicts, because these failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
