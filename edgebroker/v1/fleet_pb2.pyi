from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Drain(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DRAIN_NONE: _ClassVar[Drain]
    DRAIN_LET_FINISH: _ClassVar[Drain]
    DRAIN_REQUEUE: _ClassVar[Drain]

class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ROLE_UNSPECIFIED: _ClassVar[Role]
    ADMIN: _ClassVar[Role]
    DEVICE: _ClassVar[Role]
    NODE: _ClassVar[Role]
    TRAINER: _ClassVar[Role]
    MONITOR: _ClassVar[Role]
DRAIN_NONE: Drain
DRAIN_LET_FINISH: Drain
DRAIN_REQUEUE: Drain
ROLE_UNSPECIFIED: Role
ADMIN: Role
DEVICE: Role
NODE: Role
TRAINER: Role
MONITOR: Role

class GetFleetRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class FleetSummary(_message.Message):
    __slots__ = ("topology_json", "policy", "fallbacks", "queued_jobs", "running_jobs", "stored_bytes", "budget_bytes", "blocked_owners", "budget_is_reduced", "unchecked_tasks")
    TOPOLOGY_JSON_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    FALLBACKS_FIELD_NUMBER: _ClassVar[int]
    QUEUED_JOBS_FIELD_NUMBER: _ClassVar[int]
    RUNNING_JOBS_FIELD_NUMBER: _ClassVar[int]
    STORED_BYTES_FIELD_NUMBER: _ClassVar[int]
    BUDGET_BYTES_FIELD_NUMBER: _ClassVar[int]
    BLOCKED_OWNERS_FIELD_NUMBER: _ClassVar[int]
    BUDGET_IS_REDUCED_FIELD_NUMBER: _ClassVar[int]
    UNCHECKED_TASKS_FIELD_NUMBER: _ClassVar[int]
    topology_json: str
    policy: str
    fallbacks: int
    queued_jobs: int
    running_jobs: int
    stored_bytes: int
    budget_bytes: int
    blocked_owners: _containers.RepeatedScalarFieldContainer[str]
    budget_is_reduced: bool
    unchecked_tasks: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, topology_json: _Optional[str] = ..., policy: _Optional[str] = ..., fallbacks: _Optional[int] = ..., queued_jobs: _Optional[int] = ..., running_jobs: _Optional[int] = ..., stored_bytes: _Optional[int] = ..., budget_bytes: _Optional[int] = ..., blocked_owners: _Optional[_Iterable[str]] = ..., budget_is_reduced: _Optional[bool] = ..., unchecked_tasks: _Optional[_Iterable[str]] = ...) -> None: ...

class SetTopologyRequest(_message.Message):
    __slots__ = ("topology_json", "force")
    TOPOLOGY_JSON_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    topology_json: str
    force: bool
    def __init__(self, topology_json: _Optional[str] = ..., force: _Optional[bool] = ...) -> None: ...

class Host(_message.Message):
    __slots__ = ("name", "cores", "free_cores", "memory_bytes", "running_jobs")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CORES_FIELD_NUMBER: _ClassVar[int]
    FREE_CORES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    RUNNING_JOBS_FIELD_NUMBER: _ClassVar[int]
    name: str
    cores: float
    free_cores: float
    memory_bytes: int
    running_jobs: int
    def __init__(self, name: _Optional[str] = ..., cores: _Optional[float] = ..., free_cores: _Optional[float] = ..., memory_bytes: _Optional[int] = ..., running_jobs: _Optional[int] = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ("name", "site", "tier", "state", "message", "hosts", "labels", "tasks", "tasks_only", "last_heard_at")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    TASKS_ONLY_FIELD_NUMBER: _ClassVar[int]
    LAST_HEARD_AT_FIELD_NUMBER: _ClassVar[int]
    name: str
    site: str
    tier: str
    state: str
    message: str
    hosts: _containers.RepeatedCompositeFieldContainer[Host]
    labels: _containers.ScalarMap[str, str]
    tasks: _containers.RepeatedScalarFieldContainer[str]
    tasks_only: bool
    last_heard_at: float
    def __init__(self, name: _Optional[str] = ..., site: _Optional[str] = ..., tier: _Optional[str] = ..., state: _Optional[str] = ..., message: _Optional[str] = ..., hosts: _Optional[_Iterable[_Union[Host, _Mapping]]] = ..., labels: _Optional[_Mapping[str, str]] = ..., tasks: _Optional[_Iterable[str]] = ..., tasks_only: _Optional[bool] = ..., last_heard_at: _Optional[float] = ...) -> None: ...

class ListNodesRequest(_message.Message):
    __slots__ = ("page_size", "page_token")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListNodesResponse(_message.Message):
    __slots__ = ("nodes", "next_page_token")
    NODES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    next_page_token: str
    def __init__(self, nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class SetDrainRequest(_message.Message):
    __slots__ = ("node", "drain")
    NODE_FIELD_NUMBER: _ClassVar[int]
    DRAIN_FIELD_NUMBER: _ClassVar[int]
    node: str
    drain: Drain
    def __init__(self, node: _Optional[str] = ..., drain: _Optional[_Union[Drain, str]] = ...) -> None: ...

class ForgetNodeRequest(_message.Message):
    __slots__ = ("node",)
    NODE_FIELD_NUMBER: _ClassVar[int]
    node: str
    def __init__(self, node: _Optional[str] = ...) -> None: ...

class Quota(_message.Message):
    __slots__ = ("jobs", "cores", "rate", "stored_bytes")
    JOBS_FIELD_NUMBER: _ClassVar[int]
    CORES_FIELD_NUMBER: _ClassVar[int]
    RATE_FIELD_NUMBER: _ClassVar[int]
    STORED_BYTES_FIELD_NUMBER: _ClassVar[int]
    jobs: int
    cores: float
    rate: float
    stored_bytes: int
    def __init__(self, jobs: _Optional[int] = ..., cores: _Optional[float] = ..., rate: _Optional[float] = ..., stored_bytes: _Optional[int] = ...) -> None: ...

class Credential(_message.Message):
    __slots__ = ("name", "role", "site", "quota", "created_at", "expires_at", "revoked", "id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    QUOTA_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    REVOKED_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    role: Role
    site: str
    quota: Quota
    created_at: float
    expires_at: float
    revoked: bool
    id: str
    def __init__(self, name: _Optional[str] = ..., role: _Optional[_Union[Role, str]] = ..., site: _Optional[str] = ..., quota: _Optional[_Union[Quota, _Mapping]] = ..., created_at: _Optional[float] = ..., expires_at: _Optional[float] = ..., revoked: _Optional[bool] = ..., id: _Optional[str] = ...) -> None: ...

class CreateCredentialRequest(_message.Message):
    __slots__ = ("name", "role", "site", "quota", "lifetime_seconds")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    QUOTA_FIELD_NUMBER: _ClassVar[int]
    LIFETIME_SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    role: Role
    site: str
    quota: Quota
    lifetime_seconds: float
    def __init__(self, name: _Optional[str] = ..., role: _Optional[_Union[Role, str]] = ..., site: _Optional[str] = ..., quota: _Optional[_Union[Quota, _Mapping]] = ..., lifetime_seconds: _Optional[float] = ...) -> None: ...

class CreateCredentialResponse(_message.Message):
    __slots__ = ("credential", "token", "addresses")
    CREDENTIAL_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    credential: Credential
    token: str
    addresses: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, credential: _Optional[_Union[Credential, _Mapping]] = ..., token: _Optional[str] = ..., addresses: _Optional[_Iterable[str]] = ...) -> None: ...

class RotateCredentialRequest(_message.Message):
    __slots__ = ("name", "overlap_seconds", "lifetime_seconds")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OVERLAP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    LIFETIME_SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    overlap_seconds: float
    lifetime_seconds: float
    def __init__(self, name: _Optional[str] = ..., overlap_seconds: _Optional[float] = ..., lifetime_seconds: _Optional[float] = ...) -> None: ...

class ListCredentialsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListCredentialsResponse(_message.Message):
    __slots__ = ("credentials",)
    CREDENTIALS_FIELD_NUMBER: _ClassVar[int]
    credentials: _containers.RepeatedCompositeFieldContainer[Credential]
    def __init__(self, credentials: _Optional[_Iterable[_Union[Credential, _Mapping]]] = ...) -> None: ...

class ExpireCredentialRequest(_message.Message):
    __slots__ = ("name", "after_seconds")
    NAME_FIELD_NUMBER: _ClassVar[int]
    AFTER_SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    after_seconds: float
    def __init__(self, name: _Optional[str] = ..., after_seconds: _Optional[float] = ...) -> None: ...

class RevokeCredentialRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...
