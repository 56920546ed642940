"""Who may read what, and the server's bounds."""

import contextlib
import socket

import pytest

from broker.web.http import MAX_CONNECTIONS
from tests.cluster.harness import free_port, wait_for
from tests.web.support import Web

DATA = ["/api/fleet", "/api/nodes", "/api/series", "/api/jobs", "/api/job?id=1", "/api/output?id=1"]


@pytest.fixture(scope="module")
def client(web):
    client = web.cluster.client()
    assert client.submit(["true"], env={"KEY": "hunter2"}).id == 1
    return client


@pytest.mark.parametrize("path", [*DATA, "/metrics"])
def test_data_needs_a_token(web, client, path):
    assert web.get(path).status == 200
    refused = web.request(path)
    assert (refused.status, refused.headers["www-authenticate"]) == (401, "Bearer")


def test_a_wrong_token_or_one_in_the_address_opens_nothing(web):
    assert web.request("/api/fleet", "eb_wrong").status == 401
    assert web.request(f"/api/fleet?token={web.admin.token}").status == 401
    assert web.admin.token not in web.process.log


@pytest.mark.parametrize(
    ("role", "statuses"),
    [
        ("admin", (200, 200)),
        ("monitor", (403, 200)),
        *((role, (403, 403)) for role in ("device", "node", "trainer")),
    ],
)
def test_roles(web, client, role, statuses):
    token = client.create_credential(f"a-{role}", role).token
    assert (web.request("/api/jobs", token).status, web.request("/metrics", token).status) == statuses


def test_revocation_applies_to_an_open_connection(web, client):
    headers = {"Authorization": f"Bearer {client.create_credential('scraper', 'monitor').token}"}
    with contextlib.closing(web.connect()) as connection:
        connection.request("GET", "/metrics", headers=headers)
        assert b"edgebroker_leading 1" in connection.getresponse().read()
        client.revoke_credential("scraper")
        connection.request("GET", "/metrics", headers=headers)
        assert b"is revoked" in connection.getresponse().read()


def test_probes_and_the_empty_page_need_nothing(web):
    assert [web.request(path).text for path in ("/healthz", "/readyz")] == ["ok\n", "ok\n"]
    assert web.request("/healthz", method="HEAD").status == 200
    policy = web.request("/").headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy


def test_the_values_of_variables_are_not_sent(web, client):
    answer = web.get("/api/job?id=1")
    assert answer.json["variables"] == "KEY"
    assert "hunter2" not in answer.text


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/api/job?id=999", 404),
        ("/api/job?id=9999999999999999", 404),
        ("/api/job?id=-1", 400),
        ("/api/job?id=%C2%B2", 400),
        ("/api/output?id=1&attempt=4294967296", 400),
        ("/api/series?window=1y", 400),
        ("/api/nodes?page=999&find=%FF", 200),
        ("/../routes.py", 404),
        ("/" + "a" * 40_000, 431),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_requests(web, client, path, status):
    assert web.get(path).status == status
    assert "Traceback" not in web.process.log


def test_it_is_read_only(web):
    assert web.request("/api/jobs", web.admin.token, "DELETE").status == 405
    assert web.request("/api/jobs", web.admin.token, "GET", b"body").status == 413


def test_idle_connections_are_bounded_and_keep_no_probe_out(web):
    with contextlib.ExitStack() as stack:
        address = ("127.0.0.1", web.port)
        idle = [stack.enter_context(socket.create_connection(address, 5)) for _ in range(MAX_CONNECTIONS)]
        assert web.request("/healthz").status == 200
        assert idle[0].recv(1) == b""
        idle[-1].sendall(b"GET / HTTP/1.1\r\n\r\n")
    assert web.request("/healthz").status == 200
    assert "Traceback" not in web.process.log


def test_a_taken_port_is_one_clear_line(web, cluster):
    flags = ["--state-dir", cluster.dir, "--listen", "127.0.0.1", "--port", free_port()]
    done = cluster.run("broker", *flags, "--web-port", web.port)
    assert done.returncode == 73
    assert "--web-port" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_standby_is_healthy_but_not_ready_until_it_leads(cluster):
    store = cluster.redis().url
    leader = cluster.broker(store=store)
    standby = Web(cluster.broker(store=store, name="standby"), cluster)
    assert [standby.get(path).status for path in ("/healthz", "/readyz", "/api/fleet")] == [200, 503, 503]
    assert standby.metrics() == {("leading",): 0}
    leader.stop()
    wait_for(lambda: standby.request("/readyz").status == 200)
    assert standby.metrics()["leading",] == 1
