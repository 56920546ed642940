"""A network as one ONNX file, and back. Weights keep their torch names, so training can resume from it."""

import hashlib
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from agent_runtime.policy import ModelPolicy
from agent_runtime.schema import FEATURES, KINDS, OPTIONS, PADDING, SCHEMA, SCHEMA_KEY, VERSION_KEY, WINDOW
from edgebroker.errors import EdgebrokerError, InvalidInput
from trainer.network import Network

CHECKED_SIZES = ((1, 1), (1, 3), (7, 2), (50, 3), (WINDOW, OPTIONS))


def to_onnx(network: Network, notes: dict[str, str] | None = None) -> bytes:
    """The version is a digest of the weights. The result is checked against torch."""
    weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    constants = {"shown": (np.arange(KINDS) != PADDING).astype(np.float32)[:, None]}
    graph = helper.make_graph(
        _nodes(),
        "placement",
        [
            helper.make_tensor_value_info("features", TensorProto.FLOAT, ["jobs", "sites", FEATURES]),
            helper.make_tensor_value_info("kinds", TensorProto.INT32, ["jobs", "sites"]),
        ],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["jobs", "scores"])],
        [numpy_helper.from_array(array, name) for name, array in (weights | constants).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    version = hashlib.sha256(b"".join(array.tobytes() for array in weights.values())).hexdigest()[:12]
    helper.set_model_props(model, {SCHEMA_KEY: SCHEMA, VERSION_KEY: version} | (notes or {}))
    data: bytes = model.SerializeToString()
    _check_against_torch(network, data)
    return data


def with_part(model: bytes, key: str, part: str) -> bytes:
    """The model with one more item of metadata, under a new version."""
    loaded = onnx.load_from_string(model)
    metadata = {entry.key: entry.value for entry in loaded.metadata_props}
    version = hashlib.sha256((metadata[VERSION_KEY] + part).encode()).hexdigest()[:12]
    helper.set_model_props(loaded, metadata | {key: part, VERSION_KEY: version})
    data: bytes = loaded.SerializeToString()
    return data


def _nodes() -> list[onnx.NodeProto]:
    """`Network.forward`, written out: few nodes, since each costs more to call than to compute."""
    nodes: list[onnx.NodeProto] = []

    def apply(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"value{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def linear(name: str, value: str) -> str:
        return apply("Add", apply("MatMul", value, apply("Transpose", f"{name}.weight")), f"{name}.bias")

    def relu(name: str, value: str) -> str:
        return apply("Relu", linear(name, value))

    kind_table = relu("categorical2", relu("categorical1", "embedding.weight"))
    continuous = relu("continuous2", relu("continuous1", apply("Softsign", "features")))
    joint = apply("Concat", continuous, apply("Gather", kind_table, "kinds"), axis=-1)
    latent = apply("Mul", apply("Add", joint, relu("adaptation", joint)), apply("Gather", "shown", "kinds"))
    job = linear("job2", relu("job1", apply("ReduceMax", latent, axes=[1], keepdims=0)))
    sites = apply("Flatten", linear("site", latent))
    return [*nodes, helper.make_node("Concat", [job, sites], ["scores"], axis=-1)]


def _check_against_torch(network: Network, model: bytes) -> None:
    policy, rng = ModelPolicy(model, "the exported model"), np.random.default_rng(0)
    for size in CHECKED_SIZES:
        features = rng.normal(0, 2, (*size, FEATURES)).astype(np.float32)
        kinds = rng.integers(KINDS, size=size, dtype=np.int32)
        with torch.no_grad():
            expected = network(torch.from_numpy(features), torch.from_numpy(kinds)).numpy()
        if not np.allclose(policy.infer(features, kinds), expected, rtol=1e-3, atol=1e-3):
            raise EdgebrokerError(
                f"the exported model differs from torch for {size[0]} jobs on {size[1]} sites"
            )


def from_onnx(model: bytes, source: str) -> Network:
    ModelPolicy(model, source)  # Refuses what is not a placement model.
    stored = {tensor.name: tensor for tensor in onnx.load_from_string(model).graph.initializer}
    network = Network()
    try:
        network.load_state_dict(
            {name: torch.tensor(numpy_helper.to_array(stored[name])) for name in network.state_dict()}
        )
    except (KeyError, RuntimeError):
        raise InvalidInput(
            f"{source} has another architecture; start from a model of `edgebroker train`"
        ) from None
    return network
