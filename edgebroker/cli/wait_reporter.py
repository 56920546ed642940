"""Says on stderr why the jobs that a command waits for have not started."""

import re
import threading
from contextlib import suppress

from edgebroker.cli.display import tell
from edgebroker.errors import EdgebrokerError
from edgebroker.sdk.client import Client

FIRST_REPORT_SECONDS = 3.0
POLL_SECONDS = 10.0
MAX_POLLED_JOBS = 8
MAX_REPORTS = 10


class WaitReporter:
    """Polls `job_id`, or else the client's oldest unfinished jobs, and reports each distinct reason once."""

    def __init__(self, client: Client, job_id: int = 0) -> None:
        self._job_ids = [job_id] if job_id else []
        self._client = client
        self._stopped = threading.Event()
        self._print_lock = threading.Lock()
        self._reported_reasons: set[str] = set()

    def __enter__(self) -> None:
        threading.Thread(target=self._poll_jobs, name="edgebroker-wait-reporter", daemon=True).start()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # Not joined: during an outage the thread is blocked in a call until the client closes.
        with self._print_lock:
            self._stopped.set()

    def _poll_jobs(self) -> None:
        delay = FIRST_REPORT_SECONDS
        previous_ids: list[int] = []
        while not self._stopped.wait(delay) and len(self._reported_reasons) < MAX_REPORTS:
            job_ids = self._job_ids or self._client._pipeline.list_awaited_ids(MAX_POLLED_JOBS)
            # The command's own calls report these errors.
            with suppress(EdgebrokerError, OSError):
                self._report_first_waiting_job(job_ids, previous_ids)
            delay, previous_ids = POLL_SECONDS if job_ids else FIRST_REPORT_SECONDS, job_ids

    def _report_first_waiting_job(self, job_ids: list[int], previous_ids: list[int]) -> None:
        for job in map(self._client.get, job_ids):
            if job.state == "queued":
                self._report_once(f"job {job.id} is queued. {self._client.explain(job.id).summary}")
                return
            if job.state == "running" and job.start_pending and job.id in previous_ids:
                self._report_once(f"job {job.id} is placed on {job.host}, which has not started it yet")
                return

    def _report_once(self, message: str) -> None:
        # Ids, counts and the time to the deadline change while the reason stays the same.
        reason = re.sub(r"It (is|has been) due .*? s\.|[\d.]+", "", message)
        with self._print_lock:
            if reason not in self._reported_reasons and not self._stopped.is_set():
                self._reported_reasons.add(reason)
                tell(message)
