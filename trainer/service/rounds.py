"""A round from end to end: the buffer and the serving model in, a model or a reason out."""

import logging
import textwrap
import time
from dataclasses import dataclass

from agent_runtime.policy import ModelPolicy
from edgebroker.errors import EdgebrokerError, WrongState
from edgebroker.sdk.connection import Connection
from edgebroker.v1.models_pb2 import GetModelRequest, PushModelRequest
from edgebroker.v1.models_pb2_grpc import ModelsStub
from trainer.service import metrics
from trainer.service.buffer import Buffer
from trainer.service.metrics import Outcome

MIN_JOBS = 2000
# Trying the same jobs again and again would in the end find a winner by chance.
MIN_NEW_JOBS = 500
MAX_CAUSE_CHARS = 300

log = logging.getLogger(__name__)


@dataclass
class Rounds:
    connection: Connection
    buffer: Buffer
    jobs: int
    steps: int
    _jobs_read_at_trial: int | None = None

    def run(self) -> str:
        """Return how the round ended. Raise EdgebrokerError if it failed, for any reason."""
        started, outcome = time.monotonic(), Outcome.FAILED
        try:
            outcome, message = self._try()
            return message
        except EdgebrokerError:
            raise
        except Exception as error:  # Whatever one history does to training, later rounds may succeed.
            log.debug("the traceback of the failed round", exc_info=True)
            cause = textwrap.shorten(str(error), MAX_CAUSE_CHARS)
            raise EdgebrokerError(
                f"training raised {type(error).__name__}: {cause}; EDGEBROKER_LOG=debug logs the traceback"
            ) from error
        finally:
            metrics.ROUNDS.labels(outcome).inc()
            metrics.ROUND_SECONDS.set(time.monotonic() - started)
            metrics.LAST_ROUND.set_to_current_time()

    def _try(self) -> tuple[Outcome, str]:
        serving = self.connection.call(lambda link: link.stub(ModelsStub).GetModel, GetModelRequest())
        version, jobs_read = serving.model.version, self.buffer.jobs_appended
        if serving.model.state in ("pinned", "probation"):
            why = "pinned" if serving.model.state == "pinned" else "on probation"
            return Outcome.WAITING, f"nothing trained: model {version} is {why}"
        if serving.onnx and ModelPolicy(serving.onnx, version).is_padded:
            return Outcome.WAITING, f"nothing trained: model {version} is padded; roll it back to retrain"
        if (kept := self.buffer.jobs()) < MIN_JOBS:
            return _too_few(kept, MIN_JOBS, "are logged")
        if (
            self._jobs_read_at_trial is not None
            and (new := jobs_read - self._jobs_read_at_trial) < MIN_NEW_JOBS
        ):
            return _too_few(new, MIN_NEW_JOBS, "came since the last trial")

        # torch and numba take seconds to load, and hundreds of MiB.
        from trainer.service.retraining import Serving, retrain
        from trainer.service.spans import read_spans

        logs = read_spans(self.buffer.latest(self.jobs), self.jobs)
        if (usable := sum(len(logged.played.loss) for logged in logs)) < MIN_JOBS:
            return _too_few(usable, MIN_JOBS, "of the present fleet can be replayed")
        log.info("retraining %s on %s jobs, with --steps %d", version, f"{usable:,}", self.steps)
        verdict = retrain(
            logs, Serving(version, serving.onnx), self.steps, self.buffer.position.number % 2**31
        )
        for trial in verdict.evidence.trials:
            metrics.TRIAL_LOSS.labels(trial.policy).set(trial.loss)
        if verdict.wins:
            request = PushModelRequest(onnx=verdict.candidate, evidence=verdict.evidence, based_on=version)
            try:
                model = self.connection.call(lambda link: link.stub(ModelsStub).PushModel, request)
            except WrongState as error:
                return Outcome.WAITING, f"nothing published: {error}"
            result = Outcome.PUBLISHED, f"published model {model.version}: {verdict.evidence.summary}"
        else:
            result = (
                Outcome.NO_GAIN,
                f"nothing published, for want of a clear win: {verdict.evidence.summary}",
            )
        self._jobs_read_at_trial = jobs_read
        return result


def _too_few(found: int, needed: int, which: str) -> tuple[Outcome, str]:
    return Outcome.TOO_LITTLE_DATA, f"too little data: {found:,} jobs {which}, and a round needs {needed:,}"
