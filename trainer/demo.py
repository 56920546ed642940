"""`edgebroker demo`: a contended workload on a live cluster, beside simulated hand rules."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgebroker.child import Child, stop_children, wait_until

DATA = Path(__file__).parent / "demo_data"
SIMULATED = {"default": "model", "thrifty": "thrifty rule", "nearest": "nearest rule"}


@contextmanager
def throwaway_cluster(topology: Path) -> Iterator[Path]:
    """A `dev` cluster that leaves nothing behind. Gives its admin credential."""
    with tempfile.TemporaryDirectory(prefix="edgebroker-demo-") as directory:
        admin = Path(directory) / "admin.toml"
        # Its own state home, so that commands in other terminals still find the user's cluster.
        env = {"XDG_STATE_HOME": directory, "EDGEBROKER_STORE": ""}
        dev = Child("dev", "--topology", topology, "--state-dir", directory, "--port", 0, env=env, quiet=True)
        try:
            wait_until(admin.exists, [dev], "the cluster to start")
            yield admin
        finally:
            stop_children([dev])


def demo() -> None:
    """Replay a busy workload on a throwaway cluster, and compare its loss with two hand rules."""
    from agent_runtime.policy import load_policy
    from edgebroker.cli.replay import print_placements, print_scores, progress_display
    from edgebroker.replay import run_replay
    from edgebroker.sdk.client import Client
    from edgebroker.topology import load_topology
    from edgebroker.trace import load_trace
    from trainer.simulator import simulate

    topology = load_topology(DATA / "fleet.toml")
    jobs = load_trace(DATA / "jobs.csv", topology)
    sites = ", ".join(
        f"{name} ({site.hosts} x {site.cores:g} cores)" for name, site in topology.sites.items()
    )
    print(f"Starting a broker and a node for each site: {sites}.", flush=True)
    with throwaway_cluster(DATA / "fleet.toml") as admin, Client(admin) as client:
        print(f"Running {len(jobs)} jobs as real processes, which takes about 40 s.\n", flush=True)
        with progress_display() as show:
            report = run_replay(client, jobs, 1.0, show)
    print_placements(report)
    print()
    scores = {
        f"{label}, simulated": simulate(topology, jobs, load_policy(name)).score()
        for name, label in SIMULATED.items()
    }
    print_scores({"model, live": report.score, **scores})
    print("\nLoss is the mean over jobs of (1 - QoS), plus 1 for each late start. Lower is better.")
