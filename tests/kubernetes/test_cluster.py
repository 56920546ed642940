"""One module, so that its tests share a control plane."""

import http.client
import json
import shutil
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from edgebroker.limits import MAX_OUTPUT_BYTES, MIB
from tests.cluster.harness import EDGEBROKER, wait_for
from tests.deploy.isolation import code_blocks, run
from tests.deploy.machines import HOME, Machine, closed_lan, follow
from tests.kubernetes.kubelet import NAMESPACE
from tests.kubernetes.pods_by_hand import prepare

JOBS = "/apis/batch/v1/namespaces/edgebroker-jobs/jobs"


def of_job(job):
    return f"?labelSelector=edgebroker/job={job['id']}"


def running_pod(plane, job):
    path = f"{NAMESPACE}/pods{of_job(job)}&fieldSelector=status.phase=Running"
    return wait_for(lambda: plane.items(path))[0]


def start_held(fleet, gate, flags=()):
    """A job that prints a line, waits for a file, and prints another."""
    script = 'echo "before $EDGEBROKER_ATTEMPT"; until [ -e "$0" ]; do sleep 0.05; done; echo after'
    job = fleet.submit("sh", "-c", script, gate, flags=flags)
    return job, running_pod(fleet.plane, job)


def result_of(fleet, job):
    return fleet.json("wait", job["id"])[0]


@contextmanager
def made(plane, path, content):
    plane.call("POST", path, content)
    try:
        yield
    finally:
        plane.call("DELETE", f"{path}/{content['metadata']['name']}?gracePeriodSeconds=0")


def test_a_far_edge_job_overflows_to_the_cloud_and_its_result_comes_back(fleet):
    laptop = fleet.start_node(
        "laptop", "lab", "--as-caller", "--ignore-load", "--no-pause-on-battery", "--cores", 1
    )
    device = fleet.credential_file("camera", "device", "lab")
    shout = "submit", "--config", device, "--task", "shout", "--payload", "-", "--deadline", "0s", "--wait"
    near = fleet.json(*shout, input="near")
    filler = fleet.json("submit", "--", "sleep", "600")
    wait_for(lambda: fleet.json("job", filler["id"])["state"] == "running")
    far = fleet.json(*shout, input="far")
    fleet.run("cancel", filler["id"])
    assert laptop.stop() == 0
    assert (near["origin"], near["host"], near["stdout"]) == ("lab", "laptop", "NEAR")
    assert (far["origin"], far["host"], far["stdout"]) == ("lab", "cloud/worker-1", "FAR")


def test_a_job_gets_its_arguments_environment_and_payload_untouched(fleet):
    script = 'cat; printf "|%s" "$@" "$WORD" "$EMPTY" "$EDGEBROKER_SITE"; echo oops >&2; exit 3'
    job = fleet.json(
        *(
            "submit",
            "--image",
            "busybox:1.37",
            "--env",
            "WORD=$(HOME) é",
            "--env",
            "EMPTY=",
            "--payload",
            "-",
        ),
        *("--wait", "--", "sh", "-c", script, "sh", "$(HOME)", "$$", "a 'b'; c"),
        input="payload",
    )
    assert job["stdout"] == "payload|$(HOME)|$$|a 'b'; c|$(HOME) é||cloudoops\n"
    assert (job["state"], job["exit_code"]) == ("failed", 3)


def test_an_entry_point_finds_the_payload_in_a_file(fleet):
    job = fleet.json("submit", "--task", "reverse", "--payload", "-", "--wait", input="abc\n")
    assert (job["state"], job["stdout"]) == ("succeeded", "cba\n")


def test_a_pod_is_confined_can_be_followed_and_is_cleaned_up(fleet, plane, tmp_path):
    job, pod = start_held(fleet, tmp_path / "gate", ["--memory", "64MiB", "--env", "KEY=hush"])
    (container,) = pod["spec"]["containers"]
    size = {"cpu": "100m", "memory": "64Mi"}
    assert container["resources"] in (
        {"requests": s, "limits": s} for s in (size, size | {"memory": "67108864"})
    )
    assert [volume["name"] for volume in pod["spec"]["volumes"]] == ["tmp"]
    assert "hush" not in json.dumps([pod, plane.items(JOBS)])
    assert plane.items(f"{NAMESPACE}/secrets")

    command = [*EDGEBROKER, "logs", "-f", "--config", fleet.admin_file, job["id"]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=fleet.env) as logs:
        first = logs.stdout.readline()
        (tmp_path / "gate").touch()
        assert (first, logs.stdout.read()) == ("before 1\n", "after\n")
    wait_for(lambda: not any(map(plane.items, (JOBS, f"{NAMESPACE}/pods", f"{NAMESPACE}/secrets"))))


def test_a_cancel_ends_the_pod_and_keeps_its_last_words(fleet, plane):
    job = fleet.submit("sh", "-c", "trap 'echo bye; exit 0' TERM; echo up; sleep 600 & wait")
    pod = running_pod(plane, job)
    wait_for(lambda: fleet.run("logs", job["id"]).stdout)
    fleet.run("cancel", job["id"])
    job = result_of(fleet, job)
    assert plane.kubelet.processes[pod["metadata"]["name"]].poll() == 0
    assert (job["state"], job["stdout"]) == ("cancelled", "up\nbye\n")


def test_jobs_that_fail_say_why(fleet, plane, tmp_path):
    (tmp_path / "large").write_bytes(bytes(MIB + 1))
    jobs = [
        fleet.submit("true", image="example.org/missing:1"),
        fleet.submit("sleep", "600", flags=["--time-limit", "1s"]),
        fleet.submit("no-such-program"),
        fleet.submit("cat", flags=["--payload", tmp_path / "large"]),
    ]
    ends = fleet.json("wait", *(job["id"] for job in jobs))
    assert [(job["state"], job["exit_code"]) for job in ends] == [("failed", n) for n in (127, 124, 127, 126)]
    for job, words in zip(
        ends, ("missing:1: not found", "time limit", "did not start", "1 MiB"), strict=True
    ):
        assert words in job["message"]
    wait_for(lambda: not plane.items(f"{NAMESPACE}/pods"))


def test_long_output_is_cut_and_marked(fleet):
    job = result_of(fleet, fleet.submit("sh", "-c", f"yes | head -c {MAX_OUTPUT_BYTES + 1000}"))
    assert (job["state"], len(job["stdout"]), job["stdout_truncated"]) == (
        "succeeded",
        MAX_OUTPUT_BYTES,
        True,
    )


def test_an_evicted_job_runs_again_with_no_retry_spent(fleet, plane, tmp_path):
    job, pod = start_held(fleet, tmp_path / "gate")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["metadata"]["name"]}}
    plane.call("POST", f"{NAMESPACE}/pods/{pod['metadata']['name']}/eviction", eviction)
    (tmp_path / "gate").touch()
    job = result_of(fleet, job)
    assert (job["state"], job["failures"], job["stdout"]) == ("succeeded", 0, "before 2\nafter\n")


def test_capacity_follows_other_pods_cordons_and_taints(fleet, plane, tmp_path):
    def free_cores():
        return {host["name"]: host["free_cores"] for host in fleet.status_of("cloud")["hosts"]}

    def cordon(value):
        plane.call("PATCH", "/api/v1/nodes/worker-1", {"spec": {"unschedulable": value}})

    plane.kubelet.add_machine("gpu", "8", {"pool": "main"}, [{"key": "gpu", "effect": "NoSchedule"}])
    container = {"name": "web", "image": "web", "resources": {"requests": {"cpu": "1500m"}}}
    other = {"metadata": {"name": "web"}, "spec": {"nodeName": "worker-1", "containers": [container]}}
    job, _ = start_held(fleet, tmp_path / "gate", ["--cores", "0.5"])
    with made(plane, "/api/v1/namespaces/default/pods", other):
        wait_for(lambda: free_cores() == {"cloud/worker-1": 2})
    cordon(True)
    wait_for(lambda: free_cores() == {"cloud/worker-1": 0})
    (tmp_path / "gate").touch()
    assert result_of(fleet, job)["attempts"] == 1
    cordon(False)
    wait_for(lambda: free_cores() == {"cloud/worker-1": 4})


def test_a_pod_that_cannot_be_scheduled_is_handed_back_and_runs_elsewhere(fleet, plane):
    plane.kubelet.add_machine("odd", "16", {"pool": "main"})
    wait_for(lambda: len(fleet.status_of("cloud")["hosts"]) == 2)
    # The scheduler counts this memory, and edgebroker does not know of it.
    limits = {
        "metadata": {"name": "huge"},
        "spec": {"limits": [{"type": "Container", "default": {"memory": "1Ti"}}]},
    }
    with made(plane, f"{NAMESPACE}/limitranges", limits):
        job = fleet.submit("echo", "at last", flags=["--cores", "12"])
        message = wait_for(lambda: fleet.json("job", job["id"])["message"])
    assert "cannot schedule" in message and "Insufficient memory" in message
    plane.kubelet.add_machine("even", "16", {"pool": "main"})
    job = result_of(fleet, job)
    for name in "odd", "even":
        plane.call("DELETE", f"/api/v1/nodes/{name}")
    assert (job["host"], job["failures"], job["stdout"]) == ("cloud/even", 0, "at last\n")
    wait_for(lambda: len(fleet.status_of("cloud")["hosts"]) == 1)


def test_a_pod_that_the_cluster_refuses_fails_with_the_reason(fleet, plane):
    limits = {
        "metadata": {"name": "small"},
        "spec": {"limits": [{"type": "Container", "max": {"cpu": "50m"}}]},
    }
    with made(plane, f"{NAMESPACE}/limitranges", limits):
        job = result_of(fleet, fleet.submit("true"))
    assert (job["state"], job["exit_code"]) == ("failed", 126)
    assert "maximum cpu usage per Container is 50m" in job["message"]


SUBMIT_BURST = """
import sys
from edgebroker import Client
with Client(sys.argv[1]) as client:
    options = {"image": "busybox:1.37", "cores": 0.01, "deadline": 0}
    jobs = [client.submit(["cat"], payload=b"%d" % index, **options) for index in range(100)]
    for result in (job.result(300) for job in jobs):
        print(result.state, result.attempts, result.stdout.decode(), result.message or "")
"""


def test_a_burst_under_a_generous_quota_fails_no_job(fleet, plane):
    hard = {"requests.cpu": "1000", "pods": "1000", "secrets": "1000", "count/jobs.batch": "1000"}
    with made(
        plane, f"{NAMESPACE}/resourcequotas", {"metadata": {"name": "generous"}, "spec": {"hard": hard}}
    ):
        wait_for(
            lambda: (
                len(plane.call("GET", f"{NAMESPACE}/resourcequotas/generous")["status"].get("used", ())) == 4
            )
        )
        command = [sys.executable, "-c", SUBMIT_BURST, fleet.admin_file]
        printed = subprocess.run(command, env=fleet.env, capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == [f"succeeded 1 {index} " for index in range(100)]
    wait_for(lambda: not plane.items(JOBS) and not plane.items(f"{NAMESPACE}/pods"))


def test_a_node_that_loses_its_rights_is_unhealthy_and_fails_no_job(fleet, plane):
    roles = "/apis/rbac.authorization.k8s.io/v1/namespaces/edgebroker-jobs/roles"
    (role,) = plane.items(roles)
    path = f"{roles}/{role['metadata']['name']}"
    rules = [
        rule | {"verbs": [verb for verb in rule["verbs"] if verb != "create"] or ["patch"]}
        for rule in role["rules"]
    ]
    plane.call("PATCH", path, {"rules": rules})
    try:
        job = fleet.submit("echo", "recovered", flags=["--at-most-once"])
        wait_for(lambda: fleet.status_of("cloud")["state"] == "unhealthy")
        assert 'cannot create resource "jobs"' in fleet.status_of("cloud")["message"]
    finally:
        plane.call("PATCH", path, {"rules": role["rules"]})
    job = result_of(fleet, job)
    assert (job["state"], job["failures"], job["stdout"]) == ("succeeded", 0, "recovered\n")


def test_a_wait_and_a_queue_limit_count_until_the_container_starts(fleet, plane):
    plane.kubelet.may_start.clear()
    try:
        unlimited = fleet.submit("true")
        limited = result_of(fleet, fleet.submit("true", flags=["--queue-limit", "1s"]))
    finally:
        plane.kubelet.may_start.set()
    assert limited["state"] == "failed" and "queue" in limited["message"]
    assert not any(f"-{limited['id']}-" in name for name in plane.kubelet.processes)
    unlimited = result_of(fleet, unlimited)
    assert unlimited["state"] == "succeeded" and unlimited["started_at"] > limited["submitted_at"] + 1


@pytest.mark.parametrize("crash", [False, True], ids=["stopped", "killed with its disk"])
def test_a_restarted_node_adopts_its_jobs(fleet, plane, tmp_path, crash):
    (ends_unseen, _), (runs_on, _), (cancelled, _) = (start_held(fleet, tmp_path / name) for name in "abc")
    if crash:
        fleet.cloud.kill()
        shutil.rmtree(fleet.dir / "cloud")
    else:
        assert fleet.cloud.stop() == 0
    (tmp_path / "a").touch()
    wait_for(
        lambda: plane.items(f"{NAMESPACE}/pods{of_job(ends_unseen)}&fieldSelector=status.phase=Succeeded")
    )
    fleet.run("cancel", cancelled["id"])
    fleet.cloud.start()
    assert result_of(fleet, cancelled)["state"] == "cancelled"
    (tmp_path / "b").touch()
    for job in fleet.json("wait", ends_unseen["id"], runs_on["id"]):
        assert (job["state"], job["attempts"], job["stdout"]) == ("succeeded", 1, "before 1\nafter\n")
    wait_for(lambda: not plane.items(JOBS))


def test_the_node_has_no_more_rights_than_it_needs(fleet):
    for question in (
        "get secrets -n edgebroker-jobs",
        "create jobs -n edgebroker",
        "delete pods -n default",
        "get pods --subresource log -n default",
        "create pods --subresource exec -n edgebroker-jobs",
    ):
        assert run(f"kubectl auth can-i {question}", fleet.env, check=False).stdout == "no\n"


def test_a_bad_set_up_gets_one_line(fleet, plane, tmp_path):
    (tmp_path / "junk").write_text("{[")
    node = "node", "--kubernetes", "--config", fleet.dir / "cloud.toml", "--state-dir", tmp_path / "state"
    for flags, login, code, words in (
        (["--namespace", "default"], fleet.env["KUBECONFIG"], 77, "site.yaml"),
        (["--node-selector", "a in b"], fleet.env["KUBECONFIG"], 2, "--node-selector"),
        ([], plane.kubeconfig("nowhere", "x", "https://127.0.0.1:6444"), 69, "127.0.0.1:6444"),
        ([], tmp_path / "junk", 2, "KUBECONFIG"),
    ):
        done = fleet.run(*node, *flags, env={**fleet.env, "KUBECONFIG": str(login)})
        assert (done.returncode, len(done.stderr.splitlines())) == (code, 1), done.stderr
        assert words in done.stderr


def test_jobs_ride_out_a_crash_of_the_api_server(fleet, plane, tmp_path):
    job, _ = start_held(fleet, tmp_path / "gate")
    plane.api_server.kill()
    wait_for(lambda: fleet.status_of("cloud")["message"] == "cannot reach Kubernetes")
    (tmp_path / "gate").touch()
    plane.api_server.start()
    plane.wait_until_ready()
    job = result_of(fleet, job)
    assert (job["state"], job["attempts"], job["stdout"]) == ("succeeded", 1, "before 1\nafter\n")
    wait_for(lambda: fleet.status_of("cloud")["state"] == "online")


MANUAL = code_blocks("docs/kubernetes.md")
# Nothing would run these pods, so the API server only checks them, against the namespace's standard too.
KUBECTL = """#!/bin/sh
kubectl="${ENTER_NETWORK:-} $REAL_KUBECTL"
case "$*" in
"apply -f "*/site.yaml | *secret*) $kubectl "$@" ;;
*) $kubectl "$@" --dry-run=server --warnings-as-errors --output json > ~/applied.json ;;
esac
"""


def applied(machine, block, **options):
    """Runs a block of the manual, and returns the workloads of its last `apply` by name."""
    (machine.home / "kubectl").write_text(KUBECTL)
    (machine.home / "kubectl").chmod(0o755)
    machine.env["REAL_KUBECTL"] = shutil.which("kubectl")
    machine.run(f"PATH=~:$PATH; cd ~/edgebroker\n{block}", **options)
    content = json.loads((machine.home / "applied.json").read_text())
    return {
        item["metadata"]["name"]: item
        for item in content.get("items", [content])
        if "replicas" in item["spec"]
    }


def test_every_block_of_the_manual_has_a_test():
    counts = {heading: len(blocks) for heading, blocks in MANUAL.items()}
    assert counts == {
        "What runs there": 1,
        "The node inside the cluster": 1,
        "The whole fleet in a cluster": 2,
    }


def test_the_guide_s_cloud_step_and_the_node_s_manifest(plane, tmp_path):
    guide = code_blocks("docs/deployment.md")
    with ExitStack() as stack:
        hub = Machine(tmp_path / "hub", stack, env={"KUBECONFIG": str(plane.admin_config)})
        *_, node, printed = follow(guide["Start the broker"] + guide["Add a cloud cluster"], {"hub": hub})
        assert printed == "hello from the cloud\n"
        node.stop()

        hub.env["EDGEBROKER_CONFIG"] = f"{HOME}/fleet/admin.toml"
        inside = applied(hub, MANUAL["The node inside the cluster"][0])
        command, mounts, env = prepare(plane, inside["node"], tmp_path / "volumes")
        account = tmp_path / "account"
        account.mkdir()
        (account / "token").write_text(
            plane.token_of(inside["node"]["spec"]["template"]["spec"]["serviceAccountName"])
        )
        shutil.copy(plane.ca, account)
        mounts["/run/secrets/kubernetes.io/serviceaccount"] = account
        env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "6443"}
        node = Machine(tmp_path / "pod", stack, mounts, env).start(command)
        node.wait_for(lambda: "joined site cloud" in node.log)
        job = hub.run(
            "edgebroker submit --image busybox:1.37 --deadline 0s --wait -- printenv EDGEBROKER_HOST"
        )
        assert job.stdout == "cluster/worker-1\n"
        wait_for(lambda: not plane.items(JOBS))


def is_ready(address, workload):
    """As a kubelet probes, with no check of the certificate."""
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    probe = container["readinessProbe"]["httpGet"]
    port = next(port["containerPort"] for port in container["ports"] if port["name"] == probe["port"])
    with closing(http.client.HTTPSConnection(address, port, context=ssl._create_unverified_context())) as web:
        web.request("GET", probe["path"])
        return web.getresponse().status == 200


def test_the_manifests_make_brokers_that_fail_over_and_a_trainer(plane, tmp_path):
    pytest.importorskip("numba", reason="install the `train` extra")
    first, second = MANUAL["The whole fleet in a cluster"]
    # The pods have a network of their own. This thread and kubectl reach back to the control plane's.
    outside = ThreadPoolExecutor(1)
    outside.submit(int).result()
    network = {"/run/cluster": Path(f"/proc/{plane.api_server.pid}/ns/net")}
    env = {"KUBECONFIG": str(plane.admin_config), "ENTER_NETWORK": "nsenter --net=/run/cluster"}
    with outside, closed_lan(tmp_path) as lan:

        def start(name, workload, words):
            command, *setting = outside.submit(prepare, plane, workload, tmp_path / "volumes" / name).result()
            process = lan.machine(name, *setting).start(command)
            process.wait_for(lambda: words in process.log)
            return process

        operator = lan.machine("operator", network, env)
        workloads = applied(operator, first, prefix=())
        start("redis", workloads["redis"], "to accept connections")
        leader, _ = (start(name, workloads["broker"], "to use it") for name in ("a", "b"))
        assert [is_ready(lan.addresses[name], workloads["broker"]) for name in "ab"] == [True, False]
        leader.stop()
        wait_for(lambda: is_ready(lan.addresses["b"], workloads["broker"]))
        # As the Service would.
        lan.name("broker.example.org", lan.addresses["b"])

        (operator.home / "topology.toml").write_text(MANUAL["What runs there"][0])
        start("trainer", applied(operator, second, prefix=())["trainer"], "reading the broker's history")
