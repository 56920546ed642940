"""A model with flow control, made from the default one."""

import base64

import numpy as np
import pytest

from agent_runtime.flow_actors import FLOW_KEY, OBSERVED, FlowPart
from agent_runtime.policy import DEFAULT_MODEL
from agent_runtime.schema import VERSION_KEY


def steering_model(version, scenarios, low, high):
    """Its weights stay halfway between their bounds."""
    onnx = pytest.importorskip("onnx", reason="making a model needs the train extra")
    make, real = onnx.helper, onnx.TensorProto.FLOAT
    graph = make.make_graph(
        [
            make.make_node("MatMul", ["observation", "zeros"], ["x"]),
            make.make_node("Sigmoid", ["x"], ["levels"]),
        ],
        "actors",
        [make.make_tensor_value_info(name, real, None) for name in ("past", "observation")],
        [make.make_tensor_value_info("levels", real, None)],
        [onnx.numpy_helper.from_array(np.zeros((OBSERVED, 3), np.float32), "zeros")],
    )
    actors = make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=8)
    part = FlowPart(
        scenarios=scenarios,
        low=[low] * len(scenarios),
        high=[high] * len(scenarios),
        graph_base64=base64.b64encode(actors.SerializeToString()).decode(),
    )
    model = onnx.load(DEFAULT_MODEL)
    kept = {entry.key: entry.value for entry in model.metadata_props}
    make.set_model_props(model, kept | {VERSION_KEY: version, FLOW_KEY: part.model_dump_json()})
    return model.SerializeToString()
