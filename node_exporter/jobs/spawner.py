"""The node's handle on its helper process."""

import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from node_exporter.spawn import tree, wire

EXIT_SECONDS = 10.0


class Spawner:
    def __init__(self, setup: wire.Setup) -> None:
        # Should the helper die, its workers and their jobs become this process's to end.
        tree.adopt_orphans()
        self.setup = setup
        self.start()

    def start(self) -> None:
        """Start the helper, or raise OSError.

        This is safe beside gRPC's threads: without a preexec_fn, Popen runs no Python code before the exec.
        """
        # HOME marks the helper and its workers for StateDir.reap.
        env = {"HOME": self.setup.job_root, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        env |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
        with ExitStack() as on_failure, ExitStack() as always:
            requests, theirs = socket.socketpair()
            on_failure.enter_context(requests)
            always.enter_context(theirs)
            deaths, deaths_in = os.pipe()
            on_failure.callback(os.close, deaths)
            always.callback(os.close, deaths_in)
            shared = theirs.fileno(), deaths_in
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-X", "utf8", "-m", "node_exporter.spawn.helper", *map(str, shared)],
                env=env,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=shared,
                start_new_session=True,
            )
            requests.sendall(wire.frame(tuple(self.setup)))
            on_failure.pop_all()
        self._requests, self.deaths = requests, deaths

    def request(
        self, verb: int, number: int, descriptors: Sequence[int] = (), template_number: int = 0
    ) -> None:
        # The end of `deaths` is what tells the node that the helper has gone.
        if self._requests.fileno() >= 0:
            with suppress(ConnectionError):
                socket.send_fds(
                    self._requests, [wire.REQUEST.pack(verb, number, template_number)], descriptors
                )

    def kill(self) -> None:
        """Kill a helper that is stuck. The end of `deaths` then reports it."""
        self._process.kill()

    def close(self) -> None:
        """Returns once no job process is left."""
        self._requests.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        tree.end_descendants()
