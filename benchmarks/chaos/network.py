"""Hosts on one bridge, small disks, and cuts between hosts. All of it lives in this run's own namespaces."""

import errno
import itertools
import os
import shutil
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager

# This process, which is the clients' host, sits on the bridge itself.
HUB = "clients"
# Frames for this address reach nobody, so a cut is silent, as a real one is.
NOWHERE = "02:00:00:00:00:ff"
UNSHARE = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
# `ip netns` keeps its names in /run, where the machine must not see them.
UNSHARE += ["sh", "-c", 'mount -t tmpfs tmpfs /run && exec "$@"', "sh"]
INSIDE_VARIABLE = "BENCHMARK_INSIDE_NAMESPACES"


def run(*command):
    subprocess.run(list(map(str, command)), check=True)


def run_ip(namespace, *commands):
    """Run `ip` commands in the named network namespace, or in this process's if it is None."""
    flags = ["-netns", namespace] if namespace else []
    subprocess.run(["ip", *flags, "-batch", "-"], input="\n".join(commands), text=True, check=True)


def enter_namespaces(parser, *programs):
    """Start this command again in new network, mount and process namespaces. Return only there."""
    if INSIDE_VARIABLE in os.environ and os.getpid() == 1:
        return
    programs = ("unshare", "ip", *programs)
    if os.geteuid() or not all(map(shutil.which, programs)):
        parser.error(f"it needs root and these programs: {', '.join(programs)}")
    os.execvpe(
        "unshare", [*UNSHARE, sys.executable, *sys.orig_argv[1:]], {**os.environ, INSIDE_VARIABLE: "1"}
    )


def mount_small_disk(path, size):
    path.mkdir(exist_ok=True)
    run("mount", "-t", "tmpfs", "-o", f"size={size},nr_inodes=4096,mode=0700", "tmpfs", path)
    return path


@contextmanager
def filled(disk):
    filler = disk / "filler"
    try:
        with filler.open("wb", buffering=0) as file:
            os.posix_fallocate(file.fileno(), 0, max(1, _free_bytes(disk) - (1 << 20)))
            file.seek(0, os.SEEK_END)
            while True:
                file.write(bytes(65536))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
    try:
        yield
    finally:
        filler.unlink()


@contextmanager
def exhaust_inodes(disk):
    """While it lasts, no file or directory can be created on `disk`."""
    paths = []
    try:
        for index in itertools.count():
            (path := disk / f"filler-{index}").touch()
            paths.append(path)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
    try:
        yield
    finally:
        for path in paths:
            path.unlink()


def _free_bytes(disk):
    status = os.statvfs(disk)
    return status.f_bavail * status.f_frsize


class Network:
    def __init__(self, hosts):
        assert os.getpid() == 1, "only inside the namespaces that enter_namespaces makes"
        self.ips = {host: f"10.77.0.{number}" for number, host in enumerate([HUB, *hosts], start=1)}
        self._cuts = Counter()
        self._lock = threading.Lock()
        self._ip(HUB, "link add name eth0 address 02:00:00:00:00:01 type bridge")
        for host in hosts:
            self._ip(
                HUB,
                f"netns add {host}",
                f"link add name {host} type veth peer name eth0 netns {host}",
                f"link set dev {host} master eth0 up",
            )
        for host, ip in self.ips.items():
            self._ip(host, f"address add {ip}/24 dev eth0", "link set dev eth0 up", "link set dev lo up")

    def prefix(self, host):
        return () if host == HUB else ("ip", "netns", "exec", host)

    def _ip(self, host, *commands):
        run_ip(None if host == HUB else host, *commands)

    @contextmanager
    def cut(self, these, those, both_ways=True):
        pairs = {(one, other) for one in these for other in those if one != other}
        pairs |= {(other, one) for one, other in pairs if both_ways}
        self._count(pairs, 1)
        try:
            yield
        finally:
            self._count(pairs, -1)

    def _count(self, pairs, change):
        """Cuts may overlap; a pair is joined again when the last has healed."""
        with self._lock:
            for pair in pairs:
                self._cuts[pair] += change
            for sender in {sender for sender, _ in pairs}:
                commands = [
                    f"neighbour replace {self.ips[receiver]} dev eth0 lladdr {NOWHERE} nud permanent"
                    if self._cuts[sender, receiver]
                    else f"neighbour del {self.ips[receiver]} dev eth0"
                    for one, receiver in pairs
                    if one == sender
                ]
                self._ip(sender, *commands)
