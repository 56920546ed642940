"""Starts worker processes through the helper, reports their deaths, and restarts a helper that dies."""

import asyncio
import itertools
import logging
import os
import signal
import time
from collections.abc import Callable
from functools import partial

from node_exporter.jobs.cgroups import Cgroups
from node_exporter.jobs.pipes import Pipes
from node_exporter.jobs.spawner import Spawner
from node_exporter.spawn import wire
from node_exporter.spawn.directories import remove_tree

log = logging.getLogger(__name__)

KILLED = 128 + signal.SIGKILL
HELPER_DIED = "the node's helper process died"
MIN_RESTART_INTERVAL_SECONDS = 1.0

# A worker's exit code, and the node's fault if that caused the death.
OnDeath = Callable[[int, str], None]


class Launcher:
    def __init__(self, spawner: Spawner, cgroups: Cgroups) -> None:
        self.spawner, self.cgroups = spawner, cgroups
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count(1)
        self._death_handlers: dict[int, OnDeath] = {}
        self._helper_fault = ""
        self._restart_after = 0.0
        self._loop.add_reader(spawner.deaths, self._read_deaths)

    def start_process(self, verb: int, template_number: int, on_death: OnDeath) -> tuple[int, Pipes]:
        """Return the new process's number and pipes, or raise OSError."""
        if self._helper_fault:
            raise OSError(self._helper_fault)
        number = next(self._numbers)
        try:
            self.cgroups.add_worker(number)
            pipes = Pipes(partial(self.spawner.request, verb, number, template_number=template_number))
        except OSError:
            self.cgroups.remove_worker(number)
            raise
        self._death_handlers[number] = on_death
        return number, pipes

    def get_directory(self, number: int) -> str:
        return f"{self.spawner.setup.job_root}/{number}"

    def repair(self) -> str:
        """Restore the cgroups and the helper. Return why workers cannot start, or an empty string."""
        try:
            self.cgroups.repair()
        except OSError as error:
            return f"cannot create the cgroup {error.filename}: {error.strerror}"
        if self._helper_fault and time.monotonic() >= self._restart_after:
            self._restart_after = time.monotonic() + MIN_RESTART_INTERVAL_SECONDS
            try:
                self.spawner.start()
            except OSError as error:
                self._helper_fault = f"cannot restart the node's helper process: {error}"
            else:
                self._helper_fault = ""
                self._loop.add_reader(self.spawner.deaths, self._read_deaths)
        return self._helper_fault

    def _read_deaths(self) -> None:
        if data := os.read(self.spawner.deaths, 256 * wire.DEATH.size):
            for number, code in wire.DEATH.iter_unpack(data):
                self._death_handlers.pop(number)(code, "")
                self.cgroups.remove_worker(number)
        else:
            self._on_helper_death()

    def _on_helper_death(self) -> None:
        log.warning("%s; killing its jobs and restarting it", HELPER_DIED)
        self._loop.remove_reader(self.spawner.deaths)
        os.close(self.spawner.deaths)
        self._helper_fault = HELPER_DIED
        self.spawner.close()
        handlers, self._death_handlers = self._death_handlers, {}
        for number, on_death in handlers.items():
            on_death(KILLED, HELPER_DIED)
            self.cgroups.remove_worker(number)
            remove_tree(self.get_directory(number))
        self.repair()
