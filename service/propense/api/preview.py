"""The route that previews a decision."""

from fastapi import APIRouter, Request

from propense.api.heavy_work import HeavyWork
from propense.api.hot_path import read_body
from propense.api.openapi import errors, request_body
from propense.api.parameters import KeyHolder
from propense.domain.messages import ChooseRequest
from propense.domain.validation import parse
from propense.experiments.preview import Preview


def preview_routes(work: HeavyWork) -> APIRouter:
    router = APIRouter(tags=["deciding"], responses=errors(401, 403, 404, 413, 422, 503))

    @router.post("/preview", openapi_extra=request_body(ChooseRequest))
    async def preview_decision(caller: KeyHolder, request: Request) -> Preview:
        """Each arm's chance for a body of /choose. Nothing is stored or learned."""
        body = parse(ChooseRequest, await read_body(request.receive))
        caller.check(body.experiment)
        return await work.preview(body)

    return router
