"""A broker on a Redis that restarts, fills up, wants a password or TLS, or is unsafe."""

import shlex
from dataclasses import replace
from pathlib import Path

import grpc
import psutil
import pytest

from broker.identity import new_identity, save_identity
from broker.store.records_pb2 import Ledger
from broker.store.redis_requirements import ACL_RULES
from edgebroker.v1 import jobs_pb2 as pb
from tests.broker.rig import job_request
from tests.cluster.harness import Gated, free_port, wait_for
from tests.cluster.sentinel import tls_files
from tests.cluster.wire import refused


def refusal_at_start(cluster, url, exit_code=2):
    flags = ("--state-dir", cluster.dir / "broker", "--listen", "127.0.0.1", "--port", 0, "--web-port", 0)
    done = cluster.run("broker", *flags, "--store", url)
    assert (done.returncode, done.stderr.count("\n")) == (exit_code, 1), done.stderr
    return done.stderr


def test_work_resumes_after_any_number_of_restarts(cluster, wire):
    redis = cluster.redis()
    broker = cluster.broker(store=redis.url)
    cluster.node("lab-1")
    client = cluster.client()
    job = Gated(cluster, client)
    for _ in range(3):
        redis.kill()
        handle = client.submit(["true"], origin="lab")
        with refused("UNAVAILABLE"):
            wire(cluster.admin).jobs.SubmitJob(job_request())
        redis.start()
        assert handle.result(60).ok
    redis.kill()
    job.open()
    wait_for(lambda: not job.is_running())
    redis.start()
    job.assert_ends_well_and_ran_once()
    assert len(list(client.jobs())) == 4
    assert broker.stop() == 0


def test_a_commit_of_unknown_outcome_makes_one_job(cluster, wire):
    redis = cluster.redis()
    broker = cluster.broker(store=redis.url)
    client = cluster.client()
    client.status()
    redis.freeze()
    handle = client.submit(["true"], origin="lab")
    wait_for(lambda: f"not leading: cannot use Redis at {redis.url}" in broker.log)
    with pytest.raises(grpc.RpcError) as told:
        wire(replace(cluster.admin, token="a stranger's")).jobs.SubmitJob(job_request())
    assert "its log says why" in told.value.details()
    assert redis.url not in told.value.details()
    redis.thaw()
    assert [handle.id] == [job.id for job in client.jobs()]


def test_a_password_works_and_reaches_no_log_or_process_list(cluster):
    redis = cluster.redis(password="hunter2/@")
    wrong = refusal_at_start(cluster, redis.url.replace("//", "//:hunter3@"))
    assert "another password" in wrong and "hunter" not in wrong
    broker = cluster.broker(store=redis.url.replace("//", "//:hunter2%2F%40@"))
    assert cluster.client().submit(["true"], origin="lab").id == 1
    assert "hunter" not in " ".join(psutil.Process(broker.pid).cmdline())
    redis.kill()
    wait_for(lambda: "not leading" in broker.log)
    assert "hunter" not in broker.log


def test_tls_is_used_and_checked(cluster):
    files, stranger, port = tls_files(cluster.dir / "tls"), tls_files(cluster.dir / "other"), free_port()
    tls = ["--tls-cert-file", files["certificate"], "--tls-key-file", files["key"]]
    cluster.redis("--tls-port", port, "--tls-auth-clients", "no", *tls)
    url = f"rediss://127.0.0.1:{port}?ssl_check_hostname=false&ssl_ca_certs="
    assert "certificate verify failed" in refusal_at_start(cluster, url + str(stranger["ca"]), 69)
    cluster.broker(store=url + str(files["ca"]))
    assert cluster.client().submit(["true"], origin="lab").id == 1


def test_an_unsafe_redis_is_refused_with_the_line_that_mends_it(cluster):
    unsafe = cluster.redis("--maxmemory-policy", "allkeys-lru", durable=False)
    flags = shlex.split(refusal_at_start(cluster, unsafe.url).partition("start it as: redis-server")[2])
    assert " ".join(flags) == "--maxmemory-policy noeviction --appendonly yes --appendfsync always"
    assert unsafe.client.dbsize() == 0
    cluster.broker(store=cluster.redis(*flags, name="mended", durable=False).url)
    assert cluster.client().submit(["true"], origin="lab").id == 1


def test_a_redis_that_hides_its_settings_must_be_trusted(cluster):
    redis = cluster.redis()
    redis.client.execute_command("ACL", "SETUSER", "default", "-config")
    assert "--trust-store" in refusal_at_start(cluster, redis.url)
    cluster.broker("--trust-store", store=redis.url)
    assert cluster.client().submit(["true"], origin="lab").id == 1


def create_user(redis, rules):
    """Return the store address of a user with only these ACL rules."""
    redis.client.execute_command("ACL", "SETUSER", "broker", "reset", "on", ">secret", *rules.split())
    return redis.url.replace("//", "//broker:secret@")


def test_missing_acl_permission_is_reported_at_start_with_rules_that_suffice(cluster):
    redis = cluster.redis()
    for rules, denied in [
        ("~* +@all -xtrim", "XTRIM"),
        ("~* +@all -eval", "eval"),
        ("~other:* +@all", "key"),
    ]:
        message = refusal_at_start(cluster, create_user(redis, rules))
        assert denied in message and message.endswith(f"{ACL_RULES}\n") and "secret" not in message
    assert ACL_RULES in (Path(__file__).parents[2] / "docs/stores.md").read_text()
    cluster.broker(store=create_user(redis, ACL_RULES) + "/2")
    assert cluster.client().submit(["true"], origin="lab").id == 1
    assert cluster.client().backup(cluster.dir / "backup").last_job_id == 1


def test_user_without_dangerous_commands_leads_and_detects_full_memory(cluster, wire):
    redis = cluster.redis()
    broker = cluster.broker("--trust-store", store=create_user(redis, "~* +@all -@dangerous"))
    admin = wire(cluster.admin)

    def get_refusals():
        return admin.jobs.SubmitJobs(pb.SubmitJobsRequest(jobs=[job_request()])).refusals

    assert not get_refusals()
    redis.client.config_set("maxmemory", 1)
    assert wait_for(get_refusals)[0].reason == "STORE_FULL"
    redis.client.config_set("maxmemory", 0)
    wait_for(lambda: not get_refusals())
    assert "not leading" not in broker.log


@pytest.mark.parametrize(
    ("ledger", "words"), [(Ledger(format=99), "format 99"), (Ledger(format=1), "another CA")]
)
def test_a_store_of_another_release_or_cluster_is_refused(cluster, ledger, words):
    redis = cluster.redis()
    (cluster.dir / "broker").mkdir()
    save_identity(new_identity(), cluster.dir / "broker")
    redis.client.hset("edgebroker:cluster", "ledger", ledger.SerializeToString())
    assert words in refusal_at_start(cluster, redis.url)


def test_a_full_redis_refuses_new_jobs_clearly_and_still_records_results(cluster, wire):
    redis = cluster.redis()
    cluster.broker(store=redis.url)
    cluster.node("lab-1")
    client, admin = cluster.client(), wire(cluster.admin)
    job = Gated(cluster, client)

    def refusals():
        return admin.jobs.SubmitJobs(pb.SubmitJobsRequest(jobs=[job_request(task="noop")])).refusals

    redis.client.config_set("maxmemory", 1)
    refusal = wait_for(refusals)[0]
    assert (refusal.code, refusal.reason, refusal.retry_after_seconds) == (8, "STORE_FULL", 2)
    job.assert_ends_well_and_ran_once()
    redis.client.config_set("maxmemory", 0)
    wait_for(lambda: not refusals())
