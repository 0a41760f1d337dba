"""Routes that manage catalogues and their items."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel

from propense.api.hot_path import body_chunks, read_body
from propense.api.openapi import FILE_BODY, errors, request_body
from propense.api.parameters import AnyId, CheckedName, KeyHolder
from propense.api.tables import TableReader
from propense.domain import limits
from propense.domain.catalogue import CatalogueItem, CatalogueSummary, ItemBatch, ItemIds, ItemPage
from propense.domain.errors import UnknownItemError
from propense.domain.validation import parse
from propense.experiments.catalogues import CatalogueService

_LINES = "application/x-ndjson"


class CatalogueList(BaseModel):
    catalogues: list[CatalogueSummary]


async def _service(request: Request, caller: KeyHolder) -> CatalogueService:
    return CatalogueService(request.app.state.link, caller)


_Service = Annotated[CatalogueService, Depends(_service)]


def catalogue_routes() -> APIRouter:
    router = APIRouter(prefix="/catalogues", tags=["catalogues"], responses=errors(401, 403, 503))
    reader = TableReader()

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
        search: Annotated[
            str, Query(max_length=limits.ID_LENGTH, description="Words of an id or of features.")
        ] = "",
    ) -> ItemPage:
        """A page of the items, in no order. An item may come on two pages."""
        return await service.page(name, cursor, limit, search)

    @router.post(
        "/{name}/read",
        response_class=Response,
        responses={
            200: {"content": {_LINES: {}}, "description": "As described."},
            **errors(413, 422),
        },
        openapi_extra=FILE_BODY,
    )
    async def read_table(
        name: CheckedName,
        request: Request,
        file: Annotated[str, Query(max_length=255, description="Its name, such as items.csv.")],
        id_column: Annotated[str, Query(alias="id", max_length=limits.ID_LENGTH)] = "id",
        tags: Annotated[list[str] | None, Query(description="Columns of lists.")] = None,
    ) -> Response:
        """Read a table as `propense catalogue load` does, and store nothing.

        The reply's first line has the separator of each column of `tags`. Each other is an item.
        """
        chunks = (chunk async for chunk, _ in body_chunks(request.receive, limits.TABLE_BYTES))
        return Response(await reader.read(chunks, file, id_column, tags or []), media_type=_LINES)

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
