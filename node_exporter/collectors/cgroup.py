"""Where this process's cgroups are, and the limits that they set."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

PROC = Path("/proc")
# By cgroup version: the limit file, the usage file, and the prefix of memory.stat's hierarchical counters.
_MEMORY_FILES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    2: ("memory.max", "memory.current", ""),
}


@dataclass(frozen=True)
class Cgroup:
    version: int
    mount: Path
    directory: Path

    def with_ancestors(self) -> Iterator[Path]:
        yield self.directory
        yield from (parent for parent in self.directory.parents if parent.is_relative_to(self.mount))


def read_words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _read_path_lines(path: Path) -> list[str]:
    """Return the lines of a file that lists paths, which may contain any byte but a newline."""
    return [os.fsdecode(line) for line in path.read_bytes().split(b"\n") if line]


def _unescape_mount_path(text: str) -> Path:
    """Decode mountinfo's octal escapes. systemd's cgroup names often contain a backslash."""
    return Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), text))


def own_cgroup(controller: str, proc: Path = PROC) -> Cgroup | None:
    try:
        memberships = [line.split(":", 2) for line in _read_path_lines(proc / "self/cgroup")]
        mounts = [line.split(" ") for line in _read_path_lines(proc / "self/mountinfo")]
    except OSError:
        return None
    paths = {name: Path(path) for _, names, path in memberships for name in names.split(",")}
    version, path = (1, paths[controller]) if controller in paths else (2, paths.get(""))
    for fields in mounts:
        root, mount = _unescape_mount_path(fields[3]), _unescape_mount_path(fields[4])
        kind, options = fields[-3], fields[-1].split(",")
        serves = kind == "cgroup2" if version == 2 else kind == "cgroup" and controller in options
        if serves and path and path.is_relative_to(root):
            return Cgroup(version, mount, mount / path.relative_to(root))
    return None


def cpu_quota(proc: Path = PROC) -> float | None:
    """In cores."""
    group = own_cgroup("cpu", proc)
    if group is None:
        return None
    names = ["cpu.max"] if group.version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
    pairs = (
        [word for name in names for word in read_words(level / name)] for level in group.with_ancestors()
    )
    return min((int(p[0]) / int(p[1]) for p in pairs if len(p) == 2 and p[0].isdigit()), default=None)


def memory_limit(proc: Path = PROC) -> int | None:
    group = own_cgroup("memory", proc)
    if group is None:
        return None
    name = _MEMORY_FILES[group.version][0]
    words = (word for level in group.with_ancestors() for word in read_words(level / name))
    return min((int(word) for word in words if word.isdigit()), default=None)


def read_available_memory(proc: Path = PROC) -> int | None:
    """Return the bytes left under the tightest memory limit, counting page cache as available."""
    group = own_cgroup("memory", proc)
    if group is None:
        return None
    limit_name, usage_name, prefix = _MEMORY_FILES[group.version]
    available_bytes = []
    for level in group.with_ancestors():
        words = read_words(level / limit_name) + read_words(level / usage_name)
        if len(words) == 2 and words[0].isdigit():
            stat = read_words(level / "memory.stat")
            counters = dict(zip(stat[::2], stat[1::2], strict=False))
            cache_bytes = sum(
                int(counters.get(prefix + name, 0)) for name in ("active_file", "inactive_file")
            )
            available_bytes.append(max(int(words[0]) - int(words[1]) + cache_bytes, 0))
    return min(available_bytes, default=None)
