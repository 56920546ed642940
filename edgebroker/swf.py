"""Logs in the Standard Workload Format, as traces. docs/simulate.md states the rules for what they lack."""

import codecs
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from edgebroker.domain import DEFAULT_DEADLINE
from edgebroker.errors import InvalidInput
from edgebroker.limits import MAX_SECONDS
from edgebroker.topology import Topology
from edgebroker.trace import MAX_TRACE_BYTES, TraceJob
from edgebroker.trace_defaults import choose_origin, choose_tolerance, list_origins
from edgebroker.trace_table import read_trace_bytes
from edgebroker.trace_values import MAX_ARRIVAL

FIELDS = 18
# By index. No other field must be numeric: real logs have names there, and add fields of their own.
_NUMERIC_FIELDS = {
    0: "job number",
    1: "submit time",
    3: "run time",
    4: "allocated processors",
    7: "requested processors",
    8: "requested time",
}
_STATUS_INDEX, _USER_INDEX = 10, 11
# "Will be continued", "last, and completed", and "last, and failed".
_PARTIAL_STATUSES = (b"2", b"3", b"4")


class _Record(NamedTuple):
    """One line of a log. A negative value is unknown."""

    number: int
    submit_time: float
    run_time: float
    processor_count: float
    requested_time: float
    user: str
    is_partial: bool


def is_swf(path: Path) -> bool:
    return path.name.lower().endswith((".swf", ".swf.gz"))


def load_swf(path: Path, topology: Topology, deadline: float = DEFAULT_DEADLINE) -> list[TraceJob]:
    origins = list_origins(topology)
    jobs = []
    for record in _merge_partial_executions(_read_records(path)):
        if record.submit_time < 0 or record.run_time < 0:
            continue
        origin, max_cores = choose_origin(origins, record.user, record.number)
        jobs.append(
            TraceJob(
                str(record.number),
                record.submit_time,
                min(record.run_time, MAX_SECONDS),
                min(record.processor_count, max_cores),
                origin,
                choose_tolerance(record.number),
                deadline,
                min(record.requested_time, MAX_SECONDS) if record.requested_time > 0 else None,
            )
        )
    if not jobs:
        raise InvalidInput(f"the log {path} has no job with a submit time and a run time; check the path")
    return jobs


def _merge_partial_executions(records: Iterable[_Record]) -> list[_Record]:
    """Return one record for each job: its summary line, or else the sum of its partial executions."""
    merged: list[_Record] = []
    partial_indexes: dict[int, int] = {}
    for record in records:
        index = partial_indexes.setdefault(record.number, len(merged)) if record.is_partial else len(merged)
        if index == len(merged):
            merged.append(record)
        elif record.run_time >= 0:
            merged[index] = merged[index]._replace(run_time=max(merged[index].run_time, 0) + record.run_time)
    summarized_numbers = {
        record.number
        for record in merged
        if not record.is_partial and min(record.submit_time, record.run_time) >= 0
    }
    return [record for record in merged if not (record.is_partial and record.number in summarized_numbers)]


def _read_records(path: Path) -> Iterator[_Record]:
    data = read_trace_bytes(path, 2 * MAX_TRACE_BYTES)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InvalidInput(f"the log {path} is UTF-16 text; save it as ASCII or UTF-8")
    # A final Ctrl-Z is the end-of-file mark of DOS tools.
    for line, text in enumerate(data.removeprefix(codecs.BOM_UTF8).rstrip(b"\x1a").splitlines(), start=1):
        cells = text.partition(b";")[0].split()
        if cells and not cells[0].startswith(b"#"):
            try:
                yield _parse_record(cells)
            except InvalidInput as error:
                raise InvalidInput(f"bad log {path}, line {line}: {error}") from None


def _parse_record(cells: list[bytes]) -> _Record:
    if len(cells) < FIELDS:
        raise InvalidInput(
            f"a job is {FIELDS} numbers, but this line has {len(cells)}; start a comment with ;"
        )
    number, submit_time, run_time, allocated_count, requested_count, requested_time = (
        _parse_field(cells, index) for index in _NUMERIC_FIELDS
    )
    if submit_time > MAX_ARRIVAL or run_time > MAX_SECONDS:
        raise InvalidInput("a time is too large; give times in seconds")
    return _Record(
        int(number),
        submit_time,
        run_time,
        next(count for count in (allocated_count, requested_count, 1.0) if count > 0),
        requested_time,
        cells[_USER_INDEX].decode(errors="replace"),
        cells[_STATUS_INDEX].partition(b".")[0] in _PARTIAL_STATUSES,
    )


def _parse_field(cells: list[bytes], index: int) -> float:
    try:
        value = float(cells[index])
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        text = cells[index][:64].decode(errors="replace")
        raise InvalidInput(
            f"field {index + 1} ({_NUMERIC_FIELDS[index]}) is {text!r}; write a number, or -1 if unknown"
        )
    return value
