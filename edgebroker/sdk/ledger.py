"""What a client has yet to send, has sent, and awaits. It has no I/O and no clock, and takes no lock."""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice

from edgebroker import limits
from edgebroker.errors import EdgebrokerError, NotFound, Overloaded
from edgebroker.sdk.handle import Handle, UnreadRefusals
from edgebroker.sdk.job import NO_OUTPUT, Result, build_eviction_error
from edgebroker.sdk.receipts import Receipts
from edgebroker.sdk.status import error_from_refusal
from edgebroker.v1.jobs_pb2 import JobSpec, RunJobsResponse, SubmitJobsResponse

MAX_UNACCEPTED_JOBS = 10_000
MAX_UNACCEPTED_BYTES = 32 * limits.MIB
# With this many requests unanswered, new jobs wait for an answer or a full batch, and so go together.
MAX_SMALL_REQUESTS = 2
# No job has this id, so awaiting it draws an answer at once: a sign that the broker is there.
_NO_JOB = 0
# After a refusal for storage, receipts make room, so the retry comes this soon after one is sent.
STORAGE_RETRY_SECONDS = 0.25

# A job until it is accepted: its handle, request id, spec, payload, size in bytes and time of submission.
Submission = tuple[Handle, str, JobSpec, bytes, int, float]


def compute_client_wait(submitted_at: float, now: float) -> float:
    """Return `client_wait_seconds`, rounded down to 10 ms so that the broker can group neighbouring jobs."""
    return int((now - submitted_at) * 100) / 100


def is_storage_refusal(error: Overloaded) -> bool:
    # OVER_QUOTA is also the reason for a device's job and core quotas, which receipts do not free.
    return error.reason == "STORE_FULL" or (error.reason == "OVER_QUOTA" and "store" in str(error))


class Ledger:
    def __init__(self, overload_timeout: float) -> None:
        self.refusals = UnreadRefusals()
        self.receipts = Receipts()
        # Whether results in live handles count as received when the program is blocked on storage.
        self.acknowledges_held_results = True
        # Consecutive `storage_full` responses that found the program blocked, with no receipt to send.
        self.storage_stall_count = 0
        self.probe_answer_count = 0
        self.unaccepted = 0
        self.unfinished = 0
        # Nothing is submitted before this time, as the broker asked.
        self.paused_until = 0.0
        self._pause_cause: Overloaded | None = None
        self._is_paused_for_storage = False
        self._overload_timeout = overload_timeout
        self._overloaded_since: float | None = None
        self._unaccepted_bytes = 0
        self._unsent: deque[Submission] = deque()
        self._sent: deque[list[Submission]] = deque()
        # A repeated request id gives one job several handles.
        self._awaited: dict[int, tuple[Handle, ...]] = {}
        self._unsent_ids: deque[int] = deque()
        self._due: list[Callable[[], object]] = []

    def has_room(self) -> bool:
        return (
            self.unaccepted < MAX_UNACCEPTED_JOBS
            and self._unaccepted_bytes < MAX_UNACCEPTED_BYTES
            and self.unfinished < limits.MAX_WATCHED_JOBS
        )

    def add(self, submission: Submission) -> bool:
        """True if the sender may now have something to do that it had not."""
        self._unsent.append(submission)
        self.unaccepted += 1
        self.unfinished += 1
        self._unaccepted_bytes += submission[4]
        return len(self._unsent) in (1, limits.MAX_BATCH_JOBS)

    def refuse_newest(self, error: EdgebrokerError) -> None:
        self._refuse(self._unsent.pop(), error)

    def attach(self, handle: Handle, job_id: int) -> None:
        handle._id = job_id
        self.unfinished += 1
        self._awaited[job_id] = (*self._awaited.get(job_id, ()), handle)
        self._unsent_ids.append(job_id)

    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def get_lasting_overload(self, min_seconds: float) -> Overloaded | None:
        """Return the latest refusal if no job is accepted, up to the next retry, for `min_seconds`."""
        since = self._overloaded_since
        return self._pause_cause if since is not None and self.paused_until - since > min_seconds else None

    def list_awaited_ids(self, max_count: int) -> list[int]:
        """Return the ids of the oldest accepted jobs that have not ended."""
        return list(islice(self._awaited, max_count))

    def mark_requested(self, job_ids: Iterable[int]) -> None:
        for job_id in job_ids:
            for handle in self._awaited.get(job_id, ()):
                handle._result_requested = True

    def take_ids(self) -> list[int]:
        count = min(len(self._unsent_ids), limits.MAX_BATCH_JOBS - 1)
        ids = [self._unsent_ids.popleft() for _ in range(count)]
        return [*self.get_probe_ids(), *ids] if ids else ids

    def get_probe_ids(self) -> list[int]:
        # The broker counts the probe, and one it has yet to answer, towards the stream's limit.
        return [_NO_JOB] if len(self._awaited) + 2 <= limits.MAX_WATCHED_JOBS else []

    def take_received_ids(self, now: float) -> list[int]:
        job_ids = self.receipts.take_ids(now)
        if job_ids and self._is_paused_for_storage:
            self.paused_until = min(self.paused_until, now + STORAGE_RETRY_SECONDS)
        return job_ids

    def take_batch(self, now: float) -> list[Submission]:
        unsent = self._unsent
        if now < self.paused_until or (self._sent and self.paused_until):
            return []
        if len(self._sent) >= MAX_SMALL_REQUESTS and len(unsent) < limits.MAX_BATCH_JOBS:
            return []
        batch: list[Submission] = []
        size = 0
        for _ in range(min(len(unsent), limits.MAX_BATCH_JOBS)):
            batch.append(submission := unsent.popleft())
            size += submission[4]
            if size >= limits.BATCH_BYTES:
                break
        if batch:
            self._sent.append(batch)
        return batch

    def receive(self, response: RunJobsResponse, now: float) -> None:
        if response.submitted.ids:
            self._acknowledge(response.submitted, now)
        awaited, outputs = self._awaited, dict(response.outputs)
        add_unread = self.receipts.add_unread
        for job in response.ended:
            job_id = job.id
            for handle in awaited.pop(job_id, ()):
                if job.output_evicted:
                    self._fail(handle, build_eviction_error(job))
                    continue
                # Before the result is visible, because reading it takes no lock.
                add_unread(handle, job_id)
                handle._result = Result(job, outputs.get(job_id, NO_OUTPUT))
                self.unfinished -= 1
                if handle._changed or handle._listeners:
                    handle._announce(self._due)
        for job_id in response.unknown_ids:
            self.probe_answer_count += job_id == _NO_JOB
            for handle in awaited.pop(job_id, ()):
                message = (
                    f"there is no job {job_id}: it never existed, or it expired, was purged or was evicted, "
                    "or the store was restored from an earlier backup"
                )
                self._fail(handle, NotFound(message, "UNKNOWN_JOB"))
        if response.ended:
            self.storage_stall_count = 0
        if response.storage_full and self._is_program_blocked():
            self._acknowledge_held_results(now)
            self.storage_stall_count = 0 if self.receipts.unsent else self.storage_stall_count + 1
        elif self._is_paused_for_storage and self._overloaded_since is not None:
            self._acknowledge_held_results(now)

    def _is_program_blocked(self) -> bool:
        return (
            self._overloaded_since is not None
            or not self.has_room()
            or any(handle._result_requested for handles in self._awaited.values() for handle in handles)
        )

    def _acknowledge_held_results(self, now: float) -> None:
        """Avoid a deadlock: the program reads these results only after jobs that need their storage."""
        if self.acknowledges_held_results:
            self.receipts.mark_all_read(now)

    def _acknowledge(self, answer: SubmitJobsResponse, now: float) -> None:
        awaited = self._awaited
        refused: list[tuple[int, Submission]] = []
        batch = self._sent.popleft()
        for position, (submission, job_id) in enumerate(zip(batch, answer.ids, strict=True)):
            if not job_id:
                refused.append((position, submission))
                continue
            handle = submission[0]
            handle._id = job_id
            awaited[job_id] = (*awaited[job_id], handle) if job_id in awaited else (handle,)
            self._unaccepted_bytes -= submission[4]
            if handle._id_wanted:
                handle._announce(self._due)
        self.unaccepted -= len(batch) - len(refused)
        if len(refused) < len(batch):
            self._overloaded_since = None
        if not refused and now >= self.paused_until:
            self.paused_until = 0.0
            self._is_paused_for_storage = False
        for position, submission in reversed(refused):
            self._resend_or_refuse(submission, error_from_refusal(answer.refusals[position]), now)
        if not self.unaccepted:
            self._overloaded_since = None

    def _resend_or_refuse(self, submission: Submission, error: EdgebrokerError, now: float) -> None:
        if isinstance(error, Overloaded):
            if self._overloaded_since is None:
                self._overloaded_since = now
            retry_after = error.retry_after
            if is_storage_refusal(error):
                self._is_paused_for_storage = True
                self._acknowledge_held_results(now)
                if self.receipts.has_activity_since(now - 1.0):
                    retry_after = min(retry_after, STORAGE_RETRY_SECONDS)
            if now + retry_after - self._overloaded_since < self._overload_timeout:
                self.paused_until = max(self.paused_until, now + retry_after)
                self._pause_cause = error
                self._unsent.appendleft(submission)
                return
        self._refuse(submission, error)

    def rewind(self) -> None:
        """The stream broke: the next one must carry all that is unanswered."""
        while self._sent:
            self._unsent.extendleft(reversed(self._sent.pop()))
        self._unsent_ids = deque(self._awaited)

    def fail_all(self, error: EdgebrokerError) -> None:
        self.rewind()
        while self._unsent:
            self._refuse(self._unsent.popleft(), error)
        for handles in self._awaited.values():
            for handle in handles:
                self._fail(handle, error)
        self._awaited.clear()
        self._unsent_ids.clear()
        self._overloaded_since = None

    def take_due(self) -> list[Callable[[], object]]:
        """The listeners of the handles that have changed."""
        due, self._due = self._due, []
        return due

    def _refuse(self, submission: Submission, error: EdgebrokerError) -> None:
        handle = submission[0]
        self.unaccepted -= 1
        self._unaccepted_bytes -= submission[4]
        if not handle._dismissed:
            handle._refusal = self.refusals.add(error)
        self._fail(handle, error)

    def _fail(self, handle: Handle, error: EdgebrokerError) -> None:
        handle._error = error
        self.unfinished -= 1
        handle._announce(self._due)
