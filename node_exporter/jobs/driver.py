"""What the node needs from whatever runs its jobs."""

from collections.abc import Callable
from typing import Protocol

from edgebroker.v1.jobs_pb2 import JobSpec
from edgebroker.v1.nodes_pb2 import TaskDefinition
from node_exporter.jobs.attempt import Attempt, Plan


class Driver(Protocol):
    """A driver adds an attempt's output as it comes, and calls its `end` exactly once."""

    runs_images: bool

    def plan(self, work: TaskDefinition, spec: JobSpec, site: str, host: str, owner_id: str) -> Plan:
        """Attempts with the same task, spec, host and owner share one plan."""

    def check(self, work: TaskDefinition, answer: Callable[[str], None]) -> None:
        """Answers with why this work cannot run here, or with an empty string."""

    def start(self, attempts: list[Attempt]) -> None: ...

    def stop(self, attempt: Attempt, at_once: bool) -> None: ...

    def reclaim(self, attempt: Attempt) -> None:
        """End `attempt` with end_kind NOT_STARTED if its code has not started. Otherwise do nothing."""

    def get_fault(self) -> str:
        """Return the reason why this driver cannot run jobs now, or an empty string."""

    def tick(self) -> None:
        """Probe a fault, and dispatch attempts whose owners may start again. Called about once a second."""
