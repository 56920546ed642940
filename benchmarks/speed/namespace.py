"""Moves the run into a network namespace in which nothing but loopback can be reached."""

import os
import shutil
import sys

import psutil

MARK = "BENCHMARK_NAMESPACE"


def other_interfaces():
    return [name for name, link in psutil.net_if_stats().items() if link.isup and name != "lo"]


def enter_loopback_namespace():
    """Starts this command again inside one. Returns only there."""
    if os.environ.get(MARK):
        if others := other_interfaces():
            sys.exit(f"{MARK} is set, but {others[0]} is up; unset it")
        return
    path = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
    unshare, ip = (shutil.which(program, path=path) for program in ("unshare", "ip"))
    if not (unshare and ip):
        sys.exit("this benchmark needs Linux, with `unshare` (util-linux) and `ip` (iproute2)")
    privileges = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    inside = ["sh", "-c", '"$0" link set lo up && exec "$@"', ip, sys.executable, *sys.orig_argv[1:]]
    os.execve(unshare, [unshare, "--net", *privileges, *inside], {**os.environ, MARK: "1"})
