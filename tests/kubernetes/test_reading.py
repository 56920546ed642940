"""Pods and nodes in states that the stand-in kubelet does not bring about."""

import asyncio
from types import SimpleNamespace

import pytest

pytest.importorskip("kubernetes", reason="install the `kubernetes` extra")

from edgebroker.v1.nodes_pb2 import EXITED, NOT_STARTED
from node_exporter.jobs.attempt import Attempt
from node_exporter.kubernetes.api import ApiError
from node_exporter.kubernetes.capacity import ClusterCapacity, Load, Machine, requests_of
from node_exporter.kubernetes.manifests import OWNER_LABEL, Ticket
from node_exporter.kubernetes.pods import Pod, refused
from node_exporter.kubernetes.run import Run
from node_exporter.kubernetes.slots import SharedSlots

OWN = {OWNER_LABEL: "me"}


def asking(cpu, **more):
    return {"resources": {"requests": {"cpu": cpu}}, **more}


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"containers": [asking("250m"), asking("0.5"), {}]}, 750),
        ({"containers": [asking("1")], "initContainers": [asking("3"), asking("2")]}, 3000),
        ({"containers": [asking("1")], "initContainers": [asking("1", restartPolicy="Always")]}, 2000),
        ({"containers": [{}], "initContainers": [asking("1", restartPolicy="Always"), asking("2")]}, 3000),
        ({"containers": [asking("1")], "overhead": {"cpu": "100m"}, **asking("2")}, 2100),
    ],
)
def test_a_pod_takes_what_the_scheduler_counts(spec, millicores):
    assert requests_of(spec)["cpu"] == millicores


def add_machine(capacity, name, ready="True", system="linux"):
    status = {
        "allocatable": {"cpu": "4", "memory": "1Gi", "pods": "2"},
        "conditions": [{"type": "Ready", "status": ready}],
    }
    metadata = {"name": name, "labels": {"kubernetes.io/os": system}}
    capacity.on_machine(None, Machine.of({"metadata": metadata, "spec": {}, "status": status}))


def test_only_ready_linux_nodes_are_hosts_and_long_names_stay_apart():
    capacity = ClusterCapacity()
    add_machine(capacity, "down", ready="Unknown")
    add_machine(capacity, "windows", system="windows")
    for ending in "ab":
        add_machine(capacity, "n" * 100 + ending)
    assert [len(host.name) for host in capacity.hosts()] == [63, 63]


def test_own_pods_take_only_a_place_and_a_host_without_places_offers_nothing():
    capacity = ClusterCapacity()
    add_machine(capacity, "a")
    load = Load.of({"metadata": {"labels": OWN}, "spec": {"nodeName": "a", "containers": [asking("1")]}}, OWN)
    offers = []
    for change in (None, load), (None, load), (load, None), (load, None):
        capacity.on_load(*change)
        offers.append(capacity.hosts()[0].offered_millicores)
    assert offers == [4000, 0, 4000, 4000]


def test_past_the_limit_of_hosts_those_with_jobs_stay():
    capacity = ClusterCapacity()
    for number in range(1200):
        add_machine(capacity, f"{number:04}")
    capacity.attempts["1199"] = 1
    names = [host.name for host in capacity.hosts()]
    assert (len(names), names[-1]) == (1000, "1199")


def ended(code, reason):
    return {
        "containerStatuses": [{"name": "job", "state": {"terminated": {"exitCode": code, "reason": reason}}}]
    }


PREEMPTED = {
    "conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]
}


@pytest.mark.parametrize(
    ("status", "code", "hand_back", "words"),
    [
        (ended(137, "OOMKilled"), 137, False, "memory"),
        (ended(0, "Completed") | PREEMPTED, 0, True, "Preemption"),
        (ended(137, "ContainerStatusUnknown"), 0, True, "lost"),
        (ended(137, "Error") | {"reason": "DeadlineExceeded"}, 124, False, "time limit"),
        ({"phase": "Failed", "reason": "OutOfcpu"}, 0, True, "OutOfcpu"),
        ({"phase": "Failed", "reason": "Evicted", "message": "disk\nuse"}, 137, False, "disk use"),
        (
            {"phase": "Failed", "reason": "Evicted", "message": "The node had condition: [DiskPressure]"},
            0,
            True,
            "Disk",
        ),
    ],
)
def test_an_end_is_the_job_s_or_the_cluster_s(status, code, hand_back, words):
    outcome = Pod.of({"metadata": {"name": "p", "labels": OWN}, "status": status}).outcome
    assert (outcome.code, outcome.hand_back) == (code, hand_back)
    assert words in outcome.message


def test_a_spent_quota_is_not_the_job_s_failure():
    assert refused('pods "p" is forbidden: exceeded quota: cores').hand_back


QUOTA_EXCESS = 'pods "p" is forbidden: exceeded quota: q, requested: cpu={}, used: cpu=3, limited: cpu=4'


@pytest.mark.parametrize(
    ("message", "expected_end"),
    [
        (QUOTA_EXCESS.format("1500m"), NOT_STARTED),
        (QUOTA_EXCESS.format("5"), EXITED),
        ('Operation cannot be fulfilled on resourcequotas "q": the object has been modified', NOT_STARTED),
        ('pods "p" is forbidden: status unknown for quota: q, resources: cpu', NOT_STARTED),
        ('Internal error occurred: failed calling webhook "w": connection refused', NOT_STARTED),
        ('pods "p" is forbidden: error looking up service account jobs/default', NOT_STARTED),
        ("an error that no release has sent yet", NOT_STARTED),
        ('admission webhook "w" denied the request: a timeout is required', EXITED),
        ('pods "p" is forbidden: violates PodSecurity "restricted:latest"', EXITED),
    ],
)
def test_a_rejection_fails_the_job_only_if_the_job_is_its_cause(message, expected_end):
    assert refused(message).end_kind == expected_end


def test_a_conflict_is_retried_and_is_not_taken_for_an_existing_object():
    conflict, existing = (ApiError(409, "", reason) for reason in ("Conflict", "AlreadyExists"))
    assert (conflict.may_pass, conflict.already_exists) == (True, False)
    assert (existing.may_pass, existing.already_exists) == (False, True)


@pytest.mark.parametrize(
    ("reason", "message", "expected_end", "is_transient"),
    [
        ("ErrImagePull", "manifest unknown", EXITED, False),
        ("ErrImagePull", "toomanyrequests: rate limit", EXITED, True),
        ("ErrImagePull", "write /var/lib/containerd: no space left on device", NOT_STARTED, False),
        ("CreateContainerConfigError", "failed to sync secret cache: timed out", NOT_STARTED, False),
    ],
)
def test_a_waiting_container_is_classified_by_its_error(reason, message, expected_end, is_transient):
    container = {"name": "job", "state": {"waiting": {"reason": reason, "message": message}}}
    pod = Pod.of({"metadata": {"name": "p", "labels": OWN}, "status": {"containerStatuses": [container]}})
    assert (pod.obstacle.end_kind, pod.obstacle.is_transient) == (expected_end, is_transient)


def test_one_owner_cannot_take_every_slot():
    async def count_holders():
        slots, holders = SharedSlots(8), []

        async def hold_slot(owner_id):
            async with slots.acquire_slot(owner_id):
                holders.append(owner_id)
                await asyncio.Event().wait()

        tasks = [asyncio.create_task(hold_slot(owner_id)) for owner_id in "a" * 20 + "bc"]
        await asyncio.sleep(0)
        assert "".join(holders) == "aaaabc"
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        holders.clear()
        tasks = [asyncio.create_task(hold_slot("d")) for _ in range(8)]
        await asyncio.sleep(0)
        return len(holders)

    assert asyncio.run(count_holders()) == 4


def test_an_attempt_waits_while_its_owner_may_not_start_and_can_be_reclaimed():
    async def reclaim_waiting_attempt():
        ticket, attempt = Ticket("me", "store", (1, 1), "host", 0), Attempt((1, 1), None, b"", None, None)
        run = Run(SimpleNamespace(jobs="/jobs"), ticket, attempt, 1, lambda: False)
        assert await run.wait_for_permission(lambda: True) is None
        waiting = asyncio.create_task(run.wait_for_permission(lambda: False))
        await asyncio.sleep(0)
        assert not waiting.done()
        run.reclaim()
        return await waiting

    assert asyncio.run(reclaim_waiting_attempt()).end_kind == NOT_STARTED


def test_only_a_job_of_this_release_under_its_own_name_is_adopted():
    ticket = Ticket("me", "store", (2**64 - 1, 2**32 - 1), "host", 1.5)
    metadata = {"name": ticket.name, "labels": OWN, "annotations": ticket.annotations()}
    assert len(ticket.name) <= 63
    assert Ticket.of({"metadata": metadata}) == ticket
    newer = {**ticket.annotations(), "edgebroker/format": "2"}
    for change in {"name": "copy"}, {"annotations": {}}, {"annotations": newer}:
        assert Ticket.of({"metadata": metadata | change}) is None
