"""The routes that show and erase a unit."""

from typing import Annotated

from fastapi import APIRouter, Path
from starlette.convertors import PathConvertor, register_url_convertor

from propense.api.openapi import errors
from propense.api.parameters import KeyHolder, Service
from propense.domain import limits
from propense.experiments.people import UnitReport, unit_report
from propense.serving.people import People
from propense.store.redis.link import Link


class _AnyText(PathConvertor):
    """The rest of a path. Starlette's own `path` stops at a line break, which a unit may have."""

    regex = r"[\s\S]*"


_Unit = Annotated[str, Path(min_length=1, max_length=limits.ID_LENGTH)]


def unit_routes(link: Link, people: People) -> APIRouter:
    register_url_convertor("text", _AnyText())
    router = APIRouter(tags=["operations"], responses=errors(401, 403, 422, 503))

    @router.get("/units/{unit:text}")
    async def get_unit(caller: KeyHolder, unit: _Unit) -> UnitReport:
        """A person's ids, sticky arms, and latest events and decisions."""
        caller.require("admin")
        caller.require_unlimited("a unit is in every experiment")
        return await unit_report(link, people, unit)

    @router.delete("/units/{unit:text}", status_code=204)
    async def erase_unit(service: Service, unit: _Unit) -> None:
        """Erase a person from Redis, under all their ids. Then run `propense erase` on the log."""
        await service.erase(unit)

    return router
