"""Checks what a user asks for and puts it in wire form, for the SDK, the flags and job files alike."""

import math
import os
import reprlib
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, TypedDict

from edgebroker import limits
from edgebroker.domain import Tolerance
from edgebroker.errors import InvalidInput
from edgebroker.sdk.job import STATES
from edgebroker.units import format_size, parse_cores, parse_duration, parse_size, round_bytes
from edgebroker.v1.jobs_pb2 import JobSpec

# Seconds, a timedelta, or text such as "250ms".
Duration = float | str | timedelta
JobId = int | str

_UNLIMITED_WORDS = frozenset(("inf", "infinite", "infinity", "unlimited", "never", "forever", "none"))


class JobOptions(TypedDict, total=False):
    """None leaves an option at its default."""

    image: str | None
    cores: float | str | None
    memory: int | str | None
    origin: str | None
    tolerance: str | Tolerance | None
    deadline: Duration | None
    estimate: Duration | None
    scenario: str | None
    time_limit: Duration | None
    queue_limit: Duration | None
    retries: int | None
    at_most_once: bool | None
    env: Mapping[str, str] | None
    labels: Mapping[str, str] | None
    name: str | None
    keep: bool | None


def _wrong(value: object, wanted: str) -> InvalidInput:
    return InvalidInput(f"{reprlib.repr(value)} is not {wanted}")


def _number(value: Any, low: float, high: float, wanted: str) -> float:
    try:
        if not isinstance(value, bool) and low <= (number := float(value)) <= high:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise _wrong(value, wanted)


def _convert_duration(value: Any) -> float:
    """Return `value` in seconds, which may be negative or infinite."""
    if isinstance(value, str):
        return math.inf if value.strip().lower() in _UNLIMITED_WORDS else parse_duration(value)
    # float() of a NumPy timedelta64 can give nanoseconds.
    if type(value).__name__ == "timedelta64":
        value = value.astype("timedelta64[us]").item()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return _number(value, -math.inf, math.inf, 'a duration; give seconds, a timedelta, or text such as "5s"')


def seconds(value: object, max_seconds: float = limits.MAX_SECONDS) -> float:
    if not 0 <= (number := _convert_duration(value)) <= max_seconds:
        raise _wrong(value, f"a duration from 0 to {max_seconds / 86_400:,.0f} days")
    return number


def is_unlimited(value: object) -> bool:
    """Return whether the duration `value` is infinite, as `math.inf` and "unlimited" are."""
    return _convert_duration(value) >= timedelta.max.total_seconds()


def convert_timeout(value: object, parameter: str = "timeout") -> float | None:
    """Return the seconds to wait, or None for no limit. A negative timeout has expired, as in `threading`."""
    if value is None:
        return None
    try:
        number = _convert_duration(value)
    except InvalidInput as error:
        raise InvalidInput(f"{parameter}: {error}") from None
    return None if number >= threading.TIMEOUT_MAX / 2 else max(number, 0.0)


def _convert_limit(value: object) -> float:
    return 0.0 if is_unlimited(value) else seconds(value)


def _convert_deadline(value: object) -> float:
    return limits.MAX_SECONDS if is_unlimited(value) else seconds(value)


def size(value: object) -> int:
    number = parse_size(value) if isinstance(value, str) else value
    return round_bytes(_number(number, 0, 2**62, 'a size; give bytes, or text such as "512MiB"'))


def suggest_size_unit(value: object) -> str:
    """Return the fix for a size that is too small, which most often lacks its unit."""
    try:
        number = float(str(value))
    except ValueError:
        return "give at least 1MiB"
    units = f"{number:g}MiB" if number > 64 else f"{number:g}GiB"
    return f"a number alone counts bytes, so add a unit, as in {units}"


def _convert_memory(value: object) -> int:
    if 0 < (byte_count := size(value)) < limits.MIN_MEMORY_BYTES:
        raise InvalidInput(f"{reprlib.repr(value)} is too small for any process; {suggest_size_unit(value)}")
    return byte_count


def convert_cores(value: object, max_cores: float = limits.MAX_CORES) -> float:
    number = parse_cores(value) if isinstance(value, str) else value
    return _number(number, 0.001, max_cores, f"a number from 0.001 to {max_cores}")


def _retries(value: object) -> int:
    wanted = f"a whole number from 0 to {limits.MAX_RETRIES}"
    if (number := _number(value, 0, limits.MAX_RETRIES, wanted)) % 1:
        raise _wrong(value, wanted)
    return int(number)


def text(value: object) -> str:
    if not isinstance(value, str):
        raise _wrong(value, "text; put it in quotes")
    if "\0" in value:
        raise _wrong(value, "text: it has a NUL character")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise _wrong(value, "UTF-8 text") from None
    return value


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise _wrong(value, "true or false")
    return value


def _tolerance(value: object) -> str:
    return (value if isinstance(value, Tolerance) else Tolerance.parse(text(value))).name


def _pairs(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise InvalidInput('give names with their values, as in {"NAME": "value"}')
    return {text(name): text(item) for name, item in value.items()}


def _command(value: object) -> dict[str, list[str]]:
    if isinstance(value, str | bytes) or not isinstance(value, Sequence) or not value:
        raise _wrong(value, 'a list of a program and its arguments, such as ["echo", "hello"]')
    return {"args": [text(os.fspath(arg) if isinstance(arg, os.PathLike) else arg) for arg in value]}


# Each option's field in JobSpec, and what checks and converts it.
OPTIONS: dict[str, tuple[str, Callable[[object], object]]] = {
    "command": ("command", _command),
    "task": ("task", text),
    "image": ("image", text),
    "cores": ("cores", convert_cores),
    "memory": ("memory_bytes", _convert_memory),
    "origin": ("origin", text),
    "tolerance": ("tolerance", _tolerance),
    "deadline": ("deadline_seconds", _convert_deadline),
    "estimate": ("estimate_seconds", seconds),
    "scenario": ("scenario", text),
    "time_limit": ("time_limit_seconds", _convert_limit),
    "queue_limit": ("queue_limit_seconds", _convert_limit),
    "retries": ("retries", _retries),
    "at_most_once": ("at_most_once", _flag),
    "env": ("env", _pairs),
    "labels": ("labels", _pairs),
    "name": ("name", text),
    "keep": ("keep", _flag),
}


def spec_fields(options: Mapping[str, object]) -> dict[str, Any]:
    fields = {}
    for option, value in options.items():
        if option not in OPTIONS:
            raise InvalidInput(f"unknown job option {reprlib.repr(option)}; use {', '.join(OPTIONS)}")
        if value is not None:
            field, convert = OPTIONS[option]
            try:
                fields[field] = convert(value)
            except InvalidInput as error:
                raise InvalidInput(f"{option}: {error}") from None
    return fields


# A spec and its size in bytes. Many jobs may share one.
SizedSpec = tuple[JobSpec, int]


def build_spec(fields: Mapping[str, Any]) -> SizedSpec:
    if "image" in fields:
        fields = dict(fields)
        fields["command"] = {**fields.get("command", {}), "image": fields.pop("image")}
    if ("command" in fields) + ("task" in fields) + ("reservation" in fields) != 1:
        raise InvalidInput("a job needs either a command or a task, and not both")
    spec = JobSpec(**fields)
    spec_bytes = spec.ByteSize()
    if spec_bytes > limits.MAX_SPEC_BYTES:
        raise InvalidInput(
            f"the job's command, environment and labels take {format_size(spec_bytes)}, and the limit is "
            f"{format_size(limits.MAX_SPEC_BYTES)}; pass large input as its payload"
        )
    return spec, spec_bytes


def checked_payload(payload: object) -> bytes:
    if not isinstance(payload, bytes):
        if not isinstance(payload, bytearray | memoryview):
            raise InvalidInput(f"a payload is bytes, not {type(payload).__name__}; encode it first")
        payload = bytes(payload)
    if len(payload) > limits.MAX_PAYLOAD_BYTES:
        raise InvalidInput(
            f"the payload is over the limit of {format_size(limits.MAX_PAYLOAD_BYTES)}; "
            "pass a path or a URL that the job can read"
        )
    return payload


def checked_request_id(request_id: object) -> str:
    if not isinstance(request_id, str) or not 0 < len(request_id) <= limits.MAX_REQUEST_ID_CHARS:
        raise _wrong(
            request_id, f"a request id, which is text of 1 to {limits.MAX_REQUEST_ID_CHARS} characters"
        )
    return text(request_id)


def convert_states(states: Iterable[str], allowed_states: Sequence[str] = STATES) -> list[str]:
    """Return the JobState names of `states`."""
    names = [text(state).lower() for state in states]
    for name in names:
        if name not in allowed_states:
            problem = "invalid" if name in STATES else "unknown"
            raise InvalidInput(f"{problem} state {name[:64]!r}; use one of {', '.join(allowed_states)}")
    return [name.upper() for name in names]


def check_attempt_number(attempt: object) -> int:
    """Return `attempt` for ReadLogsRequest.only_attempt, where 0 stands for None."""
    if attempt is None:
        return 0
    if isinstance(attempt, bool) or not isinstance(attempt, int) or not 0 < attempt < 2**32:
        raise _wrong(attempt, "an attempt number; the first attempt is 1")
    return attempt


def checked_id(job_id: JobId) -> int:
    digits = str(job_id).strip()
    if not (digits.isdecimal() and len(digits) < 20):
        raise _wrong(job_id, "a job id, which is a whole number; `edgebroker jobs` lists them")
    return int(digits)
