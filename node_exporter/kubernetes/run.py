"""Takes one attempt through Kubernetes, from making its Job to its outcome."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from edgebroker.clock import get_uptime
from edgebroker.v1.nodes_pb2 import INTERRUPTED, NOT_STARTED, QUEUE_TIMEOUT
from node_exporter.jobs.attempt import Attempt
from node_exporter.kubernetes.api import Api, ApiError, Object
from node_exporter.kubernetes.faults import is_transient_fault
from node_exporter.kubernetes.manifests import START_SECONDS, Ticket, secret_for
from node_exporter.kubernetes.output import PodOutput
from node_exporter.kubernetes.pods import (
    Outcome,
    Pod,
    create_unstarted_outcome,
    handed_back,
    refused,
    timed_out,
)
from node_exporter.spawn.wire import GRACE_SECONDS

RECHECK_SECONDS = 1.0
# With no pod and no refusal, its Job was deleted or the Job controller is down.
NO_POD_SECONDS = 120.0
# After this, a pod that was told to stop is taken to be on a dead machine.
STOP_SECONDS = GRACE_SECONDS + 25


class Run:
    def __init__(
        self, api: Api, ticket: Ticket, attempt: Attempt, patience: float, is_blind: Callable[[], bool]
    ) -> None:
        self._api, self._patience, self._is_blind = api, patience, is_blind
        self.ticket, self.attempt = ticket, attempt
        self.path = f"{api.jobs}/{ticket.name}"
        self.is_creating = False
        self._pod: Pod | None = None
        self._pod_is_gone = False
        self._changed = asyncio.Event()
        self._at_once = False
        self._is_reclaimed = False
        # False once this process may have missed a change of the pod: it adopted it, or its watch broke.
        self._saw_every_change = False
        self._created = self._blocked_since = get_uptime()
        self._obstacle: Outcome | None = None

    @property
    def has_started(self) -> bool:
        return bool(self.attempt.started_at)

    @property
    def seconds(self) -> float:
        if self._pod and self._pod.started_at and self._pod.ended_at:
            return max(self._pod.ended_at - self._pod.started_at, 0.0)
        return get_uptime() - self.attempt.started_at if self.has_started else 0.0

    def see(self, pod: Pod, is_gone: bool = False) -> None:
        # An outcome is final, whatever then happens to the pod.
        if not (self._pod and self._pod.outcome):
            self._pod = pod
        self._pod_is_gone = is_gone
        now = get_uptime()
        if pod.started_at and not self.has_started:
            self.attempt.started_at = self._estimate_start(pod.started_at, pod.ended_at, now)
        # A failing pull is tried again and again, so an obstacle counts until one of another kind comes.
        is_new_obstacle = pod.obstacle and not (self._obstacle and self._obstacle.code == pod.obstacle.code)
        if is_new_obstacle and not (pod.is_in_pull_backoff and self._obstacle):
            self._blocked_since = now
        if not (pod.is_in_pull_backoff and self._obstacle):
            self._obstacle = pod.obstacle or self._obstacle
        self._changed.set()

    def _estimate_start(self, started_at: float, ended_at: float | None, now: float) -> float:
        """Convert a container's start, in whole seconds of the kubelet's clock, to get_uptime's clock."""
        if self._saw_every_change:
            # The first status may show it ended already. Its run time is rounded, by under a second.
            return now - max((ended_at or 0) - started_at - 1, 0)
        # The kubelet's clock is trusted only for a start that this process did not see.
        return now - max(self._api.get_cluster_time() - started_at, 0)

    def reclaim(self) -> None:
        self._is_reclaimed = True
        self._changed.set()

    def stop(self, at_once: bool) -> None:
        self._at_once |= at_once
        self._changed.set()

    def get_uncreated_outcome(self) -> Outcome | None:
        """Return the outcome of an attempt whose Job need no longer be created, or else None."""
        if self.attempt.interruption or self._is_reclaimed:
            return create_unstarted_outcome(self.attempt.interruption or self.attempt.reclaim_reason)
        return self._get_skip_outcome()

    async def wait_for_permission(self, may_start: Callable[[], bool]) -> Outcome | None:
        """Wait until the Job may be created. Return an outcome if the attempt ends first."""
        while not (outcome := self.get_uncreated_outcome()) and not may_start():
            await self._wait()
        return outcome

    async def create(self, job: Object, data: dict[str, bytes]) -> None:
        self._saw_every_change = True
        made = await self._post(self._api.jobs, job) or await self._api.insist("GET", self.path)
        if data:
            await self._post(self._api.secrets, secret_for(made, data))
            await self._api.insist("PATCH", self.path, {"spec": {"suspend": False}})
        self._created = self._blocked_since = get_uptime()

    async def _post(self, path: str, body: Object) -> Object | None:
        """None if it exists, as after a call whose answer was lost."""
        try:
            return await self._api.insist("POST", path, body)
        except ApiError as error:
            if not error.already_exists:
                raise
        return None

    async def see_through(self) -> Outcome:
        while not (outcome := await self._verdict()) and not self.has_started:
            await self._wait()
        if not (self._pod and self.has_started):
            assert outcome
            await self._halt()
            return self._confirm_not_started(outcome)
        output = PodOutput(self._api, self._pod.name, self.attempt)
        following = asyncio.create_task(output.follow())
        try:
            while not (outcome := await self._verdict()):
                await self._wait()
            if was_halted := await self._halt():
                await output.drain()
        finally:
            following.cancel()
        gap = "" if was_halted else await output.read_rest()
        return replace(self._confirm_not_started(outcome), message=outcome.message or gap)

    def _confirm_not_started(self, outcome: Outcome) -> Outcome:
        """Keep NOT_STARTED only if it is certain, since even an at-most-once job then runs again."""
        if outcome.end_kind == NOT_STARTED and (
            self.has_started or not (self._pod or self._saw_every_change)
        ):
            return replace(outcome, end_kind=INTERRUPTED)
        return outcome

    async def _wait(self) -> None:
        until_deadline = self.attempt.start_deadline - get_uptime()
        with suppress(TimeoutError):
            async with asyncio.timeout(
                until_deadline if 0 < until_deadline < RECHECK_SECONDS else RECHECK_SECONDS
            ):
                await self._changed.wait()
        self._changed.clear()

    async def _verdict(self) -> Outcome | None:
        pod, now = self._pod, get_uptime()
        if self.attempt.interruption:
            # A container may start while its pod is being deleted, unless something blocks it.
            create_outcome = create_unstarted_outcome if self._is_far_from_start() else handed_back
            return create_outcome(self.attempt.interruption)
        if pod and pod.outcome:
            return pod.outcome
        if pod and (self._pod_is_gone or pod.disruption):
            return pod.disruption or handed_back("its pod was deleted")
        if self._is_blind():
            # It may have started, or ended, unseen.
            self._created = self._blocked_since = now
            self._saw_every_change = False
            return None
        if self.has_started:
            return timed_out() if 0 < self.ticket.time_limit < self.seconds else None
        return await self._check_pending_pod(now)

    def _is_far_from_start(self) -> bool:
        return (
            not self.has_started and not self._is_blind() and (self._pod is None or bool(self._pod.obstacle))
        )

    def _get_skip_outcome(self) -> Outcome | None:
        """Return the outcome of an unstarted attempt that must no longer start, or else None."""
        if 0 < self.attempt.start_deadline < get_uptime():
            return Outcome(
                message="queue timeout: its pod did not start within its queue limit", end_kind=QUEUE_TIMEOUT
            )
        if self._is_reclaimed and self._is_far_from_start():
            return create_unstarted_outcome(self.attempt.reclaim_reason)
        return None

    async def _check_pending_pod(self, now: float) -> Outcome | None:
        if outcome := self._get_skip_outcome():
            return outcome
        is_overdue = now - self._blocked_since > self._patience
        if self._pod is None:
            return await self._why_no_pod(now) if is_overdue else None
        obstacle = self._obstacle if self._pod.obstacle else None
        if obstacle and is_overdue and not obstacle.is_transient:
            return obstacle
        if now - self._created > START_SECONDS:
            return self._obstacle or create_unstarted_outcome(
                f"its pod {self._pod.name} did not start in {START_SECONDS // 60} minutes"
            )
        return None

    async def _why_no_pod(self, now: float) -> Outcome | None:
        """The Job controller reports a rejected pod only in an event, and retries it with backoff."""
        selector = f"involvedObject.name={self.ticket.name},reason=FailedCreate"
        events = (await self._api.insist("GET", self._api.events, fieldSelector=selector))["items"]
        if self._pod:
            return None
        messages = [event.get("message", "") for event in events]
        if lasting := [message for message in messages if not is_transient_fault(message)]:
            return refused(lasting[-1])
        self._blocked_since = now
        if now - self._created < NO_POD_SECONDS:
            return None
        return refused(messages[-1]) if messages else handed_back("Kubernetes made no pod for it")

    async def _halt(self) -> bool:
        """Returns once nothing of it runs, as its cores are then given away. False if it had ended."""
        if self._pod and self._pod.outcome and not self._pod.disruption:
            return False
        await self._api.delete(self.path)
        if self._pod is None:
            # The watch may not have delivered a pod that was created just before.
            selector = f"batch.kubernetes.io/job-name={self.ticket.name}"
            for item in (await self._api.insist("GET", self._api.pods, labelSelector=selector))["items"]:
                if self._pod is None:
                    self.see(Pod.of(item))
        if self._pod:
            grace = 1 if self._at_once else round(GRACE_SECONDS)
            await self._api.delete(f"{self._api.pods}/{self._pod.name}", gracePeriodSeconds=grace)
            give_up_at = get_uptime() + STOP_SECONDS
            while not (self._pod.outcome or self._pod_is_gone) and get_uptime() < give_up_at:
                await self._wait()
        return True
