"""Choosing and rewarding on a link to Redis, with no service around them."""

from random import Random

from propense.domain.units import AS_THEY_ARE
from propense.serving.decider import Decider
from propense.serving.people import People
from propense.serving.rewards import Rewarder
from propense.serving.snapshots import Snapshots
from propense.store.decisions.writes import DecisionStore


class InProcess(Rewarder):
    def __init__(self, link, on_batch=lambda size: None):
        store = DecisionStore(link, on_batch)
        super().__init__(store, people := People(link, AS_THEY_ARE))
        self.page = Decider(store, Snapshots(link), Random(0), lambda name: None, people).choose

    async def choose(self, request):
        """The first slot's decision, and whether it is new."""
        page, offers = await self.page(request)
        return page[0], bool(offers)
