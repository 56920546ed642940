"""Holds jobs to their cores and memory, with a cgroup for each worker under the node's own."""

import os
from contextlib import suppress
from pathlib import Path

from node_exporter.collectors.cgroup import PROC, Cgroup, own_cgroup, read_words
from node_exporter.spawn.directories import remove_cgroups

PERIOD_MICROSECONDS = 100_000
# The kernel's least.
MIN_QUOTA_MICROSECONDS = 1000
# All jobs together weigh as much as one process at nice 10. By cgroup version.
LOW_WEIGHT = {1: ("cpu.shares", 110), 2: ("cpu.weight", 11)}
OOM_FILE = {1: "memory.oom_control", 2: "memory.events"}
NO_SWAP = {1: "memory.swappiness", 2: "memory.swap.max"}


def _write(path: Path, value: object) -> bool:
    try:
        path.write_text(str(value))
    except OSError:
        return False
    return True


def _counter(path: Path, name: str) -> int:
    words = read_words(path)
    return int(dict(zip(words[::2], words[1::2], strict=False)).get(name, 0))


class Cgroups:
    """Does nothing for a controller that the node may not use."""

    def __init__(self, tag: str, proc: Path = PROC) -> None:
        self._name = f"edgebroker-{tag}"
        self._own = {name: group for name in ("cpu", "memory") if (group := own_cgroup(name, proc))}
        # By controller, the version and the parent of the workers' groups.
        self._usable: dict[str, tuple[int, Path]] = {}
        self._vacated: Path | None = None

    @property
    def controllers(self) -> list[str]:
        return [*self._usable]

    @property
    def join_files(self) -> dict[str, str]:
        """By root. Joining through `tasks` avoids a lock that can take many milliseconds."""
        return {str(root): "tasks" if v == 1 else "cgroup.procs" for v, root in self._usable.values()}

    @property
    def oom_file(self) -> tuple[str, str] | None:
        """The root, and the name of the file in each worker's group that counts out-of-memory kills."""
        if "memory" not in self._usable:
            return None
        version, root = self._usable["memory"]
        return str(root), OOM_FILE[version]

    def members(self) -> set[int]:
        files = (file for root in self._possible_roots() for file in root.glob("*/cgroup.procs"))
        return {int(pid) for file in files for pid in read_words(file)}

    def create(self) -> None:
        remove_cgroups(map(str, self._possible_roots()))
        for controller, own in self._own.items():
            root = own.directory / self._name
            if own.version == 2 and not self._delegate(own, controller):
                continue
            with suppress(OSError):
                root.mkdir(exist_ok=True)
                if own.version == 1 or _write(root / "cgroup.subtree_control", f"+{controller}"):
                    self._usable[controller] = own.version, root
        self._lower_weight()

    def repair(self) -> None:
        """Recreate the roots that something else removed. Raise OSError if that fails."""
        if missing := [name for name, (_, root) in self._usable.items() if not root.is_dir()]:
            for controller in missing:
                version, root = self._usable[controller]
                root.mkdir(exist_ok=True)
                if version == 2:
                    (root / "cgroup.subtree_control").write_text(f"+{controller}")
            self._lower_weight()

    def remove(self) -> None:
        remove_cgroups(map(str, self._possible_roots()))
        if own := self._vacated:
            for controller in self._own:
                _write(own / "cgroup.subtree_control", f"-{controller}")
            _write(own / "cgroup.procs", os.getpid())
            remove_cgroups([str(own / f"{self._name}-node")])

    def add_worker(self, number: int) -> None:
        for _, root in self._usable.values():
            (root / str(number)).mkdir(exist_ok=True)

    def remove_worker(self, number: int) -> None:
        remove_cgroups(f"{root}/{number}" for root in self.join_files)

    def limit_cores(self, number: int, millicores: int) -> None:
        """0 lifts the limit."""
        if "cpu" in self._usable:
            version, root = self._usable["cpu"]
            quota = max(millicores * PERIOD_MICROSECONDS // 1000, MIN_QUOTA_MICROSECONDS)
            if version == 1:
                _write(root / f"{number}/cpu.cfs_quota_us", quota if millicores else -1)
            else:
                _write(root / f"{number}/cpu.max", f"{quota if millicores else 'max'} {PERIOD_MICROSECONDS}")

    def get_anonymous_bytes(self, number: int) -> int:
        if "memory" not in self._usable:
            return 0
        version, root = self._usable["memory"]
        return _counter(root / str(number) / "memory.stat", "rss" if version == 1 else "anon")

    def limit_memory(self, number: int, size: int, inherited_bytes: int = 0) -> None:
        """The limit comes on top of what the worker holds. 0 lifts it.

        A forked worker may come to hold a copy of its template's `inherited_bytes` merely by reading them.
        """
        if "memory" in self._usable:
            version, root = self._usable["memory"]
            group = root / str(number)
            limit = size + max(self.get_anonymous_bytes(number), inherited_bytes)
            _write(group / NO_SWAP[version], 0)
            if version == 1:
                _write(group / "memory.limit_in_bytes", limit if size else -1)
            else:
                _write(group / "memory.max", limit if size else "max")

    def memory_kills(self, number: int) -> int:
        if "memory" not in self._usable:
            return 0
        version, root = self._usable["memory"]
        return _counter(root / str(number) / OOM_FILE[version], "oom_kill")

    def _lower_weight(self) -> None:
        if "cpu" in self._usable:
            version, root = self._usable["cpu"]
            _write(root / LOW_WEIGHT[version][0], LOW_WEIGHT[version][1])

    def _possible_roots(self) -> set[Path]:
        return {own.directory / self._name for own in self._own.values()}

    def _delegate(self, own: Cgroup, controller: str) -> bool:
        """Version 2 gives controllers to the children of a group only if the group has no processes."""
        directory = own.directory
        if controller not in read_words(directory / "cgroup.controllers"):
            return False
        if read_words(directory / "cgroup.procs") == [str(os.getpid())]:
            leaf = directory / f"{self._name}-node"
            with suppress(OSError):
                leaf.mkdir(exist_ok=True)
                (leaf / "cgroup.procs").write_text(str(os.getpid()))
                self._vacated = directory
        if self._vacated:
            return _write(directory / "cgroup.subtree_control", f"+{controller}")
        return controller in read_words(directory / "cgroup.subtree_control")
