"""PPO-X's actor as an ONNX file that the broker can serve."""

import hashlib
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from agent_runtime import padded
from agent_runtime.policy import ModelPolicy
from agent_runtime.schema import SCHEMA_KEY, VERSION_KEY
from edgebroker.errors import EdgebrokerError
from trainer.reproduce.placement.layers import RELU, TANH, Dense, Embedding
from trainer.reproduce.placement.networks import CONTINUOUS, SCALE, Extended


def to_onnx(network: Extended) -> bytes:
    """The version is a digest of the weights. The result is checked against the network."""
    nodes, constants = _nodes(network)
    graph = helper.make_graph(
        nodes,
        "ppo-x",
        [helper.make_tensor_value_info("observation", TensorProto.FLOAT, [padded.SIZE])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [padded.JOBS, padded.ACTIONS])],
        constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    digest = hashlib.sha256(network.parameters.value.tobytes()).hexdigest()[:12]
    helper.set_model_props(model, {SCHEMA_KEY: padded.SCHEMA, VERSION_KEY: f"ppo-x-{digest}"})
    data: bytes = model.SerializeToString()

    observation = np.floor(np.random.default_rng(0).uniform(0, padded.HIGHEST + 1)).astype(np.float32)
    logits = ModelPolicy(data, "the exported model").logits(observation)
    expected, _ = network(observation[None], padded.JOBS)
    if logits is None or not np.allclose(np.ravel(logits), expected[0], rtol=1e-3, atol=1e-3):
        raise EdgebrokerError("the exported model differs from the network")
    return data


def _nodes(network: Extended) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def name_of(value: str | NDArray[Any]) -> str:
        if isinstance(value, str):
            return value
        constants.append(numpy_helper.from_array(value, f"constant{len(constants)}"))
        return str(constants[-1].name)

    def apply(operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [name_of(value) for value in inputs]
        nodes.append(helper.make_node(operator, names, [f"value{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def dense(value: str, *layers: Dense) -> str:
        for layer in layers:
            value = apply("Add", apply("MatMul", value, layer.weight.value), layer.bias.value)
            value = apply({TANH: "Tanh", RELU: "Relu"}.get(layer.activation, "Identity"), value)
        return value

    def embedded(embedding: Embedding, rows: NDArray[np.int64]) -> str:
        columns = rows[:, embedding.first_field :][:, :2]
        categories = apply("Cast", apply("Gather", "observation", columns), to=TensorProto.INT64)
        _, table_size, width = embedding.tables.value.shape
        entries = apply("Add", categories, np.array([0, table_size]))
        vectors = apply("Gather", embedding.tables.value.reshape(-1, width), entries)
        return apply("Reshape", vectors, np.array([-1]))

    host_columns, job_columns = np.split(np.arange(padded.SIZE), [padded.FIRST_JOB])
    hosts = embedded(network.host_embedding, host_columns.reshape(padded.HOSTS, -1))
    jobs = embedded(network.job_embedding, job_columns.reshape(padded.JOBS, -1))
    bias = apply("Add", apply("MatMul", hosts, network.host_weight.value), network.categorical1.bias.value)
    categorical = apply("Relu", apply("Add", apply("MatMul", jobs, network.categorical1.weight.value), bias))
    continuous = apply("Gather", apply("Mul", "observation", SCALE), CONTINUOUS)
    joint = apply(
        "Concat",
        dense(categorical, network.categorical2),
        dense(continuous, network.continuous1, network.continuous2),
        axis=0,
    )
    logits = dense(apply("Add", joint, dense(joint, network.adaptation)), *network.actor)
    shape = name_of(np.array([padded.JOBS, padded.ACTIONS]))
    return [*nodes, helper.make_node("Reshape", [logits, shape], ["logits"])], constants
