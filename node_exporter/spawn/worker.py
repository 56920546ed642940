"""A process that runs one job after another, as the job user, and cleans up after each."""

import marshal
import mmap
import os
import select
from time import monotonic

from edgebroker.clock import get_uptime
from node_exporter.spawn import tree, wire
from node_exporter.spawn.commands import Commands
from node_exporter.spawn.directories import JobDirectory
from node_exporter.spawn.functions import Functions
from node_exporter.spawn.loading import LoadedTask
from node_exporter.spawn.memory import MemoryWatcher
from node_exporter.spawn.wire import REPORT, START_RECORD, Descriptors, Order, Setup

# Less than any pipe holds, so that a quiet report never blocks.
QUIET_BYTES = 8000


class Worker:
    """Runs the jobs of `task`, or commands if that is None."""

    def __init__(self, setup: Setup, number: int, descriptors: Descriptors, task: LoadedTask | None) -> None:
        self._descriptors = descriptors
        self._channel = open(descriptors.channel, "rb", closefd=False)  # noqa: SIM115
        self._directory = JobDirectory(f"{setup.job_root}/{number}", f"{setup.short_job_root}/{number}")
        self._unread_output = select.poll()
        self._unread_output.register(descriptors.stdout_probe, select.POLLIN)
        self._unread_output.register(descriptors.stderr_probe, select.POLLIN)
        self._start_record = mmap.mmap(descriptors.start_record, START_RECORD.size)
        self._order_count = 0
        self._quiet_bytes = 0
        self._is_retiring = False
        oom_file = setup.oom_file and f"{setup.oom_file[0]}/{number}/{setup.oom_file[1]}"
        self._memory = MemoryWatcher(oom_file) if oom_file else None
        pipes = descriptors.stdout, descriptors.stderr
        self._executor = (
            Functions(task, self._directory, pipes, setup.max_value_bytes)
            if task
            else Commands(self._directory)
        )

    def serve(self) -> None:
        """Raise OSError if the node is at fault for a job that cannot start."""
        while not self._is_retiring and (header := self._channel.read(wire.LENGTH.size)):
            self._run_batch(marshal.loads(self._channel.read(*wire.LENGTH.unpack(header))))

    def _run_batch(self, orders: list[Order]) -> None:
        self._quiet_bytes = 0
        last = orders[-1]
        for order in orders:
            report = self._run(order)
            # The ticket is taken before the report, which may bring the next batch's tickets.
            more = order is not last and not self._is_retiring and self._take_ticket()
            self._quiet_bytes += len(report)
            # The node reads quiet reports first, so none may follow one that it could still be reading.
            if more and self._quiet_bytes < QUIET_BYTES:
                os.write(self._descriptors.quiet, report)
            else:
                self._send(report)
            if not more:
                return

    def _run(self, order: Order) -> bytes:
        """Run one job, clean up, and return its report."""
        self._order_count += 1
        self._directory.enter()
        started_at, started = get_uptime(), monotonic()
        if 0 < order[3] < started_at:
            return wire.pack_report(wire.EXPIRED)
        START_RECORD.pack_into(self._start_record, 0, started_at, self._order_count)
        try:
            code, body = self._executor.run(order)
        except OSError:
            if isinstance(self._executor, Commands):
                START_RECORD.pack_into(self._start_record, 0, 0.0, 0)
            raise
        seconds = monotonic() - started
        fault = self._clean_up(has_failed=code != 0, memory_limit=order[0][3])
        kind = wire.ENDED
        if fault:
            kind, body = wire.NODE_FAULT, wire.encode_message(fault)
        elif isinstance(body, str):
            kind, body = wire.FAILED, wire.encode_message(body)
        return REPORT.pack(kind, code, started_at, seconds, len(body)) + body

    def _clean_up(self, has_failed: bool, memory_limit: int) -> str:
        """Return the node's fault if the job failed during one."""
        executor, directory = self._executor, self._directory
        memory = self._memory if memory_limit else None
        if isinstance(executor, Functions):
            reason = executor.reset() or (memory and memory.describe_leak(memory_limit))
            is_modified = directory.is_modified()
            # Module state, such as a logging handler or a database connection, would use the removed file.
            if not reason and is_modified and directory.has_open_file():
                reason = "a job left a file in its directory open"
            if reason:
                # The helper ends what is left, and removes the directory.
                self._is_retiring = True
                self._ask(wire.RETIRING, reason)
                return directory.remove_after_failure() if has_failed else ""
        else:
            if tree.has_children():
                self._ask(wire.DRAIN)
                executor.end_leftover_processes()
            is_modified = directory.is_modified()
        has_memory_changed = memory and memory.has_changed(memory_limit)
        # A removal can be slow, and must not count towards the time limit.
        if is_modified or self._unread_output.poll(0) or has_memory_changed:
            self._ask(wire.DRAIN)
        fault = directory.remove_after_failure() if has_failed else ""
        if is_modified and directory.path:
            directory.remove()
        return fault

    def _take_ticket(self) -> bool:
        try:
            return bool(os.read(self._descriptors.tickets, 1))
        except BlockingIOError:
            return False

    def _ask(self, kind: int, message: str = "") -> None:
        self._send(wire.pack_report(kind, message=message))
        self._channel.read(len(wire.GO_ON))

    def _send(self, report: bytes) -> None:
        sent = os.write(self._descriptors.channel, report)
        while sent < len(report):
            sent += os.write(self._descriptors.channel, memoryview(report)[sent:])
