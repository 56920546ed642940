from edgebroker.v1 import fleet_pb2 as _fleet_pb2
from edgebroker.v1 import jobs_pb2 as _jobs_pb2
from edgebroker.v1 import models_pb2 as _models_pb2
from edgebroker.v1 import nodes_pb2 as _nodes_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Ledger(_message.Message):
    __slots__ = ("format", "store_id", "ca_sha256", "last_job_id", "last_expiry", "last_history", "history_segments", "history_segment_bytes", "started_topology_sha256", "committed_at", "store_time_offset", "restore_in_progress", "is_restored", "has_high_water_mark")
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    STORE_ID_FIELD_NUMBER: _ClassVar[int]
    CA_SHA256_FIELD_NUMBER: _ClassVar[int]
    LAST_JOB_ID_FIELD_NUMBER: _ClassVar[int]
    LAST_EXPIRY_FIELD_NUMBER: _ClassVar[int]
    LAST_HISTORY_FIELD_NUMBER: _ClassVar[int]
    HISTORY_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    HISTORY_SEGMENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    STARTED_TOPOLOGY_SHA256_FIELD_NUMBER: _ClassVar[int]
    COMMITTED_AT_FIELD_NUMBER: _ClassVar[int]
    STORE_TIME_OFFSET_FIELD_NUMBER: _ClassVar[int]
    RESTORE_IN_PROGRESS_FIELD_NUMBER: _ClassVar[int]
    IS_RESTORED_FIELD_NUMBER: _ClassVar[int]
    HAS_HIGH_WATER_MARK_FIELD_NUMBER: _ClassVar[int]
    format: int
    store_id: str
    ca_sha256: bytes
    last_job_id: int
    last_expiry: int
    last_history: int
    history_segments: _containers.RepeatedScalarFieldContainer[int]
    history_segment_bytes: int
    started_topology_sha256: bytes
    committed_at: float
    store_time_offset: float
    restore_in_progress: bool
    is_restored: bool
    has_high_water_mark: bool
    def __init__(self, format: _Optional[int] = ..., store_id: _Optional[str] = ..., ca_sha256: _Optional[bytes] = ..., last_job_id: _Optional[int] = ..., last_expiry: _Optional[int] = ..., last_history: _Optional[int] = ..., history_segments: _Optional[_Iterable[int]] = ..., history_segment_bytes: _Optional[int] = ..., started_topology_sha256: _Optional[bytes] = ..., committed_at: _Optional[float] = ..., store_time_offset: _Optional[float] = ..., restore_in_progress: _Optional[bool] = ..., is_restored: _Optional[bool] = ..., has_high_water_mark: _Optional[bool] = ...) -> None: ...

class ModelIndex(_message.Message):
    __slots__ = ("models", "base_version", "base_pinned")
    MODELS_FIELD_NUMBER: _ClassVar[int]
    BASE_VERSION_FIELD_NUMBER: _ClassVar[int]
    BASE_PINNED_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[_models_pb2.Model]
    base_version: str
    base_pinned: bool
    def __init__(self, models: _Optional[_Iterable[_Union[_models_pb2.Model, _Mapping]]] = ..., base_version: _Optional[str] = ..., base_pinned: _Optional[bool] = ...) -> None: ...

class NodeRecord(_message.Message):
    __slots__ = ("name", "site", "process_id", "status", "drain", "last_heard_at", "credential_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    DRAIN_FIELD_NUMBER: _ClassVar[int]
    LAST_HEARD_AT_FIELD_NUMBER: _ClassVar[int]
    CREDENTIAL_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    site: str
    process_id: str
    status: _nodes_pb2.NodeStatus
    drain: _fleet_pb2.Drain
    last_heard_at: float
    credential_id: str
    def __init__(self, name: _Optional[str] = ..., site: _Optional[str] = ..., process_id: _Optional[str] = ..., status: _Optional[_Union[_nodes_pb2.NodeStatus, _Mapping]] = ..., drain: _Optional[_Union[_fleet_pb2.Drain, str]] = ..., last_heard_at: _Optional[float] = ..., credential_id: _Optional[str] = ...) -> None: ...

class CredentialRecord(_message.Message):
    __slots__ = ("credential", "token_sha256", "replaced_tokens", "lifetime_seconds")
    CREDENTIAL_FIELD_NUMBER: _ClassVar[int]
    TOKEN_SHA256_FIELD_NUMBER: _ClassVar[int]
    REPLACED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    LIFETIME_SECONDS_FIELD_NUMBER: _ClassVar[int]
    credential: _fleet_pb2.Credential
    token_sha256: bytes
    replaced_tokens: _containers.RepeatedCompositeFieldContainer[ReplacedToken]
    lifetime_seconds: float
    def __init__(self, credential: _Optional[_Union[_fleet_pb2.Credential, _Mapping]] = ..., token_sha256: _Optional[bytes] = ..., replaced_tokens: _Optional[_Iterable[_Union[ReplacedToken, _Mapping]]] = ..., lifetime_seconds: _Optional[float] = ...) -> None: ...

class ReplacedToken(_message.Message):
    __slots__ = ("token_sha256", "expires_at")
    TOKEN_SHA256_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    token_sha256: bytes
    expires_at: float
    def __init__(self, token_sha256: _Optional[bytes] = ..., expires_at: _Optional[float] = ...) -> None: ...

class Delivery(_message.Message):
    __slots__ = ("delivered_at", "job_ids")
    DELIVERED_AT_FIELD_NUMBER: _ClassVar[int]
    JOB_IDS_FIELD_NUMBER: _ClassVar[int]
    delivered_at: float
    job_ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, delivered_at: _Optional[float] = ..., job_ids: _Optional[_Iterable[int]] = ...) -> None: ...

class DeliveryLog(_message.Message):
    __slots__ = ("first_number", "output_number", "next_number", "first_delivered_at")
    FIRST_NUMBER_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_NUMBER_FIELD_NUMBER: _ClassVar[int]
    NEXT_NUMBER_FIELD_NUMBER: _ClassVar[int]
    FIRST_DELIVERED_AT_FIELD_NUMBER: _ClassVar[int]
    first_number: int
    output_number: int
    next_number: int
    first_delivered_at: float
    def __init__(self, first_number: _Optional[int] = ..., output_number: _Optional[int] = ..., next_number: _Optional[int] = ..., first_delivered_at: _Optional[float] = ...) -> None: ...

class RunTimes(_message.Message):
    __slots__ = ("runs", "log_mean", "log_variance")
    RUNS_FIELD_NUMBER: _ClassVar[int]
    LOG_MEAN_FIELD_NUMBER: _ClassVar[int]
    LOG_VARIANCE_FIELD_NUMBER: _ClassVar[int]
    runs: int
    log_mean: float
    log_variance: float
    def __init__(self, runs: _Optional[int] = ..., log_mean: _Optional[float] = ..., log_variance: _Optional[float] = ...) -> None: ...

class StoredResults(_message.Message):
    __slots__ = ("submitted", "ended", "outputs")
    class OutputsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: bytes
        def __init__(self, key: _Optional[int] = ..., value: _Optional[bytes] = ...) -> None: ...
    SUBMITTED_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    submitted: _jobs_pb2.SubmitJobsResponse
    ended: _containers.RepeatedScalarFieldContainer[bytes]
    outputs: _containers.ScalarMap[int, bytes]
    def __init__(self, submitted: _Optional[_Union[_jobs_pb2.SubmitJobsResponse, _Mapping]] = ..., ended: _Optional[_Iterable[bytes]] = ..., outputs: _Optional[_Mapping[int, bytes]] = ...) -> None: ...
