"""One owner's output, payloads and results neither fill the node's memory nor affect another owner."""

import asyncio
import hashlib
import os
import random

import psutil
import pytest

from edgebroker.limits import MAX_OUTPUT_BYTES, MIB
from edgebroker.v1.nodes_pb2 import EXITED, NODE_FAULT, NOT_STARTED, NodeMessage, Stop, TaskDefinition
from node_exporter.jobs import spool as spool_module
from node_exporter.jobs.capture import StreamCapture
from node_exporter.jobs.spool import Spool
from node_exporter.journal import Journal
from node_exporter.outbox import MAX_OWNER_UNSENT_REPLIES, Outbox
from node_exporter.send_queue import DeferredMessage
from tests.node_exporter.harness import until

PAYLOAD_BYTES = 4_000_000


def get_resident_bytes(node):
    return psutil.Process(node.process.pid).memory_info().rss


def wait_for_output(broker, job_id, **offsets):
    return broker.reply(broker.ask_for_output(job_id, **offsets))


def acknowledge_results(broker, job_ids):
    broker.send(acknowledged_job_ids=job_ids, acknowledged_attempts=[1] * len(job_ids))


async def add_result(outbox, job_id, size, owner_id):
    message = NodeMessage(results=[{"job_id": job_id, "attempt": 1, "output": {"value": bytes(size)}}])
    outbox.add_result((job_id, 1), message.SerializeToString(), owner_id)
    await asyncio.sleep(0)


def take_job_ids(outbox):
    return [result.job_id for result in NodeMessage.FromString(outbox.take()).results]


def test_output_flood_truncates_no_output_and_uses_little_memory(rig):
    broker, node = rig.broker, rig.join()
    initial_bytes = get_resident_bytes(node)
    script = f"yes $0 | head -c {MAX_OUTPUT_BYTES}; yes | head -c {MAX_OUTPUT_BYTES} >&2; sleep 300"
    job_ids = [broker.assign("sh", "-c", script, str(index), owner_id="a") for index in range(33)]
    for job_id in job_ids:
        assert (
            wait_for_output(
                broker, job_id, stdout_offset=MAX_OUTPUT_BYTES, stderr_offset=MAX_OUTPUT_BYTES - 2
            ).stderr
            == b"y\n"
        )
    assert get_resident_bytes(node) - initial_bytes < 64 * MIB

    assert broker.run("tr", "a-z", "A-Z", payload=b"hello", owner_id="b").output.stdout == b"HELLO"
    assert not any(status.paused or status.unhealthy for status in broker.statuses)
    for index, job_id in enumerate(job_ids):
        broker.cancel(job_id, superseded=True)
        output = broker.result(job_id).output
        line = b"%d\n" % index
        assert output.stdout == (line * (MAX_OUTPUT_BYTES // 2))[:MAX_OUTPUT_BYTES]
        assert (len(output.stderr), output.stdout_truncated) == (MAX_OUTPUT_BYTES, False)
        del broker.results[job_id]
    until(lambda: not [*node.state.glob("spool/*"), *node.state.glob("results.d/*")])


def test_queued_payloads_are_spooled_and_arrive_intact(rig):
    gate = rig.directory / "gate"
    (rig.directory / "digests.py").write_text(
        "import hashlib, os, time\n"
        "def compute_digest(payload):\n"
        f"    while not os.path.exists({str(gate)!r}): time.sleep(0.05)\n"
        "    return hashlib.md5(payload).digest()\n"
    )
    rig.broker.tasks["digest"] = TaskDefinition(python="digests:compute_digest")
    broker, node = rig.broker, rig.join("--as-caller", "--workers", "2", "--task-path", rig.directory)
    initial_bytes, body, expected = get_resident_bytes(node), os.urandom(PAYLOAD_BYTES), {}
    for index in range(170):
        payload = body + bytes([index])
        job_id = broker.assign(task="digest", payload=payload, cores=0.005, owner_id="a")
        expected[job_id] = hashlib.md5(payload).digest()
        # The reply shows that the node has read the assignment.
        wait_for_output(broker, job_id, wait_seconds=0)
    assert get_resident_bytes(node) - initial_bytes < 96 * MIB
    assert broker.run("cat", payload=body, owner_id="b").output.stdout == body
    assert not any(status.paused for status in broker.statuses)

    *reclaimed, last = [*expected][4:]
    broker.send(stops=[Stop(job_id=job_id, attempt=1, only_if_not_started=True) for job_id in reclaimed])
    assert {broker.result(job_id).end for job_id in reclaimed} == {NOT_STARTED}
    gate.touch()
    for job_id in *[*expected][:4], last:
        assert broker.result(job_id).output.value == expected[job_id]
    assert not [*node.state.glob("spool/*")]


def test_a_flood_on_a_nearly_full_disk_stops_only_its_owner(rig):
    prelude = (
        "import shutil, types, node_exporter.jobs.spool as spool; spool.FAULT_MEMORY_BYTES = 10 << 20\n"
        "spool.shutil = types.SimpleNamespace(rmtree=shutil.rmtree)\n"
        "spool.shutil.disk_usage = lambda _: types.SimpleNamespace(total=1 << 30, free=1 << 20)"
    )
    rig.join(prelude=prelude)
    broker = rig.broker
    held = [broker.assign("sleep", "300", payload=bytes(PAYLOAD_BYTES), owner_id="a") for _ in range(3)]
    assert broker.run("cat", payload=bytes(PAYLOAD_BYTES), owner_id="a").end == NOT_STARTED
    assert broker.run("yes", owner_id="a").end == NODE_FAULT
    assert broker.run("cat", payload=bytes(MIB), owner_id="b").output.stdout == bytes(MIB)
    assert broker.results.keys().isdisjoint(held)
    assert not any(status.unhealthy for status in broker.statuses)


def test_unacknowledged_results_hold_back_only_their_owner(rig):
    rig.join()
    broker, marker = rig.broker, rig.directory / "started"
    broker.acknowledges = False
    command = "head", "-c", str(MAX_OUTPUT_BYTES), "/dev/zero"
    results = [broker.run(*command, owner_id="a") for _ in range(8)]
    waiting = broker.assign("touch", str(marker), owner_id="a")
    results.append(broker.run(*command, owner_id="b"))
    assert {len(result.output.stdout) for result in results} == {MAX_OUTPUT_BYTES}
    assert not marker.exists() and not broker.statuses[-1].paused
    acknowledge_results(broker, [results[0].job_id])
    assert broker.result(waiting).end == EXITED and marker.exists()


def test_attempts_past_the_owner_limit_are_handed_back(rig):
    rig.join(prelude="import node_exporter.jobs.holdings as holdings; holdings.MAX_OWNER_ATTEMPTS = 2")
    broker = rig.broker
    job_ids = broker.assign_all([broker.assignment("sleep", "300", owner_id="a") for _ in range(3)])
    assert broker.result(job_ids[2]).end == NOT_STARTED
    assert broker.run("true", owner_id="b").end == EXITED
    assert broker.results.keys().isdisjoint(job_ids[:2])


def test_followers_past_the_owner_limit_do_not_affect_another_owner(rig):
    rig.join(prelude="import node_exporter.jobs.following as following; following.MAX_OWNER_WAITING = 2")
    broker, gate = rig.broker, rig.directory / "gate"
    os.mkfifo(gate)
    silent, other = broker.assign("sleep", "300", owner_id="a"), broker.assign("cat", str(gate), owner_id="b")
    request_ids = [broker.ask_for_output(job_id) for job_id in (silent, silent, other, silent)]
    assert broker.reply(request_ids[3]).stdout == b""
    gate.write_text("late")
    assert broker.reply(request_ids[2]).stdout == b"late"
    assert broker.replies.keys().isdisjoint(request_ids[:2])


def test_small_results_overtake_large_ones_and_owners_take_turns(tmp_path):
    outbox = Outbox(Journal(tmp_path / "results.journal"))
    for job_id, size, owner_id in (1, 3 * MIB, "a"), (2, 3 * MIB, "a"), (3, 3 * MIB, "b"), (4, 5, "c"):
        asyncio.run(add_result(outbox, job_id, size, owner_id))
    assert take_job_ids(outbox) == [4]
    # A steady flow of small results does not starve the large ones.
    asyncio.run(add_result(outbox, 5, 5, "c"))
    assert [take_job_ids(outbox) for _ in range(5)] == [[1], [5], [3], [2], []]


def test_unsent_replies_are_bounded_for_each_owner(tmp_path):
    outbox = Outbox(Journal(tmp_path / "results.journal"))
    for owner_id in "a" * 2 * MAX_OWNER_UNSENT_REPLIES + "b":
        outbox.add_reply(owner_id, DeferredMessage(1, owner_id.encode))
    assert outbox.take() == b"a" * MAX_OWNER_UNSENT_REPLIES + b"b"


def test_large_results_survive_a_restart_and_a_damaged_one_is_a_node_fault(tmp_path):
    outbox = Outbox(Journal(path := tmp_path / "results.journal"))
    outbox.change_store("store")
    for job_id in 1, 2, 3:
        asyncio.run(add_result(outbox, job_id, MIB, "a"))
    outbox.acknowledge([(3, 1)])
    restarted = Outbox(Journal(path))
    assert [*restarted.results] == [(1, 1), (2, 1)]
    os.truncate(tmp_path / "results.d/2-1", 1000)
    assert (restarted.result((1, 1)).output.value, restarted.result((2, 1)).end) == (bytes(MIB), NODE_FAULT)
    restarted.change_store("another store")
    assert not Outbox(Journal(path)).results and not [*tmp_path.glob("results.d/*")]


@pytest.mark.parametrize("seed", range(3))
def test_a_capture_reads_the_same_from_memory_and_disk(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(spool_module, "OWNER_MEMORY_BYTES", 200_000)
    rng, spool, written = random.Random(seed), Spool(tmp_path / "spool"), b""
    capture = StreamCapture(spool, "a")
    while len(written) <= MAX_OUTPUT_BYTES:
        written += (data := rng.randbytes(rng.choice([1, 5000, 70_000])))
        capture.append_data(data)
        start = rng.randrange(len(written) + 10)
        assert (
            capture.read_range(start, start + 300_000) == written[:MAX_OUTPUT_BYTES][start : start + 300_000]
        )
    assert (capture.read_range(), capture.is_truncated) == (written[:MAX_OUTPUT_BYTES], True)
    capture.release_storage()
    assert spool.fits_in_memory("a", 200_000) and not [*tmp_path.glob("spool/*")]
