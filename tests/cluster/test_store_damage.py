"""A damaged or lost store or identity stops the broker with one error, and no file is overwritten."""

import shutil

import pytest

from edgebroker.errors import Unavailable
from tests.cluster.harness import Cluster, wait_for
from tests.cluster.test_redis import refusal_at_start

PAGE_BYTES = 4096


@pytest.fixture(scope="module")
def used_state_dir(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("used")) as cluster:
        cluster.broker()
        client = cluster.client()
        # Larger than SQLite's page cache, so that reading them reads the file.
        assert all(client.submit(["cat"], origin="lab", payload=b"x" * 10**6).id for _ in range(4))
    return cluster.dir / "broker"


@pytest.fixture
def state_dir(used_state_dir, cluster):
    ignored = shutil.ignore_patterns("*.reserve")
    return shutil.copytree(used_state_dir, cluster.dir / "broker", ignore=ignored)


def zero_pages(path, first_page=100, page_count=10):
    with path.open("r+b") as file:
        file.seek(first_page * PAGE_BYTES)
        file.write(bytes(page_count * PAGE_BYTES))


def truncate_file(path, size):
    path.write_bytes(path.read_bytes()[:size])


def damage_key(path):
    before, marker, after = path.read_text().partition("PRIVATE KEY-----\n")
    path.write_text(before + marker + after[40:])


def empty_store_of_earlier_release(path):
    path.with_name("high-water-mark").unlink()
    path.unlink()


def read_files(directory):
    """SQLite creates an index and an empty log even to read."""
    files = {path.name: path.read_bytes() for path in directory.iterdir() if path.name != "store.db-shm"}
    return {name: content for name, content in files.items() if content or name != "store.db-wal"}


@pytest.mark.parametrize(
    ("file_name", "damage", "expected_message"),
    [
        ("store.db", lambda path: truncate_file(path, 0), "is empty (0 bytes)"),
        ("store.db", lambda path: truncate_file(path, 10**6), "is corrupt"),
        ("store.db", zero_pages, "is corrupt"),
        ("store.db", lambda path: path.unlink(), "is missing"),
        ("store.db", empty_store_of_earlier_release, "is missing"),
        ("identity.toml", damage_key, "`key` is not the private key"),
        ("identity.toml", lambda path: path.unlink(), "identity.toml is missing"),
    ],
)
def test_damage_at_start_gives_one_error_and_changes_no_file(
    cluster, state_dir, file_name, damage, expected_message
):
    damage(state_dir / file_name)
    expected_files = read_files(state_dir)
    assert expected_message in refusal_at_start(cluster, "")
    files = read_files(state_dir)
    files.pop("store.db.reserve", None)
    assert files == expected_files


def assert_exits_with_one_error(broker, expected_message):
    assert broker.popen.wait(60) == 2
    assert expected_message in broker.log.splitlines()[-1]
    assert broker.log.count("leading, with") == 1 and "Traceback" not in broker.log


def test_corruption_found_at_run_time_stops_the_broker(cluster, state_dir):
    broker = cluster.broker()
    zero_pages(state_dir / "store.db")
    expected_content = (state_dir / "store.db").read_bytes()
    with pytest.raises(Unavailable):
        cluster.client(outage_timeout=0).backup(cluster.dir / "backup")
    assert_exits_with_one_error(broker, "is corrupt")
    assert (state_dir / "store.db").read_bytes() == expected_content
    assert not list(cluster.dir.glob("*backup*"))


def test_store_deleted_at_run_time_stops_the_broker(cluster, state_dir):
    broker = cluster.broker()
    (state_dir / "store.db").unlink()
    assert_exits_with_one_error(broker, "was deleted or replaced")


def test_redis_that_lost_its_data_does_not_become_a_new_cluster(cluster):
    redis = cluster.redis()
    broker = cluster.broker(store=redis.url)
    wait_for(lambda: redis.client.hget("edgebroker:cluster", "ledger"))
    redis.client.flushall()
    assert_exits_with_one_error(broker, "is empty, but this cluster has stored data there")
    assert "is empty, but" in refusal_at_start(cluster, redis.url)
    redis.client.hset("edgebroker:credentials", "camera", "a record")
    assert "has data but no ledger" in refusal_at_start(cluster, redis.url)
    redis.client.hset("edgebroker:cluster", "ledger", b"\xff\xff")
    assert "is corrupt" in refusal_at_start(cluster, redis.url)
    redis.client.set("edgebroker:cluster", "another program's value")
    assert "wrong type" in refusal_at_start(cluster, redis.url)
