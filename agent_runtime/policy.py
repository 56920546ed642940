"""Policies by name: the hand rules, and ONNX models."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent_runtime import padded
from agent_runtime.flow_actors import FLOW_KEY, SLOW_SECONDS, Actors
from agent_runtime.run_times import RUN_TIMES_KEY, RunTimes, read_run_times
from agent_runtime.schema import FIRST_SITE, SCHEMA, SCHEMA_KEY, VERSION_KEY
from agent_runtime.state import MODEL, NEAREST, RANDOM, THRIFTY, State
from edgebroker.errors import InvalidInput
from edgebroker.limits import MIB

DEFAULT_MODEL = Path(__file__).parent / "models" / "default.onnx"
RULES = {"nearest": NEAREST, "thrifty": THRIFTY, "random": RANDOM}
MAX_MODEL_BYTES = 16 * MIB
# After this many slow answers in a row, a model sits out so many questions before its next chance.
SLOW_STRIKES = 3
BENCHED_QUESTIONS = 1000

Rows = list[list[float]]


@dataclass
class Policy:
    """A hand rule; or, as it stands with `kind` MODEL, a model that is missing."""

    version: str
    kind: int = MODEL
    seed: int = 0
    actors: Actors | None = None
    run_times: RunTimes | None = None
    is_padded: bool = False

    def answer(self, state: State, first_turn: int, count: int, widest: int) -> Rows | None:
        """The scores of the turns that were just observed, or None if there is no sound answer."""
        if not self.is_padded:
            return self.score(state.features[:count, :widest], state.kinds[:count, :widest])
        return padded.answer(state, range(first_turn, first_turn + count), self.logits)

    def score(self, features: NDArray[np.float32], kinds: NDArray[np.int32]) -> Rows | None:
        return None

    def logits(self, observation: NDArray[np.float32]) -> Rows | None:
        return None


def _open_session(model: bytes) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4
    options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class ModelPolicy(Policy):
    def __init__(self, model: bytes, source: str) -> None:
        mend = "make one with `edgebroker train`"
        try:
            self._session = _open_session(model)
        except Exception:  # onnxruntime's errors share no narrower base.
            raise InvalidInput(f"{source} is not an ONNX model; {mend}") from None
        metadata = self._session.get_modelmeta().custom_metadata_map
        schema = metadata.get(SCHEMA_KEY)
        if schema not in (SCHEMA, padded.SCHEMA):
            raise InvalidInput(
                f"{source} is not a placement model with input schema {SCHEMA} or {padded.SCHEMA}; {mend}"
            )
        super().__init__(metadata.get(VERSION_KEY, "unversioned")[:64], is_padded=schema == padded.SCHEMA)
        if FLOW_KEY in metadata:
            self.actors = Actors(metadata[FLOW_KEY], source, _open_session)
        if RUN_TIMES_KEY in metadata:
            self.run_times = read_run_times(metadata[RUN_TIMES_KEY], source)
        self._strikes = self._benched = 0

    def infer(self, features: NDArray[np.float32], kinds: NDArray[np.int32]) -> NDArray[np.float32]:
        """The model's raw output, unchecked."""
        scores: NDArray[np.float32] = self._session.run(["scores"], {"features": features, "kinds": kinds})[0]
        return scores

    def score(self, features: NDArray[np.float32], kinds: NDArray[np.int32]) -> Rows | None:
        return self._checked(lambda: self.infer(features, kinds), (len(kinds), FIRST_SITE + kinds.shape[1]))

    def logits(self, observation: NDArray[np.float32]) -> Rows | None:
        inputs = {"observation": observation}
        return self._checked(lambda: self._session.run(["logits"], inputs)[0], (padded.JOBS, padded.ACTIONS))

    def _checked(self, infer: Callable[[], NDArray[np.float32]], shape: tuple[int, int]) -> Rows | None:
        if self._benched:
            self._benched -= 1
            return None
        started = time.thread_time()  # CPU time, so that a busy or sleeping machine is not a slow model.
        try:
            scores = infer()
        except Exception:
            return None
        self._strikes = self._strikes + 1 if time.thread_time() - started > SLOW_SECONDS else 0
        if self._strikes >= SLOW_STRIKES:
            self._benched = BENCHED_QUESTIONS
        if getattr(scores, "shape", None) != shape or scores.dtype != np.float32:
            return None
        rows: Rows = scores.tolist()
        return rows if math.isfinite(sum(map(sum, rows))) else None


def read_model(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            model = file.read(MAX_MODEL_BYTES + 1)
    except OSError as error:
        raise InvalidInput(
            f"cannot read the model {path}: {error.strerror}; "
            f"a policy is default, {', '.join(RULES)} or an ONNX file"
        ) from None
    if len(model) > MAX_MODEL_BYTES:
        raise InvalidInput(
            f"{path} is over {MAX_MODEL_BYTES // MIB} MiB, too large for a model; check the path"
        )
    return model


def model_path(name: str) -> Path:
    return DEFAULT_MODEL if name == "default" else Path(name)


def load_policy(name: str, seed: int = 0) -> Policy:
    """`name` is default, nearest, thrifty, random or the path of an ONNX file."""
    if name in RULES:
        return Policy(name, RULES[name], seed)
    if name == "default" and not DEFAULT_MODEL.exists():
        return Policy("missing")
    return ModelPolicy(read_model(model_path(name)), name)
