"""The attempts that this node holds, from assignment to result."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Iterable

from edgebroker.v1.jobs_pb2 import JobSpec
from edgebroker.v1.nodes_pb2 import (
    EXITED,
    INTERRUPTED,
    NODE_FAULT,
    NOT_STARTED,
    Assignment,
    AttemptResult,
    NodeMessage,
    TaskDefinition,
)
from node_exporter.jobs.attempt import Attempt, Plan, SpooledAttempt
from node_exporter.jobs.capture import StreamCapture
from node_exporter.jobs.catalog import Catalog
from node_exporter.jobs.driver import Driver
from node_exporter.jobs.following import Followers
from node_exporter.jobs.spool import Spool
from node_exporter.jobs.start_reports import StartReporter
from node_exporter.outbox import Key, Outbox
from node_exporter.spawn.wire import NOT_FOUND

# An owner's further attempts are handed back.
MAX_OWNER_ATTEMPTS = 100_000
MAX_PLANS = 256
# A payload of at most this size is not worth a file, or the accounting.
SMALL_PAYLOAD_BYTES = 1024

# An owner's id, a host and a serialised JobSpec.
PlanKey = tuple[str, str, bytes]


class UnsupportedJobError(Exception):
    """This node cannot take the job, though another node may."""


class Holdings:
    def __init__(self, driver: Driver, catalog: Catalog, outbox: Outbox, tasks_only: bool) -> None:
        self._driver, self._catalog, self._outbox = driver, catalog, outbox
        self._tasks_only = tasks_only
        self._site = ""
        self._plans: dict[PlanKey, Plan] = {}
        # If not empty, why every attempt is handed back.
        self._closed = ""
        # Attempts that the driver does not have. Each waits for the check of the named task.
        self._withheld: dict[Attempt, str] = {}
        self.unfinished: dict[Key, Attempt] = {}
        self.spool = Spool(outbox.state_directory / "spool")
        self.followers = Followers(self.unfinished, outbox)
        self.start_reporter = StartReporter(self.unfinished, outbox)
        # Called before the result of an attempt that a fault may explain.
        self.check_health: Callable[[], None] = lambda: None

    def get_fault(self) -> str:
        return self._driver.get_fault() or self._outbox.get_fault() or self.spool.fault

    def on_welcome(self, site: str) -> None:
        self._site = site
        self._plans.clear()
        self.start_reporter.repeat_reports()

    def assign(self, assignments: Iterable[Assignment]) -> None:
        accepted = []
        unfinished, results, plans = self.unfinished, self._outbox.results, self._plans
        end, write = self._on_end, self._on_output
        clock_offset, checking = self.start_reporter.clock_offset, self._catalog.checking
        rejection_reason = self._closed or self.get_fault()
        owner_counts: Counter[str] | None = None
        for assignment in assignments:
            key = assignment.job_id, assignment.attempt
            if key in unfinished or key in results:
                continue
            plan_key = assignment.owner_id, assignment.host, assignment.spec.SerializeToString()
            try:
                if rejection_reason:
                    raise UnsupportedJobError(rejection_reason)
                if len(unfinished) >= MAX_OWNER_ATTEMPTS:
                    owner_counts = self._admit_owner(assignment.owner_id, owner_counts)
                plan = plans.get(plan_key) or self._create_plan(assignment, plan_key)
                payload = assignment.payload
                if len(payload) <= SMALL_PAYLOAD_BYTES:
                    attempt = Attempt(key, plan, payload, end, write)
                else:
                    attempt = self._store_payload(key, plan, payload)
            except UnsupportedJobError as error:
                self._reject_assignment(key, assignment.owner_id, str(error))
                continue
            unfinished[key] = attempt
            if assignment.start_deadline and clock_offset is not None:
                # 0 would mean no deadline.
                attempt.start_deadline = max(assignment.start_deadline - clock_offset, math.ulp(0))
            if checking and assignment.spec.task in checking:
                self._withheld[attempt] = assignment.spec.task
            else:
                accepted.append(attempt)
        self._driver.start(accepted)
        self.start_reporter.schedule_report()

    def on_catalog_change(self) -> None:
        self._plans.clear()
        # Deferred, because the driver may be the caller.
        asyncio.get_running_loop().call_soon(self._release_checked_attempts)

    def _release_checked_attempts(self) -> None:
        """Start or hand back the attempts that waited for a task's check, if that has ended."""
        runnable = []
        for attempt, task in [*self._withheld.items()]:
            if task in self._catalog.runnable:
                del self._withheld[attempt]
                runnable.append(attempt)
            elif task not in self._catalog.checking:
                self._hand_back_withheld(attempt, self._catalog.get_error(task))
        self._driver.start(runnable)

    def stop(self, key: Key, at_once: bool, why: str) -> None:
        if attempt := self.unfinished.get(key):
            if attempt in self._withheld:
                self._hand_back_withheld(attempt, why)
            else:
                attempt.interruption = attempt.interruption or why
                self._driver.stop(attempt, at_once)

    def reclaim_attempt(self, key: Key, reason: str) -> None:
        """Hand the attempt back as NOT_STARTED, unless its code has started."""
        if (attempt := self.unfinished.get(key)) and not attempt.started_at:
            if attempt in self._withheld:
                self._hand_back_withheld(attempt, reason)
            else:
                attempt.reclaim_reason = reason
                self._driver.reclaim(attempt)

    def reclaim_all(self, reason: str) -> None:
        for key in [*self.unfinished]:
            self.reclaim_attempt(key, reason)

    def close(self, why: str) -> None:
        """Hand back every attempt, and those that are still to arrive."""
        self._closed = why
        self.reclaim_all(why)
        for key in [*self.unfinished]:
            self.stop(key, False, why)

    def kill_and_forget(self) -> None:
        for key in [*self.unfinished]:
            self.stop(key, True, "its broker's store was replaced")
        self.unfinished.clear()

    def _admit_owner(self, owner_id: str, owner_counts: Counter[str] | None) -> Counter[str]:
        """Count one more attempt of the owner. Only a node with many attempts pays for the counting."""
        counts = owner_counts or Counter(attempt.plan.owner_id for attempt in self.unfinished.values())
        if counts[owner_id] >= MAX_OWNER_ATTEMPTS:
            raise UnsupportedJobError(f"the node already holds {MAX_OWNER_ATTEMPTS} attempts of its owner")
        counts[owner_id] += 1
        return counts

    def _create_plan(self, assignment: Assignment, plan_key: PlanKey) -> Plan:
        definition = self._resolve_task_definition(assignment.spec)
        if len(self._plans) >= MAX_PLANS:
            self._plans.clear()
        self._plans[plan_key] = plan = self._driver.plan(
            definition, assignment.spec, self._site, assignment.host, assignment.owner_id
        )
        return plan

    def _resolve_task_definition(self, spec: JobSpec) -> TaskDefinition:
        """Return the task definition for `spec`. Raise UnsupportedJobError if this node cannot run it."""
        if spec.task:
            if error := self._catalog.get_error(spec.task):
                raise UnsupportedJobError(error)
            return self._catalog.definitions[spec.task]
        if self._tasks_only:
            raise UnsupportedJobError("this node runs only registered tasks")
        if not (spec.command.args or spec.command.image):
            raise UnsupportedJobError("the job has no command that this node's release supports")
        definition = TaskDefinition(command=spec.command.args, image=spec.command.image)
        if error := self._catalog.mismatch(definition):
            raise UnsupportedJobError(error)
        return definition

    def _store_payload(self, key: Key, plan: Plan, payload: bytes) -> Attempt:
        spool = self.spool
        if not spool.fits_in_memory(plan.owner_id, len(payload)):
            file = spool.create_file()
            if spool.append_data(file, payload):
                return SpooledAttempt(key, plan, file, self._on_end, self._on_output)
            file.delete_file()
            if error := spool.fault or spool.get_overflow_error(plan.owner_id):
                raise UnsupportedJobError(error)
        spool.add_memory_bytes(plan.owner_id, len(payload))
        return Attempt(key, plan, payload, self._on_end, self._on_output)

    def _reject_assignment(self, key: Key, owner_id: str, reason: str) -> None:
        self.check_health()
        result = AttemptResult(job_id=key[0], attempt=key[1], end=NOT_STARTED, message=reason)
        self._outbox.add_result(key, NodeMessage(results=[result]).SerializeToString(), owner_id)

    def _hand_back_withheld(self, attempt: Attempt, reason: str) -> None:
        del self._withheld[attempt]
        attempt.end_kind = NOT_STARTED
        self._on_end(attempt, 0, 0.0, b"", reason)

    def _on_output(self, attempt: Attempt, stream: int, data: bytes) -> None:
        if self.unfinished.get(attempt.key) is not attempt or attempt.output_error:
            return
        spool, owner_id = self.spool, attempt.plan.owner_id
        attempt.capture = attempt.capture or (StreamCapture(spool, owner_id), StreamCapture(spool, owner_id))
        attempt.capture[stream].append_data(data)
        if error := spool.get_overflow_error(owner_id):
            # Running it again elsewhere is better than a result with a gap in its output.
            attempt.output_error = error
            self._release_output(attempt)
            asyncio.get_running_loop().call_soon(self.stop, attempt.key, True, error)
        elif data and self.followers.waiting:
            self.followers.wake(attempt.key)

    def _on_end(self, attempt: Attempt, code: int, seconds: float, value: bytes, text: str) -> None:
        key, owner_id = attempt.key, attempt.plan.owner_id
        if attempt.payload_file:
            attempt.payload_file.delete_file()
        elif len(attempt.payload) > SMALL_PAYLOAD_BYTES:
            self.spool.add_memory_bytes(owner_id, -len(attempt.payload))
        # A forgotten attempt's key may be another's by now.
        if self.unfinished.get(key) is not attempt:
            self._release_output(attempt)
            return
        del self.unfinished[key]
        if (
            code
            and _is_load_failure(attempt, code, text)
            and self._catalog.report_load_failure(attempt.plan.task_name)
        ):
            attempt.end_kind = NOT_STARTED
        message = NodeMessage()
        result = message.results.add(job_id=key[0], attempt=key[1], end=EXITED, run_seconds=seconds)
        if attempt.started_at and (clock_offset := self.start_reporter.clock_offset) is not None:
            result.started_at = attempt.started_at + clock_offset
        if code or text:
            result.exit_code, result.message = code, text
        if value:
            result.output.value = value
        if attempt.capture:
            self._move_output(attempt, result)
        if attempt.end_kind != EXITED or attempt.interruption or attempt.output_error:
            _set_abnormal_end(attempt, result)
            self.check_health()
        self._outbox.add_result(key, message.SerializeToString(), owner_id)
        if self.followers.waiting:
            self.followers.wake(key)

    def _move_output(self, attempt: Attempt, result: AttemptResult) -> None:
        stdout, stderr = attempt.capture
        output = result.output
        try:
            output.stdout, output.stderr = stdout.read_range(), stderr.read_range()
            output.stdout_truncated, output.stderr_truncated = stdout.is_truncated, stderr.is_truncated
        except OSError as error:
            attempt.output_error = f"cannot read {error.filename}: {error.strerror}"
        self._release_output(attempt)

    def _release_output(self, attempt: Attempt) -> None:
        for stream in attempt.capture:
            stream.release_storage()
        attempt.capture = ()


def _is_load_failure(attempt: Attempt, code: int, message: str) -> bool:
    """Return whether a registered task's import failed, or its program is missing, so that no code ran."""
    plan = attempt.plan
    if not plan.task_name or attempt.end_kind != EXITED or attempt.interruption:
        return False
    # A program that itself exits with this code has no message.
    return not attempt.started_at if plan.function else code == NOT_FOUND and bool(message)


def _set_abnormal_end(attempt: Attempt, result: AttemptResult) -> None:
    if attempt.output_error:
        result.end, result.message = NODE_FAULT, f"the node lost its output: {attempt.output_error}"
    elif attempt.end_kind != EXITED:
        result.end = attempt.end_kind
        result.message = result.message or attempt.reclaim_reason or attempt.interruption
    elif not attempt.timed_out:
        result.end, result.message = INTERRUPTED, attempt.interruption
