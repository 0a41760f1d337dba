"""Routes that manage trained models."""

import asyncio

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from propense.api.changes import check_catalogue
from propense.api.openapi import errors
from propense.api.parameters import CheckedName
from propense.api.wire import read_body
from propense.domain import limits
from propense.domain.errors import ConflictError, RequestError
from propense.store import models as store
from propense.store.experiments import list_experiments
from propense.store.link import Link
from propense_policies.trained.file import ModelFileError, digest_of, load_model

_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class ModelSummary(BaseModel):
    name: str
    digest: str = Field(description="Names this very file, in the log too.")
    bytes: int
    items: int
    stages: int
    notes: dict[str, str | int | float]


class ModelList(BaseModel):
    models: list[ModelSummary]


def _checked(name: str, file: bytes) -> ModelSummary:
    try:
        model = load_model(file)
    except ModelFileError as error:
        raise RequestError(f"body: the model file {error}") from None
    return ModelSummary(
        name=name,
        digest=digest_of(file),
        bytes=len(file),
        items=len(model.catalogue),
        stages=1 if model.ranker is None else 2,
        notes=dict(model.notes),
    )


def model_routes(link: Link) -> APIRouter:
    router = APIRouter(prefix="/models", tags=["models"], responses=errors(401, 403, 503))

    @router.get("")
    async def list_models() -> ModelList:
        summaries = await store.model_summaries(link)
        return ModelList(models=[ModelSummary.model_validate_json(one) for one in summaries])

    @router.get("/{name}", responses=errors(404, 422))
    async def get_model(name: CheckedName) -> ModelSummary:
        return ModelSummary.model_validate_json(await store.model_field(link, name, "summary"))

    @router.put(
        "/{name}",
        responses={201: {"model": ModelSummary, "description": "Created."}, **errors(413, 422)},
        openapi_extra={"requestBody": {"required": True, "content": _FILE}},
    )
    async def put_model(name: CheckedName, request: Request, response: Response) -> ModelSummary:
        """Store a file that `propense train` wrote. Experiments that use the name switch to it."""
        file = await read_body(request.receive, limits.MODEL_BYTES)
        summary = await asyncio.to_thread(_checked, name, file)
        for experiment in await list_experiments(link):
            check_catalogue(experiment.config, name, summary.items)
        if await store.put_model(link, name, file, summary.digest, summary.model_dump_json()):
            response.status_code = 201
        return summary

    @router.delete("/{name}", status_code=204, responses=errors(404, 409, 422))
    async def delete_model(name: CheckedName) -> None:
        for experiment, _, config, _ in await list_experiments(link):
            if name in config.model_names:
                raise ConflictError(f"name: the experiment {experiment!r} is serving this model")
        await store.delete_model(link, name)

    return router
