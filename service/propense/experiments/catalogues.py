"""Every change to catalogues, whoever asks for it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from propense.domain import limits
from propense.domain.callers import Caller
from propense.domain.catalogue import CatalogueItem, CatalogueSummary, ItemPage
from propense.domain.errors import (
    ConflictError,
    ForbiddenError,
    UnknownCatalogueError,
    UnknownItemError,
)
from propense.store import keys
from propense.store.audit_trail import AuditEntry, add_to_audit
from propense.store.catalogues import items
from propense.store.catalogues.changes import MAX_AGE_S
from propense.store.experiments.reading import ListedExperiment, all_names, list_experiments
from propense.store.redis.link import Link
from propense.store.redis.script import in_pieces

_ITEMS_AT_ONCE = 250  # after which other requests get a turn
_CLOCK_RATE = 1.02  # by which another machine's may differ, and far more


class CatalogueService:
    """A change that may take an item off a shelf is answered once every worker must know of it.

    The name that a method is given must be within the caller's reach.
    """

    def __init__(self, link: Link, caller: Caller) -> None:
        self._link, self._caller = link, caller

    async def summaries(self) -> list[CatalogueSummary]:
        found = []
        for name in filter(self._caller.reaches, await all_names(self._link, keys.CATALOGUES)):
            with suppress(UnknownCatalogueError):
                found.append(await self.summary(name))
        return found

    async def summary(self, name: str) -> CatalogueSummary:
        return await items.read_summary(self._link, name)

    async def item(self, name: str, id: str) -> CatalogueItem:
        for item in await items.read_items(self._link, name, [id]):
            return item
        raise UnknownItemError((await self.summary(name)).name, id)

    async def page(self, name: str, cursor: str, count: int, search: str) -> ItemPage:
        await self.summary(name)
        if search.strip():
            return await items.search_page(self._link, name, cursor, count, search.strip())
        return await items.read_page(self._link, name, cursor, count)

    async def put_items(self, name: str, sent: Sequence[CatalogueItem]) -> CatalogueSummary:
        await self._users(name)
        is_new = sent and not await self._link.one(("EXISTS", keys.catalogue(name).meta))
        replaced = 0
        for some in in_pieces(sent, _ITEMS_AT_ONCE):
            replaced += await items.put_items(self._link, name, some)
        if is_new:
            await self._audit("create catalogue", name)
        if replaced or len(sent) < limits.BATCH:  # A long load of new items need not wait.
            await asyncio.sleep(MAX_AGE_S * _CLOCK_RATE)
        return await self.summary(name)

    async def delete_items(self, name: str, ids: Sequence[str]) -> int:
        """Says how many of them were there."""
        await self.summary(name)
        await self._users(name)
        count = await items.delete_items(self._link, name, ids)
        # Even if none was, since this may be a retry of the request that deleted them.
        await asyncio.sleep(MAX_AGE_S * _CLOCK_RATE)
        return count

    async def delete(self, name: str) -> None:
        await self.summary(name)
        for experiment in await self._users(name):
            raise ConflictError(f"name: the experiment {experiment.name!r} shows this catalogue")
        await self._audit("delete catalogue", name)
        await items.delete_catalogue(self._link, name)

    async def _users(self, name: str) -> list[ListedExperiment]:
        """The experiments that a change would affect. The caller must reach all."""
        listed = await list_experiments(self._link, keys.ON_CATALOGUES)
        found = [one for one in listed if one.config.catalogue == name]
        if not all(self._caller.reaches(one.name) for one in found):
            raise ForbiddenError("name: this catalogue is shared beyond what this key is for")
        return found

    async def _audit(self, action: str, name: str) -> None:
        await add_to_audit(
            self._link, AuditEntry(actor=self._caller.name, action=action, catalogue=name)
        )
