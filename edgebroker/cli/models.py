"""`edgebroker models`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from google.protobuf.json_format import MessageToDict

from edgebroker.cli.display import format_time, print_json, print_rows, printable
from edgebroker.cli.options import Command, Config, Flag, Json, option
from edgebroker.credential import load_credential
from edgebroker.domain import IN_SERVICE
from edgebroker.errors import Conflict, InvalidInput, WrongState
from edgebroker.limits import MAX_PUSHED_MODEL_BYTES, MIB
from edgebroker.sdk.connection import Connection
from edgebroker.v1 import models_pb2 as pb
from edgebroker.v1.models_pb2_grpc import ModelsStub

Version = Annotated[str | None, Flag(metavar="VERSION", nargs="?", help="Default: the one in service.")]


def _evidence(model: pb.Model) -> str:
    trials = ", ".join(f"{trial.policy} {trial.loss:.3f}" for trial in model.evidence.trials)
    live = model.probation
    parts = (
        model.evidence.summary or (trials and f"loss on {model.evidence.test_jobs:,} later jobs: {trials}"),
        model.message,
        live.windows > 1
        and not model.message
        and f"live loss {live.loss:.3f}, against {live.previous_loss:.3f}, on {live.jobs:,} jobs",
        not model.pushed_by and "the broker was started with it",
    )
    return "; ".join(part for part in parts if part)


def _as_json(model: pb.Model) -> dict[str, object]:
    record = MessageToDict(model, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)
    return {"evidence": None, "probation": None, **record}


def _print(models: Iterable[pb.Model], as_json: bool) -> None:
    if as_json:
        print_json([_as_json(model) for model in models])
        return
    rows = (
        (model.version, model.state, format_time(model.pushed_at or None), model.pushed_by, _evidence(model))
        for model in models
    )
    print_rows([("VERSION", "STATE", "PUSHED", "BY", "EVIDENCE"), *rows])


def _connect(config: Path | None) -> Connection:
    return Connection(load_credential(config))


def _list(connection: Connection) -> Iterable[pb.Model]:
    return connection.call(lambda link: link.stub(ModelsStub).ListModels, pb.ListModelsRequest()).models


def list_models(as_json: Json = False, config: Config = None) -> None:
    """List the models, newest first, with their evidence."""
    _print(_list(_connect(config)), as_json)


def push(
    file: Annotated[Path, Flag(metavar="FILE", type=Path, help="From `edgebroker train`.")],
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Check a model, and put it in service on probation."""
    try:
        with file.open("rb") as stream:
            onnx = stream.read(MAX_PUSHED_MODEL_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"cannot read the model {file}: {error.strerror}") from None
    if len(onnx) > MAX_PUSHED_MODEL_BYTES:
        raise InvalidInput(f"{file} is over {MAX_PUSHED_MODEL_BYTES // MIB} MiB, too large for a model")
    model = _connect(config).call(
        lambda link: link.stub(ModelsStub).PushModel, pb.PushModelRequest(onnx=onnx)
    )
    if as_json:
        print_json(_as_json(model))
    elif model.state in IN_SERVICE:
        print(printable(f"model {model.version} is in service ({model.state})"))
    else:
        print(printable(f"another model is pinned; `edgebroker models pin {model.version}` serves this one"))


def get(
    out: Annotated[Path, option("--out", "FILE", "Where to write it.", type=Path)],
    version: Version = None,
    config: Config = None,
) -> None:
    """Fetch a model, to simulate it or to train from it."""
    request = pb.GetModelRequest(version=version or "")
    response = _connect(config).call(lambda link: link.stub(ModelsStub).GetModel, request)
    if not response.onnx:
        raise WrongState(f"{response.model.version} is a hand rule, and has no file")
    try:
        with out.open("xb") as file:
            file.write(response.onnx)
    except FileExistsError:
        raise Conflict(f"{out} exists; remove it, or name another file") from None
    except OSError as error:
        raise InvalidInput(f"cannot write {out}: {error.strerror}") from None
    print(printable(f"wrote model {response.model.version} to {out}"))


def pin(version: Version = None, as_json: Json = False, config: Config = None) -> None:
    """Serve one version, whatever is pushed, until `unpin`."""
    request = pb.PinModelRequest(version=version or "")
    _print(_connect(config).call(lambda link: link.stub(ModelsStub).PinModel, request).models, as_json)


def unpin(as_json: Json = False, config: Config = None) -> None:
    """Let pushed models into service again."""
    request = pb.UnpinModelRequest()
    _print(_connect(config).call(lambda link: link.stub(ModelsStub).UnpinModel, request).models, as_json)


def rollback(as_json: Json = False, config: Config = None) -> None:
    """Go back to the model that served before this one."""
    connection = _connect(config)
    serving = next(model for model in _list(connection) if model.state in IN_SERVICE)
    request = pb.RollBackModelRequest(version=serving.version)
    _print(connection.call(lambda link: link.stub(ModelsStub).RollBackModel, request).models, as_json)


COMMANDS: dict[str, Command] = {
    "list": list_models,
    "push": push,
    "get": get,
    "pin": pin,
    "unpin": unpin,
    "rollback": rollback,
}
