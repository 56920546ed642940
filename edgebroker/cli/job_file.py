"""Reads what `submit` is given: a payload, NAME=VALUE pairs, and files of many jobs."""

import json
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from edgebroker import limits
from edgebroker.errors import InvalidInput
from edgebroker.sdk.spec import (
    OPTIONS,
    SizedSpec,
    build_spec,
    checked_payload,
    checked_request_id,
    spec_fields,
    text,
)

STDIN = "-"
MAX_FILE_JOBS = limits.MAX_WATCHED_JOBS
# For a job file, and apart from it for the payload files that it names.
MAX_FILE_BYTES = 256 * limits.MIB
_SDK_SPELLINGS = {*OPTIONS, "request_id", "payload", "payload_text"}
_SHAPE = 'write one JSON object a line, such as {"command": ["echo", "hello"]}'


@dataclass(frozen=True)
class Defaults:
    """What the flags ask for. `fields` are those of a JobSpec."""

    fields: dict[str, Any]
    payload: bytes = b""
    request_id: str | None = None


class FileJob(NamedTuple):
    line: int
    spec: SizedSpec
    payload: bytes
    request_id: str | None


def _read(path: str, limit: int, kind: str) -> bytes:
    """At most one byte more than the limit."""
    try:
        with open(0 if path == STDIN else path, "rb", closefd=path != STDIN) as file:
            return file.read(limit + 1)
    except OSError as error:
        raise InvalidInput(f"cannot read the {kind} {path[:200]}: {error.strerror}") from None


def read_payload(path: str) -> bytes:
    return checked_payload(_read(path, limits.MAX_PAYLOAD_BYTES, "payload file"))


def parse_pairs(pairs: Sequence[object], option: str) -> dict[str, str]:
    parts = [text(pair).partition("=") for pair in pairs]
    if not all(name and equals for name, equals, _ in parts):
        # Not quoted back: it may be a secret that lacks its name.
        raise InvalidInput(f"{option}: write each as NAME=VALUE")
    return {name: value for name, _, value in parts}


def read_job_file(path: str, defaults: Defaults) -> list[FileJob]:
    """Checks every line before it returns any."""
    source = "standard input" if path == STDIN else path
    data = _read(path, MAX_FILE_BYTES, "job file")
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInput(f"{source} is over {MAX_FILE_BYTES // limits.MIB} MiB; split it")
    # Only ASCII line ends: JSON text may hold the others that `str.splitlines` knows.
    if data.count(b"\n") > 2 * MAX_FILE_JOBS or sum(map(bool, lines := data.splitlines())) > MAX_FILE_JOBS:
        raise InvalidInput(f"{source} has over {MAX_FILE_JOBS:,} lines; split it")
    parser = _LineParser(defaults)
    for number, line in enumerate(lines, start=1):
        try:
            parser.add(number, line)
        except InvalidInput as error:
            raise InvalidInput(f"{source}, line {number}: {error}; nothing was submitted") from None
    if not parser.jobs:
        raise InvalidInput(f"{source} has no jobs; {_SHAPE}")
    return parser.jobs


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        repeated = next(key for key, _ in pairs if content.pop(key, pairs) is pairs)
        raise InvalidInput(f"the key {reprlib.repr(repeated)} is given twice; keep one")
    return content


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats).decode


def _parse_object(line: bytes) -> dict[str, Any] | None:
    """The line's keys as the SDK spells them, or None for a blank line."""
    try:
        if not (line_text := line.decode().removeprefix("\ufeff")).strip():
            return None
        content = _decode(line_text)
    except UnicodeDecodeError:
        raise InvalidInput("it is not UTF-8 text; save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        raise InvalidInput(f"it is not JSON ({error.msg}, column {error.colno}); {_SHAPE}") from None
    except (RecursionError, ValueError):
        raise InvalidInput(f"it is nested too deeply, or has too long a number; {_SHAPE}") from None
    if not isinstance(content, dict):
        raise InvalidInput(f"it is not a JSON object; {_SHAPE}")
    if content.keys() <= _SDK_SPELLINGS:
        return content
    return _without_repeats(
        [("labels" if key == "label" else key.replace("-", "_"), value) for key, value in content.items()]
    )


class _LineParser:
    def __init__(self, defaults: Defaults) -> None:
        self.jobs: list[FileJob] = []
        self._defaults = defaults
        self._defaults_but_work = {
            field: value for field, value in defaults.fields.items() if field not in ("command", "task")
        }
        self._payloads: dict[str, bytes] = {}
        self._payload_bytes = 0
        self._request_lines: dict[str, int] = {}
        # Lines often differ only in their payload, and then share a spec.
        self._last_options: str | None = None
        self._last_spec: SizedSpec

    def add(self, number: int, line: bytes) -> None:
        if (options := _parse_object(line)) is None:
            return
        request_id = self._request_id(options.pop("request_id", None), number)
        payload = self._payload(options.pop("payload", None), options.pop("payload_text", None))
        # By repr, since 1 == true in Python and only one of them may be valid.
        if (spelling := repr(options)) != self._last_options:
            self._last_spec, self._last_options = self._spec(options), spelling
        self.jobs.append(FileJob(number, self._last_spec, payload, request_id))

    def _spec(self, options: dict[str, Any]) -> SizedSpec:
        for option in ("env", "labels"):
            if isinstance(options.get(option), list):
                options[option] = parse_pairs(options[option], option)
        fields = spec_fields(options)
        defaults = (
            self._defaults_but_work if "command" in fields or "task" in fields else self._defaults.fields
        )
        for field in ("env", "labels"):
            if field in fields and field in defaults:
                fields[field] = defaults[field] | fields[field]
        return build_spec(defaults | fields)

    def _request_id(self, own: object, number: int) -> str | None:
        if own is None and self._defaults.request_id is None:
            return None
        request_id = checked_request_id(
            f"{self._defaults.request_id}-{len(self.jobs) + 1}" if own is None else own
        )
        if (first := self._request_lines.setdefault(request_id, number)) != number:
            raise InvalidInput(f"line {first} has the same request id; give each job its own")
        return request_id

    def _payload(self, path: object, inline: object) -> bytes:
        if path is None:
            return self._defaults.payload if inline is None else checked_payload(text(inline).encode())
        if inline is not None or not isinstance(path, str) or path == STDIN:
            raise InvalidInput(
                "give either `payload`, the path of a file, or `payload_text`, the text itself"
            )
        if path not in self._payloads:
            try:
                self._payloads[path] = read_payload(text(path))
            except InvalidInput as error:
                raise InvalidInput(
                    f"{error} (`payload` names a file, and `payload_text` holds text)"
                ) from None
            self._payload_bytes += len(self._payloads[path])
            if self._payload_bytes > MAX_FILE_BYTES:
                raise InvalidInput(
                    f"the payloads so far are over {MAX_FILE_BYTES // limits.MIB} MiB; split the file"
                )
        return self._payloads[path]
