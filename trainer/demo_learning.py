"""`edgebroker demo-learning`: a live fleet's workload shifts, and its trainer catches up."""

import json
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edgebroker.child import Child, stop_children
from edgebroker.domain import Tolerance
from edgebroker.errors import EdgebrokerError
from edgebroker.logs import FORMAT_VARIABLE, LEVEL_VARIABLE
from trainer.cli import require_training_packages
from trainer.demo import DATA, throwaway_cluster

if TYPE_CHECKING:
    from edgebroker.replay import Report
    from edgebroker.trace import TraceJob
    from edgebroker.v1.models_pb2 import Model

FLEET = DATA / "fleet.toml"
JOBS_PER_SECOND = 45
BATCH_JOBS = 600
# A step on this workload takes 15 to 25 s, and nearly all of the gain comes from the learned run times.
STEPS = 1
TIMEOUT_SECONDS = 900
BATCHES_AFTER_SWAP = 2
# The trainer's messages that only say that it has nothing to do yet.
IDLE_MESSAGES = ("too little data", "nothing trained", "reading the broker's history")


@dataclass(frozen=True)
class Batch:
    """`models` are the broker's after the batch, newest first. `messages` are all of the trainer's so far."""

    shifted: bool
    report: "Report"
    models: list["Model"]
    messages: list[str]


def make_jobs(rng: random.Random, count: int, shifted: bool) -> list["TraceJob"]:
    """Once shifted, short jobs give a generous timeout as their estimate, and long ones are optimists."""
    from edgebroker.trace import TraceJob

    jobs, arrival = [], 0.0
    for number in range(count):
        arrival += rng.expovariate(JOBS_PER_SECOND)
        is_long = rng.random() < 0.25
        duration = (4.0 if is_long else 0.4) * rng.uniform(0.5, 1.5)
        estimate = (0.3 * duration if is_long else 12.0) if shifted else duration
        tolerance = rng.choices(list(Tolerance), (0.15, 0.6, 0.25))[0]
        origin, cores, deadline = rng.choice(("north", "south")), rng.randint(3, 6), rng.uniform(0.3, 1)
        jobs.append(TraceJob(str(number), arrival, duration, cores, origin, tolerance, deadline, estimate))
    return jobs


def read_log_messages(log_path: Path) -> list[str]:
    """Return the complete lines of a trainer's standard error: JSON log entries, or its last error."""
    lines = log_path.read_text(errors="replace").split("\n")[:-1]
    return [json.loads(line)["message"] if line.startswith("{") else line for line in lines]


def describe_failure(exit_code: int | None, messages: Sequence[str]) -> str:
    event = (
        f"published no model within {TIMEOUT_SECONDS} s"
        if exit_code is None
        else f"exited with code {exit_code}"
    )
    return f"the trainer {event}; its last messages: {' | '.join(messages[-2:]) or 'none'}"


def shift_and_learn(admin: Path, seed: int, batches_after_swap: int = BATCHES_AFTER_SWAP) -> Iterator[Batch]:
    """Starts a trainer, and keeps the fleet busy until a model of that trainer's has had some of the jobs."""
    from edgebroker.credential import load_credential
    from edgebroker.replay import run_replay
    from edgebroker.sdk.client import Client
    from edgebroker.sdk.connection import Connection
    from edgebroker.v1.models_pb2 import ListModelsRequest
    from edgebroker.v1.models_pb2_grpc import ModelsStub

    rng, config = random.Random(seed), admin.with_name("trainer.toml")
    log_path = config.with_suffix(".log")
    with (
        Client(admin) as client,
        closing(Connection(load_credential(admin))) as connection,
        log_path.open("wb") as log_file,
    ):
        client.create_credential("trainer", "trainer").save(config)
        flags = ["--config", config, "--state-dir", config.with_suffix(""), "--every", "2s", "--steps", STEPS]
        env = {LEVEL_VARIABLE: "info", FORMAT_VARIABLE: "json"}
        trainer = Child("trainer", *flags, env=env, stderr=log_file)
        try:
            shifted, after_swap, deadline = False, 0, time.monotonic() + TIMEOUT_SECONDS
            while after_swap <= batches_after_swap:
                exit_code = trainer.process.poll()
                if not after_swap and (exit_code is not None or time.monotonic() > deadline):
                    raise EdgebrokerError(describe_failure(exit_code, read_log_messages(log_path)))
                report = run_replay(client, make_jobs(rng, BATCH_JOBS, shifted))
                models = connection.call(
                    lambda link: link.stub(ModelsStub).ListModels, ListModelsRequest()
                ).models
                yield Batch(shifted, report, list(models), read_log_messages(log_path))
                shifted, after_swap = True, after_swap + (len(models) > 1)
        finally:
            stop_children([trainer])


def demo_learning() -> None:
    """Shift the workload of a throwaway cluster, and watch its trainer replace the model."""
    from edgebroker.cli.models import list_models

    require_training_packages()
    print(
        "Starting a broker, four nodes and a trainer. This takes about three minutes.\n"
        "After the first batch, jobs' estimates of their run times turn misleading. Lower loss is better.\n",
        flush=True,
    )
    with throwaway_cluster(FLEET) as admin:
        print(f"{'estimates':<12}{'jobs':>5}{'succeeded':>11}{'loss':>7}   placed by", flush=True)
        message_count = 0
        for batch in shift_and_learn(admin, seed=0):
            for message in batch.messages[message_count:]:
                if not message.startswith(IDLE_MESSAGES):
                    print(f"  trainer: {message}")
            report, message_count = batch.report, len(batch.messages)
            placed_by = ", ".join(f"{version} ({jobs})" for version, jobs in report.policies.items())
            print(
                f"{'misleading' if batch.shifted else 'honest':<12}{report.score.jobs:>5}"
                f"{report.states.get('succeeded', 0):>11}{report.score.loss:>7.3f}   {placed_by}",
                flush=True,
            )
        print("\nThe new model takes turns with the old one until its probation ends.")
        print("\n$ edgebroker models list", flush=True)
        list_models(config=admin)
