"""Takes each unfinished job through its lifecycle.

Jobs move in groups, each named `alike`: they share a plan, and the same thing happens to them at the same
time. What is the same for all of a group is worked out once.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from agent_runtime.types import Demand, Placement
from broker.core import history
from broker.core.accounts import Accounts
from broker.core.attempts import AttemptLog, count_trailing_hand_backs, has_started_before
from broker.core.changes import Pending
from broker.core.dispatch_gate import DispatchGate
from broker.core.estimates import Estimates
from broker.core.job_records import count_result_bytes, count_stored_bytes, make_index_keys
from broker.core.lifecycle import (
    TRANSITIONS,
    Event,
    after_exit,
    after_interruption,
    compute_hand_back_delay,
    retry_delay,
)
from broker.core.plan import LiveJob, Plan
from broker.core.roster import Roster
from broker.core.settings import LATENESS_GRACE_SECONDS
from broker.core.tally import Tally
from broker.store.base import Table
from broker.store.records_pb2 import Ledger
from edgebroker import limits
from edgebroker.errors import WrongState
from edgebroker.v1.jobs_pb2 import QUEUED, RUNNING, Job
from edgebroker.v1.nodes_pb2 import EXITED, NODE_FAULT, NOT_STARTED, QUEUE_TIMEOUT, AttemptResult, Stop

MAX_MESSAGE_CHARS = 500
MAX_TIMERS_AT_ONCE = 2000
# A blocked owner resumes below this fraction of its storage limit, so that it does not flap.
RESUME_LIMIT_FRACTION = 0.9


class Jobs:
    def __init__(
        self, roster: Roster, accounts: Accounts, estimates: Estimates, ledger: Ledger, pending: Pending
    ) -> None:
        self.live: dict[int, LiveJob] = {}
        self.live_by_owner: dict[str, dict[int, LiveJob]] = {}
        self.running_count = 0
        self.gate = DispatchGate(roster)
        self._attempt_log = AttemptLog(accounts, pending)
        self._ledger = ledger
        self.tally = Tally()
        self._roster = roster
        self._accounts = accounts
        self._estimates = estimates
        self._pending = pending
        # An entry counts only while it matches its job's `timer`.
        self._timers: list[tuple[float, int]] = []

    def demand(self, plan: Plan, job_id: int, arrival: float) -> Demand:
        return plan.demand(job_id, arrival, plan.estimate or self._estimates.estimate(plan.programs))

    def create(
        self, plan: Plan, first: Demand, request_ids: Sequence[str], payloads: Sequence[bytes], now: float
    ) -> None:
        """The jobs are numbered on from the first's id."""
        changes, count = self._pending.changes, len(request_ids)
        new_record = plan.new_record + Job(submitted_at=now, queued_at=first.arrival).SerializeToString()
        created = {}
        for job_id, request_id, payload in zip(
            range(first.id, first.id + count), request_ids, payloads, strict=True
        ):
            record = Job.FromString(new_record)
            record.id = job_id
            record.request_id = request_id
            if payload:
                record.payload_bytes = len(payload)
                changes.batch.writes[Table.PAYLOADS][job_id] = payload
            created[job_id] = LiveJob(job_id, record, plan)
        self.live |= created
        self.live_by_owner.setdefault(plan.owner_id, {}).update(created)
        changes.jobs |= created
        changes.batch.owner_index_additions += make_index_keys(plan.owner_id, created)
        changes.batch.new_job_ids += created
        changes.batch.writes[Table.UNFINISHED] |= dict.fromkeys(created, b"")
        self.tally.submitted += count
        size = count * plan.stored_bytes + sum(map(len, payloads))
        self._accounts.count(plan, count, size)
        self._accounts.charge(plan.owner_id, size)
        self._enqueue(alike := [*created.values()], first)
        history.log_arrivals(alike, changes.history)

    def restore(self, record: Job, plan: Plan, now: float) -> None:
        job = self.live[record.id] = LiveJob(record.id, record, plan)
        self.live_by_owner.setdefault(plan.owner_id, {})[job.id] = job
        self._accounts.count(plan, 1, count_stored_bytes(record) + record.payload_bytes)
        # An earlier leader's clock may have been ahead.
        is_backing_off = record.failures and record.state == QUEUED
        record.queued_at = min(
            record.queued_at, now + (retry_delay(record.failures) if is_backing_off else 0)
        )
        record.started_at = min(record.started_at, now)
        if record.queued_at > now:
            self._set_timer(job, record.queued_at)
            return
        demand = self.demand(plan, job.id, record.queued_at)
        if record.state == QUEUED:
            self._enqueue([job], demand)
            return
        job.demand = demand
        self._roster.placer.occupy(demand, record.host, record.started_at)
        self.gate.reserve_payload(job)
        self.running_count += 1
        self._roster.node_of_host[record.host].jobs[job.id] = job
        if plan.reservation_ttl:
            self.renew(job, now)

    def tell_new_placer(self) -> None:
        placer = self._roster.placer
        for job in self.live.values():
            if job.demand is None or self.gate.is_holding(job):
                continue
            if job.record.state == QUEUED:
                placer.enqueue(job.demand)
            else:
                placer.occupy(job.demand, job.record.host, job.record.started_at)

    def shift_times(self, seconds: float) -> None:
        """Store every unfinished job with its times moved by `seconds`, for a term on a stepped clock."""
        for job in self.live.values():
            record = job.record
            record.submitted_at += seconds
            record.queued_at += seconds
            record.started_at += seconds if record.started_at else 0
        self._pending.changes.jobs |= self.live

    def apply_owner_bounds(self, owner_ids: Iterable[str]) -> None:
        """Block those of `owner_ids` whose storage is full, and unblock the owners whose storage is not."""
        gate, is_storage_full = self.gate, self._accounts.is_storage_full
        for owner_id in [*gate.blocked]:
            if owner_id not in self.live_by_owner or not is_storage_full(owner_id, RESUME_LIMIT_FRACTION):
                gate.unblock_owner(owner_id)
        for owner_id in owner_ids:
            if owner_id in self.live_by_owner and owner_id not in gate.blocked and is_storage_full(owner_id):
                jobs = [job for job in self.live_by_owner[owner_id].values() if job.demand is not None]
                gate.block_owner(owner_id, [job for job in jobs if job.record.state == QUEUED])
                # A node may hold thousands of attempts that it has not started.
                for job in jobs:
                    if job.record.start_pending:
                        self.ask_to_stop(job, only_if_not_started=True)
        gate.release_dense_jobs()

    def _enqueue(self, alike: Sequence[LiveJob], first: Demand) -> None:
        plan, enqueue, is_new = alike[0].plan, self.gate.enqueue, not alike[0].record.attempts
        for job in alike:
            job.demand = plan.demand(job.id, first.arrival, first.estimate)
            job.is_scored &= not is_new
            enqueue(job)
            if plan.queue_limit:
                self._set_timer(job, first.arrival + plan.queue_limit)
        if is_new:
            self.tally.arrive(first, len(alike))

    def start(self, placements: Iterable[Placement], policy: str, seen: bytes, now: float) -> None:
        """`seen` is what placement saw as it made them."""
        groups: dict[object, tuple[Placement, list[LiveJob]]] = {}
        for placement in placements:
            demand = placement.demand
            job = self.live[demand.id]
            likeness = (job.plan, demand.arrival, job.record.attempts, placement.host, placement.reason)
            if group := groups.get(likeness):
                group[1].append(job)
            else:
                groups[likeness] = (placement, [job])
        for placement, alike in groups.values():
            self._start(alike, placement, policy, seen, now)

    def _start(self, alike: list[LiveJob], first: Placement, policy: str, seen: bytes, now: float) -> None:
        plan, record, host, changes = alike[0].plan, alike[0].record, first.host, self._pending.changes
        attempt = record.attempts + 1
        wait = now - first.demand.arrival
        late = wait > first.demand.deadline + LATENESS_GRACE_SECONDS
        started = Job(
            state=TRANSITIONS[record.state][Event.PLACE],
            attempts=attempt,
            site=first.site,
            host=host,
            started_at=now,
            start_pending=True,
            placement_record=seen,
        )
        if attempt == 1:
            self.tally.record_placement(first, len(alike))
            score = started.first_start
            score.site, score.wait_seconds, score.qos, score.late = first.site, wait, first.qos, late
            score.reason, score.policy = first.reason, policy
        node, change = self._roster.node_of_host[host], started.SerializeToString()
        for job in alike:
            job.record.MergeFromString(change)
            job.timer = 0.0
            changes.jobs[job.id] = node.jobs[job.id] = job
            if attempt > 1:
                self._attempt_log.clear_latest_attempt(job)
            if plan.reservation_ttl:
                self.record_start(job, now, now)
                self.renew(job, now)
        self.running_count += len(alike)
        history.log_starts(alike, first, attempt, late, changes.history)
        self._roster.changed_hosts.add(host)
        if not plan.reservation_ttl:
            changes.orders[node.record.name].attempts += [(job, attempt, host) for job in alike]

    def record_start(self, job: LiveJob, started_at: float, now: float) -> None:
        """Record when the code of a running job started. With a `started_at` of 0, its placement counts."""
        record = job.record
        if not record.start_pending:
            return
        record.start_pending = False
        self._pending.changes.jobs[job.id] = job
        # Written so that NaN is ignored.
        if started_at > record.started_at:
            record.started_at = min(started_at, now)
        if record.attempts == 1 or not has_started_before(record):
            score, demand = record.first_start, job.demand
            assert demand is not None
            score.wait_seconds = wait = record.started_at - demand.arrival
            score.late = late = wait > demand.deadline + LATENESS_GRACE_SECONDS
            if not job.is_scored:
                job.is_scored = True
                self.tally.record_start(demand, wait, late)

    def finish(self, results: Iterable[tuple[LiveJob, AttemptResult]], now: float) -> None:
        """For running jobs, each once."""
        groups: defaultdict[tuple[Plan, str, Event, str, float], list[LiveJob]] = defaultdict(list)
        for job, result in results:
            record, seconds, message = job.record, result.run_seconds, result.message[:MAX_MESSAGE_CHARS]
            if result.HasField("output"):
                self._attempt_log.store_output(job, result.output)
            # Written so that NaN becomes 0.
            record.run_seconds = seconds if 0 < seconds < limits.MAX_SECONDS else 0.0
            if result.end != EXITED:
                self._end_abnormally(job, result, message or "its node stopped it", now)
                continue
            self.record_start(job, result.started_at, now)
            exit_code = record.exit_code = result.exit_code
            if exit_code:
                record.failures += 1
            event = after_exit(record, exit_code)
            delay = retry_delay(record.failures) if exit_code and event is Event.REQUEUE else 0.0
            groups[job.plan, record.host, event, message, delay].append(job)
        for (plan, _, event, message, delay), alike in groups.items():
            run_seconds = [job.record.run_seconds for job in alike]
            if event is Event.SUCCEED:
                self._estimates.observe(plan.programs, run_seconds)
            self._advance(alike, event, now, message, run_seconds, delay)

    def _end_abnormally(self, job: LiveJob, result: AttemptResult, message: str, now: float) -> None:
        record = job.record
        if result.end in (NOT_STARTED, QUEUE_TIMEOUT):
            record.started_at = 0
            if record.cancel_requested:
                _clear_unused_first_start(record)
                self._advance([job], Event.CANCEL, now)
            elif result.end == QUEUE_TIMEOUT:
                self._fail_queue_limit(job, now)
            else:
                delay = compute_hand_back_delay(count_trailing_hand_backs(record))
                self._advance([job], Event.REQUEUE, now, message, delay=delay)
            return
        if result.started_at:
            self.record_start(job, result.started_at, now)
        record.losses += result.end == NODE_FAULT
        self.interrupt(job, message, now)

    def _fail_queue_limit(self, job: LiveJob, now: float) -> None:
        _clear_unused_first_start(job.record)
        self._advance(
            [job], Event.FAIL, now, f"it did not start within its queue limit, {job.plan.queue_limit:g} s"
        )

    def interrupt(self, job: LiveJob, why: str, now: float) -> None:
        event = after_interruption(job.record)
        self._advance([job], event, now, "" if event is Event.CANCEL else why)

    def lose(self, job: LiveJob, why: str, now: float) -> None:
        job.record.losses += 1
        self.interrupt(job, why, now)

    def abandon_attempts(self, reason: str, now: float) -> None:
        """Interrupt every running job, and end every at-most-once job, which may have run unrecorded."""
        for job in list(self.live.values()):
            if job.record.state == RUNNING or job.record.spec.at_most_once:
                self.interrupt(job, reason, now)

    def cancel(self, job: LiveJob, now: float) -> None:
        job.record.cancel_requested = True
        if job.record.state == QUEUED or job.plan.reservation_ttl:
            self._advance([job], Event.CANCEL, now)
        else:
            self._pending.changes.jobs[job.id] = job
            self.ask_to_stop(job)

    def ask_to_stop(self, job: LiveJob, only_if_not_started: bool = False) -> None:
        node = self._roster.node_of_host[job.record.host]
        self._pending.changes.orders[node.record.name].stops.append(
            Stop(job_id=job.id, attempt=job.record.attempts, only_if_not_started=only_if_not_started)
        )

    def renew(self, job: LiveJob, now: float) -> None:
        _require_held_reservation(job)
        job.record.expires_at = now + job.plan.reservation_ttl
        self._set_timer(job, job.record.expires_at)
        self._pending.changes.jobs[job.id] = job

    def release(self, job: LiveJob, now: float) -> None:
        _require_held_reservation(job)
        seconds = job.record.run_seconds = now - job.record.started_at
        self._advance([job], Event.SUCCEED, now, run_seconds=[seconds])

    def _advance(
        self,
        alike: list[LiveJob],
        event: Event,
        now: float,
        message: str = "",
        run_seconds: Sequence[float] = (),
        delay: float = 0.0,
    ) -> None:
        """Every change of state but a start."""
        changes, before = self._pending.changes, alike[0].record.state
        state = TRANSITIONS[before][event]
        if before == RUNNING:
            self._vacate(alike, now)
        log_outcome = changes.history.outcomes.add
        for job, seconds in zip_longest(alike, run_seconds):
            record = job.record
            if before == QUEUED and job.demand is not None:
                self.gate.withdraw(job)
            record.state, record.message = state, message
            job.demand, job.timer = None, 0.0
            changes.jobs[job.id] = job
            log_outcome(job_id=job.id, time=now, state=state, run_seconds=seconds)
            if state == QUEUED:
                self._requeue(job, message, delay, now)
        if state != QUEUED:
            self._retire(alike, now)

    def _requeue(self, job: LiveJob, message: str, delay: float, now: float) -> None:
        record = job.record
        self._attempt_log.archive_attempt(job, message, now)
        # A job that is not known to have started goes on waiting: its deadline and queue limit stand.
        if not record.start_pending:
            record.queued_at = now + delay
        record.site = record.host = ""
        record.start_pending = False
        self._set_timer(job, now + delay)

    def _vacate(self, alike: list[LiveJob], now: float) -> None:
        host, release = alike[0].record.host, self._roster.placer.release
        on_node = self._roster.node_of_host[host].jobs
        for job in alike:
            release(job.id, now)
            del on_node[job.id]
        self.running_count -= len(alike)
        if self.gate.dense:
            for job in alike:
                self.gate.release_payload(job)
        self._roster.changed_hosts.add(host)

    def _retire(self, alike: list[LiveJob], now: float) -> None:
        plan, changes, count = alike[0].plan, self._pending.changes, len(alike)
        of_owner, store_time = self.live_by_owner[plan.owner_id], now - self._ledger.store_time_offset
        result_bytes = payload_bytes = 0
        for job in alike:
            record = job.record
            record.ended_at, record.ended_at_store_time, record.start_pending = now, store_time, False
            del self.live[job.id], of_owner[job.id]
            result_bytes += count_result_bytes(record)
            if record.payload_bytes:
                changes.batch.writes[Table.PAYLOADS][job.id] = None
                payload_bytes += record.payload_bytes
            if not job.is_scored:
                self.tally.withdraw(plan.demand(job.id, record.queued_at, 0))
        if not of_owner:
            del self.live_by_owner[plan.owner_id]
        self.tally.ended[alike[0].record.state] += count
        self._accounts.count(plan, -count, -(count * plan.stored_bytes + result_bytes + payload_bytes))
        self._accounts.charge(plan.owner_id, -payload_bytes)
        ids = [job.id for job in alike]
        changes.ended.update(ids)
        changes.batch.writes[Table.UNFINISHED] |= dict.fromkeys(ids)

    def _set_timer(self, job: LiveJob, time: float) -> None:
        job.timer = time
        heapq.heappush(self._timers, (time, job.id))
        if len(self._timers) > 2 * len(self.live) + 1000:
            self._timers = sorted((live.timer, live.id) for live in self.live.values() if live.timer)

    def next_timer(self) -> float | None:
        return self._timers[0][0] if self._timers else None

    def fire_timers(self, now: float) -> None:
        for _ in range(MAX_TIMERS_AT_ONCE):
            if not self._timers or self._timers[0][0] > now:
                return
            time, job_id = heapq.heappop(self._timers)
            job = self.live.get(job_id)
            if job is None or job.timer != time:
                continue
            job.timer = 0.0
            if job.record.state == RUNNING:
                self.interrupt(
                    job, f"the reservation was not renewed within {job.plan.reservation_ttl:g} s", now
                )
            elif job.demand is None:
                self._enqueue([job], self.demand(job.plan, job_id, job.record.queued_at))
                history.log_arrivals([job], self._pending.changes.history)
            else:
                self._fail_queue_limit(job, now)


def _clear_unused_first_start(record: Job) -> None:
    """Clear `first_start` if no earlier attempt started. The job must end without another start."""
    if not any(attempt.started_at for attempt in record.earlier_attempts):
        record.ClearField("first_start")


def _require_held_reservation(job: LiveJob) -> None:
    if not job.plan.reservation_ttl:
        raise WrongState(f"job {job.id} is not a reservation; to stop it, cancel it", "NOT_A_RESERVATION")
    if job.record.state != RUNNING:
        raise WrongState(f"reservation {job.id} has no host yet; wait for it, or cancel it", "NOT_PLACED")
