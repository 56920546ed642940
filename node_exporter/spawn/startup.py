"""Turns a fresh fork of the helper into a worker, a template or a check."""

import marshal
import os
import signal
import socket
import sys
from contextlib import suppress

from node_exporter.spawn import tree, wire
from node_exporter.spawn.commands import check_command
from node_exporter.spawn.directories import JobDirectory
from node_exporter.spawn.loading import LoadedTask, load_task
from node_exporter.spawn.template import Template, describe_fork_hazard, list_descriptors
from node_exporter.spawn.wire import Descriptors, LoadError, Setup
from node_exporter.spawn.worker import Worker

NICENESS = 10


def become(account: tuple[int, int, list[int]]) -> None:
    uid, gid, groups = account
    os.setgroups(groups)
    os.setgid(gid)
    os.setuid(uid)
    tree.set_process_option(tree.NO_NEW_PRIVILEGES, 1)


def confine_process(setup: Setup, number: int, descriptors: Descriptors, pid: int = 0) -> None:
    """Do the part of a worker's setup that needs the node's privileges. A `pid` of 0 is this process."""
    # Outside a cgroup, Linux shares the CPU between sessions before it looks at their processes' priority.
    _try_writing(f"/proc/{pid or 'self'}/autogroup", NICENESS)
    # When memory runs out, jobs go before the owner's programs and the node.
    _try_writing(f"/proc/{pid or 'self'}/oom_score_adj", 500)
    for root, join_file in zip(setup.cgroup_roots, setup.join_files, strict=True):
        with open(f"{root}/{number}/{join_file}", "w") as file:
            file.write(str(pid))
    os.mkdir(directory := f"{setup.job_root}/{number}", 0o700)
    if setup.account:
        os.chown(directory, *setup.account[:2])
        # Or else a job could not open /dev/stdout.
        for pipe in descriptors.stdout, descriptors.stderr:
            with suppress(OSError):
                os.fchown(pipe, *setup.account[:2])


def _try_writing(path: str, value: int) -> None:
    with suppress(OSError), open(path, "w") as file:
        file.write(str(value))


def report_broken(channel: int, error: BaseException) -> None:
    with suppress(OSError):
        os.write(channel, wire.pack_report(wire.BROKEN, message=str(error) or repr(error)))


class Startup:
    """`helper_socket` is set if the process is to become a template, should its task allow that."""

    def __init__(
        self, setup: Setup, number: int, descriptors: Descriptors, helper_socket: socket.socket | None
    ) -> None:
        self._setup, self._number, self._descriptors = setup, number, descriptors
        self._helper_socket = helper_socket

    def run(self) -> None:
        """Never return."""
        try:
            os.setsid()
            os.nice(NICENESS)
            confine_process(self._setup, self._number, self._descriptors)
            if self._setup.account:
                become(self._setup.account)
            self._attach_to_node()
            self._load_and_serve()
        except LoadError as error:
            self._report(wire.LOAD_FAILED, error.exit_code, str(error))
        except OSError as error:
            report_broken(self._descriptors.channel, error)
        except BaseException as error:
            # Only a task's code can cause this, as through a signal handler or a patched module.
            self._report(wire.LOAD_FAILED, wire.CANNOT_START, f"its worker process failed: {error!r}")
        finally:
            os._exit(wire.CANNOT_START)

    def _attach_to_node(self) -> None:
        tree.adopt_orphans()
        tree.set_process_option(tree.PARENT_DEATH_SIGNAL, signal.SIGKILL)
        for descriptor in self._descriptors:
            os.set_inheritable(descriptor, False)
        os.dup2(self._descriptors.stdout, 1)
        os.dup2(self._descriptors.stderr, 2)

    def _load_and_serve(self) -> None:
        # The node sends nothing more before READY, so this reads no further than the request.
        with open(self._descriptors.channel, "rb", closefd=False) as channel:
            (length,) = wire.LENGTH.unpack(channel.read(wire.LENGTH.size))
            target, variables, only_check = marshal.loads(channel.read(length))
        task, hazard = None, ""
        if isinstance(target, str):
            task, hazard = self._load_function(target, variables)
        elif only_check:
            # The health probe must fail if the job user cannot reach the jobs' directories.
            roots = self._setup.job_root, self._setup.short_job_root
            JobDirectory(*(f"{root}/{self._number}" for root in roots)).enter()
            check_command(target, variables["PATH"])
        if only_check:
            self._report(wire.READY, os.getpid())
        else:
            worker = Worker(self._setup, self._number, self._descriptors, task)
            self._report(wire.READY, os.getpid(), hazard)
            worker.serve()

    def _load_function(self, target: str, variables: dict[str, str]) -> tuple[LoadedTask, str]:
        """Return the task, and why this process is no template. A template returns only in its forks."""
        setup, helper_socket = self._setup, self._helper_socket
        directory = f"{setup.job_root}/{self._number}"
        own_descriptors = list_descriptors() if helper_socket else set()
        sys.path[:0] = setup.task_paths
        self._report(wire.LOADING)
        task = load_task(target, variables, directory, f"{setup.short_job_root}/{self._number}")
        if not helper_socket:
            return task, ""
        module_descriptors = list_descriptors() - own_descriptors
        try:
            hazard = describe_fork_hazard(module_descriptors, directory)
        except OSError as error:
            hazard = f"its process cannot be inspected: {error}"
        if hazard:
            helper_socket.close()
            return task, hazard
        tree.set_process_name(f"{tree.TEMPLATE_NAME_PREFIX}{self._number}")
        template = Template(task, helper_socket, module_descriptors, directory)
        self._report(wire.TEMPLATE_READY, os.getpid())
        template_descriptors = self._descriptors
        self._number, self._descriptors = template.serve()
        for descriptor in template_descriptors:
            os.close(descriptor)
        self._attach_to_node()
        return task, ""

    def _report(self, kind: int, code: int = 0, message: str = "") -> None:
        os.write(self._descriptors.channel, wire.pack_report(kind, code, message))
