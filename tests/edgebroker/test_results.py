"""Delivery, eviction, purge, attempts and rotation, from the SDK and the CLI against a real broker."""

import json
import os
import pty
import subprocess
import time

import pytest

from edgebroker import Client, errors
from edgebroker.credential import load_credential
from edgebroker.limits import MIB
from tests.cluster.harness import EDGEBROKER, wait_for

TIMEOUT = 60


@pytest.fixture
def create_device(live, tmp_path):
    def create(name, **options):
        live.credential(name, "device", **options).save(path := tmp_path / f"{name}.toml")
        return path

    return create


def test_submit_all_then_wait_exceeds_the_storage_quota_without_deadlock(create_device):
    with Client(create_device("batch", quota_bytes="2MiB")) as device:
        handles = [device.submit(task="encode", payload=bytes(100_000), cores=8) for _ in range(30)]
        assert handles[-1].result(TIMEOUT).ok
        assert [len(handle.result(TIMEOUT).value) for handle in handles] == [200_000] * 30


def test_only_a_delivered_result_is_evicted_and_every_command_says_so(live, create_device):
    config = create_device("evicting", quota_bytes="2MiB")

    def run_command(*arguments, **options):
        return live.run(*arguments, "--config", config, **options)

    submit = ("submit", "--task", "shout", "--payload", "-")
    unread_id = run_command(*submit, input="unread").stdout.strip()
    assert "UNREAD" not in run_command("wait", unread_id, check=True).stdout
    kept_id, read_id = (
        json.loads(run_command(*submit, "--wait", "--json", *flags, input="text").stdout)["id"]
        for flags in (["--keep"], [])
    )
    with Client(config) as device:
        assert all(job.ok for job in device.map("shout", [bytes(MIB // 8)] * 30, in_flight=1))
        wait_for(lambda: device.get(read_id).output_evicted)
        with pytest.raises(errors.WrongState, match="evicted"):
            device.wait(read_id, TIMEOUT)
        assert [device.wait(job_id).stdout for job_id in (unread_id, kept_id)] == [b"UNREAD", b"TEXT"]
    for command in ("wait", "logs", "job"):
        run = run_command(command, read_id)
        assert (run.returncode, "evicted" in run.stderr) == (65, True), command


def test_full_share_of_kept_results_is_reported_once_and_purge_resumes_jobs(create_device, caplog):
    with Client(create_device("keeping", quota_bytes="1MiB")) as device:
        # The blocker holds the host, so that all three jobs are accepted before any output is stored.
        with device.reserve(cores=8):
            options = {"task": "encode", "payload": bytes(300_000), "cores": 8, "keep": True}
            handles = [device.submit(**options) for _ in range(3)]
            assert all(handle.id for handle in handles)
        wait_for(lambda: not handles[-1].done() and "edgebroker purge" in caplog.text)
        assert device.purge(include_kept=True).freed_bytes > 600_000
        assert handles[-1].result(TIMEOUT).ok
    assert caplog.text.count("edgebroker purge") == 1


def test_job_lists_attempts_and_logs_reads_each(live, tmp_path):
    script = 'if [ -e "$0" ]; then echo second; else touch "$0"; echo first; exit 3; fi'
    client = live.client()
    result = client.submit(["sh", "-c", script, tmp_path / "marker"], retries=1).result(TIMEOUT)
    assert [(attempt.number, attempt.exit_code) for attempt in result.earlier_attempts] == [(1, 3)]
    assert json.loads(json.dumps(result.to_json()))["earlier_attempts"][0]["exit_code"] == 3
    rows = [line.split() for line in live.run("job", result.id).stdout.splitlines()[-2:]]
    assert [(row[0], row[3]) for row in rows] == [("1", "3"), ("2", "0")]
    assert live.run("logs", "--attempt", 1, result.id).stdout == "first\n"
    assert [chunk.stdout for chunk in client.logs(result.id, attempt=2)] == [b"second\n"]
    with pytest.raises(errors.NotFound, match="no attempt 3"):
        list(client.logs(result.id, attempt=3))


def test_purge_deletes_only_the_selected_jobs(live, create_device):
    config = create_device("purging")
    other_id = live.client().submit(task="noop").result(TIMEOUT).id
    with Client(config) as device:
        ids = [device.submit(task="noop", keep=keep).result(TIMEOUT).id for keep in (False, False, True)]
        for filters in ({"job_ids": []}, {"older_than": "1h"}, {"states": "failed"}, {"job_ids": other_id}):
            assert device.purge(**filters).job_count == 0
        preview = json.loads(live.run("purge", "--owner", "purging", "--dry-run", "--json").stdout)
        assert (preview["job_count"], preview["dry_run"]) == (2, True)

        terminal, child_terminal = pty.openpty()
        os.write(terminal, b"n\n")
        command = [*EDGEBROKER, "purge", "--config", config]
        declined = subprocess.run(command, stdin=child_terminal, stderr=child_terminal, timeout=TIMEOUT)
        assert (declined.returncode, b"Delete 2 finished jobs" in os.read(terminal, 4096)) == (1, True)
        os.close(terminal)
        os.close(child_terminal)

        assert live.run("purge", "--config", config).stdout.startswith("deleted 2 finished jobs")
        assert [job.id for job in device.jobs()] == ids[2:]
        named = live.run("purge", *ids[1:])
        assert (named.returncode, named.stdout[:23]) == (66, "deleted 1 finished job ")
    assert live.client().get(other_id).ok


def test_rotation_replaces_only_its_own_file_and_keeps_the_jobs(live, create_device, tmp_path):
    config, other_config = create_device("rotating"), create_device("unrelated")
    first = load_credential(config)
    job_id = live.client(first).submit(task="noop").result(TIMEOUT).id
    assert live.run("credentials", "rotate", "rotating", "--out", other_config).returncode == 73
    assert live.run("credentials", "rotate", "rotating", "--overlap", "1:00:00", cwd=tmp_path).returncode == 0
    second = load_credential(config)
    assert (second.token != first.token, config.stat().st_mode & 0o777) == (True, 0o600)
    assert live.client(first).get(job_id).ok
    third = live.client().rotate_credential("rotating", overlap=0, expires="2y")
    assert live.client(third).get(job_id).ok
    for credential in (first, second):
        with pytest.raises(errors.Unauthenticated):
            live.client(credential).get(job_id)


@pytest.mark.parametrize("is_connected", [True, False])
def test_job_whose_queue_limit_passes_during_an_outage_never_starts(live, tmp_path, is_connected):
    broker, marker = live.processes[0], tmp_path / "marker"
    with Client(live.admin_file) as client:
        if is_connected:
            client.submit(task="noop").result(TIMEOUT)
        broker.freeze()
        try:
            handle = client.submit(["touch", marker], queue_limit="300ms")
            time.sleep(1)
        finally:
            broker.thaw()
        result = handle.result(TIMEOUT)
    assert (result.state, result.attempts, marker.exists()) == ("failed", 0, False)


def test_dev_offers_a_core_and_keeps_its_node_credential_across_restarts(cluster):
    credential_ids = []
    for _ in range(2):
        dev = cluster.dev()
        with Client(cluster.admin_file) as client:
            assert client.nodes()[0].hosts[0].free_cores >= 1
            assert client.submit(["true"]).result(TIMEOUT).ok
            credential_ids += [info.id for info in client.credentials() if info.role == "node"]
        dev.stop()
    assert credential_ids == credential_ids[:1] * 2
