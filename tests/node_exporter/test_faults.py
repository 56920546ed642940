"""Outages, crashes, sleep and shutdown."""

import os
import signal
import socket

import grpc
import psutil
import pytest

from edgebroker.v1.nodes_pb2 import EXITED, INTERRUPTED, NODE_FAULT, BrokerMessage
from node_exporter.journal import Journal
from tests.node_exporter.harness import FAMILY, is_alive, until


def start_family(broker):
    job = broker.assign("sh", "-c", f"{FAMILY}; wait")
    return job, broker.printed_pids(job)


def held(hello):
    return {attempt.job_id for attempt in hello.held}


def test_jobs_and_results_outlast_any_number_of_outages(rig):
    broker, node = rig.broker, rig.join()
    os.mkfifo(gate := rig.directory / "gate")
    lasting, pids = start_family(broker)
    ending = broker.assign("sh", "-c", f"echo $$; cat {gate}")
    (ending_pid,) = broker.printed_pids(ending)
    for outage in range(1, 4):
        broker.stop()
        until(lambda: node.log.count("no broker") == outage)  # noqa: B023
        if outage == 1:
            gate.write_text("done")
            until(lambda: not is_alive(ending_pid))
        broker.start()
        until(lambda: len(broker.hellos) > outage)  # noqa: B023
        assert broker.run("true").exit_code == 0
    assert held(broker.hellos[1]) == {lasting, ending}
    assert len({hello.process_id for hello in broker.hellos}) == 1
    assert broker.result(ending).output.stdout.endswith(b"done")
    assert all(map(is_alive, pids)) and lasting not in broker.results
    assert node.log.count("no broker") == 3


def test_the_node_follows_a_failover_past_a_dead_address(rig):
    first, standby = rig.broker, rig.add_broker()
    standby.refusal = grpc.StatusCode.UNAVAILABLE
    with socket.create_server(("127.0.0.1", 0)) as mute:
        rig.write_credential(f"127.0.0.1:{mute.getsockname()[1]}", standby.address, first.address)
        node = rig.join()
        job, _ = start_family(first)
        first.stop()
        calls = standby.calls
        until(lambda: standby.calls > calls + 2)
        standby.refusal = None
        until(lambda: standby.statuses)
    assert held(standby.hellos[0]) == {job} and standby.hellos[0].store_id == first.store_id
    assert node.log.count("no broker") <= 2


def test_a_result_survives_sigkill_until_it_is_acknowledged(rig):
    broker, node = rig.broker, rig.join()
    broker.acknowledges = False
    job = broker.run("echo", "kept").job_id
    node.process.kill()
    node.exit_code()
    journal = node.state / "results.journal"
    with journal.open("ab") as file:
        file.write(b"\x50\0\0\0a torn tail")
    broker.results.clear()
    broker.acknowledges = True
    rig.join()
    before, after = broker.hellos
    assert held(after) == {job} and after.store_id == broker.store_id
    assert before.process_id != after.process_id
    assert broker.result(job).output.stdout == b"kept\n"
    until(lambda: Journal(journal).read() == (broker.store_id, []))


def test_a_new_store_kills_and_forgets(rig):
    broker, _ = rig.broker, rig.join()
    broker.acknowledges = False
    finished = broker.run("echo", "old").job_id
    running, pids = start_family(broker)
    broker.stop()
    broker.store_id, broker.acknowledges = "second-store", True
    broker.results.clear()
    broker.start()
    until(lambda: len(broker.hellos) == 2)
    for job in finished, running:
        assert broker.run("echo", "new", job_id=job).output.stdout == b"new\n"
    until(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize("how", ["sigterm", "stdin"])
def test_shutdown_hands_jobs_back(rig, how):
    broker, node = rig.broker, rig.join()
    job, pids = start_family(broker)
    pids += [child.pid for child in psutil.Process(node.process.pid).children(recursive=True)]
    groups = node.cgroups_of(pids[0])
    node.process.terminate() if how == "sigterm" else node.process.stdin.close()
    assert node.exit_code() == 0
    assert broker.statuses[-1].paused == "shutting down"
    assert broker.results[job].end == INTERRUPTED
    assert not any(map(is_alive, pids)) and not any(group.exists() for group in groups)
    assert sorted(os.listdir(node.state)) == ["node.lock", "results.journal"]
    assert Journal(node.state / "results.journal").read()[1] == []


def test_sigkill_of_the_node_leaves_nothing(rig):
    node = rig.join()
    pids = [*start_family(rig.broker)[1], node.helper.pid]
    groups = node.cgroups_of(pids[0])
    node.process.kill()
    until(lambda: not any(map(is_alive, pids)))
    assert not any(path.exists() for path in [*groups, node.state / "running-jobs"])


def test_sigkill_of_the_helper_leaves_nothing_and_the_node_restarts_it(rig):
    node = rig.join()
    job, pids = start_family(rig.broker)
    node.helper.kill()
    result = rig.broker.result(job)
    assert (result.end, result.message) == (NODE_FAULT, "the node's helper process died")
    assert not any(map(is_alive, pids))
    assert rig.broker.run("echo", "again").output.stdout == b"again\n"
    assert rig.broker.run(task="noop").end == EXITED


def test_a_restarted_node_reaps_what_it_left(rig):
    node = rig.join()
    _, pids = start_family(rig.broker)
    keepers = [psutil.Process(node.process.pid), node.helper, psutil.Process(pids[0]).parent()]
    for number in signal.SIGSTOP, signal.SIGKILL:
        for keeper in keepers[:: 1 if number == signal.SIGSTOP else -1]:
            keeper.send_signal(number)
    node.exit_code()
    assert is_alive(pids[-1])
    assert "left behind" in rig.join().log
    assert not any(map(is_alive, pids))


def test_a_waking_node_reconciles_before_it_starts_anything(rig):
    # The boot clock jumps and the monotonic one does not, as when a lid opens.
    jump = rig.directory / "jump"
    prelude = (
        "import os, time; get_time = time.clock_gettime\n"
        f"time.clock_gettime = lambda clock: get_time(clock) + 600 * os.path.exists('{jump}')"
    )
    broker, _ = rig.broker, rig.join(prelude=prelude)
    running, pids = start_family(broker)
    old_stream = broker.outgoing
    jump.touch()
    old_stream.put(BrokerMessage(assignments=[broker.assignment("touch", str(rig.directory / "stale"))]))
    until(lambda: len(broker.hellos) == 2)
    assert held(broker.hellos[1]) == {running}
    broker.cancel(running, superseded=True)
    assert broker.result(running).exit_code == 137 and not any(map(is_alive, pids))
    assert not (rig.directory / "stale").exists()


def test_a_wall_clock_jump_does_not_drop_the_stream(rig):
    jump = rig.directory / "jump"
    prelude = f"import os, time; now = time.time; time.time = lambda: now() + 600 * os.path.exists('{jump}')"
    rig.join(prelude=prelude)
    jump.touch()
    assert rig.broker.run("true").end == EXITED
    assert len(rig.broker.hellos) == 1


@pytest.mark.parametrize(
    ("status", "exit_code"), [("UNAUTHENTICATED", 77), ("PERMISSION_DENIED", 77), ("FAILED_PRECONDITION", 65)]
)
def test_a_refusal_is_one_line(rig, status, exit_code):
    rig.broker.refusal = grpc.StatusCode[status]
    node = rig.launch()
    assert node.exit_code() == exit_code
    assert node.log.endswith("\nerror: the broker refused this node: scripted refusal\n")


def test_a_taken_name_is_tried_for_a_while(rig):
    rig.broker.refusal = grpc.StatusCode.ALREADY_EXISTS
    node = rig.launch(prelude="import node_exporter.link as link; link.NAME_TAKEN_SECONDS = 0.5")
    assert node.exit_code() == 73 and rig.broker.calls > 1


def test_a_second_daemon_is_refused_and_disturbs_nothing(rig):
    rig.join()
    _, pids = start_family(rig.broker)
    second = rig.launch()
    assert second.exit_code() == 73
    assert second.log.startswith("error: another node is running from") and second.log.count("\n") == 1
    assert all(map(is_alive, pids))
