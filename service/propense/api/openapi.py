"""The OpenAPI document. Bodies are parsed outside FastAPI, so they are described here."""

import asyncio
from functools import cache
from typing import Any

from fastapi import APIRouter, FastAPI, Response
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from pydantic_core import to_json

from propense.api.refusals import ErrorInBatch, ErrorReply
from propense.domain.events import EventBatch, MergeRequest
from propense.domain.messages import (
    ActivateRequest,
    ChooseBatch,
    ChooseReply,
    ChooseRequest,
    RewardBatch,
    RewardReply,
    RewardRequest,
)

_REFERENCE = "#/components/schemas/{model}"
_MODELS: dict[type[BaseModel], None] = {}  # those that the document refers to
_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
FILE_BODY = {"requestBody": {"required": True, "content": _FILE}}
_SENT_BY_APPS = "RewardRequest", "Event", "CatalogueItem", "Example"
_ERRORS = {
    401: "The service has keys, and the request has none of them.",
    403: "The key has another role or other experiments; or, without keys, another site asks.",
    404: "No such experiment, version, decision or model.",
    409: "It conflicts with the present state.",
    410: "The decision's reward window has closed.",
    412: "The experiment is no longer at the version in If-Match.",
    413: "The body is too large.",
    422: "The request is invalid; the message names the field.",
    429: "A public key's allowance is used up for this address. See Retry-After.",
    503: "Redis did not answer in time, or the worker is overloaded. See Retry-After.",
}


class ChooseResults(BaseModel):
    results: list[ChooseReply | ErrorInBatch]


class RewardResults(BaseModel):
    results: list[RewardReply | ErrorInBatch]


def errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": ErrorReply, "description": _ERRORS[status]} for status in statuses}


def _json(model: type[BaseModel]) -> dict[str, Any]:
    _MODELS[model] = None
    content: dict[str, Any] = {"schema": {"$ref": _REFERENCE.format(model=model.__name__)}}
    if examples := model.model_json_schema().get("examples"):
        content["examples"] = {str(n): {"value": value} for n, value in enumerate(examples, 1)}
    return {"application/json": content}


def request_body(model: type[BaseModel], required: bool = True) -> dict[str, Any]:
    return {"requestBody": {"required": required, "content": _json(model)}}


def _hot_path(
    name: str, summary: str, request: type[BaseModel], reply: type[BaseModel], *statuses: int
) -> dict[str, Any]:
    responses = {"200": {"description": "Stored in Redis.", "content": _json(reply)}}
    for status in sorted((401, 403, 413, 422, 429, 503, *statuses)):
        responses[str(status)] = {"description": _ERRORS[status], "content": _json(ErrorReply)}
    operation = {"tags": ["deciding"], "operationId": name, "summary": summary}
    return {"post": operation | request_body(request) | {"responses": responses}}


def document_routes(app: FastAPI) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @cache
    def written() -> asyncio.Task[bytes]:
        """Once, and in a thread, since it takes as long as thousands of decisions."""
        return asyncio.create_task(asyncio.to_thread(lambda: to_json(_document(app))))

    @router.api_route("/openapi.json", methods=["GET", "HEAD"])
    async def document() -> Response:
        return Response(await asyncio.shield(written()), media_type="application/json")

    return router


def _document(app: FastAPI) -> dict[str, Any]:
    spec = get_openapi(title=app.title, version=app.version, routes=app.routes)
    spec["components"]["securitySchemes"] = {
        "key": {"type": "http", "scheme": "bearer"},
        "public_key": {"type": "apiKey", "in": "query", "name": "key"},
    }
    spec["security"] = [{}, {"key": []}, {"public_key": []}]
    deciding = {
        "/choose": _hot_path("choose", "Choose an arm", ChooseRequest, ChooseReply, 404),
        "/reward": _hot_path("reward", "Reward a decision", RewardRequest, RewardReply, 404, 410),
        "/activate": _hot_path(
            "activate", "Count a deferred decision", ActivateRequest, RewardReply, 404, 410
        ),
        "/choose/batch": _hot_path(
            "choose_batch", "Make many decisions", ChooseBatch, ChooseResults
        ),
        "/reward/batch": _hot_path("reward_batch", "Send many rewards", RewardBatch, RewardResults),
        "/events": _hot_path("send_events", "Say what units did", EventBatch, RewardResults),
        "/units/merge": _hot_path(
            "merge_units", "Make two ids one", MergeRequest, RewardReply, 409
        ),
    }
    others = spec["paths"]
    spec["paths"] = {
        path: deciding.get(path, {}) | others.get(path, {}) for path in deciding | others
    }
    _, schemas = models_json_schema(
        [(model, "validation") for model in _MODELS], ref_template=_REFERENCE
    )
    for name, schema in schemas["$defs"].items():
        _leave_optional(schema, name in _SENT_BY_APPS)
    spec["components"]["schemas"] |= schemas["$defs"]
    return spec


def _leave_optional(schema: dict[str, Any], is_sent_by_apps: bool) -> None:
    """Generators of types take a field with a `default` to be one that must be there."""
    for field in schema.get("properties", {}).values():
        if field.get("default") is None:
            field.pop("default", None)
        elif is_sent_by_apps:
            usual = f"By default {to_json(field.pop('default')).decode()}."
            field["description"] = f"{field.get('description', '')} {usual}".lstrip()
