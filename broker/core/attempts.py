"""Stores the outputs of a job's attempts, and a bounded list of the attempts that did not end it."""

from itertools import takewhile

from broker.core.accounts import Accounts
from broker.core.changes import Pending
from broker.core.job_records import count_attempt_bytes, make_attempt_key
from broker.core.plan import LiveJob
from broker.store.base import Table
from edgebroker.v1.jobs_pb2 import Job, Output

MAX_EARLIER_ATTEMPTS = 20
# Retries must not fill an owner's storage, because nothing can free it while their jobs are unfinished.
# Past this fraction of its limit, only the start of an earlier attempt's output is stored.
FULL_OUTPUT_LIMIT_FRACTION = 0.5
TRUNCATED_STREAM_BYTES = 2048


def count_trailing_hand_backs(job: Job) -> int:
    """Return how many of the job's latest attempts in a row ended with no report that their code started."""
    return sum(1 for _ in takewhile(lambda attempt: not attempt.started_at, reversed(job.earlier_attempts)))


def has_started_before(job: Job) -> bool:
    """Return whether the code of an attempt before the latest is known to have started."""
    return count_trailing_hand_backs(job) < min(job.attempts - 1, MAX_EARLIER_ATTEMPTS)


def truncate_output(output: Output) -> Output:
    return Output(
        stdout=output.stdout[:TRUNCATED_STREAM_BYTES],
        stderr=output.stderr[:TRUNCATED_STREAM_BYTES],
        stdout_truncated=output.stdout_truncated or len(output.stdout) > TRUNCATED_STREAM_BYTES,
        stderr_truncated=output.stderr_truncated or len(output.stderr) > TRUNCATED_STREAM_BYTES,
    )


class AttemptLog:
    def __init__(self, accounts: Accounts, pending: Pending) -> None:
        self._accounts = accounts
        self._pending = pending

    def store_output(self, job: LiveJob, output: Output) -> None:
        """Store `output` as that of the job's latest attempt."""
        if data := output.SerializeToString():
            self._pending.changes.batch.writes[Table.OUTPUTS][job.id] = data
            self._accounts.charge(job.plan.owner_id, len(data) - job.record.output_bytes, is_unfinished=True)
            job.record.output_bytes = len(data)

    def archive_attempt(self, job: LiveJob, message: str, now: float) -> None:
        """Add the latest attempt to `earlier_attempts`. Call this in the commit that stores its output."""
        record, owner_id, writes = job.record, job.plan.owner_id, self._pending.changes.batch.writes
        attempt = record.earlier_attempts.add(
            number=record.attempts,
            site=record.site,
            host=record.host,
            started_at=0 if record.start_pending else record.started_at,
            ended_at=now,
            exit_code=record.exit_code if record.HasField("exit_code") else None,
            message=message,
            run_seconds=record.run_seconds,
        )
        if record.output_bytes:
            size = self._accounts.get_usage(owner_id).stored_bytes + record.output_bytes
            if size > FULL_OUTPUT_LIMIT_FRACTION * self._accounts.get_storage_limit(owner_id):
                self.store_output(
                    job, truncate_output(Output.FromString(writes[Table.OUTPUTS][job.id] or b""))
                )
            # Table.OUTPUTS keeps a copy until the next start, as the result if the job ends while queued.
            key = make_attempt_key(job.id, attempt.number)
            writes[Table.ATTEMPT_OUTPUTS][key] = writes[Table.OUTPUTS][job.id]
            attempt.output_bytes = record.output_bytes
        size = count_attempt_bytes(attempt)
        if len(record.earlier_attempts) > MAX_EARLIER_ATTEMPTS:
            dropped = record.earlier_attempts[1]
            writes[Table.ATTEMPT_OUTPUTS][make_attempt_key(job.id, dropped.number)] = None
            size -= count_attempt_bytes(dropped)
            del record.earlier_attempts[1]
        self._accounts.charge(owner_id, size, is_unfinished=True)

    def clear_latest_attempt(self, job: LiveJob) -> None:
        record = job.record
        if record.output_bytes:
            self._pending.changes.batch.writes[Table.OUTPUTS][job.id] = None
            self._accounts.charge(job.plan.owner_id, -record.output_bytes, is_unfinished=True)
        for name in ("exit_code", "message", "run_seconds", "output_bytes"):
            record.ClearField(name)
