from functools import cache

import numpy as np
import torch

from agent_runtime.policy import DEFAULT_MODEL, ModelPolicy
from benchmarks.flow_workload import topology
from trainer.flow.bounds import Bounds
from trainer.flow.networks import Agents
from trainer.flow.onnx_part import Controller, with_flow

torch.set_num_threads(1)
SHIPPED = DEFAULT_MODEL.read_bytes()
FLEET = topology({"share": "40%"})


def controller(mean=0.0, sigma=3.0, shaken=False):
    agents = Agents(3)
    if shaken:
        torch.manual_seed(0)
        for parameter in agents.parameters():
            torch.nn.init.normal_(parameter, std=0.2)
    return Controller(agents, Bounds(np.zeros((3, 3)) + mean, np.full((3, 3), sigma)), 1.0)


def steered_policy(fleet=FLEET, **options):
    return ModelPolicy(with_flow(SHIPPED, controller(**options), fleet), "test")


@cache
def shipped_network():
    from trainer.service.trial import model_player

    return model_player(SHIPPED, "test").network
