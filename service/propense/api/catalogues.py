"""Routes that manage catalogues and their items."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel

from propense.api.hot_path import read_body
from propense.api.openapi import errors, request_body
from propense.api.parameters import AnyId, CheckedName, KeyHolder
from propense.domain import limits
from propense.domain.catalogue import CatalogueItem, CatalogueSummary, ItemBatch, ItemIds, ItemPage
from propense.domain.errors import UnknownItemError
from propense.domain.validation import parse
from propense.experiments.catalogues import CatalogueService


class CatalogueList(BaseModel):
    catalogues: list[CatalogueSummary]


async def _service(request: Request, caller: KeyHolder) -> CatalogueService:
    return CatalogueService(request.app.state.link, caller)


_Service = Annotated[CatalogueService, Depends(_service)]


def catalogue_routes() -> APIRouter:
    router = APIRouter(prefix="/catalogues", tags=["catalogues"], responses=errors(401, 403, 503))

    @router.get("")
    async def list_catalogues(service: _Service) -> CatalogueList:
        return CatalogueList(catalogues=await service.summaries())

    @router.get("/{name}", responses=errors(404, 422))
    async def get_catalogue(service: _Service, name: CheckedName) -> CatalogueSummary:
        return await service.summary(name)

    @router.delete("/{name}", status_code=204, responses=errors(404, 409, 422))
    async def delete_catalogue(service: _Service, name: CheckedName) -> None:
        await service.delete(name)

    @router.post(
        "/{name}/items", responses=errors(404, 409, 413, 422), openapi_extra=request_body(ItemBatch)
    )
    async def put_items(service: _Service, name: CheckedName, request: Request) -> CatalogueSummary:
        """Add or replace items. The first makes the catalogue."""
        batch = parse(ItemBatch, await read_body(request.receive))
        return await service.put_items(name, batch.items)

    @router.get("/{name}/items", responses=errors(404, 422))
    async def list_items(
        service: _Service,
        name: CheckedName,
        cursor: Annotated[str, Query(pattern=r"^[0-9]{1,19}$")] = "0",
        limit: Annotated[int, Query(ge=1, le=limits.BATCH, description="Roughly.")] = 100,
    ) -> ItemPage:
        """A page of the items, in no order. An item may come on two pages."""
        return await service.page(name, cursor, limit)

    @router.post(
        "/{name}/delete", responses=errors(404, 413, 422), openapi_extra=request_body(ItemIds)
    )
    async def delete_items(
        service: _Service, name: CheckedName, request: Request
    ) -> CatalogueSummary:
        """Delete those of some items that are there."""
        await service.delete_items(name, parse(ItemIds, await read_body(request.receive)).ids)
        return await service.summary(name)

    @router.get("/{name}/items/{id:text}", responses=errors(404, 422))
    async def get_item(service: _Service, name: CheckedName, id: AnyId) -> CatalogueItem:
        return await service.item(name, id)

    @router.delete("/{name}/items/{id:text}", status_code=204, responses=errors(404, 422))
    async def delete_item(service: _Service, name: CheckedName, id: AnyId) -> None:
        """No request that comes after the reply gets the item."""
        if not await service.delete_items(name, [id]):
            raise UnknownItemError(name, id)

    return router
