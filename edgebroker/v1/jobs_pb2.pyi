from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Tolerance(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TOLERANCE_UNSPECIFIED: _ClassVar[Tolerance]
    TOLERANT: _ClassVar[Tolerance]
    MODERATE: _ClassVar[Tolerance]
    CRITICAL: _ClassVar[Tolerance]

class JobState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    JOB_STATE_UNSPECIFIED: _ClassVar[JobState]
    QUEUED: _ClassVar[JobState]
    RUNNING: _ClassVar[JobState]
    SUCCEEDED: _ClassVar[JobState]
    FAILED: _ClassVar[JobState]
    CANCELLED: _ClassVar[JobState]
    LOST: _ClassVar[JobState]
TOLERANCE_UNSPECIFIED: Tolerance
TOLERANT: Tolerance
MODERATE: Tolerance
CRITICAL: Tolerance
JOB_STATE_UNSPECIFIED: JobState
QUEUED: JobState
RUNNING: JobState
SUCCEEDED: JobState
FAILED: JobState
CANCELLED: JobState
LOST: JobState

class Command(_message.Message):
    __slots__ = ("args", "image")
    ARGS_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    args: _containers.RepeatedScalarFieldContainer[str]
    image: str
    def __init__(self, args: _Optional[_Iterable[str]] = ..., image: _Optional[str] = ...) -> None: ...

class Reservation(_message.Message):
    __slots__ = ("ttl_seconds",)
    TTL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ttl_seconds: float
    def __init__(self, ttl_seconds: _Optional[float] = ...) -> None: ...

class JobSpec(_message.Message):
    __slots__ = ("command", "task", "reservation", "cores", "memory_bytes", "origin", "tolerance", "deadline_seconds", "estimate_seconds", "scenario", "time_limit_seconds", "queue_limit_seconds", "retries", "at_most_once", "env", "labels", "name", "keep")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    RESERVATION_FIELD_NUMBER: _ClassVar[int]
    CORES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ESTIMATE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SCENARIO_FIELD_NUMBER: _ClassVar[int]
    TIME_LIMIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    QUEUE_LIMIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    RETRIES_FIELD_NUMBER: _ClassVar[int]
    AT_MOST_ONCE_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    command: Command
    task: str
    reservation: Reservation
    cores: float
    memory_bytes: int
    origin: str
    tolerance: Tolerance
    deadline_seconds: float
    estimate_seconds: float
    scenario: str
    time_limit_seconds: float
    queue_limit_seconds: float
    retries: int
    at_most_once: bool
    env: _containers.ScalarMap[str, str]
    labels: _containers.ScalarMap[str, str]
    name: str
    keep: bool
    def __init__(self, command: _Optional[_Union[Command, _Mapping]] = ..., task: _Optional[str] = ..., reservation: _Optional[_Union[Reservation, _Mapping]] = ..., cores: _Optional[float] = ..., memory_bytes: _Optional[int] = ..., origin: _Optional[str] = ..., tolerance: _Optional[_Union[Tolerance, str]] = ..., deadline_seconds: _Optional[float] = ..., estimate_seconds: _Optional[float] = ..., scenario: _Optional[str] = ..., time_limit_seconds: _Optional[float] = ..., queue_limit_seconds: _Optional[float] = ..., retries: _Optional[int] = ..., at_most_once: _Optional[bool] = ..., env: _Optional[_Mapping[str, str]] = ..., labels: _Optional[_Mapping[str, str]] = ..., name: _Optional[str] = ..., keep: _Optional[bool] = ...) -> None: ...

class FirstStart(_message.Message):
    __slots__ = ("site", "wait_seconds", "qos", "late", "reason", "policy")
    SITE_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    QOS_FIELD_NUMBER: _ClassVar[int]
    LATE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    site: str
    wait_seconds: float
    qos: float
    late: bool
    reason: str
    policy: str
    def __init__(self, site: _Optional[str] = ..., wait_seconds: _Optional[float] = ..., qos: _Optional[float] = ..., late: _Optional[bool] = ..., reason: _Optional[str] = ..., policy: _Optional[str] = ...) -> None: ...

class AttemptRecord(_message.Message):
    __slots__ = ("number", "site", "host", "started_at", "ended_at", "exit_code", "message", "run_seconds", "output_bytes")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    ENDED_AT_FIELD_NUMBER: _ClassVar[int]
    EXIT_CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    RUN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
    number: int
    site: str
    host: str
    started_at: float
    ended_at: float
    exit_code: int
    message: str
    run_seconds: float
    output_bytes: int
    def __init__(self, number: _Optional[int] = ..., site: _Optional[str] = ..., host: _Optional[str] = ..., started_at: _Optional[float] = ..., ended_at: _Optional[float] = ..., exit_code: _Optional[int] = ..., message: _Optional[str] = ..., run_seconds: _Optional[float] = ..., output_bytes: _Optional[int] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("id", "state", "spec", "owner", "request_id", "site", "host", "attempts", "failures", "losses", "exit_code", "message", "submitted_at", "queued_at", "started_at", "ended_at", "run_seconds", "first_start", "cancel_requested", "expires_at", "payload_bytes", "output_bytes", "placement_record", "owner_id", "earlier_attempts", "output_evicted", "start_pending", "ended_at_store_time")
    ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    LOSSES_FIELD_NUMBER: _ClassVar[int]
    EXIT_CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    SUBMITTED_AT_FIELD_NUMBER: _ClassVar[int]
    QUEUED_AT_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    ENDED_AT_FIELD_NUMBER: _ClassVar[int]
    RUN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    FIRST_START_FIELD_NUMBER: _ClassVar[int]
    CANCEL_REQUESTED_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_BYTES_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
    PLACEMENT_RECORD_FIELD_NUMBER: _ClassVar[int]
    OWNER_ID_FIELD_NUMBER: _ClassVar[int]
    EARLIER_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_EVICTED_FIELD_NUMBER: _ClassVar[int]
    START_PENDING_FIELD_NUMBER: _ClassVar[int]
    ENDED_AT_STORE_TIME_FIELD_NUMBER: _ClassVar[int]
    id: int
    state: JobState
    spec: JobSpec
    owner: str
    request_id: str
    site: str
    host: str
    attempts: int
    failures: int
    losses: int
    exit_code: int
    message: str
    submitted_at: float
    queued_at: float
    started_at: float
    ended_at: float
    run_seconds: float
    first_start: FirstStart
    cancel_requested: bool
    expires_at: float
    payload_bytes: int
    output_bytes: int
    placement_record: bytes
    owner_id: str
    earlier_attempts: _containers.RepeatedCompositeFieldContainer[AttemptRecord]
    output_evicted: bool
    start_pending: bool
    ended_at_store_time: float
    def __init__(self, id: _Optional[int] = ..., state: _Optional[_Union[JobState, str]] = ..., spec: _Optional[_Union[JobSpec, _Mapping]] = ..., owner: _Optional[str] = ..., request_id: _Optional[str] = ..., site: _Optional[str] = ..., host: _Optional[str] = ..., attempts: _Optional[int] = ..., failures: _Optional[int] = ..., losses: _Optional[int] = ..., exit_code: _Optional[int] = ..., message: _Optional[str] = ..., submitted_at: _Optional[float] = ..., queued_at: _Optional[float] = ..., started_at: _Optional[float] = ..., ended_at: _Optional[float] = ..., run_seconds: _Optional[float] = ..., first_start: _Optional[_Union[FirstStart, _Mapping]] = ..., cancel_requested: _Optional[bool] = ..., expires_at: _Optional[float] = ..., payload_bytes: _Optional[int] = ..., output_bytes: _Optional[int] = ..., placement_record: _Optional[bytes] = ..., owner_id: _Optional[str] = ..., earlier_attempts: _Optional[_Iterable[_Union[AttemptRecord, _Mapping]]] = ..., output_evicted: _Optional[bool] = ..., start_pending: _Optional[bool] = ..., ended_at_store_time: _Optional[float] = ...) -> None: ...

class Output(_message.Message):
    __slots__ = ("stdout", "stderr", "value", "stdout_truncated", "stderr_truncated")
    STDOUT_FIELD_NUMBER: _ClassVar[int]
    STDERR_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    STDOUT_TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    STDERR_TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    stdout: bytes
    stderr: bytes
    value: bytes
    stdout_truncated: bool
    stderr_truncated: bool
    def __init__(self, stdout: _Optional[bytes] = ..., stderr: _Optional[bytes] = ..., value: _Optional[bytes] = ..., stdout_truncated: _Optional[bool] = ..., stderr_truncated: _Optional[bool] = ...) -> None: ...

class SubmitJobRequest(_message.Message):
    __slots__ = ("request_id", "spec", "payload", "client_wait_seconds")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    CLIENT_WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    spec: JobSpec
    payload: bytes
    client_wait_seconds: float
    def __init__(self, request_id: _Optional[str] = ..., spec: _Optional[_Union[JobSpec, _Mapping]] = ..., payload: _Optional[bytes] = ..., client_wait_seconds: _Optional[float] = ...) -> None: ...

class Refusal(_message.Message):
    __slots__ = ("code", "reason", "message", "retry_after_seconds")
    CODE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    RETRY_AFTER_SECONDS_FIELD_NUMBER: _ClassVar[int]
    code: int
    reason: str
    message: str
    retry_after_seconds: float
    def __init__(self, code: _Optional[int] = ..., reason: _Optional[str] = ..., message: _Optional[str] = ..., retry_after_seconds: _Optional[float] = ...) -> None: ...

class SubmitJobsRequest(_message.Message):
    __slots__ = ("jobs",)
    JOBS_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[SubmitJobRequest]
    def __init__(self, jobs: _Optional[_Iterable[_Union[SubmitJobRequest, _Mapping]]] = ...) -> None: ...

class SubmitJobsResponse(_message.Message):
    __slots__ = ("ids", "refusals")
    class RefusalsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: Refusal
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[Refusal, _Mapping]] = ...) -> None: ...
    IDS_FIELD_NUMBER: _ClassVar[int]
    REFUSALS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[int]
    refusals: _containers.MessageMap[int, Refusal]
    def __init__(self, ids: _Optional[_Iterable[int]] = ..., refusals: _Optional[_Mapping[int, Refusal]] = ...) -> None: ...

class RunJobsRequest(_message.Message):
    __slots__ = ("submit", "await_ids", "received_ids", "client_time")
    SUBMIT_FIELD_NUMBER: _ClassVar[int]
    AWAIT_IDS_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_IDS_FIELD_NUMBER: _ClassVar[int]
    CLIENT_TIME_FIELD_NUMBER: _ClassVar[int]
    submit: _containers.RepeatedCompositeFieldContainer[SubmitJobRequest]
    await_ids: _containers.RepeatedScalarFieldContainer[int]
    received_ids: _containers.RepeatedScalarFieldContainer[int]
    client_time: float
    def __init__(self, submit: _Optional[_Iterable[_Union[SubmitJobRequest, _Mapping]]] = ..., await_ids: _Optional[_Iterable[int]] = ..., received_ids: _Optional[_Iterable[int]] = ..., client_time: _Optional[float] = ...) -> None: ...

class RunJobsResponse(_message.Message):
    __slots__ = ("submitted", "ended", "outputs", "unknown_ids", "storage_full")
    class OutputsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: Output
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[Output, _Mapping]] = ...) -> None: ...
    SUBMITTED_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_IDS_FIELD_NUMBER: _ClassVar[int]
    STORAGE_FULL_FIELD_NUMBER: _ClassVar[int]
    submitted: SubmitJobsResponse
    ended: _containers.RepeatedCompositeFieldContainer[Job]
    outputs: _containers.MessageMap[int, Output]
    unknown_ids: _containers.RepeatedScalarFieldContainer[int]
    storage_full: bool
    def __init__(self, submitted: _Optional[_Union[SubmitJobsResponse, _Mapping]] = ..., ended: _Optional[_Iterable[_Union[Job, _Mapping]]] = ..., outputs: _Optional[_Mapping[int, Output]] = ..., unknown_ids: _Optional[_Iterable[int]] = ..., storage_full: _Optional[bool] = ...) -> None: ...

class GetJobRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: int
    def __init__(self, id: _Optional[int] = ...) -> None: ...

class ListJobsRequest(_message.Message):
    __slots__ = ("page_size", "page_token", "states")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    states: _containers.RepeatedScalarFieldContainer[JobState]
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., states: _Optional[_Iterable[_Union[JobState, str]]] = ...) -> None: ...

class ListJobsResponse(_message.Message):
    __slots__ = ("jobs", "next_page_token")
    JOBS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    next_page_token: str
    def __init__(self, jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class WatchJobsRequest(_message.Message):
    __slots__ = ("ids",)
    IDS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, ids: _Optional[_Iterable[int]] = ...) -> None: ...

class WatchJobsResponse(_message.Message):
    __slots__ = ("jobs",)
    JOBS_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    def __init__(self, jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ...) -> None: ...

class CancelJobRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: int
    def __init__(self, id: _Optional[int] = ...) -> None: ...

class ExplainJobRequest(_message.Message):
    __slots__ = ("id", "dry_run")
    ID_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    id: int
    dry_run: JobSpec
    def __init__(self, id: _Optional[int] = ..., dry_run: _Optional[_Union[JobSpec, _Mapping]] = ...) -> None: ...

class SiteOption(_message.Message):
    __slots__ = ("site", "tier", "qos", "free_cores", "has_room", "obstacle", "score")
    SITE_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    QOS_FIELD_NUMBER: _ClassVar[int]
    FREE_CORES_FIELD_NUMBER: _ClassVar[int]
    HAS_ROOM_FIELD_NUMBER: _ClassVar[int]
    OBSTACLE_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    site: str
    tier: str
    qos: float
    free_cores: float
    has_room: bool
    obstacle: str
    score: float
    def __init__(self, site: _Optional[str] = ..., tier: _Optional[str] = ..., qos: _Optional[float] = ..., free_cores: _Optional[float] = ..., has_room: _Optional[bool] = ..., obstacle: _Optional[str] = ..., score: _Optional[float] = ...) -> None: ...

class Choice(_message.Message):
    __slots__ = ("sites", "hold_score", "flow_weight")
    SITES_FIELD_NUMBER: _ClassVar[int]
    HOLD_SCORE_FIELD_NUMBER: _ClassVar[int]
    FLOW_WEIGHT_FIELD_NUMBER: _ClassVar[int]
    sites: _containers.RepeatedCompositeFieldContainer[SiteOption]
    hold_score: float
    flow_weight: float
    def __init__(self, sites: _Optional[_Iterable[_Union[SiteOption, _Mapping]]] = ..., hold_score: _Optional[float] = ..., flow_weight: _Optional[float] = ...) -> None: ...

class Explanation(_message.Message):
    __slots__ = ("job", "summary", "choice", "reason", "policy")
    JOB_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    CHOICE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    job: Job
    summary: str
    choice: Choice
    reason: str
    policy: str
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ..., summary: _Optional[str] = ..., choice: _Optional[_Union[Choice, _Mapping]] = ..., reason: _Optional[str] = ..., policy: _Optional[str] = ...) -> None: ...

class ReadLogsRequest(_message.Message):
    __slots__ = ("id", "follow", "attempt", "stdout_offset", "stderr_offset", "only_attempt")
    ID_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    STDOUT_OFFSET_FIELD_NUMBER: _ClassVar[int]
    STDERR_OFFSET_FIELD_NUMBER: _ClassVar[int]
    ONLY_ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    id: int
    follow: bool
    attempt: int
    stdout_offset: int
    stderr_offset: int
    only_attempt: int
    def __init__(self, id: _Optional[int] = ..., follow: _Optional[bool] = ..., attempt: _Optional[int] = ..., stdout_offset: _Optional[int] = ..., stderr_offset: _Optional[int] = ..., only_attempt: _Optional[int] = ...) -> None: ...

class PurgeJobsRequest(_message.Message):
    __slots__ = ("ids", "older_than_seconds", "owner", "states", "include_kept", "dry_run", "page_token")
    IDS_FIELD_NUMBER: _ClassVar[int]
    OLDER_THAN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_KEPT_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[int]
    older_than_seconds: float
    owner: str
    states: _containers.RepeatedScalarFieldContainer[JobState]
    include_kept: bool
    dry_run: bool
    page_token: str
    def __init__(self, ids: _Optional[_Iterable[int]] = ..., older_than_seconds: _Optional[float] = ..., owner: _Optional[str] = ..., states: _Optional[_Iterable[_Union[JobState, str]]] = ..., include_kept: _Optional[bool] = ..., dry_run: _Optional[bool] = ..., page_token: _Optional[str] = ...) -> None: ...

class PurgeJobsResponse(_message.Message):
    __slots__ = ("job_count", "freed_bytes", "next_page_token")
    JOB_COUNT_FIELD_NUMBER: _ClassVar[int]
    FREED_BYTES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    job_count: int
    freed_bytes: int
    next_page_token: str
    def __init__(self, job_count: _Optional[int] = ..., freed_bytes: _Optional[int] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class LogChunk(_message.Message):
    __slots__ = ("attempt", "output")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    output: Output
    def __init__(self, attempt: _Optional[int] = ..., output: _Optional[_Union[Output, _Mapping]] = ...) -> None: ...

class RenewReservationRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: int
    def __init__(self, id: _Optional[int] = ...) -> None: ...

class ReleaseReservationRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: int
    def __init__(self, id: _Optional[int] = ...) -> None: ...
