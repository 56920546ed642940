"""Delivery, eviction, purging and ownership of results, over gRPC with a real node."""

import time
from dataclasses import replace

import psutil
import pytest

from edgebroker.limits import MIB
from edgebroker.v1 import fleet_pb2
from edgebroker.v1 import jobs_pb2 as pb
from tests.broker.rig import job_request
from tests.cluster.harness import THREE_TIERS, Cluster, wait_for
from tests.cluster.wire import Feed, Wire, refused

TOPOLOGY = THREE_TIERS + '\n[tasks.large]\ncommand = ["head", "-c", "4000000", "/dev/zero"]\n'
PAYLOAD = b"A" * 200_000


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def shared(request, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("results")) as cluster:
        store = cluster.redis().url if request.param == "redis" else None
        cluster.leader = cluster.broker(store=store, topology=TOPOLOGY)
        cluster.node("lab-1")
        yield cluster
    assert "Traceback" not in cluster.leader.log


@pytest.fixture
def connect_device(shared, admin, wire):
    def connect(name, **quota):
        request = fleet_pb2.CreateCredentialRequest(name=name, role="DEVICE", site="lab", quota=quota)
        return wire(replace(shared.admin, token=admin.fleet.CreateCredential(request).token))

    return connect


def run_job(client, **fields):
    job_id = client.jobs.SubmitJob(job_request(**{"task": "shout", "payload": PAYLOAD, **fields})).id
    client.ended(job_id)
    return job_id


def read_stdout(client, job_id, **fields):
    return b"".join(
        chunk.output.stdout for chunk in client.jobs.ReadLogs(pb.ReadLogsRequest(id=job_id, **fields))
    )


def list_job_ids(client):
    return [job.id for job in client.jobs.ListJobs(pb.ListJobsRequest()).jobs]


def purge_jobs(client, **fields):
    return client.jobs.PurgeJobs(pb.PurgeJobsRequest(**fields)).job_count


def test_delivered_results_are_evicted_and_say_so(connect_device, admin):
    camera = connect_device("evicted", stored_bytes=2 * MIB)
    unread, kept = run_job(camera), run_job(camera, keep=True)
    assert read_stdout(admin, unread) == read_stdout(camera, kept) == PAYLOAD
    job_ids = []
    for _ in range(15):
        job_ids.append(run_job(camera))
        assert read_stdout(camera, job_ids[-1]) == PAYLOAD
    with refused("FAILED_PRECONDITION", "RESULT_EVICTED"):
        read_stdout(camera, job_ids[0])
    (response,) = camera.jobs.RunJobs(iter([pb.RunJobsRequest(await_ids=job_ids[:1])]))
    assert (response.ended[0].state, response.ended[0].output_evicted) == (pb.SUCCEEDED, True)
    assert read_stdout(camera, unread) == read_stdout(camera, kept) == PAYLOAD


def test_a_stream_is_told_why_its_jobs_wait_and_its_receipts_resume_them(shared, connect_device):
    camera, feed = connect_device("blocked", stored_bytes=6 * MIB), Feed()
    responses = camera.jobs.RunJobs(iter(feed))
    feed.put(pb.RunJobsRequest(submit=[job_request(task="large", cores=2)] * 5))
    received, summaries = [], []
    for response in responses:
        received += response.outputs
        if response.storage_full:
            explanation = camera.jobs.ExplainJob(pb.ExplainJobRequest(id=list_job_ids(camera)[0]))
            summaries.append(explanation.summary)
            assert len(summaries) > 1 or "purge --owner" in shared.run("doctor").stdout
            feed.put(pb.RunJobsRequest(received_ids=received))
        if len(received) == 5:
            feed.put(None)
    assert "unread results" in summaries[0]


def test_purge_deletes_only_the_callers_matching_finished_jobs(connect_device, admin):
    camera, other = connect_device("purging"), connect_device("bystander")
    plain, kept, others = run_job(camera), run_job(camera, keep=True), run_job(other)
    running = camera.jobs.SubmitJob(job_request(task="nap")).id
    with refused("FAILED_PRECONDITION", "NOT_ENDED"):
        purge_jobs(camera, ids=[plain, running])
    for filters in ({"older_than_seconds": 3600}, {"states": [pb.FAILED]}, {"ids": [others]}):
        assert purge_jobs(camera, **filters) == 0
    assert purge_jobs(camera, dry_run=True) == 1
    assert list_job_ids(camera) == [running, kept, plain]
    assert purge_jobs(camera) == 1
    assert list_job_ids(camera) == [running, kept]
    camera.jobs.CancelJob(pb.CancelJobRequest(id=running))
    camera.ended(running)
    assert purge_jobs(admin, owner="purging", include_kept=True) == 2
    assert (list_job_ids(camera), read_stdout(other, others)) == ([], PAYLOAD)


def test_a_rotated_token_keeps_its_results_and_a_reused_name_sees_none(shared, connect_device, admin, wire):
    camera = connect_device("replaced")
    job_id = run_job(camera)
    token = admin.fleet.RotateCredential(fleet_pb2.RotateCredentialRequest(name="replaced")).token
    assert read_stdout(wire(replace(shared.admin, token=token)), job_id) == PAYLOAD
    with refused("UNAUTHENTICATED"):
        list_job_ids(camera)
    admin.fleet.RevokeCredential(fleet_pb2.RevokeCredentialRequest(name="replaced"))
    successor = connect_device("replaced")
    assert (list_job_ids(successor), purge_jobs(successor, ids=[job_id])) == ([], 0)
    with refused("NOT_FOUND", "UNKNOWN_JOB"):
        read_stdout(successor, job_id)


def test_each_attempt_keeps_its_exit_code_and_output(admin):
    script = 'echo "attempt $EDGEBROKER_ATTEMPT"; [ "$EDGEBROKER_ATTEMPT" = 2 ] || exit 7'
    (job,) = admin.ended(
        admin.jobs.SubmitJob(job_request(command={"args": ["sh", "-c", script]}, retries=1)).id
    )
    assert [(attempt.number, attempt.exit_code) for attempt in job.earlier_attempts] == [(1, 7)]
    outputs = [read_stdout(admin, job.id, only_attempt=number) for number in (1, 2, 0)]
    assert outputs == [b"attempt 1\n", b"attempt 2\n", b"attempt 2\n"]
    with refused("NOT_FOUND", "UNKNOWN_ATTEMPT"):
        read_stdout(admin, job.id, only_attempt=3)


def test_a_devices_first_page_does_not_depend_on_other_owners_jobs(connect_device, admin):
    camera = connect_device("listing")
    job_id = run_job(camera)
    expired = job_request(queue_limit_seconds=1)
    expired.client_wait_seconds = 2
    for _ in range(6):
        admin.jobs.SubmitJobs(pb.SubmitJobsRequest(jobs=[expired] * 1000))
    page = camera.jobs.ListJobs(pb.ListJobsRequest(page_size=1))
    assert ([job.id for job in page.jobs], page.next_page_token) == ([job_id], "")


def test_a_request_delayed_in_transit_does_not_run_past_its_queue_limit(admin):
    feed = Feed()
    responses = admin.jobs.RunJobs(iter(feed))
    feed.put(pb.RunJobsRequest(client_time=1000))
    feed.put(pb.RunJobsRequest(client_time=980, submit=[job_request(queue_limit_seconds=10)]))
    feed.put(None)
    (job,) = [job for response in responses for job in response.ended]
    assert (job.state, job.attempts) == (pb.FAILED, 0)


def test_streams_that_are_never_read_do_not_grow_the_broker(shared):
    credential = shared.credential("unread", "device", site="lab")
    camera, broker = Wire(credential), psutil.Process(shared.leader.pid)
    job_ids = [run_job(camera, task="large", payload=b"") for _ in range(4)]
    initial_bytes = broker.memory_info().rss
    for _ in range(8):
        feeds = [Feed() for _ in range(30)]
        calls = [camera.jobs.RunJobs(iter(feed)) for feed in feeds]
        for feed in feeds:
            feed.put(pb.RunJobsRequest(await_ids=job_ids))
        time.sleep(0.4)
        for call, feed in zip(calls, feeds, strict=True):
            call.cancel()
            feed.put(None)
    camera.channel.close()
    wait_for(lambda: broker.memory_info().rss < initial_bytes + 160 * MIB, 10)
