"""Routes that manage trained models."""

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from propense.api.hot_path import read_body
from propense.api.openapi import errors
from propense.api.parameters import CheckedName
from propense.domain import limits
from propense.experiments.service import ExperimentService, ModelSummary

_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class ModelList(BaseModel):
    models: list[ModelSummary]


def model_routes(service: ExperimentService) -> APIRouter:
    router = APIRouter(prefix="/models", tags=["models"], responses=errors(401, 403, 503))

    @router.get("")
    async def list_models() -> ModelList:
        return ModelList(models=await service.models())

    @router.get("/{name}", responses=errors(404, 422))
    async def get_model(name: CheckedName) -> ModelSummary:
        return await service.model(name)

    @router.put(
        "/{name}",
        responses={201: {"model": ModelSummary, "description": "Created."}, **errors(413, 422)},
        openapi_extra={"requestBody": {"required": True, "content": _FILE}},
    )
    async def put_model(name: CheckedName, request: Request, response: Response) -> ModelSummary:
        """Store a file that `propense train` wrote. Experiments that use the name switch to it."""
        file = await read_body(request.receive, limits.MODEL_BYTES)
        summary, is_new = await service.put_model(name, file)
        if is_new:
            response.status_code = 201
        return summary

    @router.delete("/{name}", status_code=204, responses=errors(404, 409, 422))
    async def delete_model(name: CheckedName) -> None:
        await service.delete_model(name)

    return router
