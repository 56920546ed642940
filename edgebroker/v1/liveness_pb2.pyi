from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class NodeHeartbeat(_message.Message):
    __slots__ = ("process_id", "sent_at")
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    SENT_AT_FIELD_NUMBER: _ClassVar[int]
    process_id: str
    sent_at: float
    def __init__(self, process_id: _Optional[str] = ..., sent_at: _Optional[float] = ...) -> None: ...

class BrokerHeartbeat(_message.Message):
    __slots__ = ("process_id", "sent_at")
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    SENT_AT_FIELD_NUMBER: _ClassVar[int]
    process_id: str
    sent_at: float
    def __init__(self, process_id: _Optional[str] = ..., sent_at: _Optional[float] = ...) -> None: ...

class GetHeartbeatRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
