"""`backup` and `restore`, and stores rolled back by hand, with real brokers and a real node."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from edgebroker.errors import Conflict, NotFound, PermissionDenied
from edgebroker.sdk.connection import Connection
from tests.cluster.harness import Gated, free_port, wait_for
from trainer.service.buffer import Buffer
from trainer.service.reader import Reader


def run_echo(client, text):
    handle = client.submit(["echo", text], origin="lab")
    assert handle.result(60).stdout == f"{text}\n".encode()
    return handle.id


def read_arrival_ids(cluster):
    """Bring a trainer's replay buffer up to date, and return the ids of its jobs."""
    with closing(Buffer(cluster.dir, 1 << 20)) as buffer, closing(Connection(cluster.admin)) as connection:
        Reader(connection, buffer).read(follow=False)
        return {arrival.job_id for _, entry in buffer.latest(1000) for arrival in entry.arrivals}


@pytest.mark.parametrize("source", ["sqlite", "redis"])
def test_restore_to_the_other_store_reuses_no_id_and_repeats_no_at_most_once_job(cluster, source):
    redis, port, backup_path = cluster.redis(), free_port(), cluster.dir / "cluster.backup"
    source_url, target_url = (redis.url, None) if source == "redis" else (None, redis.url)
    broker = cluster.broker(store=source_url, port=port)
    cluster.node("lab-1")
    client = cluster.client()
    device = cluster.client(cluster.credential("camera", "device", site="lab"))
    finished_id = device.submit(task="shout", payload=b"kept", request_id="frame").id
    assert client.wait(finished_id, 60).ok
    running_once, running = (
        Gated(cluster, client, "once"),
        Gated(cluster, client, "again", at_most_once=False),
    )
    queued_once = client.submit(["touch", cluster.dir / "ran"], origin="lab", at_most_once=True, cores=2)
    assert client.get(queued_once.id).state == "queued"
    assert cluster.run("backup", backup_path).returncode == 0
    assert backup_path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(PermissionDenied):
        device.backup(cluster.dir / "denied")
    with pytest.raises(Conflict, match="is not a backup file"):
        client.backup(cluster.admin_file)
    assert not list(cluster.dir.glob("*denied*"))

    later = client.submit(["echo", "after the backup"], origin="lab", cores=2)
    assert later.id in read_arrival_ids(cluster)
    broker.stop()
    state_dir = cluster.dir / "broker"

    def restore_on_new_machine(*flags):
        shutil.rmtree(state_dir)
        store_flags = ["--store", target_url] if target_url else []
        restored = cluster.run("restore", backup_path, "--state-dir", state_dir, *store_flags, *flags)
        assert restored.returncode == 0, restored.stderr
        return cluster.broker(store=target_url, port=port)

    broker = restore_on_new_machine()
    wait_for(lambda: running.starts() == 2)
    running.open()
    first_id = run_echo(client, "first restore")
    assert first_id > later.id
    with pytest.raises(NotFound):
        later.result(60)
    assert [job.result(60).state for job in (running_once.handle, queued_once, running.handle)] == [
        "lost",
        "lost",
        "succeeded",
    ]
    wait_for(lambda: not running_once.is_running())
    assert running_once.starts() == 1 and not (cluster.dir / "ran").exists()
    repeated = device.submit(task="shout", payload=b"kept", request_id="frame")
    assert (repeated.id, repeated.result(60).stdout) == (finished_id, b"KEPT")
    assert [job.id for job in device.jobs()] == [finished_id]
    assert first_id in read_arrival_ids(cluster)

    broker.stop()
    restore_on_new_machine("--force")
    assert run_echo(client, "second restore") > first_id
    assert cluster.run("wait", first_id).returncode == NotFound.exit_code
    assert str(first_id) in cluster.run("job", first_id).stderr


def test_restore_refuses_a_store_that_a_broker_uses(cluster):
    cluster.broker()
    client = cluster.client()
    client.backup(cluster.dir / "backup")
    job_id = client.submit(["true"], origin="lab").id
    refused = cluster.run("restore", cluster.dir / "backup", "--state-dir", cluster.dir / "broker", "--force")
    assert refused.returncode == Conflict.exit_code and "stop every broker" in refused.stderr
    assert client.get(job_id).state == "queued"


def submit_queued(cluster, **options):
    return cluster.client().submit(["true"], origin="lab", **options).id


def assert_new_history(cluster, broker, at_most_once_id, lost_id):
    client = cluster.client()
    assert submit_queued(cluster) > lost_id and "earlier copy" in broker.log
    assert client.get(at_most_once_id).state == "lost"
    with pytest.raises(NotFound):
        client.get(lost_id)


def test_sqlite_file_copied_back_by_hand_reuses_no_id(cluster):
    broker, state_dir = cluster.broker(), cluster.dir / "broker"
    at_most_once_id = submit_queued(cluster, at_most_once=True)
    with closing(sqlite3.connect(state_dir / "store.db")) as db:
        db.execute("VACUUM INTO ?", [str(cluster.dir / "copy.db")])
    lost_id = submit_queued(cluster)
    broker.kill()
    for path in state_dir.glob("store.db*"):
        path.unlink()
    shutil.copy(cluster.dir / "copy.db", state_dir / "store.db")
    assert_new_history(cluster, cluster.broker(), at_most_once_id, lost_id)


def test_whole_state_directory_copied_back_reuses_no_id(cluster):
    broker, state_dir = cluster.broker(), cluster.dir / "broker"
    kept_id = submit_queued(cluster)
    broker.stop()
    shutil.copytree(state_dir, cluster.dir / "copy")
    broker = cluster.broker()
    assert submit_queued(cluster) == kept_id + 1
    broker.stop()
    shutil.copytree(cluster.dir / "copy", state_dir, dirs_exist_ok=True)
    cluster.broker()
    assert submit_queued(cluster) > kept_id + 1
    assert cluster.client().get(kept_id).state == "queued"


def test_redis_dump_copied_back_by_hand_reuses_no_id(cluster):
    redis, restored = cluster.redis("--unixsocket", cluster.dir / "socket"), cluster.dir / "restored"
    broker = cluster.broker(store=f"unix://{cluster.dir}/socket?db=1")
    at_most_once_id = submit_queued(cluster, at_most_once=True)
    restored.mkdir()
    redis.client.config_set("repl-diskless-sync-delay", 0)
    dump = ["redis-cli", "-h", "127.0.0.1", "-p", str(redis.port), "--rdb", restored / "dump.rdb"]
    subprocess.run(dump, check=True, capture_output=True)
    lost_id = submit_queued(cluster)
    broker.stop()
    again = cluster.redis("--appendonly", "no", name="restored")
    again.client.config_set("appendonly", "yes")
    assert_new_history(cluster, cluster.broker(store=f"{again.url}/1"), at_most_once_id, lost_id)
