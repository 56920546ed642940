"""Small hand-built ONNX models, each with one fault."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from agent_runtime.schema import FEATURES, KINDS, SCHEMA, SCHEMA_KEY, VERSION_KEY

TIER_OF_KIND = ((np.arange(KINDS) - 1) // 2 % 3).astype(np.float32)


def by_tier(version, scores, *, schema=SCHEMA, waste=0, poisoned_by_real_inputs=False):
    """Gives each site the score of its tier, and never holds a job."""
    constants = {
        "table": np.float32(scores)[TIER_OF_KIND.astype(int)],
        "head": np.float32([[0, -100]]),
        "zero": np.float32(0),
        "one": np.float32(1),
        "size": np.int64([waste, waste]),
        "column": np.int64(6),
        "best_qos": np.int64(10),
    }
    nodes = []

    def apply(operator, *inputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    sites = apply("Gather", "table", "kinds")
    nothing = apply(
        "Mul", apply("ReduceMax", apply("Gather", "features", "column", axis=2), axes=[1]), "zero"
    )
    if waste:
        square = apply("Expand", apply("ReduceMax", nothing, keepdims=0), "size")
        nothing = apply("Add", nothing, apply("ReduceMax", apply("MatMul", square, square), keepdims=0))
    if poisoned_by_real_inputs:
        # Real jobs have a best QoS of exactly 1, which random inputs never do.
        gap = apply("Sub", apply("Gather", "features", "best_qos", axis=2), "one")
        sites = apply("Mul", sites, apply("Div", gap, gap))
    nodes.append(helper.make_node("Concat", [apply("Add", "head", nothing), sites], ["scores"], axis=1))
    graph = helper.make_graph(
        nodes,
        version,
        [
            helper.make_tensor_value_info("features", TensorProto.FLOAT, ["jobs", "sites", FEATURES]),
            helper.make_tensor_value_info("kinds", TensorProto.INT32, ["jobs", "sites"]),
        ],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["jobs", "scores"])],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {SCHEMA_KEY: schema, VERSION_KEY: version})
    return model.SerializeToString()


NEAR_FIRST = (3, 2, 1)
CLOUD_FIRST = (1, 2, 3)
