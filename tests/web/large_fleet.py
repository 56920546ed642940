"""A real broker with 1,000 hosts and a long queue. Its nodes are scripts that take jobs and never end them.

`python -m tests.web.large_fleet` times the dashboard on it.
"""

import contextlib
import statistics
import tempfile
import threading
import time

from edgebroker.transport import call_metadata
from edgebroker.v1.jobs_pb2 import Command, JobSpec, SubmitJobRequest, SubmitJobsRequest
from edgebroker.v1.jobs_pb2_grpc import JobsStub
from edgebroker.v1.nodes_pb2 import Hello, HostStatus, NodeMessage, NodeStatus
from edgebroker.v1.nodes_pb2_grpc import NodesStub
from tests.cluster.harness import Cluster, wait_for
from tests.web.support import Web, channel_to

FAR_SITES = [f"shop-{number:02}" for number in range(20)]
SITES = [*FAR_SITES, "town", "sky"]
TOPOLOGY = '[sites.town]\ntier = "edge"\n[sites.sky]\ntier = "cloud"\n' + "".join(
    f'[sites.{site}]\ntier = "far-edge"\nlinks = ["town", "sky"]\n' for site in FAR_SITES
)
HOSTS = 1000


def _play_node(channel, credential, hosts, stop):
    def messages():
        yield NodeMessage(hello=Hello(process_id=credential.name))
        sizes = [
            HostStatus(name=str(host), millicores=2000, offered_millicores=2000) for host in range(hosts)
        ]
        yield NodeMessage(status=NodeStatus(hosts=sizes))
        while not stop.wait(2):
            yield NodeMessage()

    return NodesStub(channel).Attach(messages(), metadata=call_metadata(credential))


@contextlib.contextmanager
def large_fleet(cluster, nodes, waiting):
    web = Web(cluster.broker("--policy", "thrifty", topology=TOPOLOGY), cluster)
    client, stop = cluster.client(), threading.Event()
    with contextlib.ExitStack() as stack:
        stack.callback(stop.set)
        for number in range(nodes):
            if number % 200 == 0:
                channel = stack.enter_context(channel_to(web.admin))
            credential = client.create_credential(
                f"node-{number:04}", "node", site=SITES[number % len(SITES)]
            )
            stack.callback(_play_node(channel, credential, HOSTS // nodes, stop).cancel)
        wait_for(lambda: web.get("/api/fleet").json["nodes"] == {"online": nodes})
        for batch in range(1 + waiting // 1000):
            specs = (
                JobSpec(
                    command=Command(args=["work"]),
                    cores=2,
                    origin=FAR_SITES[job % 20],
                    tolerance=1 + batch % 3,
                )
                for job in range(1000)
            )
            request = SubmitJobsRequest(jobs=[SubmitJobRequest(spec=spec) for spec in specs])
            assert (
                not JobsStub(channel)
                .SubmitJobs(request, metadata=call_metadata(web.admin), timeout=120)
                .refusals
            )
        wait_for(lambda: web.get("/api/fleet").json["running"] == HOSTS)
        yield web


def _exchange(connection, path, token):
    """Milliseconds, and bytes."""
    started = time.perf_counter()
    connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
    response = connection.getresponse()
    size = len(response.read())
    assert response.status == 200
    return 1000 * (time.perf_counter() - started), size


def main():
    views = ["fleet", "series", "nodes", "jobs", "jobs?show=running", "jobs?show=failed", "job?id=90000"]
    with (
        tempfile.TemporaryDirectory() as directory,
        Cluster(directory) as cluster,
        large_fleet(cluster, nodes=1000, waiting=100_000) as web,
    ):
        connection = web.connect()
        for path in [*(f"/api/{view}" for view in views), "/metrics"]:
            times, sizes = zip(
                *(_exchange(connection, path, web.admin.token) for _ in range(21)), strict=True
            )
            print(f"{path:24} median {statistics.median(times):5.1f} ms, {max(sizes):6,} bytes")


if __name__ == "__main__":
    main()
