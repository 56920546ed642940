"""The node's ends of the pipes to one worker."""

import asyncio
import os
import select
import socket
from collections.abc import Callable
from contextlib import ExitStack

from edgebroker.limits import MAX_OUTPUT_BYTES
from node_exporter.spawn.directories import create_memory_file
from node_exporter.spawn.wire import REPORT, START_RECORD, Descriptors

READ_BYTES = 1 << 16
# More than any pipe or socket holds.
MAX_READS = 32

# A kind, an exit code, a start time, a run time and a body.
Report = tuple[int, int, float, float, bytes]


class GarbledReport(Exception):
    """A job wrote to its worker's own descriptors."""


def split_reports(data: bytes | bytearray) -> tuple[list[Report], int]:
    """The whole reports at the start of the data, and their length."""
    reports: list[Report] = []
    offset, size, header = 0, len(data), REPORT.size
    while offset + header <= size:
        kind, code, started_at, seconds, length = REPORT.unpack_from(data, offset)
        if length > MAX_OUTPUT_BYTES:
            raise GarbledReport
        end = offset + header + length
        if end > size:
            break
        reports.append((kind, code, started_at, seconds, bytes(data[end - length : end]) if length else b""))
        offset = end
    return reports, offset


def read_available(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, READ_BYTES)
    except (BlockingIOError, ConnectionError):
        return b""


class Pipes:
    def __init__(self, hand_over: Callable[[Descriptors], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._received = bytearray()
        self._unsent = memoryview(b"")
        with ExitStack() as ours, ExitStack() as theirs:

            def own(pair: tuple[int, int], second: ExitStack = theirs) -> tuple[int, int]:
                ours.callback(os.close, pair[0])
                second.callback(os.close, pair[1])
                os.set_blocking(pair[0], False)
                return pair

            near, far = socket.socketpair()
            self._channel, channel = own((near.detach(), far.detach()))
            self._quiet, quiet = own(os.pipe())
            self._tickets_out, self._tickets_in = own(os.pipe(), ours)
            (stdout_out, stdout), (stderr_out, stderr) = own(os.pipe()), own(os.pipe())
            self._outputs = stdout_out, stderr_out
            self._start_record = create_memory_file()
            ours.callback(os.close, self._start_record)
            os.ftruncate(self._start_record, START_RECORD.size)
            hand_over(
                Descriptors(
                    channel, quiet, self._tickets_out, stdout, stderr, *self._outputs, self._start_record
                )
            )
            self._open = ours.pop_all()
        self._pending = select.poll()
        for descriptor in self._outputs:
            self._pending.register(descriptor, select.POLLIN)

    def listen(self, on_reports: Callable[[], None], on_output: Callable[[], None]) -> None:
        self._loop.add_reader(self._channel, on_reports)
        for descriptor in self._outputs:
            self._loop.add_reader(descriptor, on_output)

    def send(self, data: bytes | memoryview) -> None:
        try:
            sent = os.write(self._channel, data)
        except BlockingIOError:
            sent = 0
        except ConnectionError:
            sent = len(data)
        if sent < len(data):
            self._unsent = memoryview(data)[sent:]
            self._loop.add_writer(self._channel, self._send_rest)

    def _send_rest(self) -> None:
        self._loop.remove_writer(self._channel)
        rest, self._unsent = self._unsent, memoryview(b"")
        self.send(rest)

    def issue_tickets(self, count: int) -> None:
        os.write(self._tickets_in, bytes(count))

    def recall_tickets(self) -> int:
        return len(read_available(self._tickets_out))

    def read_start_time(self, order_count: int) -> float:
        """Return when the worker started the order with this ordinal, or 0 if it has not."""
        record = os.pread(self._start_record, START_RECORD.size, 0).ljust(START_RECORD.size, b"\0")
        started_at, count = START_RECORD.unpack(record)
        return started_at if count >= order_count else 0.0

    def read_reports(self, expect_quiet: bool) -> list[Report]:
        """In the order in which they were written."""
        try:
            for _ in range(MAX_READS):
                self._received += (data := os.read(self._channel, READ_BYTES))
                if not data:
                    self._loop.remove_reader(self._channel)
                if len(data) < READ_BYTES:
                    break
        except BlockingIOError:
            pass
        except ConnectionError:
            self._loop.remove_reader(self._channel)
        loud, length = split_reports(self._received)
        del self._received[:length]
        # Read second, so that no quiet report from before a loud one is missed.
        return split_reports(read_available(self._quiet))[0] + loud if expect_quiet else loud

    def streams_with_output(self) -> list[int]:
        streams = []
        for descriptor, events in self._pending.poll(0):
            if events & select.POLLIN:
                streams.append(self._outputs.index(descriptor))
            else:
                self._loop.remove_reader(descriptor)
        return streams

    def read_output(self, stream: int) -> bytes:
        return read_available(self._outputs[stream])

    def close(self) -> None:
        for descriptor in self._channel, *self._outputs:
            self._loop.remove_reader(descriptor)
        self._loop.remove_writer(self._channel)
        self._open.close()
