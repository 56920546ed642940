"""Converts the output of Slurm's `sacct --parsable2` to a trace's cells."""

from collections.abc import Collection

from edgebroker.errors import InvalidInput
from edgebroker.limits import MAX_SECONDS
from edgebroker.trace_values import parse_number, parse_time
from edgebroker.units import parse_duration

EXPORT_COMMAND = (
    "sacct --parsable2 --allocations --format JobID,User,Submit,Start,End,Elapsed,AllocCPUS,Timelimit,State"
)
# Each tuple is in order of preference.
_ID_FIELDS = ("jobid", "jobidraw")
_ARRIVAL_FIELDS = ("submit", "eligible", "start")
_ELAPSED_FIELDS = ("elapsedraw", "elapsed")
_CPU_FIELDS = ("alloccpus", "ncpus", "reqcpus")
_TRES_FIELDS = ("alloctres", "reqtres")
_FREE_TEXT_FIELDS = ("jobname", "submitline", "comment", "constraints", "workdir")
FIELDS = (*_ID_FIELDS, *_ARRIVAL_FIELDS, *_ELAPSED_FIELDS, *_CPU_FIELDS, "jobname", "end", "state")
_MIN_UNIX_TIME = 1e8
_NULL_VALUES = frozenset({"", "unknown", "none", "invalid", "unlimited", "partition_limit"})
_UNFINISHED_STATES = frozenset({"PENDING", "RUNNING", "SUSPENDED", "REQUEUED", "RESIZING"})


def is_sacct_header(header: Collection[str]) -> bool:
    return any(name in header for name in _ID_FIELDS) and len(set(header).intersection(FIELDS)) > 1


def get_supplied_columns(header: Collection[str]) -> set[str]:
    """Return the trace columns that `convert_record` can derive from the fields in `header`."""
    fields = set(header)
    is_supplied = {
        "id": True,
        "cores": True,
        "arrival": fields.intersection(_ARRIVAL_FIELDS),
        "duration": fields.intersection(_ELAPSED_FIELDS) or fields >= {"start", "end"},
    }
    return {column for column, supplied in is_supplied.items() if supplied}


def has_cpu_field(header: Collection[str]) -> bool:
    return any(name in header for name in _CPU_FIELDS + _TRES_FIELDS)


def join_free_text(header: list[str], cells: list[str]) -> list[str]:
    """Return one cell for each field. sacct does not escape a separator in a job's name or command."""
    surplus_count = len(cells) - len(header)
    if surplus_count < 0:
        raise InvalidInput(
            f"it has {len(cells)} of the {len(header)} fields; export it with: {EXPORT_COMMAND}"
        )
    index = next((header.index(name) for name in _FREE_TEXT_FIELDS if name in header), None)
    if index is None:
        return cells
    end_index = index + surplus_count + 1
    return [*cells[:index], "|".join(cells[index:end_index]), *cells[end_index:]]


def convert_record(record: dict[str, str]) -> dict[str, str] | None:
    """Return the trace's cells, or None for a job step, or a job that has not both started and ended."""
    job_id = _get_first_value(record, *_ID_FIELDS)
    if "." in job_id or not _has_finished_run(record):
        return None
    duration = _get_first_value(record, *_ELAPSED_FIELDS)
    if not duration and "start" in record and "end" in record:
        duration = f"{parse_time('End', record['end']) - parse_time('Start', record['start']):.0f}"
    arrival = _get_first_value(record, *_ARRIVAL_FIELDS)
    # A spreadsheet's serial date would otherwise be read as seconds.
    if arrival and parse_time("Submit", arrival) < _MIN_UNIX_TIME:
        raise InvalidInput(f"the time {arrival[:64]!r} is not a timestamp; export it with: {EXPORT_COMMAND}")
    cluster = _get_first_value(record, "cluster")
    return {
        "id": f"{cluster}/{job_id}" if cluster and job_id else job_id,
        "arrival": arrival,
        "duration": duration,
        "cores": _get_cpu_count(record),
        "estimate": _get_time_limit(record),
        "user": _get_first_value(record, "user", "uid"),
    }


def _get_first_value(record: dict[str, str], *names: str) -> str:
    return next((record[name] for name in names if record.get(name, "").lower() not in _NULL_VALUES), "")


def _has_finished_run(record: dict[str, str]) -> bool:
    state = record.get("state", "").upper()
    if state in _UNFINISHED_STATES:
        return False
    if any(name in record and not _get_first_value(record, name) for name in ("start", "end")):
        return False
    # Elapsed is INVALID if End precedes Start, after a clock change.
    if record.get("elapsed") == "INVALID":
        return False
    # Some versions set Start to End for a job that was cancelled while pending.
    is_instant = not _get_first_value(record, *_ELAPSED_FIELDS).strip("0:")
    is_instant = is_instant and record.get("start") == record.get("end")
    is_unallocated = record.get("alloccpus") == "0" or record.get("nodelist") == "None assigned"
    return not (is_instant and (is_unallocated or state.startswith("CANCELLED")))


def _get_cpu_count(record: dict[str, str]) -> str:
    counts = [record.get(name, "") for name in _CPU_FIELDS]
    for name in _TRES_FIELDS:
        counts += [item[4:] for item in record.get(name, "").split(",") if item.startswith("cpu=")]
    count = next((count for count in counts if count not in ("", "0")), "1")
    # sacct abbreviates large counts, as in 2K, unless it is given --noconvert.
    if count.endswith("K") and count[:-1].replace(".", "", 1).isdecimal():
        return str(float(count[:-1]) * 1024)
    return count


def _get_time_limit(record: dict[str, str]) -> str:
    if minutes := _get_first_value(record, "timelimitraw"):
        seconds = 60 * parse_number("TimelimitRaw", minutes, 2**32, parse_duration)
    elif limit := _get_first_value(record, "timelimit"):
        seconds = parse_number("Timelimit", limit, 60 * 2**32, parse_duration)
    else:
        return ""
    return str(min(seconds, MAX_SECONDS))
