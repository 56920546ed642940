"""Ties the link, the capacity and the jobs together, and shuts them down in order."""

import asyncio
import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from edgebroker.clock import ClockOffset, get_uptime
from edgebroker.credential import Credential
from edgebroker.v1.nodes_pb2 import (
    AttemptId,
    BrokerMessage,
    Hello,
    HostStatus,
    NodeMessage,
    NodeStatus,
    Welcome,
)
from node_exporter.jobs.catalog import Catalog
from node_exporter.jobs.driver import Driver
from node_exporter.jobs.holdings import Holdings
from node_exporter.link import Link
from node_exporter.outbox import Outbox
from node_exporter.settings import Settings
from node_exporter.spawn.wire import GRACE_SECONDS

log = logging.getLogger(__name__)

TICK_SECONDS = 1.0
# A gap this long between ticks means that the machine slept, and the broker may have moved on.
SLEEP_SECONDS = 4.0
# How long the first status waits for the checks of tasks, so that it is usually complete.
CHECKS_SECONDS = 2.0
LAST_ACKNOWLEDGEMENT_SECONDS = 2.0
MAX_FAULT_CHARS = 500

# Given whether an owner's attempts may start now.
MakeDriver = Callable[[Callable[[str], bool]], Driver]


class Capacity(Protocol):
    def sample(self) -> None: ...
    def hosts(self) -> list[HostStatus]: ...


@dataclass(frozen=True)
class Backend:
    """Where a node's jobs run: on this machine, or in a Kubernetes cluster."""

    capacity: Capacity
    # Why it can take no new work, or an empty string.
    why_paused: Callable[[], str]
    make_driver: MakeDriver
    make_holdings: Callable[[Driver, Catalog, Outbox, bool], Holdings] = Holdings
    jobs_outlive_node: bool = False
    # For command tasks that name no image.
    task_image: str = ""


class Node:
    def __init__(self, settings: Settings, credential: Credential, outbox: Outbox, backend: Backend) -> None:
        self._settings = settings
        self._outbox = outbox
        self._process_id = os.urandom(16).hex()
        self._backend = backend
        self._driver = backend.make_driver(self._may_start)
        self._catalog = Catalog(self._driver, self._on_task_checked)
        self._holdings = backend.make_holdings(self._driver, self._catalog, outbox, settings.tasks_only)
        self._holdings.check_health = self._check_health
        outbox.backlog = self._backlog
        self._link = Link(credential, outbox, self)
        self._status: NodeStatus | None = None
        self._first_status_due = 0.0
        self._fault = ""
        self._clock_offset = ClockOffset()
        self._last_tick = get_uptime()
        self._must_reconcile = False
        self._stopping = asyncio.Event()

    async def run(self) -> None:
        if self._settings.metrics_address:
            from node_exporter import metrics

            metrics.start(*self._settings.metrics_address, self._reading)
        loop = asyncio.get_running_loop()
        for number in signal.SIGTERM, signal.SIGINT:
            loop.add_signal_handler(number, self._shut_down)
        if self._settings.exit_with_stdin:
            threading.Thread(target=self._wait_for_stdin, args=(loop,), daemon=True).start()
        self._check_health()
        tasks = asyncio.create_task(self._link.run()), asyncio.create_task(self._tick_for_ever())
        for task in tasks:
            task.add_done_callback(lambda _: self._shut_down())
        await self._stopping.wait()
        if not self._backend.jobs_outlive_node:
            await until(lambda: not self._holdings.unfinished, GRACE_SECONDS + 2)
        await until(self._has_nothing_to_send, LAST_ACKNOWLEDGEMENT_SECONDS)
        self._outbox.tidy()
        self._holdings.spool.delete_files()
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

    def hello(self) -> Hello:
        keys = (*self._holdings.unfinished, *self._outbox.results)
        held = [AttemptId(job_id=job_id, attempt=attempt) for job_id, attempt in keys]
        return Hello(process_id=self._process_id, store_id=self._outbox.store_id, held=held)

    def on_attached(self) -> None:
        self._holdings.followers.forget_all()
        self._clock_offset = ClockOffset()
        self._must_reconcile = False
        self._last_tick = get_uptime()

    def _backlog(self) -> int:
        """Jobs beyond one for each core."""
        cores = sum(host.millicores for host in self._status.hosts) // 1000 if self._status else 0
        return len(self._holdings.unfinished) - cores

    def on_message(self, message: BrokerMessage) -> None:
        if self._has_slept():
            return
        holdings = self._holdings
        if message.broker_time:
            self._clock_offset.observe(message.broker_time, get_uptime())
            holdings.start_reporter.clock_offset = self._clock_offset.seconds
        if message.HasField("welcome"):
            self._on_welcome(message.welcome)
        if message.assignments:
            holdings.assign(message.assignments)
        for stop in message.stops:
            if stop.only_if_not_started:
                holdings.reclaim_attempt((stop.job_id, stop.attempt), "the broker reclaimed it")
            else:
                holdings.stop((stop.job_id, stop.attempt), stop.superseded, "the broker stopped it")
        if message.acknowledged_job_ids and self._outbox.acknowledge(
            zip(message.acknowledged_job_ids, message.acknowledged_attempts, strict=False)
        ):
            self._driver.tick()
        for request in message.output_requests:
            holdings.followers.ask(request)

    def _on_welcome(self, welcome: Welcome) -> None:
        if welcome.store_id != self._outbox.store_id:
            if self._holdings.unfinished or self._outbox.results:
                log.warning("the broker has a new store; dropping the jobs and results of the old one")
            self._holdings.kill_and_forget()
            self._outbox.change_store(welcome.store_id)
        self._holdings.on_welcome(welcome.site)
        self._status = None
        self._first_status_due = self._first_status_due or time.monotonic() + CHECKS_SECONDS
        for task in *welcome.tasks.values(), *welcome.candidate_tasks.values():
            if task.command and not task.image:
                task.image = self._backend.task_image
        self._catalog.check_candidates(welcome.check_id, welcome.candidate_tasks)
        self._catalog.update(welcome.tasks)
        self._on_task_checked()

    def _on_task_checked(self) -> None:
        self._publish_status()
        self._holdings.on_catalog_change()

    def _check_health(self) -> None:
        """Publish a change of health. A fault returns the unstarted attempts to the broker."""
        if (fault := self._holdings.get_fault()[:MAX_FAULT_CHARS]) == self._fault:
            return
        self._fault = fault
        self._publish_status()
        # Deferred, because the driver may be the caller.
        call_soon = asyncio.get_running_loop().call_soon
        if fault:
            log.warning("unhealthy, and taking no jobs until a probe succeeds: %s", fault)
            call_soon(self._holdings.reclaim_all, fault)
        else:
            log.info("healthy again")
            # The fault may have failed some tasks' checks.
            call_soon(lambda: self._catalog.update(self._catalog.definitions))

    def _publish_status(self) -> None:
        if not self._link.is_attached:
            return
        if (
            self._catalog.checking
            and time.monotonic() < self._first_status_due
            and not self._stopping.is_set()
        ):
            return
        if (status := self._current_status()) != self._status:
            self._status = status
            self._outbox.set_status(NodeMessage(status=status))

    def _current_status(self) -> NodeStatus:
        return NodeStatus(
            hosts=self._backend.capacity.hosts(),
            labels=self._settings.labels,
            tasks=sorted(self._catalog.runnable),
            loading_tasks=sorted(self._catalog.get_undecided_tasks(bool(self._fault))),
            tasks_only=self._settings.tasks_only,
            runs_images=self._driver.runs_images,
            paused=self._why_paused(),
            unhealthy=self._fault,
            candidate_results=self._catalog.candidate_results,
        )

    async def _reading(self) -> tuple[bool, NodeStatus, int, int]:
        held = len(self._holdings.unfinished), len(self._outbox.results)
        return self._link.is_attached, self._current_status(), *held

    def _why_paused(self) -> str:
        return "shutting down" if self._stopping.is_set() else self._backend.why_paused()

    def _may_start(self, owner_id: str) -> bool:
        return not self._has_slept() and not self._outbox.is_over_limit(owner_id)

    def _has_slept(self) -> bool:
        """True from waking until a broker has heard what the node holds."""
        if get_uptime() - self._last_tick > SLEEP_SECONDS:
            self._last_tick = get_uptime()
            self._must_reconcile = True
            self._link.drop()
        return self._must_reconcile

    async def _tick_for_ever(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._has_slept()
            self._last_tick = get_uptime()
            self._backend.capacity.sample()
            self._driver.tick()
            self._outbox.tidy()
            self._outbox.sync_results()
            self._catalog.recheck_tasks()
            self._holdings.spool.probe_disk()
            self._check_health()
            self._publish_status()

    def _shut_down(self) -> None:
        if not self._stopping.is_set():
            self._stopping.set()
            self._publish_status()
            if not self._backend.jobs_outlive_node:
                self._holdings.close("its node shut down")

    def _has_nothing_to_send(self) -> bool:
        return not self._link.is_attached or not (self._outbox.results or self._outbox.has_news.is_set())

    def _wait_for_stdin(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(OSError):
            while os.read(0, 4096):
                pass
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(self._shut_down)


async def until(condition: Callable[[], bool], seconds: float) -> None:
    give_up_at = time.monotonic() + seconds
    while True:
        await asyncio.sleep(0.02)
        if condition() or time.monotonic() > give_up_at:
            return
