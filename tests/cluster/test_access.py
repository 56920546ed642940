"""Every call with every role and with none, and what a role cannot reach through the calls that it has."""

import dataclasses
import importlib
import pkgutil
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

import edgebroker.v1
from broker.calls import MAX_OPEN_CALLS
from edgebroker.sdk.status import error_from_rpc
from edgebroker.v1 import fleet_pb2
from edgebroker.v1 import jobs_pb2 as pb
from edgebroker.v1.history_pb2 import ReadHistoryRequest
from edgebroker.v1.nodes_pb2 import Hello, NodeMessage
from tests.broker.rig import job_request
from tests.cluster.harness import wait_for
from tests.cluster.wire import Feed, refused

ROLES = [name.lower() for name, number in fleet_pb2.Role.items() if number]
# Who may make each call, besides an admin. A new call fails the tests until it has a place here.
CALLS_BY_ROLES = {
    "device": """SubmitJob SubmitJobs RunJobs GetJob ListJobs WatchJobs CancelJob ExplainJob ReadLogs
        RenewReservation ReleaseReservation PurgeJobs""",
    "node": "Attach",
    "trainer": "ReadHistory PushModel ListModels GetModel",
    "": """GetFleet SetTopology ListNodes SetDrain ForgetNode CreateCredential ListCredentials
        RotateCredential ExpireCredential RevokeCredential PinModel UnpinModel RollBackModel CreateBackup""",
    " ".join(ROLES): "Check List Watch ServerReflectionInfo ExchangeHeartbeats GetHeartbeat",
}
ALLOWED = {
    call: {"admin", *roles.split()} for roles, calls in CALLS_BY_ROLES.items() for call in calls.split()
}

MODULES = [
    importlib.import_module(f"edgebroker.v1.{module.name}")
    for module in pkgutil.iter_modules(edgebroker.v1.__path__)
    if module.name.endswith("_pb2")
]
SERVICES = [
    service
    for module in (*MODULES, health_pb2, reflection_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
]
METHODS = [method for service in SERVICES for method in service.methods]


def answers(channel):
    """What each call says to an empty request: its status, and the reason."""

    def answer(method):
        path = f"/{method.containing_service.full_name}/{method.name}"
        call = channel.stream_stream(path)(iter([b""]), timeout=60)
        try:
            next(call, None)
            call.cancel()
        except grpc.RpcError as failure:
            return failure.code().name, error_from_rpc(failure).reason
        return "OK", ""

    with ThreadPoolExecutor(len(METHODS)) as pool:
        return dict(zip((method.name for method in METHODS), pool.map(answer, METHODS), strict=True))


def test_the_table_has_every_call_that_the_broker_serves(admin):
    assert sorted(ALLOWED) == sorted(method.name for method in METHODS)
    ask = reflection_pb2_grpc.ServerReflectionStub(admin.channel).ServerReflectionInfo
    (listed,) = ask(iter([reflection_pb2.ServerReflectionRequest(list_services="")]))
    served = {service.name for service in listed.list_services_response.service}
    assert served == {service.full_name for service in SERVICES}


@pytest.mark.parametrize("role", ROLES)
def test_every_call_with_each_role(shared, wire, role):
    for call, (code, reason) in answers(
        wire(shared.credential(f"a-{role}", role, site="lab")).channel
    ).items():
        if role in ALLOWED[call]:
            assert code in ("OK", "INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION"), (call, code)
        else:
            assert (code, reason) == ("PERMISSION_DENIED", "WRONG_ROLE"), call


@pytest.mark.parametrize("reason", ["NO_TOKEN", "WRONG_TOKEN", "CREDENTIAL_REVOKED", "CREDENTIAL_EXPIRED"])
def test_every_call_with_no_valid_credential(shared, wire, reason):
    credential = shared.credential(reason, "admin")
    if reason == "CREDENTIAL_REVOKED":
        shared.client().revoke_credential(reason)
    elif reason == "CREDENTIAL_EXPIRED":
        shared.client().expire_credential(reason)
    else:
        credential = dataclasses.replace(credential, token="eb_guess" * (reason == "WRONG_TOKEN"))
    assert set(answers(wire(credential).channel).values()) == {("UNAUTHENTICATED", reason)}


def test_there_is_no_call_without_tls(shared):
    with grpc.insecure_channel(shared.leader.address, [("grpc.enable_http_proxy", 0)]) as channel:
        assert {code for code, _ in answers(channel).values()} == {"UNAVAILABLE"}


def test_a_device_sees_only_its_own_jobs(shared, wire, admin):
    device = wire(shared.credential("nosy", "device", site="lab"))
    other = admin.jobs.SubmitJob(job_request(reservation={"ttl_seconds": 600})).id
    own = device.jobs.SubmitJob(job_request(task="shout", payload=b"hi")).id
    for call in ("GetJob", "CancelJob", "ExplainJob", "RenewReservation", "ReleaseReservation"):
        with refused("NOT_FOUND", "UNKNOWN_JOB"):
            getattr(device.jobs, call)(getattr(pb, f"{call}Request")(id=other))
    with refused("NOT_FOUND", "UNKNOWN_JOB"):
        next(device.jobs.ReadLogs(pb.ReadLogsRequest(id=other)))
    with refused("NOT_FOUND", "UNKNOWN_JOB"):
        device.ended(other)
    (response,) = device.jobs.RunJobs(iter([pb.RunJobsRequest(await_ids=[other])]))
    assert response == pb.RunJobsResponse(unknown_ids=[other])
    assert device.ended(own)[0].state == pb.SUCCEEDED
    for states, expected in (([], [own]), ([pb.QUEUED, pb.RUNNING], [])):
        assert [job.id for job in device.jobs.ListJobs(pb.ListJobsRequest(states=states)).jobs] == expected
    assert admin.jobs.ReleaseReservation(pb.ReleaseReservationRequest(id=other)).state == pb.SUCCEEDED


def test_a_device_that_stalls_its_stream_is_not_handed_anothers_result(shared, wire, admin):
    device = wire(shared.credential("staller", "device", site="lab"), options=[("grpc.http2.bdp_probe", 0)])
    bulky = [device.jobs.SubmitJob(job_request(task="shout", payload=bytes(1 << 20))).id for _ in range(8)]
    device.ended(*bulky)
    other = admin.jobs.SubmitJob(job_request(reservation={"ttl_seconds": 600})).id
    feed = Feed()
    responses = device.jobs.RunJobs(iter(feed))
    feed.put(pb.RunJobsRequest(await_ids=bulky))
    next(responses)
    feed.put(pb.RunJobsRequest(await_ids=[other], submit=[job_request(task="noop")]))
    feed.put(None)
    wait_for(lambda: device.jobs.ListJobs(pb.ListJobsRequest()).jobs[0].id > other)
    admin.jobs.CancelJob(pb.CancelJobRequest(id=other))
    rest = list(responses)
    assert {job.owner for response in rest for job in response.ended} == {"staller"}
    assert [job_id for response in rest for job_id in response.unknown_ids] == [other]


@pytest.mark.parametrize("how", ["revoked", "expired"])
def test_open_streams_end_with_their_credential(shared, wire, how):
    credentials = {role: shared.credential(f"{how}-{role}", role, site="field") for role in ROLES}
    device, node, trainer = (wire(credentials[role]) for role in ("device", "node", "trainer"))
    job_id = device.jobs.SubmitJob(job_request(task="nap", origin="field")).id
    to_run, to_attach = Feed(), Feed()
    to_run.put(pb.RunJobsRequest(await_ids=[10**9]))
    to_attach.put(NodeMessage(hello=Hello(process_id="test")))
    streams = [
        device.jobs.WatchJobs(pb.WatchJobsRequest(ids=[job_id])),
        device.jobs.RunJobs(iter(to_run)),
        node.nodes.Attach(iter(to_attach)),
        trainer.history.ReadHistory(ReadHistoryRequest(follow=True)),
    ]
    for stream in streams:
        next(stream)
    client = shared.client()
    for credential in credentials.values():
        if how == "revoked":
            client.revoke_credential(credential.name)
        else:
            client.expire_credential(credential.name, 0.5)
    for stream in streams:
        with refused("UNAUTHENTICATED", f"CREDENTIAL_{how.upper()}"):
            list(stream)
    to_run.put(None)
    to_attach.put(None)
    assert client.cancel(job_id).state == "cancelled"


def test_a_call_begun_before_a_revocation_does_nothing_after_it(shared, wire):
    leaver, feed = wire(shared.credential("leaver", "admin")), Feed()
    call = leaver.channel.stream_stream("/edgebroker.v1.Fleet/CreateCredential")(iter(feed))
    # Gives the first call's headers, but not its body, time to arrive.
    for _ in range(3):
        leaver.fleet.GetFleet(fleet_pb2.GetFleetRequest())
        time.sleep(0.05)
    shared.client().revoke_credential("leaver")
    feed.put(fleet_pb2.CreateCredentialRequest(name="back-door", role=fleet_pb2.ADMIN).SerializeToString())
    feed.put(None)
    with refused("UNAUTHENTICATED", "CREDENTIAL_REVOKED"):
        next(call)
    assert "back-door" not in [credential.name for credential in shared.client().credentials()]


def test_open_calls_are_bounded_even_in_a_burst(shared, wire):
    trainer = wire(shared.credential("greedy", "trainer"))
    request = ReadHistoryRequest(after=10**9, follow=True)
    streams = [trainer.history.ReadHistory(request) for _ in range(MAX_OPEN_CALLS + 5)]
    reasons = []
    for stream in streams:
        try:
            next(stream)
        except grpc.RpcError as failure:
            reasons.append(error_from_rpc(failure).reason)
    assert reasons == ["TOO_MANY_CALLS"] * 5


def test_no_token_reaches_the_store_or_the_log_and_credential_files_are_private(shared):
    tokens = (shared.admin.token, shared.credential("secretive", "trainer").token)
    files = [path for path in (shared.dir / "redis").rglob("*") if path.is_file()] + [
        *shared.dir.glob("*.log")
    ]
    written = b"".join(path.read_bytes() for path in files)
    assert b"secretive" in written
    assert not any(token.encode() in written for token in tokens)
    for name in ("admin.toml", "identity.toml"):
        assert (shared.dir / "broker" / name).stat().st_mode & 0o777 == 0o600
