"""Nodes that fall silent, restart, drain and leave; and a broker that was away."""

import pytest

from broker.core.lifecycle import MAX_LOSSES
from broker.links import Link
from broker.store.base import Table
from edgebroker.errors import Conflict, InvalidInput, WrongState
from edgebroker.v1.fleet_pb2 import DRAIN_LET_FINISH, DRAIN_NONE, DRAIN_REQUEUE
from edgebroker.v1.jobs_pb2 import LOST, QUEUED, RUNNING, SUCCEEDED
from edgebroker.v1.nodes_pb2 import INTERRUPTED, HostStatus
from node_exporter.settings import MAX_LABELS
from tests.broker.rig import TOPOLOGY, job_request, status, without_waiting

NODE_TIMEOUT = 120


def restart_node(rig, process, **hello):
    rig.core.membership.detach(rig.node())
    rig.join(process=process, **hello)
    return rig.step()


def test_a_silent_node_gets_no_work_after_five_seconds(rig):
    rig.wait(4, silent="a")
    before = rig.submit()
    rig.wait(1, silent="a")
    after = rig.submit()
    assert (rig.job(before).state, rig.job(after).state, rig.free_cores()) == (RUNNING, QUEUED, 0)
    rig.wait(1)
    assert rig.job(after).state == RUNNING


def test_after_the_timeout_jobs_move_and_the_old_attempts_are_killed(rig):
    moves, stays = rig.submit(), rig.submit(at_most_once=True)
    rig.join("b")
    rig.wait(NODE_TIMEOUT - 1, silent="a")
    assert rig.job(moves).host == rig.job(stays).host == "a"
    rig.wait(1, silent="a")
    moved = rig.job(moves)
    assert (moved.host, moved.attempts, moved.losses, moved.failures) == ("b", 2, 1, 0)
    assert (rig.job(stays).state, rig.job(stays).attempts) == (LOST, 1)

    stops = restart_node(rig, "first", held=[(moves, 1), (stays, 1)]).orders["a"].stops
    assert [(stop.job_id, stop.superseded) for stop in stops] == [(moves, True), (stays, True)]
    rig.finish(moves, node="a", attempt=1)
    rig.finish(stays, node="a")
    assert (rig.job(moves).state, rig.job(stays).state) == (RUNNING, LOST)


@pytest.mark.parametrize("away", ["restarted", "asleep"])
def test_silence_is_counted_afresh_when_the_broker_was_away(rig, away):
    job_id, reservation = rig.submit(at_most_once=True), rig.submit(reservation={"ttl_seconds": 200})
    rig.wait(100, silent="a")
    rig.now += 86_400
    if away == "restarted":
        rig.restart()
    rig.step()
    rig.wait(NODE_TIMEOUT - 1, silent="a")
    assert rig.job(job_id).state == rig.job(reservation).state == RUNNING
    rig.wait(1, silent="a")
    assert rig.job(job_id).state == LOST


def test_an_attempt_that_never_arrived_is_sent_again_as_the_same_attempt(rig):
    arrived, missed = rig.submit(at_most_once=True), rig.submit(at_most_once=True)
    rig.restart()
    rig.join(held=[(arrived, 1)])
    assert [(job.id, attempt) for job, attempt, _ in rig.step().orders["a"].attempts] == [(missed, 1)]


def test_a_restarted_node_keeps_its_name_and_its_saved_results(rig):
    saved, rerun, once = (rig.submit(cores=0.5, at_most_once=flag) for flag in (True, False, True))
    restart_node(rig, "second", held=[(saved, 1)])
    rig.finish(saved)
    assert [rig.job(job_id).state for job_id in (saved, rerun, once)] == [SUCCEEDED, RUNNING, LOST]
    assert rig.job(rerun).attempts == 2
    assert list(rig.core.roster.nodes) == ["a"]


def test_a_node_that_restarts_during_a_commit_is_not_sent_the_lost_attempt(rig):
    job_id = rig.admit(job_request())
    during_commit = rig.step()
    after = restart_node(rig, "second")
    link = Link(rig.store, lambda: rig.now)
    for changes in (during_commit, after):
        link.send(changes.orders["a"])
    message = without_waiting(anext(link.messages()))
    assert [(sent.job_id, sent.attempt) for sent in message.assignments] == [(job_id, 2)]


def test_a_job_that_keeps_losing_its_node_is_given_up(rig):
    job_id = rig.submit()
    for number in range(MAX_LOSSES):
        assert rig.job(job_id).state == RUNNING
        restart_node(rig, f"process {number}")
    assert rig.job(job_id).state == LOST


def test_a_second_process_is_refused_until_the_first_is_silent(rig):
    with pytest.raises(Conflict, match="another node is running"):
        rig.join(process="second")
    rig.wait(5, silent="a")
    rig.join(process="second")
    assert rig.node().record.process_id == "second"


def test_a_drained_job_is_queued_again_with_no_retry_spent(rig):
    moves, once = rig.submit(), rig.submit(at_most_once=True)
    rig.core.membership.drain(rig.node(), DRAIN_REQUEUE)
    assert [stop.job_id for stop in rig.step().orders["a"].stops] == [moves]
    rig.finish(moves, 143, end=INTERRUPTED)
    job = rig.job(moves)
    assert (job.state, job.failures, job.losses, rig.job(once).state) == (QUEUED, 0, 0, RUNNING)
    rig.core.membership.drain(rig.node(), DRAIN_NONE)
    rig.step()
    assert rig.job(moves).state == RUNNING


def test_a_gentle_drain_stops_nothing_and_survives_a_restart(rig):
    running = rig.submit()
    rig.core.membership.drain(rig.node(), DRAIN_LET_FINISH)
    assert not rig.step().orders["a"].stops
    rig.restart()
    rig.join(held=[(running, 1)])
    assert (rig.job(rig.submit()).state, rig.job(running).state) == (QUEUED, RUNNING)


def test_a_host_that_goes_takes_its_attempts_with_it(rig):
    job_id = rig.submit()
    other = HostStatus(name="new", millicores=1000, offered_millicores=1000)
    rig.core.membership.report(rig.node(), status(hosts=[other]), rig.now)
    (stop,) = rig.step().orders["a"].stops
    assert (stop.superseded, rig.job(job_id).host) == (True, "a/new")
    assert list(rig.store.tables[Table.FREE_CORES]) == [b"a/new"]


@pytest.mark.parametrize("by", ["an operator", "time"])
def test_a_forgotten_node_leaves_nothing(rig, by):
    job_id = rig.submit()
    with pytest.raises(WrongState, match="is connected"):
        rig.core.membership.forget(rig.node(), rig.now)
    rig.core.membership.detach(rig.node())
    if by == "time":
        rig.now += 31 * 86_400
        rig.wait(NODE_TIMEOUT + 1)
    else:
        rig.core.membership.forget(rig.node(), rig.now)
        rig.step()
    assert rig.job(job_id).state == QUEUED
    assert not rig.store.tables[Table.NODES] and not rig.store.tables[Table.FREE_CORES]


def test_a_start_with_a_topology_that_strands_a_job_is_refused(rig):
    rig.submit(task="shout")
    with pytest.raises(InvalidInput, match="task 'shout'"):
        rig.restart(TOPOLOGY.model_copy(update={"tasks": {}}))


def test_the_broker_takes_as_many_labels_as_a_node_does(rig):
    labels = {f"key-{number}": "value" for number in range(MAX_LABELS)}
    rig.join("labelled", labels=labels)
    assert rig.job(rig.submit(labels={"key-63": "value"})).host == "labelled"
    with pytest.raises(InvalidInput, match="labels"):
        rig.join("excessive", labels=labels | {"one": "more"})


@pytest.mark.parametrize("near_node_returns", [True, False])
def test_after_a_restart_the_first_node_back_does_not_get_every_job(rig, near_node_returns):
    rig.join("far", site="cloud")
    rig.step()
    rig.restart()
    rig.join("far", site="cloud")
    job = rig.submit(tolerance="CRITICAL", deadline_seconds=0)
    assert rig.job(job).state == QUEUED
    if near_node_returns:
        rig.join()
        rig.step()
    else:
        rig.wait(1)
    assert rig.job(job).host == ("a" if near_node_returns else "far")
