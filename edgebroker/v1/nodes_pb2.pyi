from edgebroker.v1 import jobs_pb2 as _jobs_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AttemptEnd(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ATTEMPT_END_UNSPECIFIED: _ClassVar[AttemptEnd]
    EXITED: _ClassVar[AttemptEnd]
    INTERRUPTED: _ClassVar[AttemptEnd]
    NOT_STARTED: _ClassVar[AttemptEnd]
    QUEUE_TIMEOUT: _ClassVar[AttemptEnd]
    NODE_FAULT: _ClassVar[AttemptEnd]
ATTEMPT_END_UNSPECIFIED: AttemptEnd
EXITED: AttemptEnd
INTERRUPTED: AttemptEnd
NOT_STARTED: AttemptEnd
QUEUE_TIMEOUT: AttemptEnd
NODE_FAULT: AttemptEnd

class AttemptId(_message.Message):
    __slots__ = ("job_id", "attempt")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    job_id: int
    attempt: int
    def __init__(self, job_id: _Optional[int] = ..., attempt: _Optional[int] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("process_id", "store_id", "held")
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    STORE_ID_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    process_id: str
    store_id: str
    held: _containers.RepeatedCompositeFieldContainer[AttemptId]
    def __init__(self, process_id: _Optional[str] = ..., store_id: _Optional[str] = ..., held: _Optional[_Iterable[_Union[AttemptId, _Mapping]]] = ...) -> None: ...

class HostStatus(_message.Message):
    __slots__ = ("name", "millicores", "offered_millicores", "memory_bytes", "offered_memory_bytes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    MILLICORES_FIELD_NUMBER: _ClassVar[int]
    OFFERED_MILLICORES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    OFFERED_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    name: str
    millicores: int
    offered_millicores: int
    memory_bytes: int
    offered_memory_bytes: int
    def __init__(self, name: _Optional[str] = ..., millicores: _Optional[int] = ..., offered_millicores: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., offered_memory_bytes: _Optional[int] = ...) -> None: ...

class NodeStatus(_message.Message):
    __slots__ = ("hosts", "labels", "tasks", "tasks_only", "paused", "runs_images", "loading_tasks", "unhealthy", "candidate_results")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    TASKS_ONLY_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    RUNS_IMAGES_FIELD_NUMBER: _ClassVar[int]
    LOADING_TASKS_FIELD_NUMBER: _ClassVar[int]
    UNHEALTHY_FIELD_NUMBER: _ClassVar[int]
    CANDIDATE_RESULTS_FIELD_NUMBER: _ClassVar[int]
    hosts: _containers.RepeatedCompositeFieldContainer[HostStatus]
    labels: _containers.ScalarMap[str, str]
    tasks: _containers.RepeatedScalarFieldContainer[str]
    tasks_only: bool
    paused: str
    runs_images: bool
    loading_tasks: _containers.RepeatedScalarFieldContainer[str]
    unhealthy: str
    candidate_results: CandidateResults
    def __init__(self, hosts: _Optional[_Iterable[_Union[HostStatus, _Mapping]]] = ..., labels: _Optional[_Mapping[str, str]] = ..., tasks: _Optional[_Iterable[str]] = ..., tasks_only: _Optional[bool] = ..., paused: _Optional[str] = ..., runs_images: _Optional[bool] = ..., loading_tasks: _Optional[_Iterable[str]] = ..., unhealthy: _Optional[str] = ..., candidate_results: _Optional[_Union[CandidateResults, _Mapping]] = ...) -> None: ...

class CandidateResults(_message.Message):
    __slots__ = ("check_id", "tasks")
    class TasksEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: CandidateResult
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[CandidateResult, _Mapping]] = ...) -> None: ...
    CHECK_ID_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    check_id: str
    tasks: _containers.MessageMap[str, CandidateResult]
    def __init__(self, check_id: _Optional[str] = ..., tasks: _Optional[_Mapping[str, CandidateResult]] = ...) -> None: ...

class CandidateResult(_message.Message):
    __slots__ = ("error", "wrong_kind")
    ERROR_FIELD_NUMBER: _ClassVar[int]
    WRONG_KIND_FIELD_NUMBER: _ClassVar[int]
    error: str
    wrong_kind: bool
    def __init__(self, error: _Optional[str] = ..., wrong_kind: _Optional[bool] = ...) -> None: ...

class AttemptResult(_message.Message):
    __slots__ = ("job_id", "attempt", "end", "exit_code", "message", "run_seconds", "output", "started_at")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    EXIT_CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    RUN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    job_id: int
    attempt: int
    end: AttemptEnd
    exit_code: int
    message: str
    run_seconds: float
    output: _jobs_pb2.Output
    started_at: float
    def __init__(self, job_id: _Optional[int] = ..., attempt: _Optional[int] = ..., end: _Optional[_Union[AttemptEnd, str]] = ..., exit_code: _Optional[int] = ..., message: _Optional[str] = ..., run_seconds: _Optional[float] = ..., output: _Optional[_Union[_jobs_pb2.Output, _Mapping]] = ..., started_at: _Optional[float] = ...) -> None: ...

class AttemptStart(_message.Message):
    __slots__ = ("job_id", "attempt", "started_at")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    job_id: int
    attempt: int
    started_at: float
    def __init__(self, job_id: _Optional[int] = ..., attempt: _Optional[int] = ..., started_at: _Optional[float] = ...) -> None: ...

class OutputReply(_message.Message):
    __slots__ = ("request_id", "stdout", "stderr")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    STDOUT_FIELD_NUMBER: _ClassVar[int]
    STDERR_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    stdout: bytes
    stderr: bytes
    def __init__(self, request_id: _Optional[int] = ..., stdout: _Optional[bytes] = ..., stderr: _Optional[bytes] = ...) -> None: ...

class NodeMessage(_message.Message):
    __slots__ = ("hello", "status", "results", "output_replies", "starts")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_REPLIES_FIELD_NUMBER: _ClassVar[int]
    STARTS_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    status: NodeStatus
    results: _containers.RepeatedCompositeFieldContainer[AttemptResult]
    output_replies: _containers.RepeatedCompositeFieldContainer[OutputReply]
    starts: _containers.RepeatedCompositeFieldContainer[AttemptStart]
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., status: _Optional[_Union[NodeStatus, _Mapping]] = ..., results: _Optional[_Iterable[_Union[AttemptResult, _Mapping]]] = ..., output_replies: _Optional[_Iterable[_Union[OutputReply, _Mapping]]] = ..., starts: _Optional[_Iterable[_Union[AttemptStart, _Mapping]]] = ...) -> None: ...

class TaskDefinition(_message.Message):
    __slots__ = ("command", "python", "image", "shared_workers")
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    PYTHON_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    SHARED_WORKERS_FIELD_NUMBER: _ClassVar[int]
    command: _containers.RepeatedScalarFieldContainer[str]
    python: str
    image: str
    shared_workers: bool
    def __init__(self, command: _Optional[_Iterable[str]] = ..., python: _Optional[str] = ..., image: _Optional[str] = ..., shared_workers: _Optional[bool] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("store_id", "heartbeat_seconds", "tasks", "site", "candidate_tasks", "check_id")
    class TasksEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: TaskDefinition
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[TaskDefinition, _Mapping]] = ...) -> None: ...
    class CandidateTasksEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: TaskDefinition
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[TaskDefinition, _Mapping]] = ...) -> None: ...
    STORE_ID_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    CANDIDATE_TASKS_FIELD_NUMBER: _ClassVar[int]
    CHECK_ID_FIELD_NUMBER: _ClassVar[int]
    store_id: str
    heartbeat_seconds: float
    tasks: _containers.MessageMap[str, TaskDefinition]
    site: str
    candidate_tasks: _containers.MessageMap[str, TaskDefinition]
    check_id: str
    def __init__(self, store_id: _Optional[str] = ..., heartbeat_seconds: _Optional[float] = ..., tasks: _Optional[_Mapping[str, TaskDefinition]] = ..., site: _Optional[str] = ..., candidate_tasks: _Optional[_Mapping[str, TaskDefinition]] = ..., check_id: _Optional[str] = ...) -> None: ...

class Assignment(_message.Message):
    __slots__ = ("job_id", "attempt", "host", "spec", "payload", "owner_id", "start_deadline")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    OWNER_ID_FIELD_NUMBER: _ClassVar[int]
    START_DEADLINE_FIELD_NUMBER: _ClassVar[int]
    job_id: int
    attempt: int
    host: str
    spec: _jobs_pb2.JobSpec
    payload: bytes
    owner_id: str
    start_deadline: float
    def __init__(self, job_id: _Optional[int] = ..., attempt: _Optional[int] = ..., host: _Optional[str] = ..., spec: _Optional[_Union[_jobs_pb2.JobSpec, _Mapping]] = ..., payload: _Optional[bytes] = ..., owner_id: _Optional[str] = ..., start_deadline: _Optional[float] = ...) -> None: ...

class Stop(_message.Message):
    __slots__ = ("job_id", "attempt", "superseded", "only_if_not_started")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    SUPERSEDED_FIELD_NUMBER: _ClassVar[int]
    ONLY_IF_NOT_STARTED_FIELD_NUMBER: _ClassVar[int]
    job_id: int
    attempt: int
    superseded: bool
    only_if_not_started: bool
    def __init__(self, job_id: _Optional[int] = ..., attempt: _Optional[int] = ..., superseded: _Optional[bool] = ..., only_if_not_started: _Optional[bool] = ...) -> None: ...

class OutputRequest(_message.Message):
    __slots__ = ("request_id", "job_id", "attempt", "stdout_offset", "stderr_offset", "wait_seconds")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    STDOUT_OFFSET_FIELD_NUMBER: _ClassVar[int]
    STDERR_OFFSET_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    job_id: int
    attempt: int
    stdout_offset: int
    stderr_offset: int
    wait_seconds: float
    def __init__(self, request_id: _Optional[int] = ..., job_id: _Optional[int] = ..., attempt: _Optional[int] = ..., stdout_offset: _Optional[int] = ..., stderr_offset: _Optional[int] = ..., wait_seconds: _Optional[float] = ...) -> None: ...

class BrokerMessage(_message.Message):
    __slots__ = ("welcome", "assignments", "stops", "acknowledged_job_ids", "acknowledged_attempts", "output_requests", "broker_time")
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    ASSIGNMENTS_FIELD_NUMBER: _ClassVar[int]
    STOPS_FIELD_NUMBER: _ClassVar[int]
    ACKNOWLEDGED_JOB_IDS_FIELD_NUMBER: _ClassVar[int]
    ACKNOWLEDGED_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    BROKER_TIME_FIELD_NUMBER: _ClassVar[int]
    welcome: Welcome
    assignments: _containers.RepeatedCompositeFieldContainer[Assignment]
    stops: _containers.RepeatedCompositeFieldContainer[Stop]
    acknowledged_job_ids: _containers.RepeatedScalarFieldContainer[int]
    acknowledged_attempts: _containers.RepeatedScalarFieldContainer[int]
    output_requests: _containers.RepeatedCompositeFieldContainer[OutputRequest]
    broker_time: float
    def __init__(self, welcome: _Optional[_Union[Welcome, _Mapping]] = ..., assignments: _Optional[_Iterable[_Union[Assignment, _Mapping]]] = ..., stops: _Optional[_Iterable[_Union[Stop, _Mapping]]] = ..., acknowledged_job_ids: _Optional[_Iterable[int]] = ..., acknowledged_attempts: _Optional[_Iterable[int]] = ..., output_requests: _Optional[_Iterable[_Union[OutputRequest, _Mapping]]] = ..., broker_time: _Optional[float] = ...) -> None: ...
