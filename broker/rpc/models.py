"""The Models service."""

import asyncio

from broker.model_loading import load_pushed, load_stored, read_stored
from broker.rpc.access import current
from broker.rpc.status import Context
from broker.term import Term
from edgebroker.errors import InvalidInput
from edgebroker.v1 import models_pb2 as pb

MAX_EVIDENCE_BYTES = 4096


class ModelsService:
    def __init__(self) -> None:
        # A change loads a model between looking and acting, and a check takes a whole process.
        self._one_at_a_time = asyncio.Lock()

    async def PushModel(self, request: pb.PushModelRequest, _: Context) -> pb.Model:
        term, call = current()
        if request.evidence.ByteSize() > MAX_EVIDENCE_BYTES:
            raise InvalidInput(f"the evidence is over {MAX_EVIDENCE_BYTES} bytes; shorten it")
        async with self._one_at_a_time:
            policy = await load_pushed(request.onnx)
            model = term.core.models.push(request, policy, call.caller, term.clock())
            await term.commit()
        return model

    async def ListModels(self, _request: pb.ListModelsRequest, _: Context) -> pb.ListModelsResponse:
        return await _committed_listing(current()[0])

    async def GetModel(self, request: pb.GetModelRequest, _: Context) -> pb.GetModelResponse:
        term, _call = current()
        model = term.core.models.find(request.version)
        await term.commit()
        return pb.GetModelResponse(
            model=model, onnx=await read_stored(term.store, term.core.models.base, model.version)
        )

    async def PinModel(self, request: pb.PinModelRequest, _: Context) -> pb.ListModelsResponse:
        term, _call = current()
        models = term.core.models
        async with self._one_at_a_time:
            model = models.find(request.version)
            models.pin(model, await load_stored(term.store, models.base, model.version))
            return await _committed_listing(term)

    async def UnpinModel(self, _request: pb.UnpinModelRequest, _: Context) -> pb.ListModelsResponse:
        term, _call = current()
        term.core.models.unpin()
        return await _committed_listing(term)

    async def RollBackModel(self, request: pb.RollBackModelRequest, _: Context) -> pb.ListModelsResponse:
        term, call = current()
        models = term.core.models
        async with self._one_at_a_time:
            model = models.find(request.version)
            if model is models.find(""):
                earlier = await load_stored(term.store, models.base, models.predecessor().version)
                models.roll_back(model.version, earlier, call.caller.name)
            return await _committed_listing(term)


async def _committed_listing(term: Term) -> pb.ListModelsResponse:
    listing = pb.ListModelsResponse(models=term.core.models.listing())
    await term.commit()
    return listing
