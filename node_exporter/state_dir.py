"""The directory that one node has to itself."""

import errno
import fcntl
import os
import re
import shlex
import stat
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from edgebroker.errors import Conflict, InvalidInput
from edgebroker.files import state_home
from edgebroker.limits import NAME_PATTERN
from node_exporter.spawn.directories import describe_disk_fault, remove_tree
from node_exporter.spawn.tree import KILL_WAIT_SECONDS, RECHECK_SECONDS

SYSTEM_STATE = Path("/var/lib/edgebroker")
# A Unix socket's path has at most 107 bytes. This leaves about 55 for the names that a job adds to TMPDIR.
MAX_SHORT_ROOT_BYTES = 40
SHORT_ROOT_DIRECTORIES = Path("/tmp"), Path("/var/tmp"), Path("/dev/shm")
DISK_ERRORS = {errno.ENOSPC: "disk full", errno.EDQUOT: "disk quota exceeded", errno.EROFS: "disk read-only"}


def default_path(name: str, jobs_are_another_user: bool) -> Path:
    if not re.fullmatch(NAME_PATTERN, name):
        raise InvalidInput("the credential file has no usable `name`; name a directory with --state-dir")
    return (SYSTEM_STATE if jobs_are_another_user else state_home()) / "nodes" / name


class StateDir:
    """Locked for as long as this process lives."""

    def __init__(self, path: Path) -> None:
        self.path = path = path.resolve()
        self.journal = path / "results.journal"
        self.job_root = self.short_job_root = path / "running-jobs"
        try:
            _make_missing_directories(path)
            status = path.stat()
            if status.st_uid != os.geteuid() or status.st_mode & 0o002:
                raise InvalidInput(
                    f"another user could change the state directory {shlex.quote(str(path))}; "
                    "give --state-dir one that only the node's user can write"
                )
            self._lock = os.open(path / "node.lock", os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(
                f"another node is running from {path}; stop it, or give this one its own credential"
            ) from None
        except OSError as error:
            raise InvalidInput(
                f"cannot use the state directory {path}: {error.strerror}; choose another with --state-dir"
            ) from None
        # The same after a restart, and different for each node of a machine.
        self.tag = f"{zlib.crc32(bytes(path)):08x}-{status.st_ino:x}"

    def reap(self, cgroup_members: Callable[[], set[int]]) -> int:
        """Kills the processes that an earlier node left, empties its jobs' directory, and counts the former.

        They are known by their cgroup or their HOME, never by a stored pid, which may since have been reused.
        """
        killed: set[int] = set()
        give_up_at = time.monotonic() + KILL_WAIT_SECONDS
        # Again until none is left, since they may be forking.
        while (left := self._kill_leftovers(cgroup_members())) and time.monotonic() < give_up_at:
            killed |= left
            time.sleep(RECHECK_SECONDS)
        remove_tree(str(self.job_root))
        return len(killed)

    def _kill_leftovers(self, cgroup_members: set[int]) -> set[int]:
        killed = set()
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if pid in cgroup_members or self._is_job_home(process.environ().get("HOME", "")):
                    process.kill()
                    killed.add(pid)
        return killed

    def link_job_root(self) -> None:
        """Give a long job root a short alias, for the paths of Unix sockets in a job's TMPDIR."""
        if len(bytes(self.job_root)) <= MAX_SHORT_ROOT_BYTES:
            return
        prefix = f"edgebroker-{self.tag.partition('-')[0]}-"
        for directory in SHORT_ROOT_DIRECTORIES:
            with suppress(OSError):
                for stale in filter(self._is_job_root_link, directory.glob(f"{prefix}*")):
                    stale.unlink()
                # Unpredictable, because other users may write to the directory.
                (link := directory / f"{prefix}{os.urandom(4).hex()}").symlink_to(self.job_root)
                self.short_job_root = link
                return

    def repair_job_root(self) -> str:
        """Create what is missing of the job root. Return why jobs cannot use it, or an empty string."""
        try:
            if not self.job_root.is_dir():
                _make_missing_directories(self.job_root)
            if stat.S_IMODE(self.job_root.stat().st_mode) & 0o711 != 0o711:
                _make_passable(self.job_root)
            if self.short_job_root != self.job_root and not self._is_job_root_link(self.short_job_root):
                self.short_job_root.symlink_to(self.job_root)
            fault = describe_disk_fault(os.statvfs(self.job_root))
        except OSError as error:
            fault = DISK_ERRORS.get(error.errno or 0, "")
            if not fault:
                return f"cannot create {error.filename2 or error.filename}: {error.strerror}"
        return fault and f"{fault} at {self.path}"

    def remove_job_root(self) -> None:
        if self._is_job_root_link(self.short_job_root):
            remove_tree(str(self.short_job_root))
        remove_tree(str(self.job_root))

    def _is_job_root_link(self, path: Path) -> bool:
        try:
            return path.readlink() == self.job_root and path.lstat().st_uid == os.geteuid()
        except OSError:
            return False

    def _is_job_home(self, home: str) -> bool:
        return f"{home}/".startswith(f"{self.job_root}/")


def _make_missing_directories(path: Path) -> None:
    for directory in (*reversed(path.parents), path):
        if not directory.is_dir():
            _make_passable(directory)


def _make_passable(directory: Path) -> None:
    """The job user may pass through it, but not list it."""
    directory.mkdir(exist_ok=True)
    directory.chmod(0o711)
