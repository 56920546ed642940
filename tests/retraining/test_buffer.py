import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from edgebroker.errors import Conflict, InvalidInput
from edgebroker.limits import MIB
from edgebroker.v1.history_pb2 import Arrival, HistoryEntry, ReadHistoryResponse, Snapshot
from trainer.service.buffer import Buffer


def chunk(number, store="a", padding=0, snapshot=False):
    entry = HistoryEntry(number=number, arrivals=[Arrival(job_id=number)], policy="x" * padding)
    if snapshot:
        entry.snapshot.CopyFrom(Snapshot(complete=True))
    return ReadHistoryResponse(store_id=store, entries=[entry])


def contents(buffer, jobs=10**9):
    return [(span, entry.number) for span, entry in buffer.latest(jobs)]


def test_gaps_and_new_stores_break_the_span(tmp_path):
    with closing(Buffer(tmp_path, MIB)) as buffer:
        assert contents(buffer) == []
        missing = [
            buffer.append(part) for part in (chunk(1), chunk(2), chunk(7), chunk(1, "b"), chunk(2, "b"))
        ]
        assert missing == [0, 0, 4, 0, 0]
        assert contents(buffer) == [(1, 1), (1, 2), (2, 7), (3, 1), (3, 2)]


def test_it_drops_the_oldest_to_keep_its_budget(tmp_path):
    with closing(Buffer(tmp_path, MIB)) as buffer:
        for number in range(1, 301):
            buffer.append(chunk(number, padding=50_000))
        assert contents(buffer)[-15:] == [(1, number) for number in range(286, 301)]
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 6 * MIB
    assert (tmp_path / "buffer.sqlite").stat().st_size <= 1.01 * MIB


def test_the_latest_jobs_are_read_from_a_snapshot_before_them(tmp_path):
    with closing(Buffer(tmp_path, MIB)) as buffer:
        for number in range(1, 21):
            buffer.append(chunk(number, snapshot=number % 5 == 1))
        assert [number for _, number in contents(buffer, jobs=7)] == list(range(11, 21))


def test_a_kill_in_the_middle_of_writing_loses_and_repeats_nothing(tmp_path):
    writer = (
        "import pathlib, sys; from tests.retraining.test_buffer import *\n"
        "buffer = Buffer(pathlib.Path(sys.argv[1]), MIB)\n"
        "while True: buffer.append(chunk(buffer.position.number + 1, padding=9000));"
        " print(buffer.position.number, flush=True)"
    )
    for appends in (1, 40, 333):
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        with subprocess.Popen(
            [sys.executable, "-c", writer, tmp_path], stdout=subprocess.PIPE, env=env
        ) as process:
            stored = [int(process.stdout.readline()) for _ in range(appends)][-1]
            process.kill()
        with closing(Buffer(tmp_path, MIB)) as buffer:
            kept, newest = contents(buffer), buffer.position.number
            assert newest >= stored
            assert kept == [(1, number) for number in range(kept[0][1], newest + 1)]


def test_a_second_trainer_a_newer_format_and_damage_are_explained(tmp_path):
    with closing(Buffer(tmp_path / "used", MIB)), pytest.raises(Conflict, match="another trainer"):
        Buffer(tmp_path / "used", MIB)
    with closing(sqlite3.connect(tmp_path / "used" / "buffer.sqlite")) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(InvalidInput, match="upgrade"):
        Buffer(tmp_path / "used", MIB)
    (tmp_path / "buffer.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(InvalidInput, match="delete it"):
        Buffer(tmp_path, MIB)
