"""Keeps the first MAX_OUTPUT_BYTES of each output stream of one attempt."""

from edgebroker.limits import MAX_OUTPUT_BYTES
from node_exporter.jobs.spool import Spool, SpoolFile

# Less than this stays in memory, so that a job that prints line by line costs few writes.
MIN_FLUSH_BYTES = 16 * 1024


class StreamCapture:
    """One stream, whose start may be in a spool file and whose end is in memory."""

    def __init__(self, spool: Spool, owner_id: str) -> None:
        self._spool, self._owner_id = spool, owner_id
        self._file: SpoolFile | None = None
        self._tail = bytearray()
        self.size = 0
        self.is_truncated = False

    def append_data(self, data: bytes) -> None:
        spool, kept = self._spool, data[: MAX_OUTPUT_BYTES - self.size]
        self.is_truncated |= len(kept) < len(data)
        self._tail += kept
        self.size += len(kept)
        spool.add_memory_bytes(self._owner_id, len(kept))
        if (
            len(self._tail) >= MIN_FLUSH_BYTES
            and not spool.fault
            and not spool.fits_in_memory(self._owner_id)
        ):
            self._file = self._file or spool.create_file()
            if spool.append_data(self._file, self._tail):
                self._release_memory()

    def read_range(self, start: int = 0, end: int = MAX_OUTPUT_BYTES) -> bytes:
        """Return the bytes from `start` to `end`. Raise OSError if the spool file cannot be read."""
        if self._file is None:
            return bytes(self._tail[start:end])
        file_size = self._file.size
        tail = self._tail[max(start - file_size, 0) : max(end - file_size, 0)]
        return self._file.read_range(start, end) + tail

    def release_storage(self) -> None:
        self._release_memory()
        if self._file:
            self._file.delete_file()
        self._file, self.size = None, 0

    def _release_memory(self) -> None:
        self._spool.add_memory_bytes(self._owner_id, -len(self._tail))
        self._tail = bytearray()
