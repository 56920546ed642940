"""Checks a SQLite store's files before they are opened for writing."""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from broker.store.base import StoreDamaged, Table

# SQLite takes a file shorter than its smallest page for a new database.
MIN_DATABASE_BYTES = 512


def add_suffix(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def get_file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


@contextmanager
def lock_store(path: Path) -> Iterator[bool]:
    """Hold the leader's lock without opening the database. Yield False if a broker holds it."""
    with add_suffix(path, ".lock").open("a") as lock_file:
        yield try_lock(lock_file.fileno())


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def connect_read_only(path: Path) -> sqlite3.Connection:
    """A read-only connection never checkpoints, so it changes neither the database nor its log."""
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


def check_database(path: Path, may_create: bool) -> None:
    """Raise StoreDamaged unless `path` is an intact store, or is missing and may be created."""
    if not path.exists():
        # SQLite would delete a log without a database.
        if may_create and not get_file_size(add_suffix(path, "-wal")):
            return
        raise StoreDamaged(str(path), "is missing, but this cluster has stored data there")
    if path.is_file() and (size := get_file_size(path)) < MIN_DATABASE_BYTES:
        raise StoreDamaged(str(path), f"is truncated to {size} bytes" if size else "is empty (0 bytes)")
    try:
        with closing(connect_read_only(path)) as db:
            (finding,) = db.execute("PRAGMA quick_check(1)").fetchone()
            table_names = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    except sqlite3.Error as error:
        if not is_damage(error):
            raise
        finding = str(error)
    if finding != "ok":
        raise StoreDamaged(str(path), f"is corrupt ({finding.splitlines()[-1]})")
    if table_names and Table.CLUSTER not in table_names:
        raise StoreDamaged(str(path), "is a SQLite database of another program")
