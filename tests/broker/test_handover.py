"""When a leader gives its lease to a standby."""

import pytest

from broker.core.credentials import hash_token
from broker.handover import MAX_TRACKED_TOKENS, RejectedNodes, should_hand_over
from edgebroker.v1.fleet_pb2 import DEVICE, NODE, CreateCredentialRequest
from tests.broker.rig import TOPOLOGY


def build_report(rig, *names, role=NODE):
    for name in names:
        request = CreateCredentialRequest(name=name, role=role, site="lab")
        rig.core.credentials.create(request, f"token of {name}", TOPOLOGY, rig.now)
    return b"".join(hash_token(f"token of {name}") for name in names)


@pytest.mark.parametrize(
    ("call_times", "is_reported"),
    [([10], False), ([0, 5, 10], False), ([2, 3, 4, 5], False), ([7, 8, 9, 10], True)],
)
def test_standby_reports_only_callers_that_keep_retrying(call_times, is_reported):
    rejected = RejectedNodes()
    for now in call_times:
        rejected.record_call("token", now)
    assert rejected.build_report(10) == (hash_token("token") if is_reported else b"")


def test_standby_report_is_bounded():
    rejected = RejectedNodes()
    for index in range(MAX_TRACKED_TOKENS + 10):
        for now in (0, 2, 4):
            rejected.record_call(str(index), now)
    assert len(rejected.build_report(4)) == MAX_TRACKED_TOKENS * len(hash_token(""))


def test_leader_hands_over_only_if_more_nodes_reach_the_standby(rig):
    report = build_report(rig, "a", "b")
    assert not should_hand_over(rig.core, report, rig.now)
    assert should_hand_over(rig.core, report + build_report(rig, "c"), rig.now)
    rig.wait(5, silent=["a"])
    assert should_hand_over(rig.core, report, rig.now)


def test_leader_ignores_callers_that_are_not_valid_nodes(rig):
    rig.wait(5, silent=["a"])
    report = build_report(rig, "camera", role=DEVICE) + build_report(rig, "revoked") + hash_token("unknown")
    rig.core.credentials.revoke("revoked")
    assert not should_hand_over(rig.core, report, rig.now)
