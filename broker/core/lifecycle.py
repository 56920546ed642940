"""The one table of a job's states, and what the end of an attempt means."""

from enum import IntEnum, auto

from edgebroker.v1.jobs_pb2 import CANCELLED, FAILED, LOST, QUEUED, RUNNING, SUCCEEDED, Job, JobState

# A job that keeps taking its host down with it must stop somewhere.
MAX_LOSSES = 10
MAX_RETRY_DELAY = 60.0
IMMEDIATE_HAND_BACKS = 3
MAX_HAND_BACK_DELAY = 4.0


class Event(IntEnum):
    PLACE = auto()
    SUCCEED = auto()
    FAIL = auto()
    REQUEUE = auto()
    CANCEL = auto()
    LOSE = auto()


TRANSITIONS: dict[JobState, dict[Event, JobState]] = {
    QUEUED: {Event.PLACE: RUNNING, Event.CANCEL: CANCELLED, Event.FAIL: FAILED, Event.LOSE: LOST},
    RUNNING: {
        Event.SUCCEED: SUCCEEDED,
        Event.FAIL: FAILED,
        Event.REQUEUE: QUEUED,
        Event.CANCEL: CANCELLED,
        Event.LOSE: LOST,
    },
}


def has_ended(job: Job) -> bool:
    return job.state not in TRANSITIONS


def after_exit(job: Job, exit_code: int) -> Event:
    """For an attempt that ran to its own end. `job.failures` already counts it."""
    if exit_code == 0:
        return Event.SUCCEED
    if job.cancel_requested:
        return Event.CANCEL
    return Event.REQUEUE if job.failures <= job.spec.retries else Event.FAIL


def after_interruption(job: Job) -> Event:
    """For an attempt that ended through no fault of its own."""
    if job.cancel_requested:
        return Event.CANCEL
    may_rerun = not job.spec.at_most_once and not job.spec.HasField("reservation") and job.losses < MAX_LOSSES
    return Event.REQUEUE if may_rerun else Event.LOSE


def compute_hand_back_delay(earlier_hand_backs: int) -> float:
    """Return the seconds before a job that a node handed back is placed again, so that it cannot spin."""
    if earlier_hand_backs < IMMEDIATE_HAND_BACKS:
        return 0.0
    return min(MAX_HAND_BACK_DELAY, retry_delay(earlier_hand_backs - IMMEDIATE_HAND_BACKS))


def retry_delay(failures: int) -> float:
    return min(MAX_RETRY_DELAY, 2.0 ** (failures - 1))
