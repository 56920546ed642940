"""`edgebroker trainer` as a process, beside a real broker."""

import json
import os
import random
import shutil
import subprocess
import sys
from contextlib import closing
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from edgebroker.limits import MIB
from edgebroker.replay import run_replay
from tests.cluster.harness import free_port
from tests.reproduce.test_placement_serving import favouring
from trainer.demo_learning import FLEET, describe_failure, make_jobs, read_log_messages
from trainer.service.buffer import Buffer


def trainer_flags(cluster):
    config = cluster.dir / "trainer.toml"
    cluster.credential("trainer", "trainer").save(config)
    return ["trainer", "--config", config, "--state-dir", cluster.dir / "trainer", "--nice", 0]


def buffered(cluster):
    with closing(Buffer(cluster.dir / "trainer", 100 * MIB)) as buffer:
        return [(span, entry.number) for span, entry in buffer.latest(10**9)], buffer.jobs()


def queue_jobs(cluster, count, **options):
    client = cluster.client()
    for handle in [client.submit(["true"], origin="lab", **options) for _ in range(count)]:
        assert handle.id


def metrics(port):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics", timeout=30) as page:
        lines = page.read().decode().splitlines()
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}


@pytest.mark.timeout(400)
def test_a_killed_trainer_resumes_and_publishes_and_no_job_is_lost(cluster):
    # A few steps are too few to beat the shipped model for sure, so this broker starts with a rule.
    cluster.broker("--policy", "random", topology=FLEET.read_text(), store=cluster.redis().url)
    for site, hosts, cores in (("cloud", 16, 64), ("edge", 8, 16), ("north", 3, 6), ("south", 2, 6)):
        cluster.node(site, "--hosts", hosts, site=site, cores=cores)
    client, rng, port = cluster.client(), random.Random(0), free_port()
    flags = [*trainer_flags(cluster), "--every", "1s", "--steps", 1, "--metrics-port", port]
    trainer, reports = cluster.spawn("trainer", *flags), []

    def run_jobs(count):
        reports.append(run_replay(client, make_jobs(rng, count, shifted=False), speed=4))

    run_jobs(500)
    trainer.wait_for(lambda: "too little data: 500 jobs" in trainer.log)
    trainer.kill()
    run_jobs(1500)
    trainer.start()
    trainer.wait_for(lambda: "retraining random on 2,000 jobs" in trainer.log)
    trainer.kill()
    trainer.start()
    while len(reports[-1].policies.keys() - {"random"}) == 0:
        assert trainer.popen.poll() is None and "error" not in trainer.log.lower(), trainer.log
        run_jobs(100)

    trainer.wait_for(lambda: metrics(port)['edgebroker_trainer_rounds_total{outcome="published"}'])
    assert metrics(port)["edgebroker_trainer_last_round_timestamp_seconds"] > 0
    model, _rule = json.loads(cluster.run("models", "list", "--json").stdout)
    assert model["pushed_by"] == "trainer" and model["version"] in reports[-1].policies
    assert [trial["policy"] for trial in model["evidence"]["trials"]] == ["candidate", "serving", "thrifty"]
    assert all(report.states == {"succeeded": report.score.jobs} for report in reports)

    assert trainer.stop() == 0
    assert cluster.run("models", "pin").returncode == 0
    assert "is pinned" in cluster.run(*flags, "--once").stdout
    entries, jobs = buffered(cluster)
    assert entries == [(1, number) for number in range(1, len(entries) + 1)]
    assert jobs == sum(report.score.jobs for report in reports)


def test_gaps_and_a_new_store_are_reported(cluster):
    port = free_port()
    broker = cluster.broker("--history-budget", "1MiB", port=port)
    once = [*trainer_flags(cluster), "--once"]
    queue_jobs(cluster, 3)
    first = cluster.run(*once)
    assert (first.returncode, first.stderr) == (0, "")
    assert first.stdout == "too little data: 3 jobs are logged, and a round needs 2,000\n"

    for _ in range(30):
        queue_jobs(cluster, 100, labels={f"label{number}": "x" * 60 for number in range(10)})
    assert "gap in the history" in cluster.run(*once).stderr

    broker.stop()
    shutil.rmtree(cluster.dir / "broker")
    cluster.broker(port=port)
    trainer_flags(cluster)
    assert "new store" in cluster.run(*once).stderr
    entries, _ = buffered(cluster)
    assert [span for span, number in entries if number == 1] == [1, 3]


FAILING_TRAINER = """
import sys
from edgebroker.cli.main import main
from trainer.service.buffer import Buffer

errors = [ValueError("first\\nfault"), MemoryError()]
count_jobs = Buffer.jobs

def fail_twice(buffer):
    if errors:
        raise errors.pop(0)
    return count_jobs(buffer)

Buffer.jobs = fail_twice
main()
"""


def test_the_service_logs_a_failed_round_and_goes_on(cluster):
    cluster.broker()
    command = [sys.executable, "-c", FAILING_TRAINER, *map(str, trainer_flags(cluster)), "--every", "1s"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as trainer:
        try:
            _, first, second, third = (trainer.stderr.readline() for _ in range(4))
        finally:
            trainer.terminate()
    assert "the round failed: training raised ValueError: first fault" in first
    assert "the round failed: training raised MemoryError" in second
    assert "too little data: 0 jobs" in third


def test_the_demo_names_the_trainers_error(tmp_path):
    log_path = tmp_path / "trainer.log"
    log_path.write_text('{"message": "the round failed"}\nerror: the disk is full\n{"mess')
    assert describe_failure(1, read_log_messages(log_path)) == (
        "the trainer exited with code 1; its last messages: the round failed | error: the disk is full"
    )


def test_a_metrics_host_needs_a_port(cluster):
    result = cluster.run("trainer", "--nice", 0, "--metrics-host", "127.0.0.1", config=False)
    assert result.returncode == 2 and "add --metrics-port" in result.stderr


def test_a_padded_model_is_left_alone(cluster):
    (cluster.dir / "padded.onnx").write_bytes(favouring(0))
    cluster.broker("--policy", cluster.dir / "padded.onnx")
    assert "is padded" in cluster.run(*trainer_flags(cluster), "--once").stdout


def test_it_runs_at_low_priority_and_outlasts_the_broker(cluster):
    broker = cluster.broker()
    trainer = cluster.spawn("trainer", *trainer_flags(cluster), "--nice", 1, "--every", "1s")
    trainer.wait_for(lambda: "too little data: 0 jobs" in trainer.log)
    assert psutil.Process(trainer.pid).nice() == min(19, os.nice(0) + 1)
    broker.kill()
    broker.start()
    broker.wait_for(lambda: broker.log.count("to use it") == 2)
    queue_jobs(cluster, 2)
    trainer.wait_for(lambda: "too little data: 2 jobs" in trainer.log)

    cluster.client().revoke_credential("trainer")
    assert trainer.popen.wait(60) == 77
    assert "Traceback" not in trainer.log


@pytest.mark.parametrize("flags", [("--every", "0s"), ("--buffer", "1KiB"), ("--steps", "0"), ()])
def test_bad_flags_get_one_line(cluster, flags):
    result = cluster.run("trainer", "--nice", 0, *flags, config=False)
    assert result.returncode == 2
    assert result.stderr.startswith("error: ") and result.stderr.count("\n") == 1
