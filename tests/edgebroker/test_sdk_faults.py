"""The SDK against a broker that breaks streams, refuses jobs or is not there."""

import asyncio
import socket
import subprocess
import sys
import threading
from dataclasses import replace

import pytest
from google.rpc import code_pb2

from broker.identity import new_identity
from edgebroker import AsyncClient, Client, errors, limits
from edgebroker.sdk import ledger
from edgebroker.v1.jobs_pb2 import Refusal
from tests.edgebroker.scripted_broker import ScriptedBroker

WAIT = 60
FULL = Refusal(
    code=code_pb2.RESOURCE_EXHAUSTED, reason="QUEUE_FULL", message="full", retry_after_seconds=0.02
)
BAD = Refusal(code=code_pb2.INVALID_ARGUMENT, reason="INVALID_JOB", message="no such thing")


@pytest.fixture
def client(broker):
    with Client(broker.credential) as client:
        yield client


@pytest.fixture
def dead_address():
    with socket.socket() as bound_but_not_listening:
        bound_but_not_listening.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound_but_not_listening.getsockname()[1]}"


def numbers(count):
    return [b"%d" % number for number in range(count)]


def test_broken_streams_neither_lose_nor_double_a_job(broker, client):
    broker.breaks = ["answer", "results", "answer", "results"]
    assert [result.value for result in client.map("echo", numbers(5000), in_flight=900)] == numbers(5000)
    assert not broker.breaks
    assert len(broker.ids) == 5000


def test_overlapping_jobs_go_together_within_the_limits(broker, client):
    broker.answering.clear()
    handles = [client.submit(task="echo") for _ in range(3000)]
    handles += [client.submit(task="echo", payload=bytes(limits.MAX_PAYLOAD_BYTES)) for _ in range(2)]
    broker.answering.set()
    assert all(handle.result(WAIT).ok for handle in handles)
    assert broker.streams == 1
    assert len(broker.batches) < 10
    assert max(jobs for jobs, _ in broker.batches) == limits.MAX_BATCH_JOBS
    assert max(size for _, size in broker.batches) < limits.BATCH_BYTES + limits.MAX_PAYLOAD_BYTES


def test_the_client_passes_dead_and_standby_addresses_and_stays_with_the_live_one(
    identity, broker, dead_address
):
    standby = ScriptedBroker(identity)
    standby.standby = True
    addresses = (dead_address, standby.address, broker.address)
    with Client(replace(broker.credential, addresses=addresses)) as client:
        assert client.submit(task="echo").result(WAIT).ok
        standby.standby = False
        broker.breaks = ["overload"]
        assert client.get(1).id == 1
    standby.stop()
    assert (standby.streams, broker.breaks) == (1, [])


def test_a_broker_that_was_never_reached_is_named_with_the_cause(broker, dead_address):
    stranger = replace(broker.credential, ca=new_identity().ca, addresses=(dead_address, broker.address))
    with Client(stranger) as client, pytest.raises(errors.Unavailable) as raised:
        client.submit(task="echo").result(WAIT)
    assert f"{dead_address} (connection refused" in str(raised.value)
    assert f"{broker.address} (its certificate is not from this credential's CA" in str(raised.value)


def test_a_long_outage_fails_the_jobs_but_not_the_client(broker):
    with Client(broker.credential, outage_timeout=0.2) as client:
        assert client.get(1).id == 1
        broker.standby = True
        with pytest.raises(errors.Unavailable, match="standby"):
            client.submit(task="echo").result(WAIT)
        broker.standby = False
        assert client.submit(task="echo").result(WAIT).ok


def test_a_submit_that_was_blocked_through_an_outage_fails_with_it(broker, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_UNACCEPTED_JOBS", 1)
    broker.standby = True
    client = Client(broker.credential, outage_timeout=1)
    client.submit(task="echo")
    assert client.submit(task="echo").done()
    with pytest.raises(errors.Unavailable, match="2 jobs"):
        client.close()


def test_jobs_refused_for_load_are_sent_again(broker, client):
    refusals = iter([None] * 10 + [FULL] * 300)
    broker.refuse = lambda job: next(refusals, None)
    assert [result.value for result in client.map("echo", numbers(100))] == numbers(100)
    assert next(refusals, None) is None


def test_lasting_overload_is_raised_with_its_hint(broker):
    broker.refuse = lambda job: FULL
    with (
        Client(broker.credential, overload_timeout=0.2) as client,
        pytest.raises(errors.Overloaded) as raised,
    ):
        client.submit(task="echo").result(WAIT)
    assert (raised.value.reason, raised.value.retry_after) == ("QUEUE_FULL", 0.02)


def test_a_refused_or_oversized_job_leaves_its_batch_alone(broker, client):
    broker.refuse = lambda job: BAD if job.payload == b"1" else None
    first, refused, last = (client.submit(task="echo", payload=payload) for payload in numbers(3))
    with pytest.raises(errors.InvalidInput, match="over the limit of 4 MiB"):
        client.submit(task="echo", payload=bytes(limits.MAX_PAYLOAD_BYTES + 1))
    with pytest.raises(errors.InvalidInput, match="not UTF-8"):
        client.submit(task="echo", request_id="\udc80")
    with pytest.raises(errors.InvalidInput, match="no such thing"):
        refused.result(WAIT)
    assert (first.result(WAIT).value, last.result(WAIT).value) == (b"0", b"2")


def test_close_raises_refusals_that_nobody_read(broker):
    broker.refuse = lambda job: BAD
    client = Client(broker.credential)
    kept = client.submit(task="echo")
    client.submit(task="echo")
    with pytest.raises(errors.InvalidInput, match=r"2 jobs were refused.*no such thing"):
        client.close()
    assert kept.done()
    with pytest.raises(errors.WrongState, match="closed"):
        client.submit(task="echo")
    with pytest.raises(errors.WrongState, match="closed"):
        client.get(1)


def test_exit_without_close_sends_every_job_and_reports_a_refusal(broker, tmp_path):
    broker.refuse = lambda job: BAD if job.payload == b"7" else None
    broker.credential.save(tmp_path / "c.toml")
    script = (
        "import edgebroker, sys; client = edgebroker.Client(sys.argv[1])\n"
        "for n in range(50): client.submit(task='echo', payload=b'%d' % n)"
    )
    run = subprocess.run([sys.executable, "-c", script, tmp_path / "c.toml"], capture_output=True, text=True)
    assert len(broker.ids) == 49
    assert "no such thing" in run.stderr
    assert "Traceback" not in run.stderr


def test_submit_blocks_while_the_buffer_is_full(broker, client, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_UNACCEPTED_JOBS", 5)
    broker.answering.clear()
    handles = [client.submit(task="echo") for _ in range(5)]
    sixth = threading.Thread(target=lambda: handles.append(client.submit(task="echo")))
    sixth.start()
    sixth.join(0.1)
    assert len(handles) == 5
    broker.answering.set()
    sixth.join(WAIT)
    assert handles[5].result(WAIT).ok


def test_a_full_buffer_does_not_block_the_event_loop(broker, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_UNACCEPTED_JOBS", 5)
    broker.answering.clear()

    async def run():
        async with AsyncClient(broker.credential) as client:
            # Only a loop that still turns can let the broker answer.
            asyncio.get_running_loop().call_later(0.1, broker.answering.set)
            return [result.value async for result in client.map("echo", numbers(50))]

    assert asyncio.run(run()) == numbers(50)


def test_callbacks_run_once_and_a_failing_one_harms_no_other(broker, client, caplog):
    broker.answering.clear()
    handle, seen, called = client.submit(task="echo"), [], threading.Event()
    handle.add_done_callback(lambda _: 1 / 0)
    handle.add_done_callback(seen.append)
    handle.add_done_callback(lambda _: called.set())
    with pytest.raises(TimeoutError):
        handle.result(0.01)
    broker.answering.set()
    assert called.wait(WAIT)
    handle.add_done_callback(seen.append)
    assert seen == [handle, handle]
    assert "ZeroDivisionError" in caplog.text


def test_logs_resume_where_the_stream_broke(broker, client):
    chunks = [(chunk.attempt, chunk.stdout) for chunk in client.logs(1, follow=True)]
    assert chunks == [(1, b"first try"), (2, b"abc"), (2, b"def")]
    assert broker.log_requests == [(0, 0, 0), (2, 3, 1)]


def test_the_domain_types_load_without_grpc():
    script = "import sys, edgebroker.domain; sys.exit('grpc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
