"""Records in the state directory how far the store has advanced, to detect a rolled-back or lost store."""

import hashlib
import logging
import os
import re
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

from broker.addresses import DASHBOARD_FILE
from broker.core.core import LEDGER_KEY
from broker.identity import Identity
from broker.store.base import Batch, Table
from broker.store.opening import SQLITE_FILE
from broker.store.records_pb2 import Ledger

log = logging.getLogger(__name__)

FILE_NAME = "high-water-mark"
_VERSION = b"ebmark1\n"
# Smaller than a disk sector, so that overwriting it is atomic and needs no free space.
_RECORD = struct.Struct("<8s32s32s32sQQd")
_CHECKSUM = struct.Struct("<I")
# The record holds the file's own ctime to within this. No copy of the file keeps that ctime.
CTIME_TOLERANCE_SECONDS = 0.5


@dataclass(frozen=True)
class Position:
    """A state that the store is known to have reached. An empty `store_id` means no state yet."""

    store_id: str = ""
    last_job_id: int = 0
    last_history: int = 0
    # The mark's file is a copy, so it may have been rolled back together with the store.
    is_copy: bool = False

    def is_ahead_of(self, other: "Position | Ledger") -> bool:
        if other.store_id == self.store_id:
            return other.last_history < self.last_history
        # A new store_id always starts above every job id of its predecessors.
        return other.last_job_id < self.last_job_id


class HighWaterMark:
    """Brokers that share a state directory share the file, so every query reads it again."""

    def __init__(self, state_dir: Path, identity: Identity, store_url: str | None) -> None:
        self.is_beside_store = store_url is None
        self._state_dir = state_dir
        self._path = state_dir / FILE_NAME
        self._ca_sha256 = identity.ca_sha256
        # Without the login and the options, which may change while the store stays the same.
        self._location_sha256 = hashlib.sha256(
            re.sub(r"(?<=//).*@|\?.*", "", store_url or "").encode()
        ).digest()
        self._descriptor: int | None = None
        self._ctime = 0.0
        self._has_warned = False

    def _read(self) -> tuple[bytes, Position] | None:
        try:
            with self._path.open("rb") as file:
                record, checksum = file.read(_RECORD.size), file.read(_CHECKSUM.size)
                actual_ctime = os.fstat(file.fileno()).st_ctime
        except OSError:
            return None
        if len(record) != _RECORD.size or checksum != _CHECKSUM.pack(zlib.crc32(record)):
            return None
        version, ca_sha256, location_sha256, store_id, last_job_id, last_history, ctime = _RECORD.unpack(
            record
        )
        if (version, ca_sha256) != (_VERSION, self._ca_sha256):
            return None
        is_copy = abs(actual_ctime - ctime) > CTIME_TOLERANCE_SECONDS
        return location_sha256, Position(store_id.rstrip(b"\0").decode(), last_job_id, last_history, is_copy)

    def read_position(self) -> Position | None:
        """Return None if this state directory has no valid record for this cluster."""
        record = self._read()
        return record[1] if record else None

    def has_history(self) -> bool:
        """Return whether this state directory has been used with data in any store."""
        if position := self.read_position():
            return bool(position.store_id)
        # Releases without a mark wrote this file once they had a store.
        return (self._state_dir / DASHBOARD_FILE).exists()

    def expects_data(self) -> bool:
        """Return whether this state directory has been used with data in this store."""
        if record := self._read():
            return record[0] == self._location_sha256 and self.has_history()
        return self.has_history() and (self.is_beside_store or not (self._state_dir / SQLITE_FILE).exists())

    def record_commit(self, batch: Batch) -> None:
        """Run after each commit and before its acknowledgement, so no client knows a later job id."""
        if data := batch.writes.get(Table.CLUSTER, {}).get(LEDGER_KEY):
            ledger = Ledger.FromString(data)
            self.write_position(Position(ledger.store_id, ledger.last_job_id, ledger.last_history))

    def record_observation(self, ledger: Ledger) -> None:
        """Follow another broker's commits, except the last, which a Redis failover may still undo."""
        observed = Position(ledger.store_id, ledger.last_job_id, max(ledger.last_history, 1) - 1)
        known = self.read_position()
        if known is None or not (known == observed or known.is_ahead_of(observed)):
            self.write_position(observed)

    def write_position(self, position: Position) -> None:
        try:
            if self._descriptor is None:
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            # Not synced: after a power cut the mark may be behind the store, which is harmless.
            os.pwrite(self._descriptor, self._encode(position), 0)
            ctime = os.fstat(self._descriptor).st_ctime
            if abs(ctime - self._ctime) > CTIME_TOLERANCE_SECONDS / 2:
                self._ctime = ctime
                os.pwrite(self._descriptor, self._encode(position), 0)
        except OSError as error:
            if not self._has_warned:
                log.warning(
                    "cannot write %s (%s); a rolled-back store may go undetected", self._path, error.strerror
                )
            self._has_warned = True

    def _encode(self, position: Position) -> bytes:
        record = _RECORD.pack(
            _VERSION,
            self._ca_sha256,
            self._location_sha256,
            position.store_id.encode(),
            position.last_job_id,
            position.last_history,
            self._ctime,
        )
        return record + _CHECKSUM.pack(zlib.crc32(record))

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
