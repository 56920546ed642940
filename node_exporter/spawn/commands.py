"""Runs a job that is a program."""

import errno
import os
import shutil
import signal
from contextlib import suppress
from typing import IO

from node_exporter.spawn import tree
from node_exporter.spawn.diagnosis import describe_bad_shebang, explain_start_error, find_program
from node_exporter.spawn.directories import JobDirectory, create_memory_file
from node_exporter.spawn.wire import (
    CANNOT_START,
    GRACE_SECONDS,
    LEFTOVER_GRACE_SECONDS,
    NOT_FOUND,
    LoadError,
    Order,
    Outcome,
)

# The node is at fault for these, whatever the command.
RESOURCE_ERRORS = errno.EAGAIN, errno.ENOMEM, errno.ENFILE, errno.EMFILE


class Commands:
    def __init__(self, directory: JobDirectory) -> None:
        self._directory = directory
        self._child = 0
        self.terminated = False
        # Python ignores these two, and a program would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, self._on_terminate)
        signal.signal(signal.SIGHUP, self._on_hang_up)
        tree.set_process_option(tree.PARENT_DEATH_SIGNAL, signal.SIGHUP)

    def run(self, order: Order) -> Outcome:
        """Raise OSError if the node has no resources to start a process."""
        (target, node_variables, job_variables, _), job_id, attempt, _, payload = order
        args, directory = tuple(target), self._directory
        env = {"HOME": directory.path, "TMPDIR": directory.short_path, **node_variables, **job_variables}
        env["EDGEBROKER_JOB_ID"], env["EDGEBROKER_ATTEMPT"] = str(job_id), str(attempt)
        try:
            # posix_spawnp searches the caller's PATH, not the child's.
            os.putenv("PATH", env["PATH"])
            self._child = self._spawn(args, env, payload)
        except ValueError as error:
            return CANNOT_START, f"cannot start {args[0][:200]!r}: {error}"
        except OSError as error:
            if error.errno in RESOURCE_ERRORS:
                raise
            return explain_start_error(args, env["PATH"], error)
        if self.terminated:
            self._signal_group(signal.SIGTERM)
        # Orphans of the job are children too, and are reaped as they end.
        while (ended := os.wait())[0] != self._child:
            pass
        # Where orphans cannot be adopted, the process group is all that is known of them.
        if not tree.has_children():
            self._signal_group(signal.SIGKILL)
        self._child = 0
        # The next job shares these pipes.
        os.set_blocking(1, True)
        os.set_blocking(2, True)
        code = tree.exit_code(ended[1])
        # With `#!/usr/bin/env bash` and CRLF, env starts, and fails to find its argument.
        path = find_program(args[0], env["PATH"]) if code == NOT_FOUND else None
        if path and (reason := describe_bad_shebang(path)):
            return code, f"cannot start {args[0][:200]!r}: {reason}"
        return code, b""

    def end_leftover_processes(self) -> None:
        if self.terminated:
            tree.end_descendants(GRACE_SECONDS)
        else:
            tree.signal_descendants(signal.SIGTERM)
            tree.end_descendants(LEFTOVER_GRACE_SECONDS)

    def _spawn(self, args: tuple[str, ...], env: dict[str, str], payload: bytes) -> int:
        if not payload:
            return os.posix_spawnp(args[0], args, env, setpgroup=0)
        # A file, unlike a pipe, needs nobody to feed it.
        with self._write_payload(payload) as file:
            as_stdin = [(os.POSIX_SPAWN_DUP2, file.fileno(), 0)]
            return os.posix_spawnp(args[0], args, env, setpgroup=0, file_actions=as_stdin)

    def _write_payload(self, payload: bytes) -> IO[bytes]:
        path = f"{self._directory.parent}/payload"
        try:
            with open(path, "wb") as file:
                file.write(payload)
            return open(path, "rb")
        except OSError:
            # The disk has no space for it, but the job may need none.
            in_memory = open(create_memory_file(), "w+b")  # noqa: SIM115
            in_memory.write(payload)
            in_memory.seek(0)
            return in_memory
        finally:
            with suppress(OSError):
                os.unlink(path)

    def _signal_group(self, number: int) -> None:
        if self._child:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child, number)

    def _on_terminate(self, *_: object) -> None:
        self.terminated = True
        # The helper signals the descendants that it can see.
        if not tree.children(os.getpid()):
            self._signal_group(signal.SIGTERM)

    def _on_hang_up(self, *_: object) -> None:
        self._signal_group(signal.SIGKILL)
        tree.end_descendants()
        os._exit(128 + signal.SIGHUP)


def check_command(args: tuple[str, ...], search_path: str) -> None:
    """Raise LoadError if the program cannot be run, and OSError if no process can be started."""
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    if not args:
        return
    if not (path := shutil.which(args[0], path=search_path)):
        error_number = errno.EACCES if find_program(args[0], search_path) else errno.ENOENT
        raise LoadError(
            *explain_start_error(args, search_path, OSError(error_number, os.strerror(error_number)))
        )
    if reason := describe_bad_shebang(path):
        raise LoadError(CANNOT_START, f"cannot start {args[0][:200]!r}: {reason}")
