"""Manages a SQLite store's disk space, so that a full disk never stops the commits that free space.

The write-ahead log (WAL) holds a whole commit before the database does, even a commit that only deletes.
"""

import os
import shutil
import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from broker.store.sqlite_file import add_suffix, get_file_size
from edgebroker.limits import MIB

# New jobs leave this much for the results of running jobs, the WAL and the reserve file.
MIN_FREE_BYTES = 64 * MIB
# The WAL cannot use the database's free pages. New jobs need this much outside them.
MIN_WAL_BYTES = 24 * MIB
RESERVE_BYTES = 16 * MIB
# A larger commit may not use the reserve.
SMALL_COMMIT_BYTES = MIB


@dataclass(frozen=True)
class Space:
    """All in bytes."""

    # What the disk would have free after a checkpoint that truncates the WAL.
    disk_free: int
    wal: int
    reserve: int
    free_pages: int
    used_pages: int

    def count_free_bytes(self) -> int:
        free_bytes = self.disk_free + self.reserve + self.free_pages - MIN_FREE_BYTES
        return free_bytes if self.disk_free >= MIN_WAL_BYTES else min(free_bytes, 0)

    def count_required_bytes(self, commit_bytes: int) -> int:
        return commit_bytes + max(commit_bytes - self.free_pages, 0) + SMALL_COMMIT_BYTES

    def count_max_commit_bytes(self) -> int:
        """Return the inverse of count_required_bytes for the free space, less a margin for other rows."""
        available = self.disk_free - 2 * SMALL_COMMIT_BYTES
        return min(available, (available + self.free_pages) // 2)

    def should_vacuum(self) -> bool:
        """Return whether the WAL lacks space that free pages hold, and the used pages fit in it."""
        fits = self.count_required_bytes(self.used_pages) <= self.disk_free + self.reserve
        return self.disk_free < MIN_WAL_BYTES <= self.free_pages and fits


class DiskSpace:
    """Keeps a reserve file of allocated blocks, which it deletes when the disk is full."""

    def __init__(self, store_path: Path) -> None:
        self.is_maintained = False
        self._path = store_path
        self._reserve_path = add_suffix(store_path, ".reserve")

    def get_disk_free_bytes(self) -> int:
        return shutil.disk_usage(self._path.parent).free

    def measure(self, db: sqlite3.Connection) -> Space:
        total_bytes, free_page_bytes = db.execute(
            "SELECT page_count * page_size, freelist_count * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        ).fetchone()
        wal_bytes = get_file_size(add_suffix(self._path, "-wal"))
        pending_growth = max(total_bytes - get_file_size(self._path), 0)
        return Space(
            disk_free=self.get_disk_free_bytes() + wal_bytes - pending_growth,
            wal=wal_bytes,
            reserve=get_file_size(self._reserve_path),
            free_pages=free_page_bytes,
            used_pages=total_bytes - free_page_bytes,
        )

    def maintain(self, db: sqlite3.Connection) -> None:
        """Return free pages to the disk if the WAL needs them, and refill the reserve."""
        self.is_maintained = True
        if self.measure(db).should_vacuum():
            self.release_reserve()
            # Another program may take the space first. The next call tries again.
            with suppress(sqlite3.OperationalError):
                db.executescript("PRAGMA wal_checkpoint(TRUNCATE); VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
        if self.get_disk_free_bytes() >= RESERVE_BYTES + MIN_WAL_BYTES:
            self.allocate_reserve()

    def prepare_commit(self, db: sqlite3.Connection, commit_bytes: int) -> bool:
        """Return False for a commit that might fill the disk with a WAL that can never be checkpointed."""
        if commit_bytes <= SMALL_COMMIT_BYTES:
            return True
        space = self.measure(db)
        required_bytes = space.count_required_bytes(commit_bytes)
        if space.disk_free - space.wal < required_bytes <= space.disk_free:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return required_bytes <= space.disk_free

    def allocate_reserve(self) -> None:
        """Grow the reserve to RESERVE_BYTES, or as far as the disk allows."""
        with suppress(OSError):
            size = get_file_size(self._reserve_path)
            if missing_bytes := min(RESERVE_BYTES - size, self.get_disk_free_bytes()):
                with self._reserve_path.open("ab") as file:
                    if hasattr(os, "posix_fallocate"):
                        os.posix_fallocate(file.fileno(), size, missing_bytes)
                    else:
                        file.write(bytes(missing_bytes))

    def release_reserve(self) -> None:
        with suppress(OSError):
            self._reserve_path.unlink()
