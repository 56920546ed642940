"""A job sees nothing of another task's or owner's job, and a task's hundredth job behaves as its first."""

import os
from pathlib import Path

import pytest

import agent_runtime
from edgebroker.limits import MIB
from edgebroker.v1.nodes_pb2 import EXITED, NOT_STARTED, TaskDefinition
from node_exporter.collectors import own
from tests.node_exporter.harness import is_alive, needs_cgroup, until
from tests.node_exporter.task_fleet import make_task_fleet

DESCRIBE_PROCESS = """
import decimal, gc, locale, resource, socket, warnings
value = (
    sys.argv, sys.path, os.umask(0o022), signal.getsignal(signal.SIGUSR1), signal.alarm(0),
    signal.pthread_sigmask(signal.SIG_BLOCK, []), resource.getrlimit(resource.RLIMIT_NOFILE), os.nice(0),
    os.sched_getaffinity(0), sys.getrecursionlimit(), gc.isenabled(), socket.getdefaulttimeout(),
    decimal.getcontext().prec, len(warnings.filters), time.tzname, sys.stdin.read(), os.get_blocking(1),
    os.listdir(), tempfile.gettempdir() == os.environ["TMPDIR"], sys.stdout.encoding, "LEFT" in os.environ,
)
print("é", end="")
"""


@pytest.fixture(scope="module")
def fleet():
    with make_task_fleet() as task_fleet:
        yield task_fleet


@pytest.fixture(scope="module")
def task(fleet):
    return fleet.add_task("import decimal, locale, resource, socket, warnings")


@pytest.mark.parametrize("next_owner", ["a", "b"])
def test_a_directory_with_restored_timestamps_is_not_reused(fleet, next_owner):
    script = "touch -r . ../stamp; echo secret > file; touch -r ../stamp ."
    for command in script, "echo secret > file; touch -d @0 .":
        assert fleet.broker.run("sh", "-c", command, owner_id="a").exit_code == 0
        assert fleet.broker.run("ls", "-A", owner_id=next_owner).output.stdout == b""


def test_a_command_worker_serves_one_owner_and_one_task(fleet):
    command = ["sh", "-c", "echo $PPID"]
    fleet.register_task("parent", TaskDefinition(command=command))
    results = [fleet.broker.run(*command, owner_id=owner) for owner in "aab"]
    results += [fleet.broker.run(task="parent", owner_id=owner) for owner in "ab"]
    pids = [int(result.output.stdout) for result in results]
    assert pids[0] == pids[1] and len(set(pids)) == 4


@pytest.mark.parametrize(
    "statement",
    [
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding='utf-8')",
        "sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding='utf-8')",
        "sys.stdout = open(1, 'w')",
        "sys.stdout = __import__('codecs').getwriter('utf-8')(sys.stdout.buffer)",
    ],
)
def test_each_job_has_its_own_output_after_stdout_is_replaced(fleet, task, statement):
    replacing_task = fleet.add_task(statement)
    for number in range(3):
        for name, script in (replacing_task, ""), (task, f"{statement}; "), (task, ""):
            result = fleet.run_job(name, f"{script}print({number})")
            assert (result.exit_code, result.output.stdout) == (0, b"%d\n" % number)


def test_a_leftover_thread_reaches_no_later_job(fleet, task):
    script = """
        def write_late():
            while True:
                time.sleep(0.05)
                print("late")
                open("late", "w").close()
        threading.Thread(target=write_late).start()
    """
    pid = fleet.get_pid(task, script)
    assert not is_alive(pid)
    result = fleet.run_job(task, "time.sleep(0.2); value = os.listdir()")
    assert (result.output.stdout, result.output.value) == (b"", b"[]")


def test_a_batch_continues_after_its_worker_is_replaced(fleet, task):
    leave_thread = "threading.Timer(300, print).start(); "
    job_ids = fleet.start_jobs(task, *[f"{leave_thread * (n % 10 == 3)}print({n})" for n in range(40)])
    assert [int(fleet.broker.result(job_id).output.stdout) for job_id in job_ids] == [*range(40)]


def test_module_state_is_private_to_a_task_and_an_owner(fleet):
    task = fleet.add_task("seen = []")
    fleet.register_task("twin", fleet.broker.tasks[task])
    jobs = (task, "a"), (task, "b"), ("twin", "a"), (task, "a")
    values = [
        fleet.get_value(name, "value = len(seen); seen.append(1)", owner_id=owner) for name, owner in jobs
    ]
    assert values == ["0", "0", "0", "1"]


def test_shared_workers_serve_all_owners_of_one_task(fleet):
    task, other = fleet.add_task(shared_workers=True), fleet.add_task(shared_workers=True)
    assert fleet.get_pid(task, owner_id="a") == fleet.get_pid(task, owner_id="b") != fleet.get_pid(other)


def test_a_changed_task_loads_its_dependencies_again(fleet):
    dependency = fleet.directory / "dependency.py"
    dependency.write_text("VERSION = 1")
    fleet.add_task("import dependency", name="changing")
    old_pid = fleet.get_pid("changing")
    dependency.write_text("VERSION = 22")
    fleet.add_task("import dependency", name="changing")
    job_ids = fleet.start_jobs("changing", *["value = dependency.VERSION"] * 400)
    assert {fleet.broker.result(job_id).output.value for job_id in job_ids} == {b"22"}
    until(lambda: not is_alive(old_pid))


def test_a_task_sees_no_arguments(fleet):
    task = fleet.add_task("import argparse; argparse.ArgumentParser().parse_args()")
    assert fleet.get_value(task, "value = argparse.ArgumentParser().parse_args()") == "Namespace()"


@pytest.mark.parametrize(
    ("change", "keeps_worker"),
    [
        ("sys.argv.append('x'); sys.path.insert(0, '/x'); os.umask(0o777); os.environ['LEFT'] = '1'", True),
        ("signal.signal(signal.SIGUSR1, print); signal.alarm(300)", True),
        (
            "resource.setrlimit(n := resource.RLIMIT_NOFILE, (100, resource.getrlimit(n)[1]))",
            True,
        ),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); os.set_blocking(1, False)", True),
        ("sys.setrecursionlimit(99); __import__('gc').disable(); socket.setdefaulttimeout(1)", True),
        ("decimal.getcontext().prec = 2; warnings.simplefilter('error')", True),
        ("os.environ['TZ'] = 'ABC+3'; time.tzset(); tempfile.tempdir = '/'", True),
        ("sys.stdin.close(); os.close(0); sys.stdout.reconfigure(encoding='ascii')", True),
        ("os.nice(1)", False),
        ("signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])", False),
        ("resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))", None),
        ("value = [os.dup(0) for _ in range(300)]", False),
    ],
)
def test_process_state_is_reset_or_the_worker_is_replaced(fleet, task, change, keeps_worker):
    expected = fleet.run_job(task, DESCRIBE_PROCESS).output
    assert expected.value and expected.stdout == "é".encode()
    pid = fleet.get_pid(task, change)
    assert fleet.run_job(task, DESCRIBE_PROCESS).output == expected
    # Only a privileged process can raise a hard limit again.
    assert keeps_worker in (None, fleet.get_pid(task) == pid)


def test_what_the_import_set_holds_for_every_job(fleet):
    task = fleet.add_task("os.environ['FLAG'] = 'on'; os.umask(0o027); sys.path.append('/extra')")
    script = "value = os.environ.pop('FLAG'), os.umask(0), sys.path.pop()"
    assert {fleet.get_value(task, script) for _ in range(3)} == {"('on', 23, '/extra')"}


def test_a_decimal_context_from_the_import_is_restored(fleet):
    task = fleet.add_task("import decimal; decimal.getcontext().prec = 10")
    script = "value = decimal.getcontext().prec; decimal.getcontext().prec = 3"
    assert {fleet.get_value(task, script) for _ in range(3)} == {"10"}


@pytest.mark.parametrize("condition", ["True", "not logger.handlers", "next(job_numbers) == 0"])
def test_a_logging_handler_from_a_job_prints_each_line_once(fleet, condition):
    task = fleet.add_task(
        "import itertools, logging; logger = logging.getLogger('app'); job_numbers = itertools.count()"
    )
    script = f"""
        if {condition}:
            logger.addHandler(logging.StreamHandler(sys.stdout))
        logger.warning("line")
        value = os.getpid()
    """
    outputs = [fleet.run_job(task, script).output for _ in range(4)]
    assert [output.stdout for output in outputs] == [b"line\n"] * 4
    assert fleet.get_pid(task, "assert len(logger.handlers) == 1") == int(outputs[0].value)


def test_a_file_left_open_in_the_job_directory_replaces_the_worker(fleet):
    task = fleet.add_task("import logging")
    script = "logging.basicConfig(filename='job.log'); logging.error('line'); value = open('job.log').read()"
    assert {fleet.get_value(task, script) for _ in range(3)} == {"ERROR:root:line\n"}
    assert len({fleet.get_pid(task, "open('closed', 'w').close()") for _ in range(3)}) == 1


def test_an_async_task_runs_on_the_event_loop_of_its_import(fleet):
    task = fleet.add_task("""
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        background_task = loop.create_task(asyncio.Event().wait())
        async def run(payload):
            assert not background_task.done()
            return str(await loop.run_in_executor(None, os.getpid))
    """)
    assert len({fleet.get_value(task) for _ in range(3)}) == 1


def test_a_library_cache_from_the_import_does_not_prevent_forking(fleet):
    task = fleet.add_task("os.makedirs(os.path.expanduser('~/.cache/matplotlib'))")
    assert fleet.get_pid(task, owner_id="a") != fleet.get_pid(task, owner_id="b")
    assert fleet.count_imports(task) == 1


def test_a_warning_is_shown_in_every_job(fleet):
    task = fleet.add_task("import warnings\ndef run(payload): warnings.warn('careful')")
    assert all(b"careful" in fleet.run_job(task).output.stderr for _ in range(3))


@pytest.mark.parametrize(
    "script",
    [
        "import joblib; value = sum(joblib.Parallel(n_jobs=2)(joblib.delayed(abs)(n) for n in (-1, -2)))",
        "with multiprocessing.Pool(2) as pool: value = sum(pool.map(abs, (-1, -2)))",
        "with multiprocessing.get_context('forkserver').Pool(1) as pool: value = pool.apply(abs, [-3])",
        "with multiprocessing.Manager() as manager: value = manager.list([3])[0]",
    ],
    ids=["joblib", "fork", "forkserver", "manager"],
)
def test_process_pools_work_in_every_job(fleet, script):
    task = fleet.add_task("import multiprocessing")
    for _ in range(3):
        result = fleet.run_job(task, script, cores=2)
        assert (result.output.value, result.output.stderr) == (b"3", b"")


@pytest.mark.parametrize(
    "pool",
    ["futures.ThreadPoolExecutor(2)", "multiprocessing.pool.ThreadPool(2)", "multiprocessing.Pool(2)"],
)
def test_a_pool_from_the_import_serves_every_job(fleet, pool):
    task = fleet.add_task(f"import multiprocessing.pool; from concurrent import futures; pool = {pool}")
    assert len({fleet.get_pid(task, "assert sum(pool.map(abs, (-1, -2))) == 3") for _ in range(4)}) == 1


def test_work_left_in_a_thread_pool_replaces_the_worker(fleet):
    task = fleet.add_task(
        "from concurrent import futures; pool = futures.ThreadPoolExecutor(1); pool.submit(int)"
    )
    assert not is_alive(fleet.get_pid(task, "pool.submit(time.sleep, 300)"))


def test_an_async_task_keeps_its_event_loop_until_a_job_leaves_work_on_it(fleet):
    task = fleet.add_task("""
        async def run(payload):
            await asyncio.to_thread(print, "awaited")
            exec(payload)
            return f"{os.getpid()} {id(asyncio.get_running_loop())}"
    """)
    first = fleet.run_job(task)
    assert first.output.stdout == b"awaited\n"
    assert fleet.run_job(task, "1 / 0").message == "ZeroDivisionError: division by zero"
    assert fleet.run_job(task, "sys.exit(4)").exit_code == 4
    assert len({fleet.get_value(task) for _ in range(3)}) == 1
    for script in (
        "asyncio.ensure_future(asyncio.sleep(300))",
        "asyncio.get_running_loop().call_later(300, print)",
    ):
        assert not is_alive(int(fleet.get_value(task, script).split()[0]))


def test_thread_counts_at_import_match_the_jobs_cores(fleet):
    task = fleet.add_task("threads = os.environ['OMP_NUM_THREADS']")
    assert [fleet.get_value(task, "value = threads", cores=cores) for cores in (0.5, 3, 1)] == ["1", "3", "1"]


def test_retained_memory_does_not_count_against_later_jobs(fleet):
    needs_cgroup(fleet.node, "memory")
    task = fleet.add_task("retained = []")
    job_ids = fleet.start_jobs(
        task, *["retained.append(b'x' * (10 << 20)); value = len(retained)"] * 12, memory_bytes=16 * MIB
    )
    results = [fleet.broker.result(job_id) for job_id in job_ids]
    assert {result.exit_code for result in results} == {0}
    assert max(int(result.output.value) for result in results) <= 4


def test_owners_share_one_import_and_one_copy(fleet):
    task = fleet.add_task("model = b'x' * (40 << 20)")
    usage_before = own.usage(fleet.node.helper.pid).memory_bytes
    script = "assert not any(model[::4096].strip(b'x')); value = os.getpid()"
    job_ids = [fleet.start_jobs(task, script, owner_id=f"device-{n}")[0] for n in range(20)]
    pids = {int(fleet.broker.result(job_id).output.value) for job_id in job_ids}
    assert (len(pids), fleet.count_imports(task)) == (20, 1)
    rollups = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids]
    assert max(int(text.partition("Pss:")[2].split()[0]) for text in rollups) < 12 << 10
    # The node's own estimate counts the model once, too.
    assert own.usage(fleet.node.helper.pid).memory_bytes - usage_before < 160 * MIB


def test_a_forked_worker_is_confined_like_any_other(fleet, task):
    pid, other_pid = fleet.get_pid(task, owner_id="a"), fleet.get_pid(task, owner_id="b")
    assert os.getsid(pid) != os.getsid(other_pid)
    assert os.getpriority(os.PRIO_PROCESS, pid) == min(os.nice(0) + 10, 19)
    sockets = [path for path in Path(f"/proc/{pid}/fd").iterdir() if "socket" in str(path.readlink())]
    assert len(sockets) == 1
    needs_cgroup(fleet.node, "memory")
    assert Path(f"/proc/{pid}/cgroup").read_text() != Path(f"/proc/{other_pid}/cgroup").read_text()


@pytest.mark.parametrize(
    ("source", "assertion"),
    [
        ("thread = threading.Timer(300, int); thread.daemon = True; thread.start()", "thread.is_alive()"),
        (
            "import socket; near, far = socket.socketpair()",
            "near.send(b'x') and far.recv(9) == b'x'; near.send(b'y')",
        ),
        ("import mmap; shared = mmap.mmap(-1, 1)", "shared[0] == 0; shared[0] = 1"),
        ("scratch = tempfile.mkdtemp()", "not os.listdir(scratch); open(scratch + '/x', 'w')"),
        (
            "os.makedirs(cache := os.path.expanduser('~/.cache/app'))",
            "not os.listdir(cache); open(cache + '/x', 'w')",
        ),
        ("child = subprocess.Popen(['sleep', '300'])", "child.poll() is None"),
    ],
    ids=["thread", "socket", "mapping", "directory", "hidden-directory", "process"],
)
def test_an_import_that_is_unsafe_to_fork_is_repeated_for_each_owner(fleet, source, assertion):
    task = fleet.add_task(source)
    for owner in "ab":
        fleet.get_value(task, f"assert {assertion}", owner_id=owner)
    assert fleet.count_imports(task) == 2
    assert f"each worker of {task}:run must import it again, because its import" in fleet.node.log


def test_forks_have_their_own_file_offsets_paths_and_random_numbers(fleet):
    task = fleet.add_task("""
        import numpy as np
        source = open(__file__, "rb", buffering=0); source.read(7)
        scratch = tempfile.gettempdir()
        unseeded = random.random, random.Random().random, np.random.random, np.random.default_rng().random
        seeded = random.Random(1).random, np.random.default_rng(1 << 100).random
    """)
    script = """
        assert source.read(7) == b"asyncio" and not os.listdir(scratch)
        open(scratch + "/file", "w").close()
        assert os.listdir() == ["file"]
        value = " ".join(str(draw()) for draw in unseeded + seeded)
    """
    first, second = (fleet.get_value(task, script, owner_id=owner, cores=2).split() for owner in "ab")
    assert [a == b for a, b in zip(first, second, strict=True)] == [False] * 4 + [True] * 2
    assert fleet.count_imports(task) == 1


def test_a_task_with_an_onnx_session_is_imported_once(fleet):
    model = Path(agent_runtime.__file__).parent / "models/default.onnx"
    task = fleet.add_task(f"import onnxruntime; session = onnxruntime.InferenceSession('{model}')")
    assert fleet.get_pid(task, owner_id="a") != fleet.get_pid(task, owner_id="b")
    assert fleet.count_imports(task) == 1


def test_forks_keep_a_global_seed_that_the_import_set(fleet):
    task = fleet.add_task("random.seed(7)")
    values = {fleet.get_value(task, "value = random.random()", owner_id=owner) for owner in "ab"}
    assert values == {"0.32383276483316237"}


def test_a_task_runs_after_its_template_is_killed(fleet):
    task = fleet.add_task()
    fleet.get_pid(task, owner_id="a")
    os.kill(int((fleet.directory / f"{task}.imports").read_text().split()[-1]), 9)
    assert fleet.get_pid(task, owner_id="b") != fleet.get_pid(task, owner_id="a")


def test_a_task_whose_forks_crash_falls_back_to_imports(fleet):
    task = fleet.add_task("os.register_at_fork(after_in_child=lambda: os._exit(1))")
    assert fleet.get_value(task, "value = 'ran'") == "ran"
    assert not fleet.broker.statuses[-1].unhealthy


@pytest.mark.parametrize("kind", ["python", "command"])
def test_a_task_that_stops_loading_hands_its_jobs_back_until_it_loads_again(kind):
    prelude = "import node_exporter.jobs.catalog as catalog; catalog.RECHECK_INTERVAL_SECONDS = 0"
    with make_task_fleet(prelude=prelude) as fleet:
        (dependency := fleet.directory / "dependency").symlink_to("/bin/true")
        if kind == "python":
            task = fleet.add_task(f"os.stat({str(dependency)!r})")
        else:
            fleet.register_task(task := "program", TaskDefinition(command=[str(dependency)]))
        dependency.unlink()
        for result in map(fleet.broker.result, fleet.start_jobs(task, "", "")):
            assert result.end == NOT_STARTED and "dependency" in result.message
        until(lambda: task not in fleet.broker.statuses[-1].tasks)
        dependency.symlink_to("/bin/true")
        until(lambda: task in fleet.broker.statuses[-1].tasks)
        assert fleet.get_value(task) == ""


def test_an_import_that_fails_only_for_some_jobs_fails_them_with_the_traceback(fleet):
    task = fleet.add_task("assert os.environ['EDGEBROKER_CORES'] == '1', 'no model'")
    assert fleet.run_job(task, cores=2).end == NOT_STARTED
    for result in map(fleet.broker.result, fleet.start_jobs(task, "", "", cores=2)):
        assert (result.end, result.exit_code) == (EXITED, 127)
        assert result.message.endswith("AssertionError: no model")
        assert result.output.stderr.startswith(b"Traceback")
