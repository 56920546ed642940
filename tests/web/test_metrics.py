"""The live exposition, and the files in deploy/monitoring that read it."""

import json
import re
import shutil
import subprocess
from urllib.request import ProxyHandler, build_opener

import pytest

from edgebroker.errors import InvalidInput
from tests.cluster.harness import Process, free_port, wait_for
from tests.web.support import MONITORING, ROOT, program, promtool

GUIDE = ROOT / "docs" / "monitoring.md"
OF_OTHER_SERVICES = ("edgebroker_node_", "edgebroker_trainer_")


def names_in(text):
    return set(re.findall(r"\bedgebroker_\w+", text))


def test_the_metrics_count_what_happened(web):
    client = web.cluster.client()
    web.cluster.node("far", site="sky", cores=2)
    client.submit(["true"], tolerance="tolerant", scenario="video", deadline=600).result()
    failing = client.submit(["false"], tolerance="critical", scenario="alarms", deadline=600)
    client.wait(failing.id)
    with pytest.raises(InvalidInput):
        client.submit(["true"], cores=3).result()
    for _ in range(3):
        client.submit(["sleep", "600"], cores=1.5, deadline=0, tolerance="tolerant")
    wait_for(lambda: web.metrics()["deadlines_total", "missed"] >= 2)
    wait_for(lambda: web.metrics()["wait_seconds_count",] >= 3)

    expected = {
        ("jobs_submitted_total",): 5,
        ("jobs_refused_total", "NO_HOST_FITS"): 1,
        ("jobs_started_total", "alarms", "critical"): 1,
        ("jobs_ended_total", "succeeded"): 1,
        ("jobs_ended_total", "failed"): 1,
        ("jobs_running",): 1,
        ("jobs_queued",): 2,
        ("qos_lost_total",): 1,
        ("wait_seconds_count",): 3,
        ("nodes", "online"): 1,
        ("site_offered_cores", "sky", "cloud"): 2,
        ("site_free_cores", "sky", "cloud"): 0.5,
        ("site_jobs_started_total", "sky", "cloud"): 3,
        ("site_waiting_jobs", "lab", "far-edge"): 2,
    }
    metrics = web.metrics()
    assert {key: metrics[key] for key in expected} == expected
    assert metrics["oldest_wait_seconds",] > 0


def test_promtool_accepts_the_exposition(web):
    promtool("check", "metrics", input=web.get("/metrics").text)


def test_every_alert_passes_a_unit_test():
    promtool("test", "rules", MONITORING / "alerts_test.yml")
    alerts = re.findall(r"alert: (\w+)", (MONITORING / "alerts.yml").read_text())
    for file in (MONITORING / "alerts_test.yml", GUIDE):
        assert set(re.findall(r"Edgebroker\w+", file.read_text())) == set(alerts)


def test_the_grafana_queries_are_valid(tmp_path):
    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    rules = [
        {"record": f"query_{number}", "expr": query.replace("$__rate_interval", "1m")}
        for number, query in enumerate(queries)
    ]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [{"name": "grafana", "rules": rules}]}))
    assert f"{len(queries)} rules found" in promtool("check", "rules", tmp_path / "rules.json")


def test_every_metric_that_is_named_exists_and_is_documented(web):
    exposed, documented = names_in(web.get("/metrics").text), names_in(GUIDE.read_text())
    used = names_in((MONITORING / "alerts.yml").read_text() + (MONITORING / "grafana.json").read_text())
    assert {name for name in used | documented if not name.startswith(OF_OTHER_SERVICES)} <= exposed
    assert {re.sub("_(bucket|count|sum)$", "", name) for name in exposed | used} <= documented


def test_prometheus_scrapes_the_broker_as_the_guide_says(web, tmp_path):
    prometheus = program("prometheus", "prometheus")
    shutil.copytree(MONITORING, tmp_path, dirs_exist_ok=True)
    steps = re.search(r"```sh\n(edgebroker credentials .*?)```", GUIDE.read_text(), re.DOTALL)[1]
    tools = 'edgebroker() { "$PYTHON" -m edgebroker "$@"; }\n'
    env = {
        **web.cluster.env,
        "EDGEBROKER_CONFIG": str(web.cluster.admin_file),
        "PYTHON": web.process.command[0],
    }
    subprocess.run(["sh", "-ec", tools + steps], cwd=tmp_path, env=env, check=True, timeout=120)
    config = tmp_path / "prometheus.yml"
    promtool("check", "config", config)

    brokers_only = config.read_text().partition("  - job_name: edgebroker-node")[0]
    config.write_text(brokers_only.replace("localhost:7444", f"127.0.0.1:{web.port}").replace("15s", "1s"))
    address = f"127.0.0.1:{free_port()}"
    flags = [
        f"--config.file={config}",
        f"--web.listen-address={address}",
        f"--storage.tsdb.path={tmp_path}/data",
    ]
    server = Process([prometheus, *flags], tmp_path / "prometheus.log")

    def scraped():
        with build_opener(ProxyHandler({})).open(
            f"http://{address}/api/v1/query?query=edgebroker_leading"
        ) as answer:
            return json.load(answer)["data"]["result"]

    try:
        server.wait_for(lambda: "Server is ready" in server.log)
        assert server.wait_for(scraped)[0]["value"][1] == "1"
    finally:
        server.stop()
