"""Which policy is in service: pushes, probation, pins and rollbacks."""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from agent_runtime.policy import Policy
from broker.core.changes import Pending
from broker.core.probation import Probation, Reading, Verdict
from broker.store.base import Table
from broker.store.records_pb2 import ModelIndex
from edgebroker.domain import IN_SERVICE, PINNED, PROBATION, SERVING
from edgebroker.errors import NotFound, WrongState
from edgebroker.limits import NAME_PATTERN
from edgebroker.v1.fleet_pb2 import ADMIN, Credential
from edgebroker.v1.models_pb2 import Model, PushModelRequest

INDEX_KEY = b"models"
MAX_MODELS = 20
STORED, RETIRED, ROLLED_BACK = "stored", "retired", "rolled-back"


@dataclass(frozen=True)
class BasePolicy:
    """The one that the broker was started with. It serves when no stored model does."""

    policy: Policy
    # Empty for a hand rule.
    onnx: bytes = b""
    # The operator named it, and did not just take the default.
    named: bool = False


def wanted_at_start(index: ModelIndex) -> list[str]:
    """The stored versions that must be loaded: the one in service, and the one before it."""
    serving = [model for model in index.models if model.state in IN_SERVICE]
    wanted = {version for model in serving for version in (model.version, model.previous)}
    return [model.version for model in index.models if model.version in wanted]


class Models:
    def __init__(
        self,
        base: BasePolicy,
        index: ModelIndex,
        loaded: Mapping[str, Policy],
        reading: Callable[[], Reading],
        pending: Pending,
    ) -> None:
        """`loaded` has those of `wanted_at_start` that this release can run."""
        self.base = base
        self._stored = list(index.models)
        self._reading = reading
        self._pending = pending
        self._base_model = Model(
            version=base.policy.version,
            state=PINNED if index.base_pinned else SERVING,
            size_bytes=len(base.onnx),
            sha256=hashlib.sha256(base.onnx).hexdigest(),
        )
        self._policies = {**loaded, base.policy.version: base.policy}
        self._probation: Probation | None = None
        self.rollbacks = 0

        serving = self._serving = next(model for model in self.listing() if model.state in IN_SERVICE)
        if serving is not self._base_model:
            self._base_model.state = RETIRED
            if base.named and base.policy.version != index.base_version:
                self._serve(self._base_model, SERVING)
            elif serving.version not in loaded:
                self._roll_back("this release cannot load it")
            elif serving.state == PROBATION:
                self._serve(serving, PROBATION)
        self._save()

    @property
    def policy(self) -> Policy:
        """The one to place with now."""
        if self._probation is not None and not self._probation.new_models_turn:
            return self._policies.get(self._serving.previous, self.base.policy)
        return self._policies[self._serving.version]

    def listing(self) -> list[Model]:
        return [*reversed(self._stored), self._base_model]

    def find(self, version: str) -> Model:
        """An empty version means the one in service."""
        for model in self.listing():
            if model.version == (version or self._serving.version):
                return model
        raise NotFound(f"there is no model {version[:64]!r}; see `edgebroker models list`", "UNKNOWN_MODEL")

    def push(self, request: PushModelRequest, policy: Policy, pusher: Credential, now: float) -> Model:
        """`policy` is the request's model, loaded and checked."""
        sha256, serving = hashlib.sha256(request.onnx).hexdigest(), self._serving
        known = next((model for model in self.listing() if model.sha256 == sha256), None)
        if known is serving:
            return serving
        if request.based_on not in ("", serving.version):
            raise WrongState(
                f"the model in service is now {serving.version}; compare with that one", "STALE_MODEL"
            )
        if pusher.role != ADMIN and serving.state == PROBATION:
            raise WrongState(
                f"model {serving.version} is still on probation; try again later", "ON_PROBATION"
            )
        if pusher.role != ADMIN and known is not None and known.state == ROLLED_BACK:
            raise WrongState(
                f"model {known.version} was rolled back; only an admin may push it", "ROLLED_BACK"
            )

        model = known or self._store(request, policy.version, sha256, pusher.name, now)
        if serving.state != PINNED:
            self._replace(model, policy, SERVING if model is self._base_model else PROBATION)
        self._save()
        return model

    def _store(self, request: PushModelRequest, version: str, sha256: str, pusher: str, now: float) -> Model:
        if not re.fullmatch(NAME_PATTERN, version) or any(
            model.version == version for model in self.listing()
        ):
            version = sha256[:16]
        writes = self._pending.changes.batch.writes[Table.MODELS]
        if len(self._stored) >= MAX_MODELS:
            needed = (self._serving.version, self._serving.previous)
            oldest = next(model for model in self._stored if model.version not in needed)
            writes[oldest.version.encode()] = None
            self._stored.remove(oldest)
        writes[version.encode()] = request.onnx
        model = Model(
            version=version,
            state=STORED,
            pushed_by=pusher,
            pushed_at=now,
            size_bytes=len(request.onnx),
            sha256=sha256,
            evidence=request.evidence if request.HasField("evidence") else None,
        )
        self._stored.append(model)
        return model

    def pin(self, model: Model, policy: Policy) -> None:
        if model is self._serving:
            self._serve(model, PINNED)
        else:
            self._replace(model, policy, PINNED)

    def unpin(self) -> None:
        if self._serving.state == PINNED:
            self._serve(self._serving, SERVING)

    def predecessor(self) -> Model:
        if self._serving is self._base_model:
            raise WrongState(
                f"{self._serving.version} is what the broker was started with, so there is none to go "
                "back to; pin another, or restart with --policy thrifty"
            )
        earlier = (model for model in self.listing() if model.version == self._serving.previous)
        return next((model for model in earlier if model.state != ROLLED_BACK), self._base_model)

    def roll_back(self, version: str, earlier: Policy, who: str) -> None:
        """`earlier` is the predecessor, loaded."""
        if version in ("", self._serving.version):
            self._policies[earlier.version] = earlier
            self._roll_back(f"rolled back by {who}")

    def judge(self, run_time: float) -> None:
        if self._probation is None:
            return
        verdict = self._probation.observe(self._reading(), run_time)
        report = self._probation.report()
        if report.windows != self._serving.probation.windows:
            self._serving.probation.CopyFrom(report)
            self._save()
        if verdict is Verdict.PASSED:
            self._serve(self._serving, SERVING)
        elif verdict is Verdict.UNSOUND:
            self._roll_back("it kept giving slow or meaningless answers")
        elif verdict is Verdict.WORSE:
            self._roll_back(f"its live loss was {report.loss:.3f}, against {report.previous_loss:.3f}")

    def _roll_back(self, why: str) -> None:
        failed, earlier = self._serving, self.predecessor()
        self._serve(earlier if earlier.version in self._policies else self._base_model, SERVING)
        failed.state, failed.message = ROLLED_BACK, why
        self.rollbacks += 1
        self._save()

    def _replace(self, model: Model, policy: Policy, state: str) -> None:
        serving = self._serving
        # A model that has not passed its probation is nothing to go back to.
        trusted = serving.previous if serving.state == PROBATION else serving.version
        if model is not self._base_model and trusted != model.version:
            model.previous = trusted
        policy.version = model.version
        self._policies[model.version] = policy
        self._serve(model, state)

    def _serve(self, model: Model, state: str) -> None:
        self._serving.state = RETIRED
        self._serving, model.state, model.message = model, state, ""
        self._probation = Probation(self._reading()) if state == PROBATION else None
        needed = (model.version, model.previous, self._base_model.version)
        self._policies = {version: policy for version, policy in self._policies.items() if version in needed}
        self._save()

    def _save(self) -> None:
        base = self._base_model
        index = ModelIndex(models=self._stored, base_version=base.version, base_pinned=base.state == PINNED)
        self._pending.changes.batch.writes[Table.CLUSTER][INDEX_KEY] = index.SerializeToString()
