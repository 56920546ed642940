from edgebroker.v1 import jobs_pb2 as _jobs_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ReadHistoryRequest(_message.Message):
    __slots__ = ("after", "follow")
    AFTER_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    after: int
    follow: bool
    def __init__(self, after: _Optional[int] = ..., follow: _Optional[bool] = ...) -> None: ...

class ReadHistoryResponse(_message.Message):
    __slots__ = ("store_id", "entries")
    STORE_ID_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    store_id: str
    entries: _containers.RepeatedCompositeFieldContainer[HistoryEntry]
    def __init__(self, store_id: _Optional[str] = ..., entries: _Optional[_Iterable[_Union[HistoryEntry, _Mapping]]] = ...) -> None: ...

class Arrival(_message.Message):
    __slots__ = ("job_id", "time", "origin", "millicores", "tolerance", "deadline_seconds", "estimate_seconds", "memory_bytes", "needs", "scenario", "attempts", "signature")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    MILLICORES_FIELD_NUMBER: _ClassVar[int]
    TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ESTIMATE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    NEEDS_FIELD_NUMBER: _ClassVar[int]
    SCENARIO_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    job_id: int
    time: float
    origin: str
    millicores: int
    tolerance: _jobs_pb2.Tolerance
    deadline_seconds: float
    estimate_seconds: float
    memory_bytes: int
    needs: _containers.RepeatedScalarFieldContainer[str]
    scenario: str
    attempts: int
    signature: int
    def __init__(self, job_id: _Optional[int] = ..., time: _Optional[float] = ..., origin: _Optional[str] = ..., millicores: _Optional[int] = ..., tolerance: _Optional[_Union[_jobs_pb2.Tolerance, str]] = ..., deadline_seconds: _Optional[float] = ..., estimate_seconds: _Optional[float] = ..., memory_bytes: _Optional[int] = ..., needs: _Optional[_Iterable[str]] = ..., scenario: _Optional[str] = ..., attempts: _Optional[int] = ..., signature: _Optional[int] = ...) -> None: ...

class Transition(_message.Message):
    __slots__ = ("job_id", "attempt", "site", "host", "reason", "qos", "late")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    QOS_FIELD_NUMBER: _ClassVar[int]
    LATE_FIELD_NUMBER: _ClassVar[int]
    job_id: int
    attempt: int
    site: str
    host: str
    reason: str
    qos: float
    late: bool
    def __init__(self, job_id: _Optional[int] = ..., attempt: _Optional[int] = ..., site: _Optional[str] = ..., host: _Optional[str] = ..., reason: _Optional[str] = ..., qos: _Optional[float] = ..., late: _Optional[bool] = ...) -> None: ...

class Outcome(_message.Message):
    __slots__ = ("job_id", "time", "state", "run_seconds")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    RUN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    job_id: int
    time: float
    state: _jobs_pb2.JobState
    run_seconds: float
    def __init__(self, job_id: _Optional[int] = ..., time: _Optional[float] = ..., state: _Optional[_Union[_jobs_pb2.JobState, str]] = ..., run_seconds: _Optional[float] = ...) -> None: ...

class HostChange(_message.Message):
    __slots__ = ("name", "site", "millicores", "offered_millicores", "memory_bytes", "offered_memory_bytes", "traits", "online", "removed")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    MILLICORES_FIELD_NUMBER: _ClassVar[int]
    OFFERED_MILLICORES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    OFFERED_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    TRAITS_FIELD_NUMBER: _ClassVar[int]
    ONLINE_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    name: str
    site: str
    millicores: int
    offered_millicores: int
    memory_bytes: int
    offered_memory_bytes: int
    traits: _containers.RepeatedScalarFieldContainer[str]
    online: bool
    removed: bool
    def __init__(self, name: _Optional[str] = ..., site: _Optional[str] = ..., millicores: _Optional[int] = ..., offered_millicores: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., offered_memory_bytes: _Optional[int] = ..., traits: _Optional[_Iterable[str]] = ..., online: _Optional[bool] = ..., removed: _Optional[bool] = ...) -> None: ...

class RunningJob(_message.Message):
    __slots__ = ("arrival", "host", "started_at")
    ARRIVAL_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    arrival: Arrival
    host: str
    started_at: float
    def __init__(self, arrival: _Optional[_Union[Arrival, _Mapping]] = ..., host: _Optional[str] = ..., started_at: _Optional[float] = ...) -> None: ...

class Snapshot(_message.Message):
    __slots__ = ("topology_json", "hosts", "waiting", "running", "complete")
    TOPOLOGY_JSON_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_FIELD_NUMBER: _ClassVar[int]
    topology_json: str
    hosts: _containers.RepeatedCompositeFieldContainer[HostChange]
    waiting: _containers.RepeatedCompositeFieldContainer[Arrival]
    running: _containers.RepeatedCompositeFieldContainer[RunningJob]
    complete: bool
    def __init__(self, topology_json: _Optional[str] = ..., hosts: _Optional[_Iterable[_Union[HostChange, _Mapping]]] = ..., waiting: _Optional[_Iterable[_Union[Arrival, _Mapping]]] = ..., running: _Optional[_Iterable[_Union[RunningJob, _Mapping]]] = ..., complete: _Optional[bool] = ...) -> None: ...

class HistoryEntry(_message.Message):
    __slots__ = ("number", "time", "hosts", "arrivals", "outcomes", "transitions", "policy", "waiting", "site_free_millicores", "snapshot", "flow_weights")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    ARRIVALS_FIELD_NUMBER: _ClassVar[int]
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    TRANSITIONS_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    SITE_FREE_MILLICORES_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    FLOW_WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    number: int
    time: float
    hosts: _containers.RepeatedCompositeFieldContainer[HostChange]
    arrivals: _containers.RepeatedCompositeFieldContainer[Arrival]
    outcomes: _containers.RepeatedCompositeFieldContainer[Outcome]
    transitions: _containers.RepeatedCompositeFieldContainer[Transition]
    policy: str
    waiting: int
    site_free_millicores: _containers.RepeatedScalarFieldContainer[int]
    snapshot: Snapshot
    flow_weights: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, number: _Optional[int] = ..., time: _Optional[float] = ..., hosts: _Optional[_Iterable[_Union[HostChange, _Mapping]]] = ..., arrivals: _Optional[_Iterable[_Union[Arrival, _Mapping]]] = ..., outcomes: _Optional[_Iterable[_Union[Outcome, _Mapping]]] = ..., transitions: _Optional[_Iterable[_Union[Transition, _Mapping]]] = ..., policy: _Optional[str] = ..., waiting: _Optional[int] = ..., site_free_millicores: _Optional[_Iterable[int]] = ..., snapshot: _Optional[_Union[Snapshot, _Mapping]] = ..., flow_weights: _Optional[_Iterable[float]] = ...) -> None: ...
