"""A process that has imported a task, and forks workers that share its memory."""

import fcntl
import gc
import os
import signal
import socket
import stat
import sys
import time
from contextlib import suppress

from node_exporter.spawn import tree, wire
from node_exporter.spawn.leftovers import THREAD_EXIT_SECONDS
from node_exporter.spawn.loading import IMPORT_HOME, IMPORT_TMPDIR, LoadedTask
from node_exporter.spawn.process_state import TIMERS
from node_exporter.spawn.wire import Descriptors

STATELESS_DEVICES = "/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"
# Libraries create these under HOME at import, for settings and models. They hold no job's data.
LIBRARY_DIRECTORIES = {
    *(f".cache/{name}" for name in ("fontconfig", "huggingface", "matplotlib", "Microsoft", "torch")),
    *(f".config/{name}" for name in ("matplotlib", "Ultralytics")),
    ".keras",
    ".nv",
}
XDG_DIRECTORIES = ".cache", ".config"


def list_descriptors() -> set[int]:
    listed = map(int, os.listdir("/proc/self/fd"))
    # One of them was the listing's own.
    return {descriptor for descriptor in listed if os.path.lexists(f"/proc/self/fd/{descriptor}")}


def describe_fork_hazard(module_descriptors: set[int], directory: str) -> str:
    """Return what the import created that forks would lose or wrongly share, or an empty string."""
    if len(sys._current_frames()) > 1:
        return "its import starts a thread"
    if tree.children(os.getpid()):
        return "its import starts a process"
    if any(any(signal.getitimer(timer)) for timer in TIMERS):
        return "its import starts a timer"
    for descriptor in module_descriptors:
        path = os.readlink(f"/proc/self/fd/{descriptor}")
        if not (_is_read_only_file(descriptor) or _is_log_file(descriptor) or path in STATELESS_DEVICES):
            return f"its import keeps {path} open"
    with open("/proc/self/maps", "rb") as maps:
        if any(line.split()[1] in (b"rw-s", b"rwxs") for line in maps):
            return "its import maps shared, writable memory"
    if files := _list_task_files(f"{directory}/{IMPORT_HOME}") + os.listdir(f"{directory}/{IMPORT_TMPDIR}"):
        return f"its import creates the file {files[0]}"
    # Some libraries, such as OpenBLAS, stop their threads before a fork and start them again when needed.
    if _count_threads() > 1 and _count_threads_after_fork() > 1:
        return "its import starts a thread"
    return ""


def _list_task_files(home: str) -> list[str]:
    """Return the entries of `home` other than LIBRARY_DIRECTORIES."""
    paths = []
    for name in os.listdir(home):
        children = os.listdir(f"{home}/{name}") if name in XDG_DIRECTORIES else []
        paths += [f"{name}/{child}" for child in children] or [name]
    return [path for path in paths if path not in LIBRARY_DIRECTORIES]


def _get_file_flags(descriptor: int) -> int | None:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) if stat.S_ISREG(os.fstat(descriptor).st_mode) else None


def _is_read_only_file(descriptor: int) -> bool:
    flags = _get_file_flags(descriptor)
    return flags is not None and flags & os.O_ACCMODE == os.O_RDONLY


def _is_log_file(descriptor: int) -> bool:
    flags = _get_file_flags(descriptor)
    is_unlinked = not os.fstat(descriptor).st_nlink
    return (
        flags is not None
        and not is_unlinked
        and flags & (os.O_ACCMODE | os.O_APPEND) == os.O_WRONLY | os.O_APPEND
    )


def _count_threads() -> int:
    return len(os.listdir("/proc/self/task"))


def _count_threads_after_fork() -> int:
    if (pid := os.fork()) == 0:
        os._exit(0)
    _wait_for_child(pid)
    # A thread stays listed for a moment after it is joined.
    if _count_threads() > 1:
        time.sleep(THREAD_EXIT_SECONDS)
    return _count_threads()


def _wait_for_child(pid: int) -> None:
    # The module may have set SIGCHLD to be ignored.
    with suppress(ChildProcessError):
        os.waitpid(pid, 0)


class Template:
    def __init__(
        self, task: LoadedTask, helper: socket.socket, module_descriptors: set[int], directory: str
    ) -> None:
        self._task, self._helper = task, helper
        self._read_only_files = [*filter(_is_read_only_file, module_descriptors)]
        os.chdir("/")
        # A path that the module saved from its import then leads to the directory of the job that uses it,
        # instead of one that all owners share.
        for name in IMPORT_HOME, IMPORT_TMPDIR:
            if not os.listdir(path := f"{directory}/{name}"):
                os.rmdir(path)
                os.symlink("/proc/self/cwd", path)
        # Forked workers become the helper's children.
        tree.set_process_option(tree.CHILD_SUBREAPER, 0)
        task.random_generators.find_unseeded()
        # A collection in a worker would write to, and so copy, every page of these objects.
        gc.freeze()

    def serve(self) -> tuple[int, Descriptors]:
        """Fork a worker for each request. Return only in a worker, with its number and descriptors."""
        while True:
            data, received, _, _ = socket.recv_fds(
                self._helper, wire.REQUEST.size, len(Descriptors._fields) + 1
            )
            if not data:
                os._exit(0)
            _, number, _ = wire.REQUEST.unpack(data)
            if self._fork_worker(number, registered=received[-1]):
                self._helper.close()
                os.close(received.pop())
                self._reopen_files()
                self._task.random_generators.reseed()
                return number, Descriptors(*received)
            for descriptor in received:
                os.close(descriptor)
            self._helper.send(wire.FORKED.pack(number, 0))

    def _fork_worker(self, number: int, registered: int) -> bool:
        """Fork twice, so that the helper adopts the worker. Return True in the worker, once it is adopted.

        `registered` reaches its end when the helper knows the pid. Before that, the helper would take an
        adopted process for a job's leftover.
        """
        adopted_read, adopted_write = os.pipe()
        if (intermediate := os.fork()) == 0:
            try:
                os.setsid()
                if pid := os.fork():
                    self._helper.send(wire.FORKED.pack(number, pid))
                    os.read(registered, 1)
                    os._exit(0)
            except OSError:
                os._exit(1)
            os.setpgid(0, 0)
        else:
            _wait_for_child(intermediate)
        os.close(adopted_write)
        if intermediate == 0:
            os.read(adopted_read, 1)
        os.close(adopted_read)
        return intermediate == 0

    def _reopen_files(self) -> None:
        """Give this worker its own offset in each file."""
        for descriptor in self._read_only_files:
            private = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
            os.lseek(private, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(private, descriptor, os.get_inheritable(descriptor))
            os.close(private)
