"""Traces: CSV files or Slurm accounting records of jobs, with each job's arrival time and duration."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from edgebroker import sacct
from edgebroker.domain import DEFAULT_DEADLINE, Tolerance
from edgebroker.errors import InvalidInput
from edgebroker.limits import MAX_CORES, MIB
from edgebroker.topology import Topology
from edgebroker.trace_defaults import choose_origin, choose_tolerance, list_origins
from edgebroker.trace_table import Table, normalize_column_name
from edgebroker.trace_values import DecimalMarkChecker, is_timestamp, parse_number, parse_seconds, parse_time
from edgebroker.units import parse_cores

COLUMNS = ("id", "arrival", "duration", "cores", "origin", "tolerance", "deadline")
REQUIRED_COLUMNS = ("arrival", "duration", "cores")
OPTIONAL_COLUMNS = ("estimate", "scenario")
ALL_COLUMNS = COLUMNS + OPTIONAL_COLUMNS
_DEFAULTED_COLUMNS = ("cores", "origin", "tolerance", "deadline")
MAX_TRACE_BYTES = 128 * MIB
_MAX_CPU_COUNT = 1e9
_NO_ESTIMATE = frozenset({"", "-", "-1", "-1.0", "na", "n/a", "nan", "none", "null"})


@dataclass(frozen=True, slots=True)
class TraceJob:
    """Times are in seconds."""

    id: str
    arrival: float
    duration: float
    cores: float
    origin: str
    tolerance: Tolerance
    deadline: float
    estimate: float | None = None
    scenario: str = ""
    signature: int = 0  # Of its submitter and program. Only a broker's history has one.


def load_trace(
    path: Path,
    topology: Topology | None = None,
    column_names: Mapping[str, str] | None = None,
    deadline: float | None = None,
    warn: Callable[[str], None] = lambda message: None,
) -> list[TraceJob]:
    """Return the jobs in the file's order. With a `topology`, each origin must be one of its sites.

    `column_names` maps trace columns to the file's names for them. `deadline` is for a file without that
    column. `warn` is told which columns got default values.
    """
    mapping = {column: normalize_column_name(name) for column, name in (column_names or {}).items()}
    table = Table(path, MAX_TRACE_BYTES, {*ALL_COLUMNS, *sacct.FIELDS, *mapping.values()})
    sources = {column: column for column in ALL_COLUMNS if column in table.header} | mapping
    is_sacct = _is_sacct_output(table, sources)
    columns = {*sources, *(sacct.get_supplied_columns(table.header) if is_sacct else ())}
    _check_header(table, sources, columns, is_sacct)
    if deadline is not None and "deadline" in columns:
        raise InvalidInput(f"--deadline is for SWF logs and traces without that column, but {path} has it")
    parser = _JobParser(columns, topology, DEFAULT_DEADLINE if deadline is None else deadline)
    jobs = _read_jobs(table, sources, parser, is_sacct)
    if not jobs:
        advice = "export jobs that started and ended" if is_sacct else "add a row for each below the header"
        raise InvalidInput(f"the trace {path} has no jobs; {advice}")
    supplied_columns = {*sources, *(() if deadline is None else ["deadline"])}
    if is_sacct and sacct.has_cpu_field(table.header):
        supplied_columns.add("cores")
    if defaulted := [column for column in _DEFAULTED_COLUMNS if column not in supplied_columns]:
        warn(f"the trace {path} has no column {', '.join(defaulted)}; using the defaults in docs/simulate.md")
    if parser.has_timestamps:
        first_arrival = min(job.arrival for job in jobs)
        return [replace(job, arrival=round(job.arrival - first_arrival, 6)) for job in jobs]
    return jobs


def _is_sacct_output(table: Table, sources: Mapping[str, str]) -> bool:
    """Return whether to read `table` as sacct's. Other CSV files use names such as JobID and Submit too."""
    if not sacct.is_sacct_header(table.header):
        return False
    has_sacct_times = sacct.get_supplied_columns(table.header) >= {"arrival", "duration"}
    return table.separator == "|" or (has_sacct_times and not sources.keys() >= {*REQUIRED_COLUMNS})


def _check_header(table: Table, sources: Mapping[str, str], columns: set[str], is_sacct: bool) -> None:
    prefix, found = f"the trace {table.path} has", f"its columns are {table.describe_header()}"
    if {"jobid", "jobidraw"} & {*" ".join(table.header).split()} and len(table.header) == 1:
        raise InvalidInput(f"{prefix} sacct's fixed-width format; export it with: {sacct.EXPORT_COMMAND}")
    name_count = sum(name[:1].isalpha() for name in table.header)
    if not columns and (name_count < 2 or any(name[:1].isdigit() for name in table.header)):
        raise InvalidInput(
            f"{prefix} no header; its first row should be {','.join(COLUMNS)}, or its name should end in .swf"
        )
    for column, name in sources.items():
        if name not in table.header:
            raise InvalidInput(f"{prefix} no column {name[:64]!r} for --column {column}; {found}")
        if table.header.count(name) > 1:
            raise InvalidInput(f"{prefix} two columns named {name}; remove one")
    if missing := [column for column in REQUIRED_COLUMNS if column not in columns]:
        advice = "map each with " + " ".join(f"--column {column}=NAME" for column in missing)
        if is_sacct:
            advice = f"export Slurm's jobs with: {sacct.EXPORT_COMMAND}; or {advice}"
        elif optional := [column for column in COLUMNS if column not in {*columns, *missing}]:
            advice += f" (optional: {', '.join(optional)})"
        raise InvalidInput(f"{prefix} no column {', '.join(missing)}; {found}; {advice}")
    # A default value must not hide a misspelled column.
    unused_names = [name for name in table.header if name not in sources.values()]
    for column in {"origin", "tolerance", "deadline"} - columns:
        for name in difflib.get_close_matches(column, unused_names, 1, 0.8):
            raise InvalidInput(f"{prefix} no column {column}, but has {name!r}; rename it, or use --column")


def _read_jobs(
    table: Table, sources: Mapping[str, str], parser: "_JobParser", is_sacct: bool
) -> list[TraceJob]:
    jobs: dict[str, TraceJob] = {}
    is_unquoted = is_sacct and table.separator == "|" and not table.has_quoted_header
    for line, row in table.read_rows(quoted=not is_unquoted):
        try:
            record = table.label_cells(sacct.join_free_text(table.header, row) if is_unquoted else row)
            cells = sacct.convert_record(record) if is_sacct else {}
            if cells is None:
                continue
            cells.update((column, record.get(name, "")) for column, name in sources.items())
            job = parser.parse_job(cells, len(jobs) + 1)
            # Like sacct without --duplicates, keep the last record of a requeued job.
            if job.id in jobs and not is_sacct:
                raise InvalidInput(f"the id {job.id[:64]!r} is used twice; give each job its own")
        except InvalidInput as error:
            raise InvalidInput(f"bad trace {table.path}, line {line}: {error}") from None
        jobs[job.id] = job
    return list(jobs.values())


class _JobParser:
    def __init__(self, columns: set[str], topology: Topology | None, deadline: float) -> None:
        self._required_columns = [column for column in COLUMNS if column in columns]
        self._sites = _site_spellings(topology) if topology else None
        self._origins = list_origins(topology) if topology and "origin" not in columns else []
        self._deadline = deadline
        self._decimal_marks = DecimalMarkChecker()
        self.has_timestamps: bool | None = None

    def parse_job(self, cells: dict[str, str], job_number: int) -> TraceJob:
        for name in self._required_columns:
            if not cells.get(name):
                raise InvalidInput(f"{name} is empty; fill it in, or remove the row")
        for name in ("arrival", "duration", "cores", "deadline", "estimate"):
            self._decimal_marks.check_value(cells.get(name, ""))
        origin, cores = self._parse_origin_and_cores(cells, job_number)
        tolerance, estimate = cells.get("tolerance"), cells.get("estimate", "")
        return TraceJob(
            cells.get("id", str(job_number)),
            self._parse_arrival(cells["arrival"]),
            parse_seconds("duration", cells["duration"]),
            cores,
            origin,
            Tolerance.parse(tolerance[:64]) if tolerance else choose_tolerance(job_number),
            parse_seconds("deadline", cells["deadline"]) if "deadline" in cells else self._deadline,
            None if estimate.lower() in _NO_ESTIMATE else parse_seconds("estimate", estimate) or None,
            cells.get("scenario", ""),
        )

    def _parse_arrival(self, text: str) -> float:
        arrival, has_timestamp = parse_time("arrival", text), is_timestamp(text)
        if self.has_timestamps not in (None, has_timestamp):
            raise InvalidInput(f"arrival is {text[:64]!r}; use either timestamps or seconds in every row")
        self.has_timestamps = has_timestamp
        return arrival

    def _parse_origin_and_cores(self, cells: dict[str, str], job_number: int) -> tuple[str, float]:
        origin, sites = cells.get("origin"), self._sites
        cores = parse_number("cores", cells["cores"], MAX_CORES if origin else _MAX_CPU_COUNT, parse_cores)
        if not cores:
            raise InvalidInput("cores is 0; a job needs at least 0.001")
        if origin is None:
            if not self._origins:
                raise InvalidInput("origin is missing; add that column")
            origin, max_cores = choose_origin(self._origins, cells.get("user", ""), job_number)
            return origin, min(cores, max_cores)
        if sites is None:
            return origin, cores
        if origin not in sites and origin.lower() not in sites:
            known = ", ".join(list(dict.fromkeys(sites.values()))[:10])
            raise InvalidInput(f"unknown site {origin[:64]!r}; the topology's sites include {known}")
        return sites.get(origin) or sites[origin.lower()], cores


def _site_spellings(topology: Topology) -> dict[str, str]:
    """Each site by its name, and by its name in lower case unless two sites share that."""
    folded: dict[str, list[str]] = {}
    for name in topology.sites:
        folded.setdefault(name.lower(), []).append(name)
    unique = {lower: names[0] for lower, names in folded.items() if len(names) == 1}
    return unique | {name: name for name in topology.sites}
