"""A credential's identity is its id: a rotation keeps it, and a reused name does not."""

import pytest

from broker.core.credentials import MAX_REPLACED_TOKENS, is_valid
from edgebroker.errors import Unauthenticated
from edgebroker.v1.fleet_pb2 import DRAIN_LET_FINISH, RotateCredentialRequest
from edgebroker.v1.nodes_pb2 import AttemptId, Hello


def rotate_token(rig, token, **fields):
    rig.core.credentials.rotate(RotateCredentialRequest(name="camera", **fields), token, rig.now)
    rig.step()


def find_owner_id(rig, token, seconds_later=0):
    try:
        return rig.core.credentials.authenticate(token, rig.now + seconds_later).id
    except Unauthenticated:
        return None


def test_a_replaced_token_lasts_for_the_overlap_across_a_restart(rig):
    camera = rig.device()
    rotate_token(rig, "new", overlap_seconds=60)
    rig.restart()
    assert [find_owner_id(rig, "token of camera", seconds) for seconds in (59, 60)] == [camera.id, None]
    assert find_owner_id(rig, "new", 1e6) == camera.id


def test_revocation_ends_every_token_and_a_rotation_revives_none_of_them(rig):
    camera = rig.device()
    open_caller = rig.core.credentials.authenticate("token of camera", rig.now)
    rotate_token(rig, "second", overlap_seconds=60)
    assert is_valid(open_caller, rig.now)
    rig.core.credentials.revoke("camera")
    assert not is_valid(open_caller, rig.now)
    rotate_token(rig, "third", overlap_seconds=60)
    owner_ids = [find_owner_id(rig, token) for token in ("token of camera", "second", "third")]
    assert owner_ids == [None, None, camera.id]


def test_the_number_of_overlapping_tokens_is_bounded(rig):
    rig.device()
    for number in range(10):
        rotate_token(rig, str(number), overlap_seconds=60)
    assert sum(bool(find_owner_id(rig, str(number))) for number in range(10)) == MAX_REPLACED_TOKENS + 1


def test_a_reused_name_inherits_no_request_id_and_no_usage(rig):
    job_id = rig.submit(rig.device(jobs=1), task="noop", request_id="first")
    rig.core.credentials.revoke("camera")
    rig.wait(1)
    assert rig.submit(rig.device(jobs=1), task="noop", request_id="first") > job_id


def test_a_reused_name_leaves_the_earlier_owner_with_a_storage_quota(rig):
    earlier_owner = rig.device()
    rig.submit(earlier_owner, task="noop")
    rig.core.credentials.revoke("camera")
    rig.wait(1)
    rig.device()
    rig.step()
    rig.restart()
    assert rig.core.accounts.get_storage_limit(earlier_owner.id) == earlier_owner.quota.stored_bytes


def test_the_error_for_a_replaced_token_names_the_new_file(rig):
    rig.device()
    rotate_token(rig, "new")
    with pytest.raises(Unauthenticated, match="if the credential was rotated, restart with its new file"):
        rig.core.credentials.authenticate("token of camera", rig.now)


def test_a_node_with_a_reused_name_inherits_no_attempt_and_no_drain(rig):
    job_id = rig.submit()
    rig.core.membership.drain(rig.node(), DRAIN_LET_FINISH)
    held = [AttemptId(job_id=job_id, attempt=1)]
    hello = Hello(process_id="first", store_id=rig.core.ledger.store_id, held=held)
    node = rig.core.membership.attach("a", "lab", hello, rig.now, "a#new")
    assert [stop.superseded for stop in rig.step().orders["a"].stops] == [True]
    assert (node.jobs, node.record.drain, rig.job(job_id).losses) == ({}, 0, 1)
