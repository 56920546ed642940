"""Forks workers, signals them, and sees that nothing outlives a worker or the node."""

import gc
import marshal
import os
import select
import signal
import socket
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from node_exporter.spawn import tree, wire
from node_exporter.spawn.directories import remove_cgroups, remove_tree
from node_exporter.spawn.orphans import OrphanReaper
from node_exporter.spawn.startup import Startup, confine_process, report_broken
from node_exporter.spawn.wire import Descriptors, Setup

# The node decides what these mean for its jobs.
IGNORED_SIGNALS = signal.SIGTERM, signal.SIGINT, signal.SIGHUP


class PendingFork(NamedTuple):
    template_number: int
    descriptors: Descriptors
    # Closing this tells the template that the worker is registered.
    registered: int


class Helper:
    def __init__(self, requests: socket.socket, deaths: int, setup: Setup) -> None:
        self._requests = requests
        self._deaths = deaths
        self._setup = setup
        self._pids: dict[int, int] = {}
        self._numbers: dict[int, int] = {}
        self._template_sockets: dict[int, socket.socket] = {}
        self._pending_forks: dict[int, PendingFork] = {}
        self._reaper = OrphanReaper()
        self._wake_ups = os.pipe()
        os.set_blocking(self._wake_ups[1], False)
        signal.set_wakeup_fd(self._wake_ups[1], warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._poller = select.poll()
        for source in requests.fileno(), self._wake_ups[0]:
            self._poller.register(source, select.POLLIN)

    def serve(self) -> None:
        """Returns when the node has gone."""
        while True:
            ready = dict(self._poller.poll(tree.RECHECK_SECONDS * 1000 if self._reaper.deaths else None))
            if self._wake_ups[0] in ready:
                os.read(self._wake_ups[0], 4096)
            for number, template_socket in [*self._template_sockets.items()]:
                if template_socket.fileno() in ready:
                    self._read_template(number)
            if self._requests.fileno() in ready and not self._read_request():
                return
            self._reap()
            if self._reaper.deaths:
                self._report_deaths()

    def hang_up(self) -> None:
        """Has workers end their jobs' process groups, which is all that works where /proc is absent."""
        tree.send_signal(self._numbers, signal.SIGHUP)

    def _read_request(self) -> bool:
        data, received, _, _ = socket.recv_fds(self._requests, wire.REQUEST.size, len(Descriptors._fields))
        if not data:
            return False
        verb, number, template_number = wire.REQUEST.unpack(data)
        if verb in (wire.TERMINATE, wire.KILL):
            self._signal(number, signal.SIGKILL if verb == wire.KILL else signal.SIGTERM)
            return True
        try:
            if len(received) < len(Descriptors._fields):
                raise OSError("the helper process has too many open files")
            if verb == wire.FORK_WORKER:
                self._request_fork(number, template_number, Descriptors(*received))
                return True
            self._start(number, Descriptors(*received), as_template=verb == wire.START_TEMPLATE)
        except OSError as error:
            if received:
                report_broken(received[0], error)
            self._reaper.add_death(number, wire.CANNOT_START)
        _close_all(received)
        return True

    def _start(self, number: int, descriptors: Descriptors, as_template: bool) -> None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET) if as_template else (None, None)
        if (pid := os.fork()) == 0:
            try:
                if ours:
                    ours.close()
                self._release_resources()
                Startup(self._setup, number, descriptors, theirs).run()
            finally:
                os._exit(wire.CANNOT_START)
        self._pids[number], self._numbers[pid] = pid, number
        if ours and theirs:
            theirs.close()
            # A template runs a task's code, so the helper never waits for one.
            ours.setblocking(False)
            self._template_sockets[number] = ours
            self._poller.register(ours, select.POLLIN)

    def _release_resources(self) -> None:
        """Drop, in a new worker, the helper's signal handlers and descriptors."""
        signal.set_wakeup_fd(-1)
        for ignored in (*IGNORED_SIGNALS, signal.SIGCHLD):
            signal.signal(ignored, signal.SIG_DFL)
        for each in self._requests, *self._template_sockets.values():
            each.close()
        _close_all((self._deaths, *self._wake_ups))
        for fork in self._pending_forks.values():
            _close_all((*fork.descriptors, fork.registered))

    def _request_fork(self, number: int, template_number: int, descriptors: Descriptors) -> None:
        if not (template_socket := self._template_sockets.get(template_number)):
            raise OSError("its template has exited")
        registered_read, registered_write = os.pipe()
        try:
            request = wire.REQUEST.pack(wire.FORK_WORKER, number, template_number)
            socket.send_fds(template_socket, [request], (*descriptors, registered_read))
        except OSError:
            os.close(registered_write)
            raise
        finally:
            os.close(registered_read)
        self._pending_forks[number] = PendingFork(template_number, descriptors, registered_write)

    def _read_template(self, template_number: int) -> None:
        try:
            number, pid = wire.FORKED.unpack(self._template_sockets[template_number].recv(wire.FORKED.size))
        except (OSError, struct.error):
            self._forget_template(template_number)
            return
        fork = self._pending_forks.get(number)
        if not fork or fork.template_number != template_number:
            return
        # The pid comes from a task's process, and the helper may be root.
        if pid in tree.with_descendants([self._pids[template_number]])[1:]:
            try:
                confine_process(self._setup, number, fork.descriptors, pid)
                self._pids[number], self._numbers[pid] = pid, number
            except OSError as error:
                report_broken(fork.descriptors.channel, error)
                tree.send_signal([pid], signal.SIGKILL)
        self._end_fork(number)

    def _end_fork(self, number: int) -> None:
        fork = self._pending_forks.pop(number)
        _close_all((*fork.descriptors, fork.registered))
        if number not in self._pids:
            self._reaper.add_death(number, wire.CANNOT_START)

    def _forget_template(self, template_number: int) -> None:
        if template_socket := self._template_sockets.pop(template_number, None):
            self._poller.unregister(template_socket)
            template_socket.close()
            for number, fork in [*self._pending_forks.items()]:
                if fork.template_number == template_number:
                    self._end_fork(number)

    def _signal(self, number: int, signal_number: int) -> None:
        if fork := self._pending_forks.get(number):
            # The worker does not exist yet, because its template is stuck.
            number = fork.template_number
        if pid := self._pids.get(number):
            tree.send_signal(tree.with_descendants([pid]), signal_number)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if (number := self._numbers.pop(ended[0], None)) is not None:
                    del self._pids[number]
                    self._forget_template(number)
                    self._reaper.add_death(number, tree.exit_code(ended[1]))

    def _report_deaths(self) -> None:
        orphans = tree.with_descendants(pid for pid in tree.children(os.getpid()) if pid not in self._numbers)
        for death in self._reaper.collect_deaths(orphans):
            remove_tree(f"{self._setup.job_root}/{death.number}")
            os.write(self._deaths, wire.DEATH.pack(death.number, death.exit_code))


def _close_all(descriptors: Iterable[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def main() -> None:
    for number in IGNORED_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    tree.adopt_orphans()
    requests = socket.socket(fileno=int(sys.argv[1]))
    (length,) = wire.LENGTH.unpack(requests.recv(wire.LENGTH.size, socket.MSG_WAITALL))
    setup = Setup(*marshal.loads(requests.recv(length, socket.MSG_WAITALL)))
    helper = Helper(requests, int(sys.argv[2]), setup)
    # Workers then share these objects' pages for good.
    gc.freeze()
    try:
        with suppress(ConnectionError):
            helper.serve()
    finally:
        helper.hang_up()
        tree.end_descendants()
        for path in setup.short_job_root, setup.job_root:
            remove_tree(path)
        remove_cgroups(setup.cgroup_roots)


if __name__ == "__main__":
    main()
