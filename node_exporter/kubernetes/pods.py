"""Reads from a pod's status how its attempt stands."""

from dataclasses import dataclass
from datetime import datetime

from edgebroker.v1.nodes_pb2 import EXITED, INTERRUPTED, NOT_STARTED, AttemptEnd
from node_exporter.jobs.attempt import TIME_LIMIT_EXIT_CODE
from node_exporter.jobs.launcher import KILLED
from node_exporter.kubernetes.api import Object
from node_exporter.kubernetes.faults import (
    is_host_fault,
    is_job_fault,
    is_quota_exhausted,
    is_transient_fault,
)
from node_exporter.kubernetes.manifests import CONTAINER
from node_exporter.spawn.wire import CANNOT_START, NOT_FOUND

PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
KUBELET_REJECTIONS = ("OutOf", "UnexpectedAdmissionError")
USUAL_WAITS = ("ContainerCreating", "PodInitializing")


@dataclass(frozen=True)
class Outcome:
    code: int = 0
    message: str = ""
    end_kind: AttemptEnd = EXITED
    # For an obstacle: the kubelet retries it, so it counts only once the pod's whole start has timed out.
    is_transient: bool = False

    @property
    def hand_back(self) -> bool:
        """The cluster is the cause, not the job, so it goes back to the queue with no retry spent."""
        return self.end_kind in (INTERRUPTED, NOT_STARTED)


def handed_back(why: str) -> Outcome:
    return Outcome(message=why, end_kind=INTERRUPTED)


def create_unstarted_outcome(reason: str) -> Outcome:
    return Outcome(message=reason, end_kind=NOT_STARTED)


def timed_out() -> Outcome:
    return Outcome(TIME_LIMIT_EXIT_CODE, "it ran past its time limit")


@dataclass(frozen=True)
class Pod:
    name: str
    job_name: str
    # By the kubelet's clock, in whole seconds.
    started_at: float | None
    ended_at: float | None
    outcome: Outcome | None
    # What keeps it from starting, as the outcome that it has if this lasts.
    obstacle: Outcome | None
    # How it ends if it now vanishes, or is killed, because the cluster is removing it.
    disruption: Outcome | None
    # Between two pulls, when the status may not repeat the error.
    is_in_pull_backoff: bool

    @classmethod
    def of(cls, pod: Object) -> "Pod":
        metadata, status = pod["metadata"], pod["status"]
        states = (each["state"] for each in status.get("containerStatuses", ()) if each["name"] == CONTAINER)
        state: Object = next(states, {})
        conditions = {each["type"]: each for each in status.get("conditions", ())}
        times = state.get("running") or state.get("terminated") or {}
        disruption = _disruption(metadata, conditions.get("DisruptionTarget", {}))
        return cls(
            metadata["name"],
            metadata["labels"].get("batch.kubernetes.io/job-name", ""),
            _seconds(times.get("startedAt")),
            _seconds(times.get("finishedAt")),
            _outcome(status, state.get("terminated"), disruption),
            _obstacle(state.get("waiting"), conditions.get("PodScheduled", {})),
            disruption,
            state.get("waiting", {}).get("reason") == "ImagePullBackOff",
        )


def _seconds(stamp: str | None) -> float | None:
    # A container that never started has none, or the start of 1970.
    return (datetime.fromisoformat(stamp).timestamp() or None) if stamp else None


def _said(part: Object) -> str:
    return " ".join((part.get("message") or part.get("reason") or "no reason given").split())[:500]


def _disruption(metadata: Object, condition: Object) -> Outcome | None:
    if condition.get("status") == "True":
        return handed_back(f"Kubernetes evicted its pod: {_said(condition)}")
    return handed_back("its pod was deleted") if "deletionTimestamp" in metadata else None


def _outcome(status: Object, ended: Object | None, disruption: Outcome | None) -> Outcome | None:
    if not ended and status.get("phase") != "Failed":
        return None
    if status.get("reason") == "DeadlineExceeded":
        return timed_out()
    if disruption:
        # Even after exit code 0, which may be no more than its answer to SIGTERM.
        return disruption
    if status.get("reason") == "Evicted" and is_host_fault(_said(status)):
        return handed_back(f"Kubernetes evicted its pod: {_said(status)}")
    if status.get("reason") == "Evicted":
        # With no disruption, it broke a limit of its own, and would do so again.
        return Outcome(KILLED, f"Kubernetes evicted its pod: {_said(status)}")
    if not ended and status.get("reason", "").startswith(KUBELET_REJECTIONS):
        return create_unstarted_outcome(f"its host refused its pod: {_said(status)}")
    if not ended or ended.get("reason") == "ContainerStatusUnknown":
        return handed_back(f"its host refused or lost its pod: {_said(ended or status)}")
    if ended.get("reason") == "OOMKilled":
        return Outcome(KILLED, "it ran out of memory; ask for more with --memory")
    if ended.get("reason") in ("StartError", "ContainerCannotRun"):
        if is_host_fault(_said(ended)) or is_transient_fault(_said(ended)):
            return create_unstarted_outcome(f"its host cannot start its container: {_said(ended)}")
        is_missing = "not found" in _said(ended) or "no such file" in _said(ended)
        return Outcome(
            NOT_FOUND if is_missing else CANNOT_START, f"its container did not start: {_said(ended)}"
        )
    return Outcome(ended["exitCode"])


def _obstacle(waiting: Object | None, scheduled: Object) -> Outcome | None:
    if scheduled.get("status") == "False":
        return create_unstarted_outcome(f"Kubernetes cannot schedule its pod: {_said(scheduled)}")
    if not waiting or waiting.get("reason") in USUAL_WAITS:
        return None
    message = _said(waiting)
    is_pull, is_transient = waiting.get("reason") in PULL_FAILURES, is_transient_fault(message)
    if is_host_fault(message) or (is_transient and not is_pull):
        return create_unstarted_outcome(f"its host cannot create its container: {message}")
    if is_pull:
        return Outcome(NOT_FOUND, f"its image cannot be pulled: {message}", is_transient=is_transient)
    return Outcome(CANNOT_START, f"its container cannot be made: {message}")


def refused(message: str) -> Outcome:
    """Return the outcome of the API server's rejection of a Job, a Secret or a pod."""
    if is_job_fault(message):
        return Outcome(CANNOT_START, f"Kubernetes refused it: {message[:500]}")
    cause = "the namespace's quota is spent" if is_quota_exhausted(message) else "Kubernetes failed"
    return create_unstarted_outcome(f"{cause}: {message[:500]}")
