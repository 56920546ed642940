import pytest

from edgebroker.cli import job_file
from edgebroker.cli.job_file import Defaults, read_job_file
from edgebroker.errors import InvalidInput
from edgebroker.sdk.spec import spec_fields

GOOD = b'{"command": ["echo", "a"], "time-limit": "1m"}\n{"task": "noop", "cores": 0.5}\n'


@pytest.fixture
def read(tmp_path):
    def read(content, request_id=None, **flags):
        (tmp_path / "jobs.jsonl").write_bytes(content)
        return read_job_file(
            str(tmp_path / "jobs.jsonl"), Defaults(spec_fields(flags), b"default", request_id)
        )

    return read


def test_flags_give_defaults_and_lines_override_them(read):
    lines = b'{}\n{"command": ["true"], "cores": 3, "env": ["B=line"], "label": {"gpu": "yes"}}'
    first, second = (
        job.spec[0] for job in read(lines, task="noop", cores="2", env={"A": "flag", "B": "flag"})
    )
    assert (first.task, first.cores, dict(first.env)) == ("noop", 2, {"A": "flag", "B": "flag"})
    assert (second.command.args, second.cores, dict(second.env)) == (["true"], 3, {"A": "flag", "B": "line"})
    assert dict(second.labels) == {"gpu": "yes"}


def test_payloads_and_request_ids(read, tmp_path):
    (tmp_path / "input").write_bytes(b"\xff")
    lines = f'{{}}\n\n{{"payload_text": "é"}}\n{{"payload": "{tmp_path}/input", "request-id": "own"}}'
    jobs = read(lines.encode(), request_id="run", task="noop")
    assert [(job.line, job.payload, job.request_id) for job in jobs] == [
        (1, b"default", "run-1"),
        (3, "é".encode(), "run-2"),
        (4, b"\xff", "own"),
    ]


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + GOOD.replace(b"\n", b"\r\n"),
        b"\n  \n" + GOOD.strip(),
        GOOD.replace(b"time-limit", b"time_limit").replace(b'"1m"', b"60").replace(b"0.5", b'"0.5"'),
        GOOD.replace(b'"1m"', b'"0:01:00"').replace(b"0.5", b'"500m"'),
        GOOD.replace(b"}", b', "origin": null}'),
    ],
)
def test_other_spellings_give_the_same_jobs(read, content):
    assert [job.spec for job in read(content)] == [job.spec for job in read(GOOD)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"command": "echo hi"}', "not a list of a program"),
        (b'{"command": ["sleep", 1]}', "command: 1 is not text"),
        (b'{"task": "noop", "core": 1}', "unknown job option 'core'"),
        (b'{"task": "noop", "cores": 0}', "cores: 0 is not a number from 0.001"),
        (b'{"task": "noop", "cores": NaN}', "cores: nan"),
        (b'{"task": "noop", "cores": true}', "cores: True"),
        (b'{"task": "noop", "memory": 4000}', "add a unit, as in 4000MiB"),
        (b'{"task": "noop", "keep": "yes"}', "keep: 'yes' is not true or false"),
        (b'{"task": "noop", "retries": 1.5}', "whole number"),
        (b'{"task": "noop", "deadline": "soon"}', "not a duration"),
        (b'{"task": "noop", "at-most-once": "no"}', "true or false"),
        (b'{"task": "noop", "time-limit": 1, "time_limit": 2}', "given twice"),
        (b'{"task": "noop", "command": ["true"]}', "not both"),
        (b'{"task": "noop", "payload": "hello"}', "`payload_text` holds text"),
        (b'{"task": "noop", "name": "\\ud800"}', "not UTF-8"),
        (b'{"task": "caf\xe9"}', "save the file as UTF-8"),
        (b'[{"task": "noop"}]', "not a JSON object"),
        (b"{'task': 'noop'}", "not JSON"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(b'{"command": ["' + b"x" * 200_000 + b'"]}', "the limit is 128 KiB", id="long"),
    ],
)
def test_a_bad_line_is_named(read, line, message):
    with pytest.raises(InvalidInput, match=f"line 3: .*{message}"):
        read(GOOD + line)


def test_bad_files_are_refused(read, monkeypatch):
    with pytest.raises(InvalidInput, match="has no jobs"):
        read(b"\n")
    with pytest.raises(InvalidInput, match="line 2: line 1 has the same request id"):
        read(b'{"task": "noop", "request-id": "a"}\n' * 2)
    monkeypatch.setattr(job_file, "MAX_FILE_JOBS", 3)
    with pytest.raises(InvalidInput, match="over 3 lines"):
        read(GOOD * 2)
