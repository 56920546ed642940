"""What is accepted, what is refused, and what is kept for how long."""

import math

import pytest

from broker.store.base import Table
from edgebroker.errors import Conflict, InvalidInput, Overloaded, PermissionDenied, Unauthenticated
from edgebroker.limits import MAX_PAYLOAD_BYTES, MIB
from edgebroker.v1.jobs_pb2 import QUEUED, RUNNING
from tests.broker.rig import GIB, OPERATOR, Rig, job_request


def refusal(rig, kind, sender=OPERATOR, **request):
    last_job_id = rig.core.ledger.last_job_id
    with pytest.raises(kind) as refused:
        rig.admit(job_request(**request), sender)
    assert rig.core.ledger.last_job_id == last_job_id
    assert "\n" not in str(refused.value)
    return refused.value.reason


BAD_JOBS = [
    ({"origin": "mars"}, "UNKNOWN_SITE"),
    ({"origin": ""}, "SITE_NEEDED"),
    ({"task": "mine-coins"}, "UNKNOWN_TASK"),
    ({"scenario": "none"}, "UNKNOWN_SCENARIO"),
    ({"cores": 3}, "NO_HOST_FITS"),
    ({"memory_bytes": 2 * GIB}, "NO_HOST_FITS"),
    ({"labels": {"gpu": "yes"}}, "NO_HOST_FITS"),
    ({"payload": bytes(MAX_PAYLOAD_BYTES + 1)}, "PAYLOAD_TOO_LARGE"),
    ({"cores": math.nan}, "INVALID_JOB"),
    ({"memory_bytes": 4000}, "INVALID_JOB"),
    ({"cores": -1}, "INVALID_JOB"),
    ({"deadline_seconds": math.inf}, "INVALID_JOB"),
    ({"tolerance": 9}, "INVALID_JOB"),
    ({"retries": 101}, "INVALID_JOB"),
    ({"retries": 1, "at_most_once": True}, "INVALID_JOB"),
    ({"command": {"args": []}}, "INVALID_JOB"),
    ({"command": {"args": ["a\0"]}}, "INVALID_JOB"),
    ({"command": {"args": ["x" * 200_000]}}, "INVALID_JOB"),
    ({"command": None}, "INVALID_JOB"),
    ({"env": {"A=B": "c"}}, "INVALID_JOB"),
    ({"reservation": {"ttl_seconds": math.nan}}, "INVALID_JOB"),
    ({"reservation": {}, "payload": b"x"}, "INVALID_JOB"),
    ({"request_id": "x" * 129}, "INVALID_JOB"),
]


@pytest.mark.parametrize(("fields", "reason"), BAD_JOBS)
def test_a_bad_job_is_refused_with_its_reason(rig, fields, reason):
    assert refusal(rig, InvalidInput, **fields) == reason


def test_a_request_id_makes_one_job_until_that_job_expires(rig):
    request = job_request("once")
    job_id = rig.admit(request)
    assert rig.admit(request) == job_id
    rig.step()
    rig.finish(job_id)
    rig.restart()
    assert rig.admit(request) == job_id
    rig.expire_all()
    assert rig.admit(request) > job_id


def test_a_request_id_belongs_to_one_job_and_one_credential(rig):
    job_id = rig.submit(request_id="mine", task="noop")
    assert refusal(rig, Conflict, request_id="mine", task="noop", payload=b"other") == "REQUEST_ID_REUSED"
    assert rig.submit(rig.device(), request_id="mine", task="noop") != job_id


def test_a_full_queue_refuses_new_jobs_but_answers_a_repeat():
    rig = Rig(max_unfinished=2)
    first = rig.submit(request_id="first")
    rig.submit()
    rig.restart()
    assert refusal(rig, Overloaded) == "QUEUE_FULL"
    assert rig.submit(request_id="first") == first
    rig.cancel(first)
    rig.submit()


def test_large_specs_fill_the_queue_sooner():
    rig = Rig(max_spec_memory=100_000)
    rig.submit(env={"BIG": "x" * 100_000})
    assert refusal(rig, Overloaded) == "QUEUE_FULL"


def test_a_spent_budget_refuses_new_work_and_drops_no_result():
    rig = Rig(store_budget=MIB)
    rig.join()
    first, second = rig.submit(cores=2), rig.submit(cores=2)
    assert refusal(rig, Overloaded, payload=bytes(MIB * 9 // 10)) == "STORE_FULL"
    rig.finish(first, stdout=bytes(MIB))
    rig.restart()
    rig.join()
    rig.step()
    assert refusal(rig, Overloaded) == "STORE_FULL"
    assert first in rig.store.tables[Table.OUTPUTS]
    assert rig.job(second).state == QUEUED
    assert rig.core.next_wake() > rig.now
    rig.expire_all()
    assert rig.job(second).state == RUNNING


def test_retention_leaves_the_store_empty(rig):
    device = rig.device()
    retried = rig.submit(request_id="a", payload=b"in", retries=1)
    rig.finish(retried, 1, b"first try")
    rig.wait(1)
    rig.finish(retried, 0, b"second")
    rig.finish(rig.submit(device, request_id="a", task="shout", payload=b"in"), 1, b"out")
    backing_off = rig.submit(retries=1)
    rig.finish(backing_off, 1, b"kept until it expires")
    rig.cancel(backing_off)
    rig.cancel(rig.submit(reservation={}))
    assert rig.leftovers()
    rig.restart()
    rig.expire_all()
    assert (rig.leftovers(), rig.core.accounts.stored_bytes) == ({}, 0)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({}, "TASKS_ONLY"),
        ({"task": "shout", "origin": "field"}, "WRONG_SITE"),
        ({"task": "shout", "env": {"LD_PRELOAD": "x"}}, "ENV_NOT_ALLOWED"),
        ({"task": "shout", "cores": 2}, "OVER_QUOTA"),
    ],
)
def test_a_device_submits_only_what_it_may(rig, fields, reason):
    rig.submit(**fields)
    device = rig.device(cores=1)
    assert refusal(rig, PermissionDenied, device, **fields) == reason
    rig.submit(device, task="shout", origin="", env={"LANGUAGE": "ga"})


@pytest.mark.parametrize("quota", [{"jobs": 2}, {"cores": 2}, {"stored_bytes": 25_000}])
def test_a_quota_holds_one_device_across_a_restart(rig, quota):
    device, request = rig.device(**quota), {"task": "noop", "payload": bytes(10_000)}
    first = rig.submit(device, **request)
    rig.submit(device, **request)
    rig.restart()
    assert refusal(rig, Overloaded, device, **request) == "OVER_QUOTA"
    rig.submit(rig.device("other", **quota), **request)
    rig.finish(first)
    rig.submit(device, **request)


def test_the_rate_allows_a_burst_of_five_seconds(rig):
    device = rig.device(rate=2)
    for _ in range(10):
        rig.submit(device, task="noop")
    assert refusal(rig, Overloaded, device, task="noop") == "OVER_RATE"
    rig.wait(0.5)
    rig.submit(device, task="noop")


def test_credentials_are_stored_hashed_and_end_when_told(rig):
    for name in ("kept", "expired", "revoked"):
        rig.device(name)
    rig.core.credentials.expire("expired", 10, rig.now)
    rig.core.credentials.revoke("revoked")
    rig.step()
    assert not any(b"token of" in row for row in rig.store.tables[Table.CREDENTIALS].values())
    rig.restart()
    authenticate = rig.core.credentials.authenticate
    assert authenticate("token of expired", rig.now + 9).name == "expired"
    assert authenticate("token of kept", rig.now + 1e9).name == "kept"
    for name, reason in (
        ("expired", "CREDENTIAL_EXPIRED"),
        ("revoked", "CREDENTIAL_REVOKED"),
        ("nobody", "WRONG_TOKEN"),
    ):
        with pytest.raises(Unauthenticated) as refused:
            authenticate(f"token of {name}", rig.now + 10)
        assert refused.value.reason == reason
    with pytest.raises(Conflict):
        rig.device("kept")
