"""A node whose Python tasks a test writes and registers as it goes."""

import itertools
from contextlib import contextmanager
from textwrap import dedent

from edgebroker.v1.nodes_pb2 import EXITED, TaskDefinition
from tests.node_exporter.conftest import ROOMY, make_rig
from tests.node_exporter.harness import until

HEADER = """\
import asyncio, io, os, random, signal, subprocess, sys, tempfile, threading, time
with open({log!r}, "a") as import_log:
    print(os.getpid(), file=import_log)

def run(payload):
    names = dict(globals())
    exec(payload, names)
    return str(names.get("value", ""))
"""


class TaskFleet:
    def __init__(self, rig, *flags, prelude=""):
        self.broker, self.directory = rig.broker, rig.directory
        self.node = rig.join(*ROOMY, "--task-path", rig.directory, *flags, prelude=prelude)
        self._numbers = itertools.count()

    def add_task(self, source="", name=None, **fields):
        """Register a new module, whose default `run` executes the payload and returns its `value`."""
        module = f"task_{next(self._numbers)}"
        name = name or module
        header = HEADER.format(log=str(self.directory / f"{name}.imports"))
        (self.directory / f"{module}.py").write_text(header + dedent(source))
        self.register_task(name, TaskDefinition(python=f"{module}:run", **fields))
        return name

    def register_task(self, name, definition):
        status_count = len(self.broker.statuses)
        self.broker.tasks[name] = definition
        self.broker.welcome()
        until(lambda: any(name in status.tasks for status in self.broker.statuses[status_count:]))

    def count_imports(self, task):
        """Return the number of imports, without the one that checks the task."""
        return len((self.directory / f"{task}.imports").read_text().split()) - 1

    def start_jobs(self, task, *scripts, **fields):
        fields = {"task": task, "cores": 0.09} | fields
        payloads = [dedent(script).encode() for script in scripts]
        return self.broker.assign_all([self.broker.assignment(payload=each, **fields) for each in payloads])

    def run_job(self, task, script="", **fields):
        return self.broker.result(*self.start_jobs(task, script, **fields))

    def get_value(self, task, script="", **fields):
        result = self.run_job(task, script, **fields)
        assert (result.end, result.exit_code) == (EXITED, 0), result
        return result.output.value.decode()

    def get_pid(self, task, script="", **fields):
        return int(self.get_value(task, f"{dedent(script)}\nvalue = os.getpid()", **fields))

    def cancel_jobs(self, job_ids):
        for job_id in reversed(job_ids):
            self.broker.cancel(job_id, superseded=True)
        for job_id in job_ids:
            self.broker.result(job_id)


@contextmanager
def make_task_fleet(*flags, prelude=""):
    with make_rig() as rig:
        yield TaskFleet(rig, *flags, prelude=prelude)
