"""Routes for probes and for Prometheus."""

import asyncio

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel

from propense.api import metrics
from propense.api.openapi import errors
from propense.api.parameters import KeyHolder
from propense.domain.errors import StoreUnavailableError
from propense.experiments.verdicts import live_verdicts
from propense.store.checks import check_writable, read_health
from propense.store.redis.link import Link


class Health(BaseModel):
    status: str = "ok"


def health_routes(link: Link) -> APIRouter:
    router = APIRouter(tags=["operations"])

    @router.head("/healthz", include_in_schema=False)
    @router.get("/healthz")
    async def healthz() -> Health:
        """The process lives."""
        return Health()

    @router.head("/readyz", include_in_schema=False)
    @router.get("/readyz", responses=errors(503))
    async def readyz() -> Health:
        """Redis takes writes, so the service can decide."""
        await check_writable(link)
        return Health()

    @router.get("/metrics", response_class=PlainTextResponse)
    async def prometheus_metrics(caller: KeyHolder) -> Response:
        try:
            health, verdicts = await read_health(link), await live_verdicts(link, caller)
        except StoreUnavailableError:
            health, verdicts = None, {}
        # In a thread, since its time grows with the number of experiments.
        text = await asyncio.to_thread(metrics.render, health, verdicts, caller)
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    return router
