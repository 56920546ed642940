from pathlib import Path

import pytest

from edgebroker.limits import MAX_OUTPUT_BYTES, MIB
from edgebroker.v1.nodes_pb2 import EXITED, INTERRUPTED, NOT_STARTED, TaskDefinition
from tests.node_exporter.conftest import ROOMY, make_rig
from tests.node_exporter.harness import is_alive, needs_cgroup, until

HERE = "--task-path", Path(__file__).parent
SCRIPT = {"script": TaskDefinition(python="sample_tasks:script")}
TASKS = SCRIPT | {
    "upper": TaskDefinition(command=["tr", "a-z", "A-Z"]),
    "no-program": TaskDefinition(command=["no-such-program"]),
    "no-module": TaskDefinition(python="no_such_module:run"),
    "no-function": TaskDefinition(python="sample_tasks:missing"),
    "constant": TaskDefinition(python="sample_tasks:NOT_A_FUNCTION"),
}
HANG = "print(os.getpid()); time.sleep(300)"
SHORT_LOAD = "import node_exporter.jobs.process as process; process.LOAD_SECONDS = 3"


@pytest.fixture(scope="module")
def shared():
    with make_rig(TASKS) as rig:
        yield rig.broker, rig.join(*ROOMY, *HERE, "--tasks-only")


@pytest.fixture(scope="module")
def single():
    """A node with one worker, already warm, so that what is sent together is one batch."""
    with make_rig(SCRIPT) as rig:
        rig.join(*ROOMY, *HERE, "--workers", "1")
        yield rig.broker


@pytest.fixture
def broker(shared):
    return shared[0]


def start(broker, *scripts, **spec):
    spec = {"task": "script", "cores": 0.01} | spec
    return broker.assign_all([broker.assignment(payload=text.encode(), **spec) for text in scripts])


def run(broker, script, **spec):
    return broker.result(*start(broker, script, **spec))


def test_only_tasks_that_load_are_offered(shared):
    broker, node = shared
    until(lambda: node.log.count("not offering") == 4)
    until(lambda: broker.statuses[-1].tasks == ["noop", "script", "upper"])
    assert "no-module: cannot load no_such_module:run: ModuleNotFoundError" in node.log
    assert "sample_tasks:NOT_A_FUNCTION is not a function" in node.log


def test_tasks_follow_a_new_welcome(rig, tmp_path):
    (tmp_path / "stuck.py").write_text("import time; time.sleep(300)")
    (tmp_path / "crash.py").write_text("import os; os.abort()")
    node = rig.join(*ROOMY, *HERE, "--task-path", tmp_path, prelude=SHORT_LOAD)
    rig.broker.tasks = SCRIPT | {name: TaskDefinition(python=f"{name}:run") for name in ("stuck", "crash")}
    rig.broker.welcome()
    until(lambda: rig.broker.statuses[-1].tasks == ["script"])
    until(lambda: "importing stuck:run took over" in node.log and "worker process died" in node.log)


def test_a_tasks_only_node_refuses_commands(broker):
    assert broker.statuses[-1].tasks_only
    assert broker.run("true").message == "this node runs only registered tasks"
    assert broker.run(task="unheard-of").end == NOT_STARTED
    assert broker.run(task="upper", payload=b"abc").output.stdout == b"ABC"


def test_work_for_a_container_never_runs_on_the_host(rig):
    rig.broker.tasks["boxed"] = TaskDefinition(command=["true"], image="busybox")
    rig.join()
    assert rig.broker.statuses[-1].tasks == ["noop"] and not rig.broker.statuses[-1].runs_images
    for spec in {"task": "boxed"}, {"command": {"args": ["true"], "image": "busybox"}}:
        assert rig.broker.run(**spec).message.endswith("this node runs no container images")


def test_noop(broker):
    result = broker.run(task="noop")
    assert (result.end, result.exit_code, result.HasField("output")) == (EXITED, 0, False)


def test_the_value_and_prints(broker):
    output = run(broker, "print('a', end=''); os.write(2, b'b'); value = 'é'").output
    assert (output.stdout, output.stderr, output.value) == (b"a", b"b", "é".encode())
    assert len(run(broker, f"value = bytes({MAX_OUTPUT_BYTES})").output.value) == MAX_OUTPUT_BYTES


@pytest.mark.parametrize(
    ("script", "code", "words"),
    [
        (f"value = bytes({MAX_OUTPUT_BYTES + 1})", 1, "over the limit"),
        ("value = {}", 1, "returned dict; return bytes, str or None"),
        ("sys.exit(4)", 4, ""),
        ("os._exit(0)", 1, "exited with code 0"),
        ("os.abort()", 134, "worker process died"),
    ],
)
def test_failures(broker, script, code, words):
    result = run(broker, script)
    assert (result.end, result.exit_code) == (EXITED, code)
    assert words in result.message


def test_an_exception_leaves_its_traceback(broker):
    result = run(broker, "1 / 0")
    assert (result.exit_code, result.message) == (1, "ZeroDivisionError: division by zero")
    assert result.output.stderr.startswith(b"Traceback") and b"functions.py" not in result.output.stderr


def test_a_warm_worker_carries_nothing_over(single):
    first = run(
        single,
        "value = f'{os.getpid()} {os.environ[\"MODE\"]} {SEEN_AT_IMPORT} {tempfile.mkdtemp()}';"
        "os.environ['LEFT'] = '1'; os.chdir('/'); sys.stdout.close(); os.close(2)",
        env={"MODE": "fast"},
    )
    pid, mode, seen_at_import, directory = first.output.value.decode().split()
    assert (mode, seen_at_import) == ("fast", "None")
    assert not Path(directory).exists()
    second = run(
        single,
        "assert os.getcwd() == os.environ['HOME'] == tempfile.gettempdir() and not os.listdir();"
        "assert not {'MODE', 'LEFT', 'NODE_SECRET', 'PYTHONPATH'} & {*os.environ};"
        "print(os.getpid()); os.system('echo $EDGEBROKER_JOB_ID >&2')",
    )
    assert (second.output.stdout, second.output.stderr) == (f"{pid}\n".encode(), b"%d\n" % second.job_id)


def test_a_batch_keeps_each_jobs_output_and_value_apart(broker):
    scripts = [f"{n} % 7 or print({n}); value = '{n},' * ({n} % 11 * 100)" for n in range(1500)]
    for n, job in enumerate(start(broker, *scripts)):
        output = broker.result(job).output
        assert output.stdout == (b"" if n % 7 else b"%d\n" % n)
        assert output.value == b"%d," % n * (n % 11 * 100)


def test_a_crash_hurts_only_its_own_job(single, tmp_path):
    run(single, "")
    scripts = [f"with open('{tmp_path}/runs', 'a') as file: file.write('{n} ')" for n in range(20)]
    scripts[10] += "; file.flush(); os.kill(os.getpid(), 9)"
    codes = [single.result(job).exit_code for job in start(single, *scripts)]
    assert codes == [0] * 10 + [137] + [0] * 9
    assert (tmp_path / "runs").read_text().split() == [*map(str, range(20))]


def test_cancel_hits_only_its_own_job_running_or_queued(single):
    run(single, "")
    before, hanging, queued, after = start(single, "", HANG, "print('ran')", "")
    assert single.result(before).exit_code == 0
    (pid,) = single.printed_pids(hanging)
    single.cancel(queued)
    assert single.result(queued).end == INTERRUPTED and not single.result(queued).HasField("output")
    assert after not in single.results
    single.cancel(hanging)
    assert single.result(hanging).end == INTERRUPTED and not is_alive(pid)
    assert (single.result(after).end, single.result(after).exit_code) == (EXITED, 0)


def test_cancels_that_race_with_a_batch_never_hit_a_neighbour(single):
    run(single, "")
    jobs = start(single, *["time.sleep(0.001)"] * 120)
    for job in jobs[::4]:
        single.cancel(job, superseded=job % 8 < 4)
    spared = [single.result(job) for job in jobs if job not in jobs[::4]]
    assert {(result.end, result.exit_code) for result in spared} == {(EXITED, 0)}
    assert INTERRUPTED in {single.result(job).end for job in jobs[::4]}


def test_a_short_task_is_not_stuck_behind_long_ones(broker):
    run(broker, "")
    *long, short = start(broker, *[HANG] * 6, "value = 'done'")
    assert broker.result(short).output.value == b"done"
    for job in long:
        broker.cancel(job)
    assert {broker.result(job).end for job in long} == {INTERRUPTED}


def test_every_whole_core_task_runs_at_once(broker):
    jobs = start(broker, *[HANG] * 8, cores=1)
    assert len({broker.printed_pids(job)[0] for job in jobs}) == 8
    for job in jobs:
        broker.cancel(job)
    assert {broker.result(job).end for job in jobs} == {INTERRUPTED}


def test_the_time_limit_ends_the_tasks_children_too(broker):
    script = "print(subprocess.Popen(['sleep', '300'], start_new_session=True).pid); time.sleep(300)"
    result = run(broker, script, cores=1, time_limit_seconds=1.5)
    assert (result.end, result.exit_code) == (EXITED, 124)
    assert not is_alive(int(result.output.stdout))


def test_a_tasks_children_end_with_it(broker):
    result = run(broker, "value = str(subprocess.Popen(['sleep', '300']).pid)", cores=1)
    assert not is_alive(int(result.output.value))


def test_output_is_capped(broker):
    output = run(broker, "print('x' * 5_000_000); value = 'kept'", cores=1).output
    assert (len(output.stdout), output.stdout_truncated, output.value) == (MAX_OUTPUT_BYTES, True, b"kept")


def test_memory_is_enforced(shared):
    broker, node = shared
    needs_cgroup(node, "memory")
    result = run(broker, "b'x' * (100 << 20)", cores=1, memory_bytes=32 * MIB)
    assert result.exit_code == 137 and "more than its 32 MiB" in result.message
    assert run(broker, "b'x' * (8 << 20)", cores=1, memory_bytes=32 * MIB).exit_code == 0


def test_spare_workers_retire(rig):
    rig.broker.tasks |= SCRIPT
    node = rig.join(*ROOMY, *HERE, prelude="import node_exporter.jobs.warm as warm; warm.IDLE_SECONDS = 0")
    jobs = start(rig.broker, *["time.sleep(0.2); value = str(os.getpid())"] * 4, cores=1)
    assert len({rig.broker.result(job).output.value for job in jobs}) > 1
    # The template and one worker stay.
    until(lambda: len(node.helper.children()) == 2)
