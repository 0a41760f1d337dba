"""The routes that show and erase a unit."""

from fastapi import APIRouter

from propense.api.openapi import errors
from propense.api.parameters import AnyId, KeyHolder, Service
from propense.experiments.people import UnitReport, unit_report
from propense.serving.people import People
from propense.store.redis.link import Link


def unit_routes(link: Link, people: People) -> APIRouter:
    router = APIRouter(tags=["operations"], responses=errors(401, 403, 422, 503))

    @router.get("/units/{unit:text}")
    async def get_unit(caller: KeyHolder, unit: AnyId) -> UnitReport:
        """A person's ids, sticky arms, and latest events and decisions."""
        caller.require("admin")
        caller.require_unlimited("a unit is in every experiment")
        return await unit_report(link, people, unit)

    @router.delete("/units/{unit:text}", status_code=204)
    async def erase_unit(service: Service, unit: AnyId) -> None:
        """Erase a person from Redis, under all their ids. Then run `propense erase` on the log."""
        await service.erase(unit)

    return router
