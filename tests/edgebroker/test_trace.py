import gzip

import pytest

from edgebroker import trace
from edgebroker.domain import Tolerance
from edgebroker.errors import InvalidInput
from edgebroker.swf import load_swf
from edgebroker.topology import parse_topology
from edgebroker.trace import TraceJob, load_trace

FAR = {"tier": "far-edge", "links": ["hub"]}
TOPOLOGY = parse_topology(
    {"sites": {"lab": FAR, "shop": FAR, "hub": {"tier": "edge", "hosts": 1, "cores": 8}}}, "t"
)
HEADER = "id,arrival,duration,cores,origin,tolerance,deadline,estimate\n"
CLEAN = HEADER + "a,0,2.5,1,lab,critical,1,\nb,1,3,0.25,hub,tolerant,5,4\n"


def load(tmp_path, content):
    path = tmp_path / "trace.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_trace(path, TOPOLOGY)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("lab,critical", "LAB,Critical").replace(HEADER, HEADER.upper()),
        "Jobs of Monday, morning\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, text):
    assert load(tmp_path, text) == [
        TraceJob("a", 0, 2.5, 1, "lab", Tolerance.CRITICAL, 1),
        TraceJob("b", 1, 3, 0.25, "hub", Tolerance.TOLERANT, 5, 4),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        (HEADER, "no jobs"),
        (CLEAN.replace("cores", "cpus"), "no column cores"),
        (CLEAN.replace("estimate", "cores"), "two columns named cores"),
        (CLEAN.replace("hub", "moon"), "line 3: unknown site 'moon'"),
        (CLEAN.replace("critical", "urgent"), "line 2: unknown tolerance"),
        (CLEAN.replace("2.5", "nan"), "duration is 'nan'"),
        (CLEAN.replace("2.5", "-1"), "duration is '-1'"),
        (CLEAN.replace("2.5", ""), "duration is empty"),
        (CLEAN.replace("2.5", '"2,500"'), "ambiguous; write 2500 or 2.500"),
        (CLEAN.replace("0.25", "0,25"), "more cells than the header"),
        (CLEAN.replace("0.25", "0"), "cores is 0"),
        (CLEAN.replace("\nb,", "\na,"), "used twice"),
        (CLEAN.replace("hub", "h\x1b[2Jb"), r"h\\x1b"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_trace_gets_one_line_with_the_cause(tmp_path, content, message):
    with pytest.raises(InvalidInput, match=message) as raised:
        load(tmp_path, content)
    assert str(raised.value).isprintable()


def test_a_trace_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(trace, "MAX_TRACE_BYTES", 50)
    with pytest.raises(InvalidInput, match="split it"):
        load(tmp_path, CLEAN)


LOG = b"""; Computer: none
1  0 -1 83 128 -1 -1 -1 1200 -1 -1  1 1 -1 -1 1 -1 -1
2  3 -1 -1   1 -1 -1 -1   -1 -1 -1  1 1 -1 -1 1 -1 -1
3 12 -1 20  -1 -1 -1  2   -1 -1 -1  2 1 -1 -1 1 -1 -1
"""


@pytest.mark.parametrize(("name", "content"), [("log.swf", LOG), ("log.swf.gz", gzip.compress(LOG, mtime=0))])
def test_a_log_gets_the_fields_that_it_lacks(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert load_swf(tmp_path / name, TOPOLOGY) == [
        TraceJob("1", 0, 83, 8, "shop", Tolerance.MODERATE, 5, 1200),
        TraceJob("3", 12, 20, 2, "lab", Tolerance.TOLERANT, 5),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.swf", LOG + b"4 5\n", "line 5: a job is 18 numbers"),
        ("log.swf", b"; nothing\n", "no job"),
        ("log.swf.gz", gzip.compress(LOG, mtime=0)[:30], "cannot read"),
    ],
)
def test_a_bad_log_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidInput, match=message):
        load_swf(tmp_path / name, TOPOLOGY)
