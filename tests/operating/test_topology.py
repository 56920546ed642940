import json

import pytest

from edgebroker.errors import InvalidInput
from edgebroker.topology import load_topology
from edgebroker.units import parse_duration, parse_size

BEFORE = '[sites.lab]\ntier = "far-edge"\n[sites.sky]\ntier = "cloud"\n'
AFTER = """
[sites.sky]
tier = "cloud"
[sites.lab]
tier = "far-edge"
links = ["sky"]
[tasks.greet]
command = ["echo", "hello"]
[scenarios.video]
"""


def apply(cluster, text):
    (cluster.dir / "new.toml").write_text(text)
    return cluster.run("topology", "apply", cluster.dir / "new.toml")


def test_links_tasks_and_scenarios_change_under_running_jobs_and_outlast_a_restart(cluster):
    broker = cluster.broker(topology=BEFORE)
    cluster.node("near", site="lab", cores=1)
    cluster.node("far", site="sky", cores=1)
    client = cluster.client()
    running = client.submit(["sleep", "600"])
    waiting = client.submit(["true"], tolerance="tolerant")
    assert client.get(waiting.id).state == "queued"

    assert apply(cluster, AFTER).stdout == "applied: 2 sites, 1 task, 1 scenario\n"
    assert waiting.result().site == "sky"
    assert client.submit(task="greet", scenario="video", deadline=0).result().stdout == b"hello\n"
    assert [node.hosts[0].free_cores for node in client.nodes()] == [1, 0]

    broker.kill()
    broker.start()
    assert (client.get(running.id).state, client.get(running.id).attempts) == ("running", 1)
    shown = cluster.run("topology", "show").stdout
    assert apply(cluster, shown).returncode == 0
    assert load_topology(cluster.dir / "new.toml").tasks["greet"].command == ("echo", "hello")

    for text, cause in (
        ('[sites.sky]\ntier = "cloud"', f"no site 'lab', which job {running.id} needs"),
        ('[sites.lab]\ntier = "far-edge"', "where node far is connected"),
    ):
        assert cause in apply(cluster, text).stderr
    assert list(client.status().topology["sites"]) == ["sky", "lab"]


def test_a_job_waits_for_a_task_that_its_node_is_still_importing(cluster):
    go = cluster.dir / "go"
    module = f"import os, time\nwhile not os.path.exists({str(go)!r}): time.sleep(0.05)\nrun = bytes.upper\n"
    (cluster.dir / "slow.py").write_text(module)
    cluster.broker(topology=BEFORE + '[tasks.slow]\npython = "slow:run"')
    cluster.node("near", "--task-path", cluster.dir)
    client = cluster.client()
    job = client.submit(task="slow", payload=b"late")
    assert client.get(job.id).state == "queued"
    with pytest.raises(InvalidInput, match="at most 2"):
        client.submit(task="slow", cores=3).result()
    go.touch()
    assert job.result().value == b"LATE"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "sites: this key is required"),
        ("[sites.a]\nteir = 'edge'", "sites.a.teir: unknown key"),
        ("[sites.a]\ntier = 'fog'", "use one of far-edge, edge, cloud"),
        ("[sites.a]\ntier = 'edge'\nlinks = ['b']", "links to 'b', which is not a site"),
        ("[sites.a]\ntier = 'edge'\nlinks = 'a'", "write a list"),
        ("[sites.a]\ntier = 'edge'\nhosts = 2", "hosts but no cores"),
        ("[sites.'a b']\ntier = 'edge'", "a name has 1 to 63"),
        ("[sites.a]\ntier = 'edge'\n[tasks.t]\npython = 'resize'", "module:function"),
        ("[sites.a\n", "not valid TOML"),
        ("a = " + "[" * 100_000, "not valid TOML"),
    ],
    ids=range(10),
)
def test_a_bad_file_names_its_fault(tmp_path, text, cause):
    (tmp_path / "fleet.toml").write_text(text)
    with pytest.raises(InvalidInput, match=cause):
        load_topology(tmp_path / "fleet.toml")


def test_a_file_from_windows_reads_the_same(tmp_path):
    (tmp_path / "plain.toml").write_text(AFTER)
    (tmp_path / "saved.toml").write_text(AFTER.replace("far-edge", "Far Edge"), "utf-8-sig", newline="\r\n")
    assert load_topology(tmp_path / "saved.toml") == load_topology(tmp_path / "plain.toml")


def test_durations_and_sizes_as_people_type_them():
    assert [*map(parse_duration, ["90", "250ms", "1h30m", "2 Days", "1.5 s"])] == [
        90,
        0.25,
        5400,
        172_800,
        1.5,
    ]
    assert [*map(parse_size, ["512MiB", "2G", "1 kB", "7"])] == [512 << 20, 2 << 30, 1000, 7]
    for text in ("", "-1s", "5 fortnights", "1,5s", "nan"):
        with pytest.raises(InvalidInput):
            parse_duration(text)


def test_doctor_names_each_mistake_and_logs_can_be_json(cluster):
    assert "edgebroker dev" in cluster.run("doctor", config=False).stdout
    cluster.env["EDGEBROKER_LOG_FORMAT"] = "json"
    broker = cluster.broker(topology=BEFORE + '[tasks.gone]\ncommand = ["no-such-program"]')
    assert "no node takes work" in cluster.run("doctor").stdout
    cluster.node("far", site="sky")
    cluster.credential("camera", "device", expires="1d")
    cluster.admin_file.chmod(0o644)
    report = cluster.run("doctor")
    assert report.returncode == 1
    for cause in ("chmod 600", "from lab reach no", "links to sky", "the task gone", "a week: camera"):
        assert cause in report.stdout
    joined = [entry for entry in map(json.loads, broker.log.splitlines()) if "joined" in entry["event"]]
    assert [(entry["level"], entry["values"]) for entry in joined] == [("info", ["far", "sky"])]
    broker.stop()
    assert f"cannot reach a broker at {broker.address}" in cluster.run("doctor").stdout
