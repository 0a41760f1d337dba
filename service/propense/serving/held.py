"""A request whose key has already decided, or whose sticky unit already has arms."""

from dataclasses import dataclass
from typing import Any

from propense.domain.errors import StoreUnavailableError
from propense.serving.copies import Drawn, as_copy
from propense.serving.distributions import Distribution
from propense.serving.pages import Pages
from propense.serving.people import Visitor
from propense.serving.snapshots import Snapshot
from propense.store.decisions.writes import DecisionStore, Held

_MAX_WRITES = 10


@dataclass
class HeldArms:
    """Redis has refused a draw from `fresh`, and has answered with the arms that it holds."""

    store: DecisionStore
    pages: Pages
    visitor: Visitor
    spent: int
    snapshot: Snapshot
    fresh: Distribution
    eligible: Distribution  # which also has the arms at their caps, since a unit keeps those

    async def settle(self, reply: Any) -> tuple[Drawn, int | None]:
        """The decisions to answer with, and Redis's reply to storing them, if they are new."""
        kept, replaces = None, b""
        for _ in range(_MAX_WRITES):
            held = Held.of(self.visitor.request.experiment, reply)
            if held.by != "key":
                kept = held
            elif self.eligible.allows(held.page):
                return await self._of_key(held), None
            replaces += held.release
            drawn = await self._of_unit(kept)
            reply = await self.store.add(*drawn, replaces, self.visitor.holdout_place, self.spent)
            if type(reply) is not list:
                return drawn, reply
        raise StoreUnavailableError("the key or the unit kept changing meanwhile")

    async def _of_key(self, held: Held) -> Drawn:
        """The key's own decisions.

        If those were deferred and this request is not, it activates them.
        """
        first = held.page[0]
        if first.deferred and not self.visitor.request.deferred:
            await self.store.activate(first.experiment, first.token)
        return held.page, ()

    async def _of_unit(self, kept: Held | None) -> Drawn:
        """A repeat of the unit's arms, a copy if it has yet to see them, or else a new draw."""
        visitor, snapshot, fresh = self.visitor, self.snapshot, self.fresh
        source = (chooser := snapshot.chooser_for(self.visitor.holdout_place)).source
        if not (kept and snapshot.sticky and snapshot.sticky.keeps(kept, self.eligible, source)):
            return self.pages.draw(visitor, snapshot, fresh, source), fresh.offers
        certain = chooser.repeat(visitor.request, self.eligible, kept.page)
        if kept.by == "unseen" and (earlier := await self.store.read(kept.page[0])):
            page = self.pages.repeat(visitor, snapshot, certain, source, kept)
            if copy := as_copy((page, certain.offers), earlier, visitor.request, self.eligible):
                return copy
        source = "holdout" if source == "holdout" else "repeat"
        return self.pages.repeat(visitor, snapshot, certain, source, kept), certain.offers
