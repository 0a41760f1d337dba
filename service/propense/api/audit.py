"""The route of the audit trail."""

from typing import Annotated

from fastapi import APIRouter, Query

from propense.api.openapi import errors
from propense.api.parameters import KeyHolder
from propense.experiments.audit_report import AuditPage, audit_page
from propense.store.redis.link import Link


def audit_routes(link: Link) -> APIRouter:
    router = APIRouter(tags=["operations"], responses=errors(401, 403, 422, 503))

    @router.get("/audit")
    async def get_audit(
        caller: KeyHolder,
        experiment: str | None = None,
        before: Annotated[int | None, Query(ge=1, lt=2**53, description="An event's id.")] = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    ) -> AuditPage:
        """Which key changed what, and when."""
        return await audit_page(link, caller, experiment, before, limit)

    return router
