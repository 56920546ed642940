import pytest
from playwright.sync_api import expect, sync_playwright

from tests.cluster.harness import Cluster
from tests.web.support import Web, program

TOPOLOGY = """
[sites.lab]
tier = "far-edge"
links = ["town", "sky"]

[sites.town]
tier = "edge"

[sites.sky]
tier = "cloud"

[scenarios.video]
share = "40%"

[scenarios.alarms]
importance = "high"
"""
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    """A broker with HTTPS and no nodes."""
    with Cluster(tmp_path_factory.mktemp("web")) as cluster:
        yield Web(cluster.broker(topology=TOPOLOGY), cluster)


# Not for the session: while Playwright is open, its thread cannot run other tests' event loops.
@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium", "chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, a dialog opens, or the page breaks its own security policy."""
    page = browser.new_page(ignore_https_errors=True, viewport={"width": 1360, "height": 900})
    page.set_default_timeout(60_000)
    # The page's own refresh, ten times as often.
    page.add_init_script("const later = setTimeout; window.setTimeout = (call, ms) => later(call, ms / 10);")
    faults, page.requested = [], []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
    page.on("request", lambda request: page.requested.append(request.url))
    yield page
    page.close()
    assert not faults
