"""Loads models off the broker's loop, and a stranger first in a process that can be killed."""

import asyncio
import sys
from asyncio.subprocess import DEVNULL, PIPE

from agent_runtime.policy import RULES, ModelPolicy, Policy, load_policy, model_path, read_model
from broker.core.models import BasePolicy
from broker.store.base import Store, Table
from edgebroker.errors import InvalidInput
from edgebroker.limits import MAX_PUSHED_MODEL_BYTES, MIB

VETTING_SECONDS = 20.0


def load_base_policy(name: str) -> BasePolicy:
    policy = load_policy(name)
    onnx = b"" if name in RULES or not model_path(name).exists() else read_model(model_path(name))
    return BasePolicy(policy, onnx, named=name != "default")


async def load_pushed(onnx: bytes) -> Policy:
    if len(onnx) > MAX_PUSHED_MODEL_BYTES:
        raise InvalidInput(
            f"the model is over {MAX_PUSHED_MODEL_BYTES // MIB} MiB; use a smaller one", "BAD_MODEL"
        )
    vetting = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", "agent_runtime.vetting", stdin=PIPE, stdout=PIPE, stderr=DEVNULL
    )
    try:
        problem, _ = await asyncio.wait_for(vetting.communicate(onnx), VETTING_SECONDS)
    except TimeoutError:
        raise InvalidInput(
            f"the model gave no answer in {VETTING_SECONDS:g} s; use a smaller one", "BAD_MODEL"
        ) from None
    finally:
        if vetting.returncode is None:
            vetting.kill()
    if vetting.returncode:
        raise InvalidInput(
            problem.decode().strip() or "the model crashed its check; train it again", "BAD_MODEL"
        )
    return await asyncio.to_thread(ModelPolicy, onnx, "the file")


async def read_stored(store: Store, base: BasePolicy, version: str) -> bytes:
    (onnx,) = await store.get(Table.MODELS, [version.encode()])
    return onnx or (base.onnx if version == base.policy.version else b"")


async def load_stored(store: Store, base: BasePolicy, version: str) -> Policy:
    if version == base.policy.version:
        return base.policy
    policy = await asyncio.to_thread(ModelPolicy, await read_stored(store, base, version), f"model {version}")
    policy.version = version
    return policy
