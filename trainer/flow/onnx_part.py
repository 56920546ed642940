"""Puts trained flow control into a model's file, and takes it out to train on."""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from agent_runtime.flow_actors import FLOW_KEY, OBSERVED, Actors, FlowPart, blank_past
from agent_runtime.flow_observation import PRICE_COLUMN
from agent_runtime.state import TOLERANCES
from edgebroker.topology import Topology
from trainer.flow.bounds import Bounds
from trainer.flow.networks import FIRST_GAIN, MEMORY, MESSAGE, Agents
from trainer.onnx_file import with_part


@dataclass(frozen=True)
class Controller:
    """For a topology's scenarios, in its order. The actors act once in each `period` of seconds."""

    agents: Agents
    bounds: Bounds
    period: float


def with_flow(model: bytes, controller: Controller, topology: Topology) -> bytes:
    """The placement model with these actors, under a new version."""
    part = FlowPart(
        scenarios=list(topology.scenarios),
        preferred=[name for name, scenario in topology.scenarios.items() if scenario.has_preference],
        period=controller.period,
        low=controller.bounds.low.tolist(),
        high=controller.bounds.high.tolist(),
        graph_base64=base64.b64encode(_graph(controller.agents, len(topology.scenarios))).decode(),
    ).model_dump_json()
    return with_part(model, FLOW_KEY, part)


def controller_of(actors: Actors | None, topology: Topology) -> Controller | None:
    """None unless the actors are this release's, and were trained for the same scenarios."""
    preferred = [name for name, scenario in topology.scenarios.items() if scenario.has_preference]
    if not actors or (actors.part.scenarios, actors.part.preferred) != (list(topology.scenarios), preferred):
        return None
    graph = onnx.load_from_string(base64.b64decode(actors.part.graph_base64)).graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    agents = Agents(len(topology.scenarios))
    try:
        agents.load_state_dict({name: torch.tensor(stored[name]) for name in agents.state_dict()})
    except (KeyError, RuntimeError):
        return None
    return Controller(agents, Bounds.between(actors.low, actors.high), actors.part.period)


def _graph(agents: Agents, count: int) -> bytes:
    """`Agents.forward` for one fleet. Weights keep their torch names."""
    tensors = [numpy_helper.from_array(value.numpy(), name) for name, value in agents.state_dict().items()]
    nodes: list[onnx.NodeProto] = []

    def constant(value: Any, dtype: Any = np.int64) -> str:
        tensors.append(numpy_helper.from_array(np.array(value, dtype), f"constant{len(tensors)}"))
        return str(tensors[-1].name)

    def apply(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"value{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def columns(value: str, start: int, end: int) -> str:
        return apply("Slice", value, constant([start]), constant([end]), constant([-1]))

    def both_directions(name: str) -> str:
        # torch orders the gates input, forget, cell, output; ONNX input, output, forget, cell.
        gates = constant(np.arange(4 * MEMORY).reshape(4, -1)[[0, 3, 1, 2]].reshape(1, -1))
        ways = (apply("Gather", f"lstm.{name}_l0{way}", gates) for way in ("", "_reverse"))
        return apply("Concat", *ways, axis=0)

    biases = apply("Concat", both_directions("bias_ih"), both_directions("bias_hh"), axis=1)
    inputs = ["past", both_directions("weight_ih"), both_directions("weight_hh"), biases]
    nodes.append(
        helper.make_node("LSTM", inputs, ["", "last"], hidden_size=MEMORY, direction="bidirectional")
    )
    to_everyone = constant(np.full((count, 1, 1), agents.messages), np.float32)
    message = apply("Mul", apply("Reshape", "last", constant([1, 1, MESSAGE])), to_everyone)
    value = apply("Concat", message, apply("Unsqueeze", "observation", constant([1])), axis=2)
    for layer in range(len(agents.weights)):
        product = apply("MatMul", apply("Relu", value) if layer else value, f"weights.{layer}")
        value = apply("Add", product, f"biases.{layer}")
    value = apply("Flatten", value)
    price = apply("Mul", columns("observation", PRICE_COLUMN, OBSERVED), constant(FIRST_GAIN, np.float32))
    push = apply("Mul", apply("Exp", columns(value, TOLERANCES, 2 * TOLERANCES)), price)
    nodes.append(helper.make_node("Sigmoid", [apply("Add", columns(value, 0, TOLERANCES), push)], ["levels"]))

    past, observation, levels = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in (
            ("past", blank_past(count).shape),
            ("observation", (count, OBSERVED)),
            ("levels", (count, TOLERANCES)),
        )
    )
    graph = helper.make_graph(nodes, "flow", [past, observation], [levels], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    data: bytes = model.SerializeToString()
    return data
