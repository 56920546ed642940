"""Moves large payloads and results over 256 kbit/s, then freezes the broker in the middle of a transfer.

It fails if a connection is opened again, a node is counted as silent, or a node takes over 10 s to leave the
frozen broker. It needs Linux, root and iproute2, and runs in namespaces of its own.
"""

import argparse
import itertools
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait

from benchmarks.chaos.network import enter_namespaces, run_ip
from benchmarks.slow_link.network import BROKER_IP, SlowHost
from benchmarks.slow_link.transfers import NODE_TRANSFERS, TRANSFERS, Testbed
from edgebroker.errors import EdgebrokerError
from tests.cluster.harness import Cluster, wait_for

# One for jobs, and one for heartbeats.
EXPECTED_CONNECTIONS = 2
DEFAULT_QUEUES = ["50ms:cubic", "2s:bbr", "2s:cubic"]


def measure_transfer(testbed, name, host):
    started_at, problems = time.monotonic(), []
    try:
        TRANSFERS[name](testbed, host)
    except (AssertionError, EdgebrokerError, TimeoutError) as error:
        problems.append(f"{type(error).__name__}: {error}")
    if (connection_count := host.count_connections()) > EXPECTED_CONNECTIONS:
        problems.append(f"{connection_count} connections were opened; expected {EXPECTED_CONNECTIONS}")
    return {"seconds": round(time.monotonic() - started_at), "problems": problems}


def measure_freeze(testbed):
    """Return the seconds until every node has left a broker that freezes while it sends payloads."""
    for name in testbed.nodes:
        testbed.submit_job(["cat"], name, testbed.payload)
    time.sleep(2)
    testbed.broker.freeze()
    frozen_at = time.monotonic()
    wait_for(lambda: all("no broker at" in node.log for node in testbed.nodes.values()))
    seconds = time.monotonic() - frozen_at
    testbed.broker.kill()
    return round(seconds, 1)


def run_transfers(testbed, names, queues):
    cases = list(itertools.product(names, queues))
    hosts = [SlowHost(index, *queue.split(":")) for index, (_, queue) in enumerate(cases, start=1)]
    for (name, _), host in zip(cases, hosts, strict=True):
        if name in NODE_TRANSFERS:
            testbed.start_node(host)
    silent_nodes = set()
    with ThreadPoolExecutor(len(cases)) as pool:
        futures = [
            pool.submit(measure_transfer, testbed, name, host)
            for (name, _), host in zip(cases, hosts, strict=True)
        ]
        while wait(futures, 0.5).not_done:
            silent_nodes |= {node.name for node in testbed.client.nodes() if node.state == "offline"}
    results = {}
    for (name, queue), host, future in zip(cases, hosts, futures, strict=True):
        results[f"{name} {queue}"] = result = future.result()
        if host.name in silent_nodes:
            result["problems"].append("the node was counted as silent")
    return results


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.slow_link", description=__doc__)
    parser.add_argument("--bytes", type=int, default=4_000_000, help="the size of each payload and result")
    parser.add_argument("--transfers", nargs="+", choices=TRANSFERS, default=list(TRANSFERS))
    parser.add_argument(
        "--queues",
        nargs="+",
        default=DEFAULT_QUEUES,
        help="each is TBF_LATENCY:CONGESTION_CONTROL",
    )
    parser.add_argument("--max-leave-seconds", type=float, default=10)
    options = parser.parse_args()
    enter_namespaces(parser, "tc")
    run_ip(None, "link set dev lo up", f"address add {BROKER_IP}/32 dev lo")
    with tempfile.TemporaryDirectory() as directory, Cluster(directory) as cluster:
        testbed = Testbed(cluster, options.bytes)
        results = run_transfers(testbed, options.transfers, options.queues)
        leave_seconds = measure_freeze(testbed)
    for name, result in results.items():
        print(f"{name:28} {result['seconds']:4} s  {'; '.join(result['problems']) or 'ok'}")
    print(f"nodes left the frozen broker within {leave_seconds} s")
    return leave_seconds > options.max_leave_seconds or any(result["problems"] for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
