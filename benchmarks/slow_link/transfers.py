"""Each transfer uses one slow host, and asserts that its data arrives whole."""

import json
import random
import subprocess
import sys

import onnx

from benchmarks.slow_link.network import BROKER_IP
from tests.cluster.harness import EDGEBROKER, THREE_TIERS, wait_for
from tests.operating.bad_models import NEAR_FIRST, by_tier

PORT = 7443
TRANSFER_TIMEOUT = 1200
SDK_CLIENT = [sys.executable, "-m", "benchmarks.slow_link.sdk_client"]
JOB_OPTIONS = {"origin": "lab", "cores": 0.01}


class Testbed:
    """A broker, a node on a fast link, and a finished job whose output is `payload`."""

    def __init__(self, cluster, payload_bytes):
        self.cluster = cluster
        self.payload = random.Random(1).randbytes(payload_bytes)
        self.payload_file = cluster.dir / "payload"
        self.payload_file.write_bytes(self.payload)
        flags = ["--state-dir", cluster.dir / "broker", "--topology", cluster.topology_file(THREE_TIERS)]
        # With the least node timeout, a node that is counted as silent loses its job.
        flags += ["--listen", BROKER_IP, "--port", PORT, "--web-port", 0, "--node-timeout", "5s"]
        self.broker = cluster.spawn("broker", "broker", *flags)
        self.broker.wait_for(lambda: "to use it" in self.broker.log)
        self.client = cluster.client()
        self.env = {**cluster.env, "EDGEBROKER_CONFIG": str(cluster.admin_file)}
        self.nodes = {}
        cluster.node("fast", "--label", "link=fast")
        self.finished_job_id = self.submit_job(["cat"], "fast", self.payload).result(60).id

    def submit_job(self, command, link, payload=b""):
        return self.client.submit(command, payload=payload, labels={"link": link}, **JOB_OPTIONS)

    def start_node(self, host):
        node = self.cluster.node(host.name, "--label", f"link={host.name}", prefix=host.prefix)
        self.nodes[host.name] = node

    def run_command(self, host, *command):
        """Return the standard output of `command` on `host`."""
        done = subprocess.run(
            [*host.prefix, *map(str, command)], env=self.env, capture_output=True, timeout=TRANSFER_TIMEOUT
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout


def _assert_output(testbed, handle):
    result = handle.result(TRANSFER_TIMEOUT)
    assert (result.state, result.attempts) == ("succeeded", 1), f"{result.state}, attempt {result.attempts}"
    assert result.stdout == testbed.payload, "wrong output"


def run_node_round_trip(testbed, host):
    """The result is twice the payload, in one message."""
    handle = testbed.submit_job(["tee", "/dev/stderr"], host.name, testbed.payload)
    _assert_output(testbed, handle)
    assert handle.result().stderr == testbed.payload, "wrong output"


def run_node_duplex(testbed, host):
    """A result goes up while a payload comes down."""
    upload = testbed.submit_job(["cat", testbed.payload_file], host.name)
    download = testbed.submit_job(["cmp", testbed.payload_file], host.name, testbed.payload)
    _assert_output(testbed, upload)
    result = download.result(TRANSFER_TIMEOUT)
    assert (result.state, result.attempts) == ("succeeded", 1), f"{result.state}, attempt {result.attempts}"


def read_running_job_logs(testbed, host):
    marker = testbed.cluster.dir / f"{host.name}.written"
    script = 'cat "$0"; touch "$1"; exec sleep 3600'
    handle = testbed.submit_job(["sh", "-c", script, testbed.payload_file, marker], host.name)
    wait_for(marker.exists)
    output = b"".join(chunk.stdout for chunk in testbed.client.logs(handle.id))
    assert output == testbed.payload, "wrong output"


def run_cli_submit(testbed, host):
    flags = ["--wait", "--origin", "lab", "--cores", "0.01", "--label", "link=fast"]
    command = [*EDGEBROKER, "submit", *flags, "--payload", testbed.payload_file, "--", "cat"]
    assert testbed.run_command(host, *command) == testbed.payload, "wrong output"


def run_cli_wait(testbed, host):
    output = testbed.run_command(host, *EDGEBROKER, "wait", "--json", testbed.finished_job_id)
    assert json.loads(output)[0]["stdout"] == testbed.payload.decode(errors="backslashreplace"), (
        "wrong output"
    )


def run_cli_logs(testbed, host):
    output = testbed.run_command(host, *EDGEBROKER, "logs", testbed.finished_job_id)
    assert output == testbed.payload, "wrong output"


def run_cli_model_push(testbed, host):
    model = onnx.load_from_string(by_tier(host.name, NEAR_FIRST))
    model.doc_string = "x" * len(testbed.payload)
    path = testbed.cluster.dir / f"{host.name}.onnx"
    path.write_bytes(model.SerializeToString())
    testbed.run_command(host, *EDGEBROKER, "models", "push", path)
    assert host.name in testbed.cluster.run("models", "list").stdout, "the model is not listed"


def run_sdk_sync(testbed, host):
    assert testbed.run_command(host, *SDK_CLIENT, "sync", testbed.payload_file) == testbed.payload, (
        "wrong output"
    )


def run_sdk_async(testbed, host):
    assert testbed.run_command(host, *SDK_CLIENT, "async", testbed.payload_file) == testbed.payload, (
        "wrong output"
    )


NODE_TRANSFERS = {
    "node-round-trip": run_node_round_trip,
    "node-duplex": run_node_duplex,
    "node-logs": read_running_job_logs,
}
TRANSFERS = NODE_TRANSFERS | {
    "cli-submit": run_cli_submit,
    "cli-wait": run_cli_wait,
    "cli-logs": run_cli_logs,
    "cli-model-push": run_cli_model_push,
    "sdk-sync": run_sdk_sync,
    "sdk-async": run_sdk_async,
}
