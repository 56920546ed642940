"""Traces from other schedulers: SWF logs, CSV files with other column names, and sacct output."""

import gzip
import json

import pytest

from edgebroker.cli.trace_options import TraceSource
from edgebroker.domain import Tolerance
from edgebroker.errors import InvalidInput
from edgebroker.trace import TraceJob
from tests.edgebroker.test_trace import CLEAN, TOPOLOGY

BATSIM = "job_id,submission_time,execution_time,requested_number_of_resources\nw0!1,0,2.5,1\nw0!2,4,10,64\n"
BATSIM_COLUMNS = ["arrival=submission_time", "duration=execution_time", "cores=requested_number_of_resources"]
SACCT = """\
JobID|JobName|User|Submit|Start|End|Elapsed|AllocCPUS|Timelimit|State
101|"sweep|ann|2026-03-01T10:00:00|2026-03-01T10:05:00|2026-03-02T11:35:00|1-01:30:00|4|2-00:00:00|COMPLETED
101.batch|batch||2026-03-01T10:05:00|2026-03-01T10:05:00|2026-03-02T11:35:00|1-01:30:00|4||COMPLETED
101.0|srun||2026-03-01T10:05:01|2026-03-01T10:05:01|2026-03-01T10:06:01|00:01:00|4||COMPLETED
102_1|a|b|ann|2026-03-01T10:00:30|2026-03-01T10:00:31|2026-03-01T10:01:16|00:00:45|1K|UNLIMITED|CANCELLED by 7
102_[2-9%2]|a|ann|2026-03-01T10:00:30|Unknown|Unknown|00:00:00|1|Partition_Limit|PENDING
103|cancelled|bob|2026-03-01T10:01:00|None|2026-03-01T10:02:00|00:00:00|0|10:00|CANCELLED by 8
104|cancelled|bob|2026-03-01T10:01:00|2026-03-01T10:02:00|2026-03-01T10:02:00|00:00:00|2|10:00|CANCELLED by 8
105|running|bob|2026-03-01T10:01:00|2026-03-01T10:02:00|Unknown|00:09:00|2|10:00|RUNNING
106+0|het|bob|2026-03-01T10:01:00|2026-03-01T10:02:00|2026-03-01T10:02:00|00:00:00|2|10:00|FAILED
"""
# Each job's id, arrival, duration, cores and estimate.
SACCT_JOBS = [("101", 0, 91_800, 4, 172_800), ("102_1", 30, 45, 8, None), ("106+0", 60, 0, 2, 600)]


@pytest.fixture
def load_jobs(tmp_path):
    def load_jobs(text, columns=None, name="trace.csv", deadline=None):
        (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return TraceSource.parse_flags(tmp_path / name, columns, deadline).load_jobs(TOPOLOGY)

    return load_jobs


def get_sizes(jobs):
    return [(job.id, job.arrival, job.duration, job.cores, job.estimate) for job in jobs]


def format_swf(*records):
    """Format (job number, submit time, run time, status) tuples as a log."""
    return "".join(f"{a} {b} 0 {c} 2 -1 -1 2 -1 -1 {d} 7 1 1 -1 1 -1 -1\n" for a, b, c, d in records)


@pytest.mark.parametrize(
    "line",
    [
        "1 10 0 50 2 1 1024 2 600 4096 1 7 1 1 -1 1 1 1 {5,5} short",
        "1 10 0 50 2 1 1024 2 600 4096 1 7 1 1 -1 1 1 1 3 4",
        "1 10 NA 50.0 2 - 1GB 2 600 4gb COMPLETED 7 staff a.out batch gpu - - ; note",
    ],
)
def test_swf_ignores_extra_fields_and_text_in_unused_fields(load_jobs, line):
    assert load_jobs(line, name="a.swf") == [TraceJob("1", 10, 50, 2, "shop", Tolerance.MODERATE, 5, 600)]


def test_swf_user_names_select_the_origin(load_jobs):
    users = ["ann", "bob", "eve", "alice", "carol"] * 2
    log = "".join(format_swf((10 + n, 0, 1, 1)).replace(" 7 ", f" {user} ") for n, user in enumerate(users))
    origins = [job.origin for job in load_jobs(log, name="a.swf")]
    assert origins[:5] == origins[5:] and set(origins) == {"lab", "shop"}


def test_swf_error_names_the_field(load_jobs):
    with pytest.raises(InvalidInput, match=r"line 1: field 4 \(run time\) is 'long'"):
        load_jobs(format_swf((1, 0, "long", 1)), name="a.swf")


@pytest.mark.parametrize(
    "records",
    [
        pytest.param([(1, 10, 50, 1), (1, 10, 20, 2), (1, -1, 30, 3)], id="summary first"),
        pytest.param([(1, 10, 20, 2), (1, 40, 30, 4), (1, 10, 50, 0)], id="summary last"),
        pytest.param([(1, 10, 50, 5), (1, 10, 20, "2.0")], id="cancelled"),
        pytest.param([(1, 10, 20, 2), (1, -1, -1, 2), (1, -1, 30, 3)], id="no summary"),
        pytest.param([(1, 10, -1, 1), (1, 10, 20, 2), (1, -1, 30, 3)], id="summary without a run time"),
    ],
)
def test_swf_partial_executions_count_once(load_jobs, records):
    jobs = load_jobs(format_swf(records[0], (2, 15, 7, 1), *records[1:]), name="a.swf")
    assert sorted(get_sizes(jobs)) == [("1", 10, 50, 2, None), ("2", 15, 7, 2, None)]


def test_missing_columns_are_named_with_the_flags_that_map_them(load_jobs):
    with pytest.raises(InvalidInput) as raised:
        load_jobs("Exported on Monday\n" + BATSIM)
    assert "no column arrival, duration, cores; its columns are job_id, submission_time," in str(raised.value)
    assert "--column arrival=NAME --column duration=NAME --column cores=NAME" in str(raised.value)


@pytest.mark.parametrize("name", ["trace.csv", "trace.csv.gz"])
def test_mapped_columns_are_read_and_absent_ones_get_defaults(load_jobs, capsys, name):
    assert load_jobs(BATSIM, [*BATSIM_COLUMNS, "ID = Job_Id"], name, deadline="1m") == [
        TraceJob("w0!1", 0, 2.5, 1, "shop", Tolerance.MODERATE, 60),
        TraceJob("w0!2", 4, 10, 8, "lab", Tolerance.CRITICAL, 60),
    ]
    assert "has no column origin, tolerance; using the defaults" in capsys.readouterr().err


def test_mapping_overrides_a_column_of_the_same_name(load_jobs):
    assert [job.duration for job in load_jobs(CLEAN, ["duration=deadline"])] == [1, 5]


@pytest.mark.parametrize("text", ["1,200.5", "1.200,5", "1\u00a0200,5", "1'200.5"])
def test_unambiguous_thousands_separators_are_read(load_jobs, text):
    assert load_jobs(f"arrival;duration;cores\n0;{text};1")[0].duration == 1200.5


def test_cells_may_have_units_and_timestamps(load_jobs):
    text = """arrival,duration,cores,estimate
        2026-03-01 10:00:01.25,1:30:00,500m,-1
        2026-03-01T11:00+01:00,250ms,2,2h"""
    assert get_sizes(load_jobs(text)) == [("1", 1.25, 5400, 0.5, None), ("2", 0, 0.25, 2, 7200)]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (BATSIM, BATSIM_COLUMNS[:1], "no column duration, cores;"),
        (BATSIM, ["arrival=submitted"], "no column 'submitted' for --column arrival; its columns are job_id"),
        (BATSIM, ["submission_time=arrival"], "COLUMN is one of id, arrival"),
        (BATSIM, ["arrival"], "write COLUMN=NAME"),
        (BATSIM, ["arrival=a", "arrival=b"], "given twice"),
        (BATSIM.replace("job_id", "job\x1b[2J"), None, r"its columns are job\?\?2j"),
        (CLEAN.replace("origin", "orign"), None, "no column origin, but has 'orign'"),
        (CLEAN.partition("\n")[2], None, "no header"),
        ("arrival,duration,cores\n2026-03-01,1,1\n5,1,1", None, "line 3: .* either timestamps or seconds"),
        ("arrival,duration,cores\n01/02/2026,1,1", None, "line 2: .* such as 2026-01-31T09:30:00"),
        (
            "JobID|JobName|AllocCPUS|State\n1|a|1|FAILED",
            None,
            "no column arrival, duration; .* --format JobID",
        ),
        ("JobID    JobName  State\n-----  -----  -----\n1   a   FAILED", None, "fixed-width .* --parsable2"),
        ("arrival;duration;cores\n0;1.500;1\n0;1,5;1", None, "line 3: '1.500' is ambiguous"),
        ("JobID|Submit|Elapsed\n1|46082.41|00:00:05", None, "'46082.41' is not a timestamp"),
        ("JobID,Submit,RunTime,Procs\n1,0,5,2", ["arrival=submit", "duration=runtime"], "no column cores;"),
        (format_swf((1, 0, 5, 1)), None, "no header; .* end in .swf"),
        (SACCT + "107|trunca", None, "line 11: it has 2 of the 10 fields"),
        ("JobID|Submit|Elapsed|State\n1|2026-03-01T10:00:00|00:00:00|PENDING", None, "started and ended"),
    ],
)
def test_invalid_foreign_trace_error_names_the_cause(load_jobs, text, columns, message):
    with pytest.raises(InvalidInput, match=message) as raised:
        load_jobs(text, columns)
    assert str(raised.value).isprintable()


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(SACCT, id="--parsable2"),
        pytest.param(SACCT.replace("\n", "|\n"), id="--parsable"),
        pytest.param(SACCT + SACCT, id="overlapping exports"),
        pytest.param(SACCT.replace("|Elapsed|", "|CPUTime|"), id="End minus Start"),
        pytest.param(SACCT.replace('"', "").replace("a|b", "a").replace("|", ","), id="--delimiter"),
    ],
)
def test_sacct_output_yields_each_finished_job_once(load_jobs, text):
    jobs = load_jobs(text, name="sacct.txt")
    assert get_sizes(jobs) == SACCT_JOBS
    assert jobs[0].origin == jobs[1].origin


def test_sacct_output_saved_by_a_spreadsheet_is_unquoted(load_jobs):
    text = '"JobID"|"Submit"|"Elapsed"\n"1"|"2026/03/01 10:00:00"|"05:30"\n'
    assert get_sizes(load_jobs(text)) == [("1", 0, 330, 1, None)]


def test_sacct_without_a_cpu_field_warns_and_skips_an_invalid_elapsed_time(load_jobs, capsys):
    text = "JobID|Submit|Elapsed\n1|2026-03-01T10:00:00|INVALID\n2|2026-03-01T10:00:00|00:00:09\n"
    assert get_sizes(load_jobs(text)) == [("2", 0, 9, 1, None)]
    assert "has no column cores, origin" in capsys.readouterr().err


def test_sacct_raw_fields_and_a_requeued_job(load_jobs):
    text = """\
JobIDRaw|Submit|ElapsedRaw|AllocTRES|TimelimitRaw|State|Partition
7|1772359200|30|billing=9,cpu=3,mem=4G|90|NODE_FAIL|lab
7|1772359260|80|billing=9,cpu=3,mem=4G|90|COMPLETED|hub
"""
    (job,) = load_jobs(text, ["origin=Partition"])
    assert (get_sizes([job]), job.origin) == ([("7", 1772359260, 80, 3, 5400)], "hub")


def test_replay_maps_columns_and_fits_jobs_to_live_hosts(live, tmp_path):
    (tmp_path / "trace.csv").write_text(BATSIM.replace(",64", ",9999"))
    flags = [word for pair in BATSIM_COLUMNS for word in ("--column", pair)]
    result = live.run("replay", "--trace", tmp_path / "trace.csv", "--speed", 100, "--json", *flags)
    assert json.loads(result.stdout)["states"] == {"succeeded": 2}
