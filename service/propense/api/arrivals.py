"""The route that shows which events are arriving."""

from fastapi import APIRouter
from pydantic import BaseModel

from propense.api.openapi import errors
from propense.api.parameters import KeyHolder
from propense.experiments.arrivals import EventKind, event_kinds
from propense.store.redis.link import Link


class EventKindList(BaseModel):
    events: list[EventKind]


def arrival_routes(link: Link) -> APIRouter:
    router = APIRouter(tags=["operations"], responses=errors(401, 403, 503))

    @router.get("/events")
    async def list_events(caller: KeyHolder) -> EventKindList:
        """How many events of each name have arrived, and what became of them."""
        return EventKindList(events=await event_kinds(link, caller))

    return router
