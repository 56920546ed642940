"""The replay buffer: the broker's history, kept in SQLite under a byte budget.

What was read and where to resume are one row, so a kill at any point loses nothing and repeats nothing.
"""

import fcntl
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from edgebroker.errors import Conflict, InvalidInput, Unavailable
from edgebroker.v1.history_pb2 import HistoryEntry, ReadHistoryResponse

FORMAT = 1
_PAGE_BYTES = 4096
# `span` goes up at each gap, and when the broker's store is another. `jobs` counts first arrivals.
_SCHEMA = f"""
PRAGMA page_size = {_PAGE_BYTES};
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA journal_size_limit = 4194304;
BEGIN;
CREATE TABLE IF NOT EXISTS chunks (
    id INTEGER PRIMARY KEY, store_id TEXT, last INT, span INT, jobs INT, snapshot INT, data BLOB
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


@dataclass(frozen=True)
class Position:
    """The newest entry that is kept."""

    store_id: str = ""
    number: int = 0
    span: int = 0


class Buffer:
    """Safe to share between threads."""

    def __init__(self, directory: Path, budget: int) -> None:
        self._path = directory / "buffer.sqlite"
        self._budget = budget
        self._turn = threading.Lock()
        self.jobs_appended = 0
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._owner = (directory / "trainer.lock").open("a")
            fcntl.flock(self._owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._owner.close()
            raise Conflict(
                f"another trainer uses {directory}; stop it, or give this one a --state-dir"
            ) from None
        except OSError as error:
            raise InvalidInput(
                f"cannot use {directory}: {error.strerror}; choose another --state-dir"
            ) from None
        with self._using():
            self._db = sqlite3.connect(self._path, check_same_thread=False)
            if (found := self._pragma("user_version")) not in (0, FORMAT):
                raise InvalidInput(f"{self._path} has format {found}, not {FORMAT}; upgrade edgebroker")
            self._db.executescript(_SCHEMA)
            newest = self._db.execute("SELECT store_id, last, span FROM chunks ORDER BY id DESC").fetchone()
        self.position = Position(*newest or ())

    def close(self) -> None:
        with self._turn:
            self._db.close()
        self._owner.close()

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._turn:
                yield
        except sqlite3.OperationalError as error:
            raise Unavailable(f"cannot use {self._path}: {error}; check its disk") from None
        except sqlite3.DatabaseError as error:
            raise InvalidInput(f"{self._path} is damaged ({error}); delete it to start afresh") from None

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])

    def size(self) -> int:
        with self._using():
            return self._bytes_in_use()

    def jobs(self) -> int:
        with self._using():
            return int(self._db.execute("SELECT total(jobs) FROM chunks").fetchone()[0])

    def _bytes_in_use(self) -> int:
        return (self._pragma("page_count") - self._pragma("freelist_count")) * _PAGE_BYTES

    def append(self, response: ReadHistoryResponse) -> int:
        """Takes entries that are numbered on from each other. Returns how many are missing before them."""
        entries, before = response.entries, self.position
        same_store = response.store_id == before.store_id
        missing = entries[0].number - 1 - (before.number if same_store else 0)
        after = Position(
            response.store_id, entries[-1].number, before.span + (missing != 0 or not same_store)
        )
        jobs = sum(not arrival.attempts for entry in entries for arrival in entry.arrivals)
        snapshot = any(entry.HasField("snapshot") for entry in entries)
        with self._using(), self._db:
            newest = self._db.execute(
                "INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                (after.store_id, after.number, after.span, jobs, snapshot, response.SerializeToString()),
            ).lastrowid
            drop_oldest = "DELETE FROM chunks WHERE id = (SELECT min(id) FROM chunks) AND id < ?"
            while self._bytes_in_use() > self._budget and self._db.execute(drop_oldest, (newest,)).rowcount:
                pass
        self.position = after
        self.jobs_appended += jobs
        return missing

    def latest(self, jobs: int) -> Iterator[tuple[int, HistoryEntry]]:
        """Entries and their spans, oldest first, from a snapshot that has so many jobs after it."""
        with self._using():
            newest = self._db.execute("SELECT max(id) FROM chunks").fetchone()[0]
            chunk = 1
            for chunk, count, snapshot in self._db.execute(  # noqa: B007
                "SELECT id, jobs, snapshot FROM chunks ORDER BY id DESC"
            ):
                if jobs <= 0 and snapshot:
                    break
                jobs -= count
        while True:
            with self._using():
                query = "SELECT id, span, data FROM chunks WHERE id BETWEEN ? AND ? ORDER BY id LIMIT 1"
                row = self._db.execute(query, (chunk, newest)).fetchone()
            if row is None:
                return
            # Rows that were dropped meanwhile break the span as well.
            if row[0] != chunk:
                yield -1, HistoryEntry()
            chunk = row[0] + 1
            for entry in ReadHistoryResponse.FromString(row[2]).entries:
                yield row[1], entry
