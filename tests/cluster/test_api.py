"""The gRPC API, against a real broker, Redis and node."""

import asyncio

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from broker.calls import DEVICE_JOBS_PER_SECOND, PACE_BURST_SECONDS, Calls
from edgebroker import limits
from edgebroker.sdk.status import error_from_rpc
from edgebroker.v1 import fleet_pb2
from edgebroker.v1 import jobs_pb2 as pb
from edgebroker.v1.history_pb2 import ReadHistoryRequest
from tests.broker.rig import OPERATOR, job_request
from tests.cluster.harness import wait_for
from tests.cluster.wire import Feed, refused

# No node serves this site, so its jobs wait.
STRANDED = {"origin": "field", "task": "noop"}


def shell(script, **spec):
    return job_request(command={"args": ["sh", "-c", script]}, **spec)


def submit_all(wire, requests):
    return wire.jobs.SubmitJobs(pb.SubmitJobsRequest(jobs=requests))


def test_a_job_is_stored_run_and_read_back(admin):
    request = shell("cat; echo err >&2; exit 3", request_id="read-back", payload=b"in")
    job = admin.jobs.SubmitJob(request)
    assert (job.owner, job.spec.cores, job.spec.deadline_seconds) == ("admin", 1, 5)
    (ended,) = admin.ended(job.id)
    assert (ended.state, ended.exit_code, ended.site, ended.host) == (pb.FAILED, 3, "lab", "lab-1")
    assert admin.jobs.SubmitJob(request) == admin.jobs.GetJob(pb.GetJobRequest(id=job.id)) == ended
    assert admin.jobs.CancelJob(pb.CancelJobRequest(id=job.id)) == ended
    (chunk,) = admin.jobs.ReadLogs(pb.ReadLogsRequest(id=job.id))
    assert (chunk.attempt, chunk.output.stdout, chunk.output.stderr) == (1, b"in", b"err\n")
    with refused("ALREADY_EXISTS", "REQUEST_ID_REUSED"):
        admin.jobs.SubmitJob(job_request("read-back"))


def test_each_job_of_a_batch_is_judged_alone(admin):
    batch = [job_request("twin"), job_request(origin="mars"), job_request("twin"), job_request(cores=99)]
    response = submit_all(admin, batch)
    assert list(response.ids) == [response.ids[0], 0] * 2
    reasons = {position: (refusal.code, refusal.reason) for position, refusal in response.refusals.items()}
    assert reasons == {1: (3, "UNKNOWN_SITE"), 3: (3, "NO_HOST_FITS")}
    assert admin.ended(response.ids[0])[0].state == pb.SUCCEEDED


def test_one_stream_runs_many_jobs_and_names_each_before_its_result(admin):
    batches = [[job_request(task="shout", payload=b"job %d" % n) for n in range(20)] for _ in range(3)]
    named, outputs = [], {}
    for response in admin.jobs.RunJobs(pb.RunJobsRequest(submit=batch) for batch in batches):
        named += response.submitted.ids
        for job in response.ended:
            assert job.id in named and job.id not in outputs
            outputs[job.id] = response.outputs[job.id].stdout
    assert [outputs[job_id] for job_id in named] == [b"JOB %d" % n for n in range(20)] * 3


@pytest.mark.parametrize("states", [[], [pb.QUEUED], [pb.QUEUED, pb.CANCELLED]])
def test_pages_give_every_job_once_newest_first(shared, wire, states):
    device = wire(shared.credential(f"pager-{len(states)}", "device", site="field"))
    ids = list(submit_all(device, [job_request(**STRANDED)] * 25).ids)
    device.jobs.CancelJob(pb.CancelJobRequest(id=ids[7]))
    request, pages = pb.ListJobsRequest(page_size=10, states=states), []
    while not pages or request.page_token:
        page = device.jobs.ListJobs(request)
        pages.append([job.id for job in page.jobs])
        request.page_token = page.next_page_token
    expected = [job_id for job_id in reversed(ids) if job_id != ids[7] or states != [pb.QUEUED]]
    assert list(filter(None, pages)) == [expected[:10], expected[10:20], expected[20:]]


def test_logs_can_be_followed_and_resumed_and_a_watcher_sees_the_cancel(admin):
    job_id = admin.jobs.SubmitJob(shell("echo first; sleep 600")).id
    following = admin.jobs.ReadLogs(pb.ReadLogsRequest(id=job_id, follow=True))
    assert next(following).output.stdout == b"first\n"
    resume = pb.ReadLogsRequest(id=job_id, attempt=1, stdout_offset=2)
    assert [chunk.output.stdout for chunk in admin.jobs.ReadLogs(resume)] == [b"rst\n"]
    watching = admin.jobs.WatchJobs(pb.WatchJobsRequest(ids=[job_id]))
    assert next(watching).jobs[0].state == pb.RUNNING
    assert admin.jobs.CancelJob(pb.CancelJobRequest(id=job_id)).cancel_requested
    assert list(watching)[-1].jobs[0].state == pb.CANCELLED
    assert not any(chunk.output.stdout for chunk in following)
    assert [chunk.output.stdout for chunk in admin.jobs.ReadLogs(resume)] == [b"rst\n"]


def test_a_flood_of_output_is_capped_and_marked(admin):
    job_id = admin.jobs.SubmitJob(shell("head -c 9000000 /dev/zero")).id
    admin.ended(job_id)
    outputs = [chunk.output for chunk in admin.jobs.ReadLogs(pb.ReadLogsRequest(id=job_id))]
    assert 0 < sum(len(output.stdout) for output in outputs) <= limits.MAX_OUTPUT_BYTES
    assert outputs[-1].stdout_truncated


def test_a_reservation_shows_in_redis_and_is_renewed_and_released(shared, admin):
    def free_cores():
        return shared.store.client.hget("edgebroker:free-cores", "lab-1")

    wait_for(lambda: free_cores() == b"4")
    job_id = admin.jobs.SubmitJob(job_request(reservation={"ttl_seconds": 600}, cores=2.5)).id
    wait_for(lambda: free_cores() == b"1.5")
    placed = admin.jobs.GetJob(pb.GetJobRequest(id=job_id))
    assert admin.jobs.RenewReservation(pb.RenewReservationRequest(id=job_id)).expires_at > placed.expires_at
    for _ in range(2):
        assert admin.jobs.ReleaseReservation(pb.ReleaseReservationRequest(id=job_id)).state == pb.SUCCEEDED
    assert (placed.host, free_cores()) == ("lab-1", b"4")
    with refused("FAILED_PRECONDITION", "RESERVATION_ENDED"):
        admin.jobs.RenewReservation(pb.RenewReservationRequest(id=job_id))


def test_a_drain_stops_a_job_and_queues_it_again(shared):
    client = shared.client()
    handle = client.submit(["sh", "-c", '[ "$EDGEBROKER_ATTEMPT" = 2 ] || sleep 600'], origin="lab")
    wait_for(lambda: client.get(handle.id).state == "running")
    client.drain("lab-1")
    wait_for(lambda: shared.node_state("lab-1") == "drained")
    assert client.get(handle.id).state == "queued"
    client.undrain("lab-1")
    result = handle.result(60)
    assert (result.state, result.attempts, result.failures) == ("succeeded", 2, 0)


def test_the_history_can_be_read_and_followed(admin):
    entries = [entry for page in admin.history.ReadHistory(ReadHistoryRequest()) for entry in page.entries]
    assert [entry.number for entry in entries] == list(range(1, len(entries) + 1))
    following = admin.history.ReadHistory(ReadHistoryRequest(after=len(entries), follow=True))
    job_id = admin.jobs.SubmitJob(job_request()).id
    outcomes = (outcome for page in following for entry in page.entries for outcome in entry.outcomes)
    assert next(outcome for outcome in outcomes if outcome.job_id == job_id).state == pb.SUCCEEDED


def test_health_and_nodes(admin):
    health = health_pb2_grpc.HealthStub(admin.channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING
    (node,) = admin.fleet.ListNodes(fleet_pb2.ListNodesRequest()).nodes
    assert (node.name, node.tier, node.state, node.hosts[0].cores) == ("lab-1", "far-edge", "online", 4)


def test_bad_requests_get_a_status_and_a_reason(admin):
    for fields, reason in (({"origin": "mars"}, "UNKNOWN_SITE"), ({"cores": 5}, "NO_HOST_FITS")):
        with refused("INVALID_ARGUMENT", reason):
            admin.jobs.SubmitJob(job_request(**fields))
    with refused("INVALID_ARGUMENT", "PAYLOAD_TOO_LARGE"):
        admin.jobs.SubmitJob(job_request(payload=bytes(limits.MAX_PAYLOAD_BYTES + 1)))
    with refused("INVALID_ARGUMENT", "BATCH_TOO_LARGE"):
        submit_all(admin, [job_request()] * (limits.MAX_BATCH_JOBS + 1))
    with refused("INVALID_ARGUMENT", "BAD_PAGE_TOKEN"):
        admin.jobs.ListJobs(pb.ListJobsRequest(page_token="-1"))
    with refused("NOT_FOUND", "UNKNOWN_JOB"):
        admin.jobs.GetJob(pb.GetJobRequest(id=2**64 - 1))
    with refused("NOT_FOUND", "UNKNOWN_NODE"):
        admin.fleet.SetDrain(fleet_pb2.SetDrainRequest(node="nobody"))
    with refused("RESOURCE_EXHAUSTED", "TOO_MANY_WATCHED"):
        admin.ended(*range(limits.MAX_WATCHED_JOBS + 1))
    for method in ("SubmitJob", "RunJobs"):
        with refused("INVALID_ARGUMENT", "BAD_MESSAGE"):
            next(admin.channel.stream_stream(f"/edgebroker.v1.Jobs/{method}")(iter([b"\xff\xff\xff"])))


def test_a_watcher_that_reads_nothing_holds_up_nobody_and_misses_nothing(shared, wire, admin):
    slow, feed = wire(shared.admin, options=[("grpc.http2.bdp_probe", 0)]), Feed()
    unread = slow.jobs.RunJobs(iter(feed))
    feed.put(pb.RunJobsRequest(submit=[shell("head -c 500000 /dev/zero")] * 40))
    ids = next(unread).submitted.ids
    assert {job.state for job in admin.ended(*ids, admin.jobs.SubmitJob(job_request()).id)} == {pb.SUCCEEDED}
    feed.put(None)
    sizes = [(job_id, len(output.stdout)) for page in unread for job_id, output in page.outputs.items()]
    assert sorted(sizes) == [(job_id, 500_000) for job_id in ids]


def test_a_noisy_device_is_refused_with_a_hint_while_another_is_served(shared, wire):
    noisy = wire(shared.credential("noisy", "device", site="field", quota_rate=1))
    quiet = wire(shared.credential("quiet", "device", site="lab"))
    batch = pb.SubmitJobsRequest(jobs=[job_request(**STRANDED)] * 1000)
    flood = [noisy.jobs.SubmitJobs.future(batch) for _ in range(50)]
    assert quiet.ended(quiet.jobs.SubmitJob(job_request(task="noop")).id)[0].state == pb.SUCCEEDED
    failures = [call.exception() for call in flood if call.exception()]
    assert {failure.code() for failure in failures} == {grpc.StatusCode.RESOURCE_EXHAUSTED}
    assert {error_from_rpc(failure).reason for failure in failures} == {"OVER_RATE"}
    refusals = [one for call in flood if not call.exception() for one in call.result().refusals.values()]
    assert {(one.reason, one.retry_after_seconds >= 1) for one in refusals} == {("OVER_RATE", True)}


def test_a_devices_heavy_calls_are_paced_and_nobody_elses(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    async def three_seconds_of_work(caller):
        for _ in range(3):
            await calls.pace(caller, 100.0, jobs=DEVICE_JOBS_PER_SECOND)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    calls = Calls()
    for caller in (OPERATOR, *(fleet_pb2.Credential(name=name, role="DEVICE") for name in "ab")):
        asyncio.run(three_seconds_of_work(caller))
    assert waits == [1 - PACE_BURST_SECONDS, 2 - PACE_BURST_SECONDS] * 2


def test_a_burst_meets_a_bounded_queue_and_old_jobs_expire(cluster, wire):
    redis = cluster.redis()
    cluster.broker("--max-queue", 125, "--retention", "1s", store=redis.url)
    admin = wire(cluster.admin)
    response = submit_all(admin, [job_request(f"burst {n}", b"payload") for n in range(1000)])
    assert len(response.refusals) == 900
    with refused("RESOURCE_EXHAUSTED", "QUEUE_FULL") as failure:
        admin.jobs.SubmitJob(job_request())
    assert any(
        b"RetryInfo" in value for _, value in failure.value.trailing_metadata() if type(value) is bytes
    )
    for job_id in filter(None, response.ids):
        admin.jobs.CancelJob(pb.CancelJobRequest(id=job_id))
    lasting = {f"edgebroker:{name}".encode() for name in ("lease", "fence", "cluster", "history")}
    wait_for(lambda: set(redis.client.keys()) == lasting)
    assert admin.jobs.SubmitJob(job_request("burst 0")).id == 101
