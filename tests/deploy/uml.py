"""Boots user-mode Linux with systemd and cgroup v2, on the host's files mounted read-only.

The guest has one CPU and no network interface but its loopback. edgebroker is in /opt/edgebroker.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.deploy.isolation import ROOT

GUEST_FILES = Path(__file__).with_name("guest")
COMMAND_TIMEOUT_SECONDS = 600
PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"


class Guest:
    def __init__(self, connection, console_path):
        self._stream = connection.makefile("rw", buffering=1)
        self._console_path = console_path
        assert self._read_response() == "ready"

    def _read_response(self):
        try:
            return json.loads(self._stream.readline())
        except (TimeoutError, ConnectionError, ValueError) as error:
            console = self._console_path.read_text(errors="replace")[-4000:]
            raise AssertionError(f"no response from the guest ({error}); its console:\n{console}") from None

    def run(self, script, check=True):
        """Run a bash script as root in the checkout, and return its CompletedProcess."""
        print(json.dumps(script), file=self._stream, flush=True)
        result = subprocess.CompletedProcess(script, *self._read_response())
        if check and result.returncode:
            journal = self.run("journalctl --no-pager --lines 40", check=False).stdout
            raise AssertionError(f"{script}\n{result.stdout}{result.stderr}\n{journal}")
        return result


def write_staging_directory(directory):
    """Write the guest's /etc and /opt, and the list of host directories to mount under /opt."""
    package_directories = [path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")]
    package_mounts = {f"/opt/packages/{index}": path for index, path in enumerate(package_directories)}
    mounts = {"/opt/python": sys.base_prefix, "/opt/source": ROOT, **package_mounts}
    files = {
        "bind-mounts": "".join(f"{target} {source}\n" for target, source in mounts.items()),
        "etc/passwd": "root:x:0:0::/root:/bin/sh\n",
        "etc/group": "root:x:0:\n",
        "etc/hostname": "guest\n",
        "etc/hosts": "127.0.0.1 localhost guest\n",
        "etc/machine-id": "1" * 32 + "\n",
        "etc/os-release": Path("/etc/os-release").read_text(),
        "etc/nsswitch.conf": "passwd: files systemd\ngroup: files systemd\nhosts: files\n",
        "etc/ld.so.conf": "/opt/python/lib\n",
        "etc/systemd/system/command-server.service": (GUEST_FILES / "command-server.service").read_text(),
        "opt/edgebroker/pyvenv.cfg": "home = /opt/python/bin\n",
        f"opt/edgebroker/lib/{PYTHON}/site-packages/host.pth": "\n".join(["/opt/source", *package_mounts]),
        "opt/edgebroker/bin/edgebroker": '#!/bin/sh\nexec /opt/edgebroker/bin/python -P -m edgebroker "$@"\n',
    }
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    (directory / "opt/edgebroker/bin/edgebroker").chmod(0o755)
    (directory / "opt/edgebroker/bin/python").symlink_to(f"/opt/python/bin/{PYTHON}")
    shutil.copytree("/etc/alternatives", directory / "etc/alternatives", symlinks=True)


@contextmanager
def boot_guest(directory):
    write_staging_directory(directory)
    connection, guest_socket = socket.socketpair()
    connection.settimeout(COMMAND_TIMEOUT_SECONDS)
    descriptor, console_path = guest_socket.fileno(), directory / "console.log"
    command = ["setpriv", "--pdeathsig=TERM", "linux.uml", "mem=2G", f"uml_dir={directory}", "umid=guest"]
    command += ["con=null", "con0=null,fd:1", f"con1=fd:{descriptor}"]
    command += ["rootfstype=hostfs", "ro", f"init={GUEST_FILES / 'init.sh'}", f"STAGING={directory}"]
    with console_path.open("w") as console, guest_socket:
        kernel = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=console,
            stderr=console,
            pass_fds=[descriptor],
            start_new_session=True,
        )
    try:
        with connection:
            yield Guest(connection, console_path)
    finally:
        # On SIGTERM, the kernel also ends the host process behind each guest process.
        os.killpg(kernel.pid, signal.SIGTERM)
        kernel.wait(60)
