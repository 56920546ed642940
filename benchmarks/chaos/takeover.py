"""Times a takeover: from the leader's end to the result of a job that is submitted at that moment."""

import dataclasses
import random
import tempfile
import time
from pathlib import Path

from benchmarks.speed.report import describe_machine, print_facts
from tests.cluster.harness import Cluster, Process, free_port, wait_for

ROUNDS = 4
FAULTS = {
    "SIGTERM": (lambda broker: broker.popen.terminate(), lambda broker: (broker.stop(), broker.start())),
    "SIGKILL": (Process.kill, Process.start),
    "SIGSTOP": (Process.freeze, Process.thaw),
}


def main():
    with tempfile.TemporaryDirectory() as directory, Cluster(directory) as cluster:
        print_facts("Machine", describe_machine(Path(directory)))
        store, ports = cluster.redis().url, (free_port(), free_port())
        addresses = tuple(f"127.0.0.1:{port}" for port in ports)
        flags = [flag for address in addresses for flag in ("--advertise", address)]
        leader, standby = (
            cluster.broker(*flags, store=store, name=f"at-{port}", port=port) for port in ports
        )
        cluster.node("lab-1")
        client = cluster.client(dataclasses.replace(cluster.admin, addresses=addresses))
        client.submit(["true"], origin="lab").result()
        for name, (inflict, mend) in FAULTS.items():
            seconds = []
            for _ in range(ROUNDS):
                # Anywhere between two renewals of the lease, and two pings.
                time.sleep(random.uniform(0, 1.5))
                leader.log_path.write_text("")
                began = time.monotonic()
                inflict(leader)
                assert client.submit(["true"], origin="lab").result(60).ok
                seconds.append(time.monotonic() - began)
                mend(leader)
                wait_for(lambda old=leader: "is a standby" in old.log)
                leader, standby = standby, leader
            print(f"{name}: {min(seconds):.1f} to {max(seconds):.1f} s", flush=True)


if __name__ == "__main__":
    main()
