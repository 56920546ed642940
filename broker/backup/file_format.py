"""The backup file: a version line, a msgpack header, msgpack records, and the SHA-256 of all of those.

A record is a table's or a stream's name and a list of rows. Applying the records in order gives the store.
In a table, a row without a value deletes its key. In a stream, it drops the entries below its number.
The indexes of the jobs are not included, because a restore rebuilds them.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import IO

import msgpack

from broker.identity import Identity
from broker.store.base import Batch, Key, Stream, Table
from edgebroker.errors import InvalidInput
from edgebroker.limits import MIB
from edgebroker.sdk.backup import BACKUP_PREFIX

VERSION_LINE = BACKUP_PREFIX + b"1\n"
CHECKSUM_BYTES = hashlib.sha256().digest_size
RECORD_BYTES = MIB
RECORD_ROWS = 1000

Row = tuple[Key, bytes | None]
Record = tuple[str, Sequence[Row]]


@dataclass(frozen=True)
class Header:
    store_format: int
    created_at: float
    identity: Identity


def encode_header(header: Header) -> bytes:
    return VERSION_LINE + bytes(msgpack.packb(asdict(header)))


def encode_rows(name: Table | Stream, rows: Iterable[Row]) -> Iterator[bytes]:
    """Yield records of at most RECORD_ROWS rows, each closed once its values reach RECORD_BYTES."""
    record_rows: list[Row] = []
    byte_count = 0
    for row in rows:
        record_rows.append(row)
        byte_count += len(row[1] or b"")
        if byte_count >= RECORD_BYTES or len(record_rows) >= RECORD_ROWS:
            yield msgpack.packb((name.value, record_rows))
            record_rows, byte_count = [], 0
    if record_rows:
        yield msgpack.packb((name.value, record_rows))


def encode_batch(batch: Batch) -> Iterator[bytes]:
    for table, rows in batch.writes.items():
        yield from encode_rows(table, rows.items())
    for stream, entry in batch.list_appends():
        yield from encode_rows(stream, [entry])
    for stream, number in batch.trims.items():
        yield from encode_rows(stream, [(number, None)])


def read_backup(file: IO[bytes], description: str) -> tuple[Header, Iterator[Record]]:
    """Verify the whole file, then return its header and a lazy iterator of its records."""
    first_line = file.readline(64)
    if not first_line.startswith(BACKUP_PREFIX):
        raise InvalidInput(f"{description} is not a backup; make one with `edgebroker backup FILE`")
    content_bytes = file.seek(0, os.SEEK_END) - CHECKSUM_BYTES
    file.seek(0)
    digest = hashlib.sha256()
    while block := file.read(max(0, min(MIB, content_bytes - file.tell()))):
        digest.update(block)
    if file.read() != digest.digest():
        raise InvalidInput(f"{description} is truncated or corrupt (checksum mismatch); use another copy")
    if first_line != VERSION_LINE:
        raise InvalidInput(f"{description} was written by a later release; upgrade edgebroker")
    file.seek(len(VERSION_LINE))
    unpacker = msgpack.Unpacker(file, use_list=False)
    fields = unpacker.unpack()

    def read_records() -> Iterator[Record]:
        while len(VERSION_LINE) + unpacker.tell() < content_bytes:
            yield unpacker.unpack()

    header = Header(fields["store_format"], fields["created_at"], Identity(**fields["identity"]))
    return header, read_records()
