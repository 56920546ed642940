"""Stands by, leads while it holds the lease, and reloads from the store after any doubt."""

import asyncio
import contextlib
import gc
import logging
import time
from collections.abc import Callable

from google.protobuf.message import DecodeError

from broker.clock import Clock
from broker.handover import MIN_TERM_SECONDS, RejectedNodes, should_hand_over
from broker.memory import collect_garbage_on_growth
from broker.recovery import BrokerConfig, recover
from broker.store.base import Deposed, Store, StoreDamaged
from broker.term import Term
from edgebroker.errors import InvalidInput, Unavailable

log = logging.getLogger(__name__)

RENEW_SECONDS = 0.5
STANDBY_SECONDS = 0.2
CHECK_SECONDS = 1.0
STANDING_BY = "this broker is a standby; another leads"
NO_STORE = "the broker cannot use its store; its log says why"


class Leadership:
    def __init__(self, store: Store, config: BrokerConfig, on_ready: Callable[[], None]) -> None:
        self._store = store
        self._config = config
        self._on_ready: Callable[[], None] | None = on_ready
        self._clock = Clock()
        self._term: Term | None = None
        self._why_not = "the broker is starting"
        self._cause = ""
        self._has_led = False
        self._rejected_nodes = RejectedNodes()

    def current_term(self) -> Term:
        if self._term is None:
            raise Unavailable(self._why_not, "NOT_LEADER")
        return self._term

    def record_attach_call(self, token: str) -> None:
        if self._term is None:
            self._rejected_nodes.record_call(token, time.monotonic())

    async def run(self) -> None:
        try:
            while True:
                self._clock.apply_step(self._clock.detect_step())
                try:
                    if await self._store.acquire():
                        await self._lead()
                    self._announce()
                    self._step_back(STANDING_BY)
                    if report := self._rejected_nodes.build_report(time.monotonic()):
                        await self._store.offer_takeover(report)
                except* Unavailable as failures:
                    self._step_back(NO_STORE, str(failures.exceptions[0]))
                except* DecodeError:
                    problem = "is corrupt (a record cannot be parsed)"
                    raise StoreDamaged(self._store.description, problem) from None
                except* InvalidInput as failures:
                    # A store that turns unfit later, as after a restart with other settings, may be mended.
                    if not self._has_led or isinstance(failures.exceptions[0], StoreDamaged):
                        raise failures.exceptions[0] from None
                    self._step_back(NO_STORE, str(failures.exceptions[0]))
                await asyncio.sleep(STANDBY_SECONDS)
        finally:
            with contextlib.suppress(Unavailable, InvalidInput):
                await self._store.resign()

    def _announce(self) -> None:
        """Once, when it first leads or stands by."""
        if self._on_ready is not None:
            self._on_ready()
        self._on_ready = None

    def _step_back(self, why: str, cause: str = "") -> None:
        """No token can be checked now, so anyone may learn `why`. The cause is only logged."""
        if cause != self._cause or not (cause or why == self._why_not):
            log.log(logging.WARNING if cause else logging.INFO, "not leading: %s", cause or why)
        self._why_not, self._cause = why, cause

    async def _lead(self) -> None:
        self._why_not = "the broker is loading its jobs"
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._hold_lease())
                gc.collect()
                core = await recover(self._store, self._config, self._clock)
                term = Term(core, self._store, self._clock, self._config.addresses)
                await term.cycle()
                self._term, self._has_led, self._cause = term, True, ""
                log.info(
                    "leading, with %d unfinished jobs and policy %s",
                    len(core.jobs.live),
                    core.placer.policy.version,
                )
                self._announce()
                tasks.create_task(term.expire_finished_jobs())
                tasks.create_task(self._keep_watch(term))
                tasks.create_task(collect_garbage_on_growth())
                tasks.create_task(self._hand_over_if_unreachable(term))
                tasks.create_task(term.run())
        finally:
            if self._term is not None:
                for calls in (self._term.calls, self._term.liveness_calls):
                    calls.end_all(Unavailable("the broker has stopped leading; try again", "NOT_LEADER"))
            self._term = None

    async def _hold_lease(self) -> None:
        while True:
            await asyncio.sleep(RENEW_SECONDS)
            await self._store.renew()

    async def _hand_over_if_unreachable(self, term: Term) -> None:
        await asyncio.sleep(MIN_TERM_SECONDS)
        while not await self._store.accept_takeover(
            lambda report: should_hand_over(term.core, report, self._clock())
        ):
            await asyncio.sleep(CHECK_SECONDS)
        raise Deposed("handed over to a standby that more nodes can reach; check the network to this broker")

    async def _keep_watch(self, term: Term) -> None:
        while True:
            term.core.accounts.set_free_bytes(await self._store.get_free_bytes())
            if step := self._clock.detect_step():
                term.core.jobs.shift_times(step)
                await term.commit()
                raise Unavailable(f"the system clock was set by {step:+.0f} s; reloading on the new time")
            for calls in (term.calls, term.liveness_calls):
                calls.end_those_without_a_credential(self._clock())
            await asyncio.sleep(CHECK_SECONDS)
