import asyncio
import os
import resource
import signal

import pytest

from edgebroker.errors import WrongState
from edgebroker.limits import MIB
from edgebroker.v1.nodes_pb2 import AttemptResult, NodeMessage
from node_exporter.journal import FAMILY, Journal
from node_exporter.outbox import JOURNAL_SLACK_BYTES, Outbox


async def add(outbox, job_id, size):
    result = AttemptResult(job_id=job_id, attempt=1, output={"value": bytes(size)})
    outbox.add_result((job_id, 1), NodeMessage(results=[result]).SerializeToString())
    await asyncio.sleep(0)


def test_a_file_cut_anywhere_gives_its_whole_records(tmp_path):
    journal = Journal(path := tmp_path / "journal")
    journal.rewrite("store", [b"one"])
    journal.append(b"two")
    data, seen = path.read_bytes(), []
    for length in range(len(data) + 1):
        path.write_bytes(data[:length])
        seen += [] if journal.read() in seen else [journal.read()]
    assert seen == [("", []), ("store", []), ("store", [b"one"]), ("store", [b"one", b"two"])]
    path.write_bytes(data + bytes(100))
    assert journal.read() == seen[-1]


def test_another_version_is_refused(tmp_path):
    (tmp_path / "journal").write_bytes(FAMILY + b"2\n")
    with pytest.raises(WrongState, match="another release"):
        Journal(tmp_path / "journal").read()


def test_the_file_stays_bounded_while_one_result_waits(tmp_path):
    outbox = Outbox(Journal(path := tmp_path / "journal"))
    for job_id in range(30):
        asyncio.run(add(outbox, job_id, MIB))
        outbox.acknowledge([(job_id, 1)] if job_id else [])
        assert path.stat().st_size < JOURNAL_SLACK_BYTES + 3 * MIB
    assert (0, 1) in Outbox(Journal(path)).results


def test_a_disk_that_refuses_writes_loses_nothing_and_is_tried_again(tmp_path, caplog):
    outbox = Outbox(Journal(path := tmp_path / "journal"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, limits[1]))
    try:
        for job_id in 1, 2:
            asyncio.run(add(outbox, job_id, MIB))
            outbox.tidy()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [result.job_id for result in NodeMessage.FromString(outbox.take()).results] == [1, 2]
    assert caplog.text.count("in memory only") == 1
    outbox.tidy()
    assert [*Outbox(Journal(path)).results] == [(1, 1), (2, 1)]


def test_only_results_that_stay_unacknowledged_are_synced(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    outbox = Outbox(Journal(path := tmp_path / "results.journal"))

    async def run_tick():
        outbox.sync_results()

    for job_id in 1, 2:
        asyncio.run(add(outbox, job_id, 10))
        asyncio.run(run_tick())
        outbox.acknowledge([(job_id, 1)])
    assert not synced
    asyncio.run(add(outbox, 3, MIB))
    for _ in range(3):
        asyncio.run(run_tick())
    expected_paths = tmp_path / "results.d/3-1", path, tmp_path / "results.d", tmp_path
    assert synced == [expected_path.stat().st_ino for expected_path in expected_paths]
