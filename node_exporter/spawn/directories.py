"""Makes and removes what jobs have on disk."""

import os
import stat
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

DIRECTORY_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# No file system has coarser timestamps.
TIMESTAMP_GRANULARITY_SECONDS = 2.0
# A disk counts as full below this much free space, or below a twentieth of its size if that is less.
MIN_FREE_BYTES = 16 << 20
MIN_FREE_INODES = 16


def remove_tree(path: str) -> None:
    """Remove what can be removed of a tree of any depth, without following a symbolic link.

    shutil.rmtree recurses, and holds a descriptor for each level. This holds one, and ascends through "..".
    """
    try:
        current = _open_directory(path, None)
    except OSError:
        with suppress(OSError):
            os.unlink(path)
        return
    # For each ancestor of `current`: its status, and its subdirectories, of which the last is being removed.
    ancestors: list[tuple[os.stat_result, list[str]]] = []
    try:
        names = _unlink_files(current)
        while names or ancestors:
            if names:
                try:
                    child = _open_directory(names[-1], current)
                except OSError:
                    names.pop()
                    continue
                ancestors.append((os.fstat(current), names))
                current, previous = child, current
                os.close(previous)
                names = _unlink_files(current)
            else:
                current, previous = os.open("..", DIRECTORY_FLAGS, dir_fd=current), current
                os.close(previous)
                expected, names = ancestors.pop()
                # If the directory was moved meanwhile, ".." may be outside the tree.
                if not os.path.samestat(os.fstat(current), expected):
                    return
                with suppress(OSError):
                    os.rmdir(names.pop(), dir_fd=current)
        os.rmdir(path)
    except OSError:
        pass
    finally:
        os.close(current)


def _open_directory(name: str, parent: int | None) -> int:
    # A job may have locked itself out. Root is never locked out, and must not chmod through a link.
    if os.geteuid() and stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
        with suppress(OSError):
            os.chmod(name, 0o700, dir_fd=parent)
    return os.open(name, DIRECTORY_FLAGS, dir_fd=parent)


def _unlink_files(directory: int) -> list[str]:
    """Return the names of the subdirectories, which remain."""
    subdirectories = []
    with os.scandir(directory) as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    subdirectories.append(entry.name)
                else:
                    os.unlink(entry.name, dir_fd=directory)
    return subdirectories


def create_memory_file() -> int:
    """Return the descriptor of an empty, unnamed file, which on Linux needs no disk."""
    if sys.platform == "linux":
        return os.memfd_create("edgebroker")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def remove_cgroups(roots: Iterable[str]) -> None:
    for root in roots:
        for directory, _, _ in os.walk(root, topdown=False):
            with suppress(OSError):
                os.rmdir(directory)


def describe_disk_fault(disk: os.statvfs_result) -> str:
    """Return why jobs cannot write to a file system, or an empty string."""
    if disk.f_flag & os.ST_RDONLY:
        return "disk read-only"
    if disk.f_bavail * disk.f_frsize < min(MIN_FREE_BYTES, disk.f_blocks * disk.f_frsize // 20):
        return "disk full"
    return "disk full (no free inodes)" if disk.f_files and disk.f_favail < MIN_FREE_INODES else ""


class JobDirectory:
    """An empty directory for each job. One that a job left untouched serves the next."""

    def __init__(self, parent: str, short_parent: str) -> None:
        self.parent = parent
        self._short_parent = short_parent
        self.path = ""
        # The same directory, for TMPDIR.
        self.short_path = ""
        self._directory_count = 0
        self._created_ns = 0
        self._is_ctime_reliable = False

    def enter(self) -> None:
        """Make it the working directory. Raise OSError if the worker's own directory is unusable."""
        if not self.path:
            self._directory_count += 1
            path = f"{self.parent}/{self._directory_count}"
            os.mkdir(path, 0o700)
            os.chmod(path, 0o700)
            self.path, self.short_path = path, f"{self._short_parent}/{self._directory_count}"
            self._created_ns, self._is_ctime_reliable = os.stat(path).st_ctime_ns, False
        os.chdir(self.short_path)

    def is_modified(self) -> bool:
        """Compare the ctime, which a job cannot set, unlike the mtime."""
        try:
            status = os.lstat(self.path)
            if status.st_ctime_ns != self._created_ns or status.st_mode & 0o7777 != 0o700:
                return True
            if self._is_ctime_reliable:
                return False
            # A change within the timestamp granularity of the creation leaves the ctime as it was.
            self._is_ctime_reliable = time.time() - status.st_ctime > TIMESTAMP_GRANULARITY_SECONDS
            return bool(os.listdir(self.path))
        except OSError:
            return True

    def has_open_file(self) -> bool:
        """Return whether this process has a descriptor for a file in the directory."""
        with suppress(OSError):
            prefix = f"{os.path.realpath(self.path)}/"
            for descriptor in os.listdir("/proc/self/fd"):
                with suppress(OSError):
                    path = f"/proc/self/fd/{descriptor}"
                    # An unlinked file is unaffected by the directory's removal.
                    if os.readlink(path).startswith(prefix) and os.stat(path).st_nlink:
                        return True
        return False

    def remove(self) -> None:
        remove_tree(self.path)
        self.path = ""

    def remove_after_failure(self) -> str:
        """Remove the directory of a job that failed. Return the node's fault at that time, if it had one."""
        try:
            before = os.statvfs(self.parent)
            if not (fault := describe_disk_fault(before)):
                return ""
            self.remove()
            after = os.statvfs(self.parent)
        except OSError as error:
            return f"cannot access the job's directory: {error.strerror}"
        # A job that took most of the disk by itself would fail on the next node too.
        took_blocks = after.f_bavail - before.f_bavail > after.f_blocks / 2
        took_inodes = after.f_favail - before.f_favail > after.f_files / 2
        return "" if took_blocks or took_inodes else fault
