"""A fault of the node is reported as such, and is never charged to a job."""

import shutil

from edgebroker.limits import MAX_OUTPUT_BYTES
from edgebroker.v1.nodes_pb2 import EXITED, INTERRUPTED, NODE_FAULT, NOT_STARTED, TaskDefinition
from tests.node_exporter.harness import until

NO_MEMORY_ALLOWANCE = "import node_exporter.jobs.spool as spool; spool.OWNER_MEMORY_BYTES = 0"
SLEEP_TASK = "import time\ndef sleep(payload):\n    print('started', flush=True)\n    time.sleep(300)\n"


def start_one_of_two_jobs(rig, prelude=""):
    """Return a node with one worker, the id of its running job, and that of a job that waits on it."""
    (rig.directory / "sleeping.py").write_text(SLEEP_TASK)
    broker = rig.broker
    broker.tasks["sleep"] = TaskDefinition(python="sleeping:sleep")
    node = rig.join("--as-caller", "--workers", "1", "--task-path", rig.directory, prelude=prelude)
    running, waiting = broker.assign_all([broker.assignment(task="sleep") for _ in range(2)])
    assert broker.reply(broker.ask_for_output(running)).stdout
    return node, running, waiting


def test_an_unwritable_spool_hands_back_unstarted_jobs_until_a_probe_succeeds(rig):
    node, running, waiting = start_one_of_two_jobs(rig, NO_MEMORY_ALLOWANCE)
    broker, payload = rig.broker, bytes(100_000)
    (node.state / "spool").touch()
    rejected = broker.assign("cat", payload=payload)
    for job_id in rejected, waiting, broker.assign("true"):
        assert broker.result(job_id).end == NOT_STARTED
        assert broker.result(job_id).message == broker.status_before_result[job_id].unhealthy
        assert f"cannot write to {node.state}/spool" in broker.result(job_id).message
    (node.state / "spool").unlink()
    until(lambda: not broker.statuses[-1].unhealthy)
    assert broker.run("cat", payload=payload).output.stdout == payload
    assert running not in broker.results


def test_an_unwritable_journal_makes_the_node_unhealthy_and_loses_no_result(rig):
    broker, node = rig.broker, rig.join()
    (node.state / "results.new").mkdir()
    assert broker.run("echo", "kept").output.stdout == b"kept\n"
    until(lambda: "results.journal" in broker.statuses[-1].unhealthy)
    (node.state / "results.new").rmdir()
    until(lambda: not broker.statuses[-1].unhealthy)
    assert broker.run("true").end == EXITED


def test_output_is_complete_or_the_attempt_is_a_node_fault(rig):
    prelude = f"{NO_MEMORY_ALLOWANCE}; spool.FAULT_MEMORY_BYTES = 2_000_000"
    broker, node = rig.broker, rig.join(prelude=prelude)
    gate = rig.directory / "gate"
    script = f"head -c 500000 /dev/zero; until [ -e {gate} ]; do sleep 0.05; done; head -c $0 /dev/zero"
    deleted = broker.assign("sh", "-c", script, "0")
    broker.reply(broker.ask_for_output(deleted, stdout_offset=499_999))
    script = f"echo; until [ -e {gate}$0 ]; do sleep 0.05; done; head -c $0 /dev/zero"
    small, large = (broker.assign("sh", "-c", script, str(size)) for size in (999_999, MAX_OUTPUT_BYTES))
    for job_id in small, large:
        broker.reply(broker.ask_for_output(job_id))
    shutil.rmtree(node.state / "spool")
    (node.state / "spool").touch()

    gate.touch()
    assert broker.result(deleted).end == NODE_FAULT
    gate.with_name("gate999999").touch()
    assert (broker.result(small).end, len(broker.result(small).output.stdout)) == (EXITED, 1_000_000)
    gate.with_name(f"gate{MAX_OUTPUT_BYTES}").touch()
    assert broker.result(large).end == NODE_FAULT and broker.status_before_result[large].unhealthy


def test_shutdown_reports_an_unstarted_job_as_not_started(rig):
    node, running, waiting = start_one_of_two_jobs(rig)
    node.process.terminate()
    assert (rig.broker.result(running).end, rig.broker.result(waiting).end) == (INTERRUPTED, NOT_STARTED)
    assert rig.broker.status_before_result[waiting].paused == "shutting down"


def test_a_job_whose_task_fails_its_check_is_handed_back(rig):
    rig.join()
    broker = rig.broker
    broker.tasks["absent"] = TaskDefinition(python="absent_module:run")
    broker.welcome()
    # The first arrives during the check, and the second after it.
    for _ in range(2):
        result = broker.run(task="absent")
        assert result.end == NOT_STARTED and "absent_module" in result.message
        assert "absent" not in broker.status_before_result[result.job_id].tasks
