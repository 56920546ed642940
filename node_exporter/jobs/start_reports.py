"""Tells the broker when the code of long attempts started. A short attempt's result carries that time."""

import asyncio
from collections.abc import Mapping

from edgebroker.clock import get_uptime
from edgebroker.v1.nodes_pb2 import NodeMessage
from node_exporter.jobs.attempt import Attempt
from node_exporter.outbox import Key, Outbox

# The least age of a reported attempt, and the interval of the one timer that serves all attempts.
REPORT_DELAY_SECONDS = 0.1


class StartReporter:
    def __init__(self, unfinished: Mapping[Key, Attempt], outbox: Outbox) -> None:
        self._unfinished, self._outbox = unfinished, outbox
        self._timer: asyncio.TimerHandle | None = None
        # The broker's clock minus get_uptime, or None until a broker has sent its time.
        self.clock_offset: float | None = None

    def schedule_report(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(REPORT_DELAY_SECONDS, self._report_starts)

    def repeat_reports(self) -> None:
        for attempt in self._unfinished.values():
            attempt.is_start_reported = False
        self.schedule_report()

    def _report_starts(self) -> None:
        self._timer = None
        if self.clock_offset is None:
            return
        latest_start = get_uptime() - REPORT_DELAY_SECONDS
        unreported = [attempt for attempt in self._unfinished.values() if not attempt.is_start_reported]
        message = NodeMessage()
        for attempt in unreported:
            if attempt.started_at and attempt.started_at <= latest_start:
                attempt.is_start_reported = True
                job_id, number = attempt.key
                started_at = attempt.started_at + self.clock_offset
                message.starts.add(job_id=job_id, attempt=number, started_at=started_at)
        if message.starts:
            self._outbox.add_starts(message)
        if len(message.starts) < len(unreported):
            self.schedule_report()
