"""What the SDK tells a broker about results and waits, and how it behaves after a fork."""

import asyncio
import math
import subprocess
import sys
import time
from datetime import timedelta

import pytest
from google.rpc import code_pb2

from edgebroker import AsyncClient, Client, errors
from edgebroker.sdk import pipeline
from edgebroker.sdk.handle import Handle
from edgebroker.sdk.ledger import Ledger
from edgebroker.v1.jobs_pb2 import Refusal, RunJobsResponse
from tests.cluster.harness import wait_for

TIMEOUT = 60
STORE_FULL = Refusal(code=code_pb2.RESOURCE_EXHAUSTED, reason="STORE_FULL", retry_after_seconds=3600)


def test_only_results_that_were_read_get_a_receipt(broker):
    with Client(broker.credential) as client:
        dropped_id = client.submit(task="echo").id
        unread, read, called_back = (client.submit(task="echo") for _ in range(3))
        called_back.add_done_callback(Handle.result)
        assert read.result(TIMEOUT) is read.result()
        wait_for(lambda: len(broker.received_ids) == 2)
        mapped_ids = [result.id for result in client.map("echo", [b""] * 2500)]
    assert unread.done()
    assert dropped_id not in broker.received_ids
    assert sorted(broker.received_ids) == [read.id, called_back.id, *mapped_ids]
    assert sum(bool(request.received_ids) for request in broker.requests) < 100


def test_async_results_get_a_receipt_by_close(broker):
    async def run_jobs():
        async with AsyncClient(broker.credential) as client:
            await client.submit(task="echo")
            return await asyncio.gather(*[await client.submit(task="echo") for _ in range(3)])

    expected_ids = [result.id for result in asyncio.run(run_jobs())]
    assert sorted(broker.received_ids) == expected_ids


def test_receipt_lost_with_its_stream_is_sent_again(broker):
    broker.breaks = ["receipts"]
    with Client(broker.credential) as client:
        job_id = client.submit(task="echo").result(TIMEOUT).id
        assert wait_for(lambda: broker.received_ids) == [job_id]
        assert broker.streams == 2


def test_close_succeeds_when_receipts_cannot_be_sent(broker):
    with Client(broker.credential, outage_timeout=math.inf) as client:
        handle = client.submit(task="echo")
        wait_for(handle.done)
        broker.stop()
        assert handle.result().ok
    assert broker.received_ids == []


def test_storage_refusal_acknowledges_held_results_and_retries_early(broker):
    broker.refuse = lambda job: STORE_FULL if len(broker.ids) - len(broker.received_ids) >= 3 else None
    with Client(broker.credential, overload_timeout="2h") as client:
        handles = [client.submit(task="echo") for _ in range(10)]
        assert handles[-1].result(TIMEOUT).ok
        assert all(handle.result(TIMEOUT).ok for handle in handles)


def test_lasting_storage_refusal_is_logged_once(broker, caplog, monkeypatch):
    monkeypatch.setattr(pipeline, "WARN_AFTER", 0.02)
    refusal = Refusal(code=STORE_FULL.code, reason="STORE_FULL", message="no space", retry_after_seconds=0.01)
    refusals = iter([refusal] * 10)
    broker.refuse = lambda job: next(refusals, None)
    with Client(broker.credential) as client:
        assert client.submit(task="echo").result(TIMEOUT).ok
    assert caplog.messages == ["edgebroker: submission waits: no space"]


def test_storage_full_acknowledges_held_results_only_while_the_program_is_blocked():
    ledger = Ledger(60)
    handles = {job_id: Handle(None) for job_id in (1, 2, 3)}
    for job_id in handles:
        ledger.attach(handles[job_id], job_id)
    ledger.receive(RunJobsResponse(ended=[{"id": 1}, {"id": 2}]), 0)
    del handles[2]
    ledger.receive(RunJobsResponse(storage_full=True), 1)
    assert (ledger.take_received_ids(1), ledger.storage_stall_count) == ([], 0)
    ledger.mark_requested([3])
    ledger.receive(RunJobsResponse(storage_full=True), 2)
    assert (ledger.take_received_ids(2), ledger.storage_stall_count) == ([1], 0)
    ledger.receive(RunJobsResponse(storage_full=True), 3)
    assert (ledger.take_received_ids(3), ledger.storage_stall_count) == ([], 1)


def test_evicted_result_raises_instead_of_being_empty(broker):
    with Client(broker.credential) as client:
        job_id = client.submit(task="echo", request_id="once").result(TIMEOUT).id
        broker.evicted_ids.add(job_id)
        for handle in (client.attach(job_id), client.submit(task="echo", request_id="once")):
            with pytest.raises(errors.WrongState, match=r"evicted.*--keep") as raised:
                handle.result(TIMEOUT)
            assert raised.value.reason == "RESULT_EVICTED"


def test_resent_job_reports_its_time_in_the_client(broker):
    broker.standby = True
    with Client(broker.credential) as client:
        handle = client.submit(task="echo")
        time.sleep(0.3)
        broker.standby = False
        handle.result(TIMEOUT)
    (job,) = (job for request in broker.requests for job in request.submit)
    assert 0.29 <= job.client_wait_seconds < TIMEOUT
    client_times = [request.client_time for request in broker.requests]
    assert client_times == sorted(client_times)
    assert client_times[0] > 0


@pytest.mark.parametrize("timeout", ["1m", "1:00", timedelta(minutes=1), math.inf, 1e300])
def test_timeouts_accept_every_duration_form(broker, timeout):
    async def wait_for_job(job_id):
        async with AsyncClient(broker.credential, outage_timeout=timeout) as client:
            return await client.wait(job_id, timeout)

    with Client(broker.credential, outage_timeout=timeout, overload_timeout=timeout) as client:
        broker.breaks = ["answer"]
        job_id = client.submit(task="echo").result(timeout).id
        assert client.wait(job_id, timeout).ok
        with pytest.raises(errors.InvalidInput, match="timeout: 'soon' is not a duration"):
            client.wait(job_id, "soon")
    assert asyncio.run(wait_for_job(job_id)).ok


FORK_SCRIPT = """
import asyncio, os, sys
from edgebroker import AsyncClient, Client, EdgebrokerError

config, is_used = sys.argv[1], sys.argv[2] == "used"
with Client(config) as client:
    async_client = AsyncClient(config)
    calls = [lambda: client.submit(task="echo"), lambda: client.get(1), lambda: client.wait(1)]
    calls += [lambda: list(client.logs(1)), lambda: asyncio.run(async_client.get(1))]
    if is_used:
        asyncio.run(async_client.get(1))
        client.submit(task="echo").result()
        pending = client.submit(task="echo", payload=b"refused")
        calls += [pending.result, pending.done, lambda: pending.id]
    for _ in range(3):
        if not (pid := os.fork()):
            for call in calls:
                try:
                    call()
                except EdgebrokerError as error:
                    print(error.reason)
            with Client(config) as own_client:
                print(own_client.submit(task="echo").result().id)
            sys.exit()
        assert os.waitpid(pid, 0)[1] == 0
    print(client.get(1).state, flush=True)
    os._exit(0)
"""


@pytest.mark.parametrize(("mode", "call_count"), [("unused", 5), ("used", 8)])
def test_inherited_client_fails_at_once_and_a_new_one_works(broker, tmp_path, mode, call_count):
    queue_full = Refusal(code=code_pb2.RESOURCE_EXHAUSTED, reason="QUEUE_FULL", retry_after_seconds=30)
    broker.refuse = lambda job: queue_full if job.payload else None
    broker.credential.save(tmp_path / "client.toml")
    command = [sys.executable, "-c", FORK_SCRIPT, tmp_path / "client.toml", mode]
    run = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    lines = run.stdout.split()
    assert lines.count("CLIENT_FORKED") == 3 * call_count, run.stderr
    assert len({line for line in lines if line.isdigit()}) == 3
    assert lines[-1] == "running"
    assert "Traceback" not in run.stderr


REPEATED_FORK_SCRIPT = """
import os, sys, time
from edgebroker import Client

with Client(sys.argv[1]) as client:
    assert "GRPC_POLL_STRATEGY" not in os.environ
    for _ in range(40):
        client.submit(task="echo").result()
        if not (pid := os.fork()):
            time.sleep(0.02)
            os._exit(0)
        print(os.waitpid(pid, 0)[1], flush=True)
"""


def test_children_forked_beside_an_active_client_do_not_abort(broker, tmp_path):
    broker.credential.save(tmp_path / "client.toml")
    command = [sys.executable, "-c", REPEATED_FORK_SCRIPT, tmp_path / "client.toml"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert (run.returncode, run.stdout.split()) == (0, ["0"] * 40), run.stderr
