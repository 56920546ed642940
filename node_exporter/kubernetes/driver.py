"""The driver that runs jobs as Kubernetes Jobs."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import fields
from http import HTTPStatus
from typing import Any, Self

from edgebroker.v1.jobs_pb2 import JobSpec
from edgebroker.v1.nodes_pb2 import TaskDefinition
from node_exporter.jobs.attempt import TIME_LIMIT_EXIT_CODE, Attempt
from node_exporter.jobs.plans import make_plan
from node_exporter.kubernetes.api import MAX_CALLS, Api, ApiError, Object
from node_exporter.kubernetes.capacity import ClusterCapacity
from node_exporter.kubernetes.faults import is_setup_fault
from node_exporter.kubernetes.manifests import (
    MAX_SECRET_BYTES,
    OWNER_LABEL,
    ImagePlan,
    Ticket,
    job_for,
    private_data,
)
from node_exporter.kubernetes.mirror import Mirror
from node_exporter.kubernetes.pods import Outcome, Pod, create_unstarted_outcome, handed_back, refused
from node_exporter.kubernetes.run import Run
from node_exporter.kubernetes.slots import SharedSlots
from node_exporter.outbox import Outbox
from node_exporter.spawn.wire import CANNOT_START

log = logging.getLogger(__name__)

PROBE_INTERVAL_SECONDS = 5.0
INVALID_OBJECT_STATUSES = HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY
TOO_LARGE = "on Kubernetes a payload and an environment have 1 MiB together; have the job fetch its input"


class KubernetesDriver:
    runs_images = True

    def __init__(
        self,
        api: Api,
        owner: str,
        patience: float,
        capacity: ClusterCapacity,
        outbox: Outbox,
        spawn: Callable[[Coroutine[None, None, None]], object],
    ) -> None:
        self._api, self._owner, self._patience = api, owner, patience
        self._capacity, self._outbox, self._spawn = capacity, outbox, spawn
        self._own = {"labelSelector": f"{OWNER_LABEL}={owner}"}
        self.pods = Mirror(api, api.pods, self._own, Pod.of, self._on_pod)
        # Both by the name of their Job.
        self._pod_of: dict[str, Pod] = {}
        self._runs: dict[str, Run] = {}
        self._run_of: dict[Attempt, Run] = {}
        # A Job stays until the broker has its result, so that a later node process can read it again.
        self._ended: list[Ticket] = []
        self._deleting: set[Ticket] = set()
        self._creations = SharedSlots(MAX_CALLS)
        self._may_start: Callable[[str], bool] = lambda _: True
        self._fault = ""
        # The watches that the node depends on.
        self.mirrors: list[Mirror[Any]] = [self.pods]

    @property
    def is_writing(self) -> bool:
        return bool(self._deleting) or any(run.is_creating for run in self._runs.values())

    def attach_node(self, may_start: Callable[[str], bool]) -> Self:
        self._may_start = may_start
        return self

    def plan(self, work: TaskDefinition, spec: JobSpec, site: str, host: str, owner_id: str) -> ImagePlan:
        plan = make_plan(work, spec, site, host, inherited={}, owner_id=owner_id)
        shared = {field.name: getattr(plan, field.name) for field in fields(plan)}
        return ImagePlan(**shared, image=work.image, host=host.rpartition("/")[2])

    def check(self, work: TaskDefinition, answer: Callable[[str], None]) -> None:
        """Only a kubelet can tell whether an image can be pulled."""
        asyncio.get_running_loop().call_soon(answer, "")

    def start(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            plan = attempt.plan
            assert isinstance(plan, ImagePlan)
            ticket = Ticket(self._owner, self._outbox.store_id, attempt.key, plan.host, plan.time_limit)
            run = self._track(ticket, attempt)
            run.is_creating = True
            self._spawn(self._conduct(run, plan))

    async def find_earlier(self) -> list[Ticket]:
        """The attempts to adopt from an earlier process of this node. Its other Jobs are deleted."""
        jobs = [job async for page in self._api.pages(self._api.jobs, self._own) for job in page["items"]]
        jobs.sort(key=lambda job: job["metadata"]["creationTimestamp"], reverse=True)
        adoptable = []
        for job in jobs:
            if not (ticket := Ticket.of(job)):
                continue
            if not self._outbox.store_id:
                self._outbox.change_store(ticket.store_id)
            is_wanted = ticket.store_id == self._outbox.store_id and not job["spec"].get("suspend")
            if is_wanted and ticket.key not in self._outbox.results:
                adoptable.append(ticket)
            else:
                self._ended.append(ticket)
        return adoptable

    def adopt(self, ticket: Ticket, attempt: Attempt) -> None:
        run = self._track(ticket, attempt)
        if pod := self._pod_of.get(ticket.name):
            run.see(pod)
        self._spawn(self._conduct(run, None))

    def stop(self, attempt: Attempt, at_once: bool) -> None:
        self._run_of[attempt].stop(at_once)

    def reclaim(self, attempt: Attempt) -> None:
        self._run_of[attempt].reclaim()

    def get_fault(self) -> str:
        return "cannot reach Kubernetes" if any(mirror.problem for mirror in self.mirrors) else self._fault

    def tick(self) -> None:
        ended, self._ended = self._ended, []
        for ticket in ended:
            if ticket.store_id == self._outbox.store_id and ticket.key in self._outbox.results:
                self._ended.append(ticket)
            else:
                self._deleting.add(ticket)
                self._spawn(self._delete(ticket))

    def _track(self, ticket: Ticket, attempt: Attempt) -> Run:
        run = Run(self._api, ticket, attempt, self._patience, lambda: bool(self.pods.problem))
        self._runs[ticket.name] = self._run_of[attempt] = run
        self._capacity.attempts[ticket.host] += 1
        return run

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod
        if new:
            self._pod_of[pod.job_name] = new
        else:
            self._pod_of.pop(pod.job_name, None)
        if run := self._runs.get(pod.job_name):
            run.see(pod, is_gone=new is None)

    async def _conduct(self, run: Run, to_create: ImagePlan | None) -> None:
        try:
            outcome = (to_create and await self._create(run, to_create)) or await run.see_through()
        except ApiError as error:
            # The Job may exist, and run, if the failure came after its creation.
            outcome = handed_back(f"Kubernetes failed: {error}")
        attempt, ticket = run.attempt, run.ticket
        if outcome.hand_back and not (attempt.interruption or attempt.reclaim_reason):
            log.warning("handing job %d back: %s", ticket.key[0], outcome.message)
            if is_setup_fault(outcome.message):
                self._set_fault(outcome.message)
            elif not run.has_started:
                self._capacity.rest(ticket.host)
        attempt.end_kind = outcome.end_kind
        attempt.timed_out = outcome.code == TIME_LIMIT_EXIT_CODE
        del self._runs[ticket.name], self._run_of[attempt]
        self._capacity.attempts -= Counter([ticket.host])
        self._ended.append(ticket)
        attempt.end(attempt, outcome.code, run.seconds, b"", outcome.message)

    async def _create(self, run: Run, plan: ImagePlan) -> Outcome | None:
        try:
            if outcome := await run.wait_for_permission(lambda: self._may_start(plan.owner_id)):
                return outcome
            # Limited, so that a burst neither loads all of its payloads nor delays another owner's jobs.
            async with self._creations.acquire_slot(plan.owner_id):
                return run.get_uncreated_outcome() or await self._create_objects(run, plan)
        except ApiError as error:
            if error.status in INVALID_OBJECT_STATUSES:
                return Outcome(CANNOT_START, f"Kubernetes refused it: {error}")
            return refused(str(error))
        finally:
            run.is_creating = False

    async def _create_objects(self, run: Run, plan: ImagePlan) -> Outcome | None:
        try:
            data = private_data(plan, run.attempt.read_payload())
        except OSError as error:
            return create_unstarted_outcome(f"the node cannot read its payload: {error.strerror}")
        if sum(map(len, data.values())) > MAX_SECRET_BYTES:
            return Outcome(CANNOT_START, TOO_LARGE)
        if not (machine := self._capacity.machines.get(plan.host)):
            return create_unstarted_outcome(f"its host {plan.host} has left the cluster")
        await run.create(job_for(run.ticket, plan, machine.name, data), data)
        return None

    def _set_fault(self, fault: str) -> None:
        if not self._fault:
            self._spawn(self._probe_until_healthy())
        self._fault = fault

    async def _probe_until_healthy(self) -> None:
        """Clear the fault once the API server would accept a Job and a Secret. Neither is stored."""
        ticket = Ticket(self._owner, "probe", (0, 0), "probe", 0.0)
        plan = self.plan(TaskDefinition(image="probe"), JobSpec(), "", "", "")
        objects: dict[str, Object] = {
            self._api.jobs: job_for(ticket, plan, "probe", {}),
            self._api.secrets: {"metadata": {"name": ticket.name}},
        }
        while self._fault:
            await asyncio.sleep(PROBE_INTERVAL_SECONDS)
            try:
                for path, body in objects.items():
                    await self._api.insist("POST", path, body, dryRun="All")
            except ApiError as error:
                if is_setup_fault(str(error)):
                    continue
            self._fault = ""

    async def _delete(self, ticket: Ticket) -> None:
        try:
            await self._api.delete(f"{self._api.jobs}/{ticket.name}")
        except ApiError as error:
            log.warning("cannot delete the Job %s: %s", ticket.name, error)
        self._deleting.discard(ticket)
