"""Runs the blocks of examples/README.md, in a copy of that directory."""

import os
import re
import shlex
import shutil
from dataclasses import replace

import pytest
from PIL import Image

from edgebroker.credential import load_credential
from tests.cluster.harness import Cluster, Process, free_port
from tests.deploy.isolation import PATH, ROOT, code_blocks, need, run

BLOCKS = code_blocks("examples/README.md")
VISION = {"find-motion", "snapshot", "timelapse"}


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("checkout")) as cluster:
        made = shutil.ignore_patterns("node_modules", "pictures", "webcam.toml", "sensor.toml")
        cluster.here = shutil.copytree(ROOT / "examples", cluster.dir / "examples", ignore=made)
        (cluster.dir / "protos").symlink_to(ROOT / "protos")
        cluster.env["PATH"] = PATH
        command = [
            "sh",
            "-c",
            f"cd {shlex.quote(str(cluster.here))}; exec {BLOCKS['Examples'][0].strip()} --port 0",
        ]
        process = cluster.keep(Process(command, cluster.dir / "dev.log", cluster.env))
        process.wait_for(lambda: "Ctrl-C" in process.log)
        # On a busy machine, a node joins before its trial imports have ended.
        client = cluster.client(cluster.dir / "state-home/edgebroker/dev.toml")
        process.wait_for(lambda: all({*node.tasks} >= VISION for node in client.nodes()))
        yield cluster


def test_the_camera_sees_the_walker_and_not_the_cloud(dev):
    (block,) = BLOCKS["A camera"]
    printed = run(block, dev.env, cwd=dev.here).stdout

    # The walker's leaving, in frame 18, is a change too.
    assert re.findall(r"frame (\d+): motion", printed) == [*map(str, range(12, 19))]
    for tolerance, jobs in ("critical", 29), ("moderate", 7), ("tolerant", 2):
        line = re.search(f"^{tolerance}: .*", printed, re.M)[0]
        assert sum(map(int, re.findall(r"(\d+) at", line))) == jobs
    assert len(os.listdir(dev.here / "pictures")) == 9
    with Image.open(dev.here / "pictures/clip-20.gif") as clip:
        assert (clip.size, clip.n_frames) == ((320, 240), 10)


def test_a_node_js_device_runs_a_task_and_finds_the_leader(dev):
    need("node", "npm")
    (block,) = BLOCKS["A device in Node.js"]
    checksum = run(["cksum"], dev.env, input="hello\n").stdout
    assert run(block, dev.env, cwd=dev.here).stdout.endswith(checksum)

    def device(file, task):
        return run(
            ["node", "node-device/device.js", file, task], dev.env, False, cwd=dev.here, input="hello\n"
        )

    sensor = load_credential(dev.here / "sensor.toml")
    replace(sensor, addresses=(f"127.0.0.1:{free_port()}", *sensor.addresses)).save(dev.here / "two.toml")
    assert device("two.toml", "checksum").stdout == checksum
    refused = device("sensor.toml", "juggle")
    assert (refused.returncode, refused.stderr.startswith("error: unknown task 'juggle'")) == (1, True)
