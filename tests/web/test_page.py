"""The page, in Chromium, on real clusters."""

import re
import sys
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from edgebroker.errors import Unauthenticated
from edgebroker.transport import call_metadata
from edgebroker.v1.models_pb2 import Evidence, PushModelRequest, Trial
from edgebroker.v1.models_pb2_grpc import ModelsStub
from tests.cluster.harness import Cluster, wait_for
from tests.web.conftest import TOPOLOGY
from tests.web.models import steering_model
from tests.web.support import Web, channel_to

HOSTILE = """"'></title></pre><img src=x onerror=alert(1)><script>alert(2)</script>${alert(3)}&lt;"""
WITH_HOSTS = TOPOLOGY.replace('"far-edge"', '"far-edge"\nhosts = 2\ncores = 4')


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("dev")) as cluster:
        yield Web(cluster.dev(topology=WITH_HOSTS), cluster)


@pytest.fixture(scope="module")
def client(dev):
    return dev.cluster.client()


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_link_opens_the_page_and_its_token_goes_nowhere(dev, page):
    page.goto(dev.link)
    expect(page.locator(".far-edge .site")).to_contain_text("8 of 8 cores free")
    expect(page.locator(".cloud .site")).to_contain_text("No node has joined")
    expect(page.locator("#links path")).to_have_count(2)
    expect(page.locator("#scenarios")).to_contain_text("wants 40%")
    assert dev.link_token not in page.url
    assert all(
        url.startswith(dev.url) and dev.link_token not in url.partition("#")[0] for url in page.requested
    )
    page.reload()
    expect(page.locator("#status")).to_have_text("live")
    with pytest.raises(Unauthenticated):
        dev.cluster.client(replace(dev.admin, token=dev.link_token)).nodes()


def test_signing_in_needs_an_admin_and_revocation_clears_the_page(dev, client, page, tmp_path):
    page.goto(dev.url)
    page.fill("[name=token]", client.create_credential("camera", "device").token)
    page.keyboard.press("Enter")
    expect(page.locator("#problem")).to_contain_text("needs admin")
    client.create_credential("ada", "admin").save(tmp_path / "ada.toml")
    page.set_input_files("[name=file]", tmp_path / "ada.toml")
    expect(page.locator("#nodes")).to_contain_text("online")
    client.revoke_credential("ada")
    expect(page.locator("#problem")).to_contain_text("is revoked")
    expect(page.locator("#sign-in")).to_be_visible()
    assert "online" not in page.content()
    assert page.evaluate("sessionStorage.length") == 0


def test_a_job_is_followed_from_the_queue_to_its_end(dev, client, page, tmp_path):
    blockers = [client.submit(["sleep", "600"], cores=4) for _ in range(2)]
    wait_for(lambda: all(client.get(job.id).state == "running" for job in blockers))
    # A character is cut in two between the two halves of its output.
    script = r"printf 'caf\303'; until [ -e $0 ]; do sleep 0.05; done; printf '\251'; echo oops >&2; exit 3"
    client.submit(["sh", "-c", script, tmp_path / "go"], name="patient")
    page.goto(dev.link)
    page.locator("#queue").get_by_text("patient").click()
    expect(page.locator(".lead")).to_contain_text("It waits")
    for job in blockers:
        client.cancel(job.id)
    expect(page.locator(".stdout")).to_contain_text("caf")
    expect(page.locator(".chosen")).to_have_text("lab")
    (tmp_path / "go").touch()
    expect(page.locator("#job h1 .pill")).to_have_text("failed")
    expect(page.locator(".stdout")).to_have_text("café")
    expect(page.locator(".stderr")).to_have_text("oops")
    page.go_back()
    page.get_by_role("button", name="Failed").click()
    expect(page.locator("#jobs .pill")).to_have_text(["failed"])
    expect(page.locator("#charts .figure").nth(1)).to_have_text("1.000")
    page.fill("[name=id]", "987654")
    page.keyboard.press("Enter")
    expect(page.locator("#problem")).to_contain_text("There is no job 987654")


def test_hostile_text_stays_text_and_fits_a_phone(dev, client, page):
    label = {"rack": HOSTILE[:63]}
    dev.cluster.node("odd", "--label", f"rack={label['rack']}", site="town")
    code = "import sys; sys.stdout.buffer.write(b'W' * 3_000_000 + b'\\xff\\x1b[31m' + sys.argv[1].encode())"
    name = HOSTILE + "\u202e" + "W" * 40
    job = client.submit([sys.executable, "-c", code, HOSTILE], name=name, labels=label)
    job.result()
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(dev.link)
    expect(page.locator("#nodes")).to_contain_text(label["rack"])
    assert fits(page)
    page.locator("#jobs").get_by_text(HOSTILE).click()
    expect(page.locator("#job h1")).to_contain_text(HOSTILE)
    expect(page.locator("dl")).to_contain_text(label["rack"])
    output = page.locator(".stdout").text_content()
    assert output.endswith("W\ufffd" + HOSTILE)
    assert len(output) <= 64 * 1024
    expect(page.locator("#job")).to_contain_text(f"edgebroker logs {job.id}")
    assert fits(page)
    expect(page.locator("main img, main script")).to_have_count(0)


def test_the_page_and_the_metrics_say_why_a_node_is_unhealthy(dev, client, page):
    node = dev.cluster.node("faulty", "--label", "role=faulty", site="sky")
    # The journal is rewritten through this path after the next result.
    (dev.cluster.dir / "faulty/results.new").mkdir()
    client.submit(["true"], labels={"role": "faulty"}, deadline=0).result()
    page.goto(dev.link)
    expect(page.locator("#nodes .pill.bad")).to_have_text("unhealthy")
    expect(page.locator("#nodes")).to_contain_text("results.journal: Is a directory")
    metrics = dev.metrics()
    ((_, name, reason),) = (key for key in metrics if key[0] == "node_fault_info")
    assert (name, metrics["nodes", "unhealthy"]) == ("faulty", 1) and "results.journal" in reason
    node.stop()


def test_an_evicted_output_is_shown_as_evicted(dev, client, page):
    credential = client.create_credential("reader", "device", site="lab", quota_bytes="1MiB")
    topology = dev.cluster.topology_file(WITH_HOSTS + '[tasks.large]\ncommand = ["seq", "130000"]')
    client.apply_topology(topology)
    job = dev.cluster.client(credential).submit(task="large")
    assert job.result().stdout.endswith(b"130000\n")
    wait_for(lambda: dev.get(f"/api/output?id={job.id}").status == 409)
    page.goto(dev.link)
    page.fill("[name=id]", str(job.id))
    page.keyboard.press("Enter")
    expect(page.locator("#job")).to_contain_text("later evicted")


def test_a_pushed_model_shows_its_evidence_and_bounds(dev, client, page):
    trials = [Trial(policy="candidate", loss=0.125), Trial(policy=HOSTILE, loss=float("nan"))]
    request = PushModelRequest(
        onnx=steering_model("steered", ["video", "alarms"], (-2, 0, 1), (0, 1, 4)),
        evidence=Evidence(summary=HOSTILE, training_jobs=5000, test_jobs=1200, trials=trials),
    )
    with channel_to(dev.admin) as channel:
        ModelsStub(channel).PushModel(request, metadata=call_metadata(dev.admin), timeout=60)
    job = client.submit(["sleep", "600"], scenario="alarms", tolerance="critical")
    page.goto(dev.link)
    for text in ("steered", "probation", HOSTILE, "1,200 replayed jobs", "0.125"):
        expect(page.locator(".model").first).to_contain_text(text)
    layer = page.locator(".scenario", has_text="alarms").locator(".layer.critical")
    expect(layer.locator(".number")).to_have_text([re.compile(r"^[1-9]\d*%"), "2.5"])
    expect(layer.locator(".gauge")).to_have_attribute("aria-label", "bounds 1.00 to 4.00")
    client.cancel(job.id)


def test_the_page_says_when_its_broker_stands_by_or_is_gone(cluster, page):
    store = cluster.redis().url
    leader = cluster.broker(store=store)
    standby = Web(cluster.broker(store=store, name="standby"), cluster)
    page.goto(f"{standby.url}#token={standby.admin.token}")
    expect(page.locator("#problem")).to_contain_text("standby")
    leader.stop()
    expect(page.locator("#status")).to_have_text("live")
    expect(page.locator("#problem")).to_be_hidden()
    standby.process.stop()
    expect(page.locator("#status")).to_have_text("no answer")
    assert "Traceback" not in standby.process.log
