from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Trial(_message.Message):
    __slots__ = ("policy", "loss")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    policy: str
    loss: float
    def __init__(self, policy: _Optional[str] = ..., loss: _Optional[float] = ...) -> None: ...

class Evidence(_message.Message):
    __slots__ = ("summary", "training_jobs", "test_jobs", "trials")
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    TRAINING_JOBS_FIELD_NUMBER: _ClassVar[int]
    TEST_JOBS_FIELD_NUMBER: _ClassVar[int]
    TRIALS_FIELD_NUMBER: _ClassVar[int]
    summary: str
    training_jobs: int
    test_jobs: int
    trials: _containers.RepeatedCompositeFieldContainer[Trial]
    def __init__(self, summary: _Optional[str] = ..., training_jobs: _Optional[int] = ..., test_jobs: _Optional[int] = ..., trials: _Optional[_Iterable[_Union[Trial, _Mapping]]] = ...) -> None: ...

class Probation(_message.Message):
    __slots__ = ("windows", "jobs", "loss", "previous_loss")
    WINDOWS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_LOSS_FIELD_NUMBER: _ClassVar[int]
    windows: int
    jobs: int
    loss: float
    previous_loss: float
    def __init__(self, windows: _Optional[int] = ..., jobs: _Optional[int] = ..., loss: _Optional[float] = ..., previous_loss: _Optional[float] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("version", "state", "pushed_by", "pushed_at", "size_bytes", "previous", "evidence", "probation", "message", "sha256")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PUSHED_BY_FIELD_NUMBER: _ClassVar[int]
    PUSHED_AT_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    PROBATION_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    version: str
    state: str
    pushed_by: str
    pushed_at: float
    size_bytes: int
    previous: str
    evidence: Evidence
    probation: Probation
    message: str
    sha256: str
    def __init__(self, version: _Optional[str] = ..., state: _Optional[str] = ..., pushed_by: _Optional[str] = ..., pushed_at: _Optional[float] = ..., size_bytes: _Optional[int] = ..., previous: _Optional[str] = ..., evidence: _Optional[_Union[Evidence, _Mapping]] = ..., probation: _Optional[_Union[Probation, _Mapping]] = ..., message: _Optional[str] = ..., sha256: _Optional[str] = ...) -> None: ...

class PushModelRequest(_message.Message):
    __slots__ = ("onnx", "evidence", "based_on")
    ONNX_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    BASED_ON_FIELD_NUMBER: _ClassVar[int]
    onnx: bytes
    evidence: Evidence
    based_on: str
    def __init__(self, onnx: _Optional[bytes] = ..., evidence: _Optional[_Union[Evidence, _Mapping]] = ..., based_on: _Optional[str] = ...) -> None: ...

class ListModelsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListModelsResponse(_message.Message):
    __slots__ = ("models",)
    MODELS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[Model]
    def __init__(self, models: _Optional[_Iterable[_Union[Model, _Mapping]]] = ...) -> None: ...

class GetModelRequest(_message.Message):
    __slots__ = ("version",)
    VERSION_FIELD_NUMBER: _ClassVar[int]
    version: str
    def __init__(self, version: _Optional[str] = ...) -> None: ...

class GetModelResponse(_message.Message):
    __slots__ = ("model", "onnx")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ONNX_FIELD_NUMBER: _ClassVar[int]
    model: Model
    onnx: bytes
    def __init__(self, model: _Optional[_Union[Model, _Mapping]] = ..., onnx: _Optional[bytes] = ...) -> None: ...

class PinModelRequest(_message.Message):
    __slots__ = ("version",)
    VERSION_FIELD_NUMBER: _ClassVar[int]
    version: str
    def __init__(self, version: _Optional[str] = ...) -> None: ...

class UnpinModelRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RollBackModelRequest(_message.Message):
    __slots__ = ("version",)
    VERSION_FIELD_NUMBER: _ClassVar[int]
    version: str
    def __init__(self, version: _Optional[str] = ...) -> None: ...
