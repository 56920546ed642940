"""The SDK against a real broker and node."""

import asyncio

import pytest

from edgebroker import AsyncClient, Client, errors
from tests.cluster.harness import wait_for

WAIT = 60


@pytest.fixture
def client(live):
    with Client(live.admin_file) as client:
        yield client


def test_every_option_reaches_the_job(client):
    options = {
        "cores": 0.5,
        "origin": "lab",
        "tolerance": "critical",
        "scenario": "iot",
        "retries": 1,
        "name": "all",
    }
    times = {"deadline": 0, "estimate": "250ms", "time_limit": "1m", "queue_limit": 90}
    command = ["sh", "-c", "cat; echo $WORD >&2"]
    job = client.submit(command, payload=b"in", env={"WORD": "w"}, memory="64MiB", **options, **times).result(
        WAIT
    )
    assert (job.state, job.exit_code, job.stdout, job.stderr, job.site) == (
        "succeeded",
        0,
        b"in",
        b"w\n",
        "lab",
    )
    assert {option: getattr(job, option) for option in options} == options
    assert [getattr(job, option) for option in times] == [0, 0.25, 60, 90]
    assert (job.memory, job.command, job.task, job.first_start.qos) == (64 << 20, command, None, 1)
    assert client.get(job.id).to_json() == job.to_json()


def test_map_keeps_order_and_reads_no_further_than_its_window(client):
    payloads = iter([bytes([number]) for number in range(200)])
    results = client.map("encode", payloads, in_flight=10, cores=0.1)
    assert next(results).value == b"00"
    assert payloads.__length_hint__() >= 190
    assert [job.value for job in results] == [b"%02X" % number for number in range(1, 200)]


def test_a_repeated_request_id_gives_the_first_job(client):
    handles = [client.submit(["echo", "once"], request_id="repeated") for _ in range(3)]
    assert len({handle.result(WAIT).id for handle in handles}) == 1
    again = client.submit(["echo", "once"], request_id="repeated").result(WAIT)
    assert (again.id, again.attempts, again.stdout) == (handles[0].id, 1, b"once\n")


def test_watch_sees_a_cancelled_job_to_its_end(client):
    handle = client.submit(["sleep", "600"])
    changes = client.watch(handle.id)
    assert next(job for job in changes if job.state == "running").exit_code is None
    assert handle.cancel().cancel_requested
    assert [job.state for job in changes][-1] == handle.result(WAIT).state == "cancelled"


def test_jobs_are_listed_across_pages(client):
    ids = {job.id for job in client.map("noop", [b""] * 250, cores=0.01)}
    listed = [job.id for job in client.jobs("succeeded")]
    assert ids <= set(listed)
    assert listed == sorted(set(listed), reverse=True)


def test_the_brokers_errors_keep_their_kind_and_reason(client):
    with pytest.raises(errors.InvalidInput, match="unknown site 'mars'") as raised:
        client.submit(["true"], origin="mars").result(WAIT)
    assert raised.value.reason == "UNKNOWN_SITE"
    for look_up in (client.get, client.wait, client.cancel, lambda job_id: list(client.logs(job_id))):
        with pytest.raises(errors.NotFound) as raised:
            look_up(10**15)
        assert raised.value.reason == "UNKNOWN_JOB"


def test_a_device_runs_more_jobs_than_its_quota_holds_until_it_is_revoked(client):
    with Client(client.create_credential("small", "device", quota_jobs=5)) as device:
        assert [job.stdout for job in device.map("shout", [b"a"] * 8, cores=0.1)] == [b"A"] * 8
        client.revoke_credential("small")
        with pytest.raises(errors.Unauthenticated):
            device.submit(task="noop").result(WAIT)


def test_a_reservation_is_renewed_then_released(client):
    with client.reserve(cores=2, ttl=3) as reservation:
        assert reservation.site == "lab"
        first_expiry = client.get(reservation.id).expires_at
        wait_for(lambda: client.get(reservation.id).expires_at > first_expiry)
    assert (client.get(reservation.id).state, reservation.lapsed) == ("succeeded", False)


def test_a_reservation_tells_when_it_was_lost_or_never_placed(client):
    with pytest.raises(errors.WrongState, match="lapsed"), client.reserve(ttl=1) as reservation:
        client.cancel(reservation.id)
        wait_for(lambda: reservation.lapsed)
    with client.reserve(cores=8), pytest.raises(errors.WrongState, match="not placed"):
        client.reserve(queue_limit=0.05).__enter__()


def test_the_async_client_does_what_the_blocking_one_does(live, gate):
    async def run():
        async with AsyncClient(live.admin_file) as client:
            handle = await client.submit(gate.command)
            job_id = await handle.id()
            with pytest.raises(TimeoutError):
                await handle.result(0.01)
            written = b""
            async for chunk in client.logs(job_id, follow=True):
                written += chunk.stdout
                gate.open()
            assert (
                written == (await handle).stdout == (await client.wait(job_id)).stdout == b"before\nafter\n"
            )
            assert [job.state async for job in client.watch(job_id)] == ["succeeded"]
            assert job_id in [job.id async for job in client.jobs("succeeded")]
            assert [node.name for node in await client.nodes()] == ["bench"]

    asyncio.run(run())


def test_an_async_reservation_that_is_given_up_is_cancelled(live):
    async def run():
        async with AsyncClient(live.admin_file) as client, client.reserve(cores=8) as held:
            waiting = asyncio.create_task(client.reserve().__aenter__())
            while not (queued := [job async for job in client.jobs("queued")]):
                await asyncio.sleep(0.01)
            waiting.cancel()
            assert (await client.wait(queued[0].id, WAIT)).state == "cancelled"
        return held.id

    held_id = asyncio.run(run())
    assert live.client().get(held_id).state == "succeeded"


def test_jobs_results_and_logs_survive_a_killed_broker(cluster, gate):
    broker = cluster.broker()
    cluster.node("n")
    client = cluster.client()
    long_job = client.submit(gate.command, origin="lab", cores=0.5)
    logs = client.logs(long_job.id, follow=True)
    written = next(chunk.stdout for chunk in logs if chunk.stdout)
    handles = [client.submit(task="noop", origin="lab", cores=0.01) for _ in range(1500)]
    broker.kill()
    handles += [client.submit(task="noop", origin="lab", cores=0.01) for _ in range(500)]
    broker.start()
    gate.open()
    assert written + b"".join(chunk.stdout for chunk in logs) == b"before\nafter\n"
    assert all(handle.result(WAIT).ok for handle in [long_job, *handles])
    assert sorted(job.id for job in client.jobs()) == sorted(handle.id for handle in [long_job, *handles])
