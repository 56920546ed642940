"""One attempt at one job, from its arrival to its end."""

from collections.abc import Callable
from dataclasses import dataclass

from edgebroker.v1.nodes_pb2 import EXITED, AttemptEnd
from node_exporter.jobs.capture import StreamCapture
from node_exporter.jobs.spool import SpoolFile
from node_exporter.spawn.wire import Recipe

STDOUT, STDERR = 0, 1
TIME_LIMIT_EXIT_CODE = 124


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    recipe: Recipe
    # "module:function", or empty for a command.
    function: str
    millicores: int
    memory_bytes: int
    time_limit: float
    # Small and, as far as anyone knows, short: it may wait its turn behind others like it.
    is_light: bool
    owner_id: str = ""
    # Set for a registered task whose code is on this machine.
    task_name: str = ""


# The attempt, its exit code, its run time, its return value and a message.
OnEnd = Callable[["Attempt", int, float, bytes, str], None]
OnOutput = Callable[["Attempt", int, bytes], None]


class Attempt:
    # Most attempts never change these, and so never pay for them.
    capture: tuple[StreamCapture, ...] = ()
    payload_file: SpoolFile | None = None
    # Why the node could not keep its output, if it could not.
    output_error = ""
    # Why the node asked the driver to hand it back, if it did.
    reclaim_reason = ""
    is_start_reported = False
    # Why the node cut it short, if it did.
    interruption = ""
    timed_out = False
    # Both are on the clock of get_uptime, and 0 if unset. The driver sets started_at when the job's own code
    # starts, and ends the attempt with QUEUE_TIMEOUT rather than start it after start_deadline.
    start_deadline = 0.0
    started_at = 0.0
    # The local driver starts an owner's equally critical attempts in this order.
    due_at = 0.0
    # The driver changes this before it calls `end` for an attempt that did not run to its own end.
    end_kind: AttemptEnd = EXITED

    def __init__(self, key: tuple[int, int], plan: Plan, payload: bytes, end: OnEnd, write: OnOutput) -> None:
        self.key = key
        self.plan = plan
        self.payload = payload
        self.end = end
        self.write = write

    @property
    def payload_size(self) -> int:
        return len(self.payload)

    def read_payload(self) -> bytes:
        """Return the payload. Raise OSError if it was spooled to disk and cannot be read."""
        return self.payload


class SpooledAttempt(Attempt):
    """An attempt whose payload is on disk."""

    payload_file: SpoolFile

    def __init__(
        self, key: tuple[int, int], plan: Plan, file: SpoolFile, end: OnEnd, write: OnOutput
    ) -> None:
        super().__init__(key, plan, b"", end, write)
        self.payload_file = file

    @property
    def payload_size(self) -> int:
        return self.payload_file.size

    def read_payload(self) -> bytes:
        return self.payload_file.read_range(0, self.payload_file.size)
