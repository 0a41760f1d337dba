"""An experiment as a worker last read it, and the odds that follow."""

import asyncio
import time

from propense.domain.messages import ChooseRequest
from propense.serving.distribution import Distribution
from propense.serving.lineup import Lineup
from propense.serving.menus import MAX_CACHED_ARMS, Menu, Menus
from propense.serving.odds import CountingScorer
from propense.store.experiments import State
from propense.store.records import Head
from propense_policies.state.linear.predictor import Predictor
from propense_policies.visits import Features


class Snapshot:
    def __init__(
        self, state: State, lineup: Lineup, menus: Menus, predictor: Predictor | None
    ) -> None:
        self.state = state
        self.menus = menus
        self.teaches = state.config.is_contextual
        self.expires_at = 0.0
        self._lineup = lineup
        self._scorers = lineup.scorers(state, predictor)
        self._counting = [one for one in self._scorers if isinstance(one, CountingScorer)]
        self.only_counts = len(self._counting) == len(self._scorers)
        self._window_us = round(state.config.reward_window_s * 1e6)
        # Measured from the reply, this clock trails Redis's and never leads it.
        self._closing_offset_us = state.read_at_us + self._window_us - state.received_at_us
        self._cached: dict[bytes, Distribution] = {}
        self._cached_arms = 0

    def closes_at_us(self) -> int:
        """When the window of a decision made now closes, by Redis's clock."""
        return time.monotonic_ns() // 1000 + self._closing_offset_us

    def without_context(self, request: ChooseRequest) -> Distribution | None:
        """The odds at once, unless a policy has to look at the context."""
        if not self.only_counts:
            return None
        menu = self.menus.of(request)
        if cached := self._cached.get(menu.slate.field):
            return cached
        parts = [scorer.probabilities(menu.arms) for scorer in self._counting]
        distribution = Distribution(menu, parts, self._lineup.share)
        self._cached_arms += len(menu.arms)
        if self._cached_arms <= MAX_CACHED_ARMS:
            self._cached[menu.slate.field] = distribution
        return distribution

    async def with_context(self, request: ChooseRequest) -> Distribution:
        if self._lineup.listing and request.arms is None:
            return await self._lineup.listing.distribution(request, self.menus)
        return await self.over(self.menus.of(request), request.context or {})

    async def over(self, menu: Menu, context: Features) -> Distribution:
        scoring = [scorer.score(menu, context) for scorer in self._scorers]
        parts = [await scoring[0]] if len(scoring) == 1 else await asyncio.gather(*scoring)
        return Distribution(menu, parts, self._lineup.share)

    def packed(self, distribution: Distribution, index: int) -> tuple[Head, bytes, bytes]:
        """For a decision for this arm: its head, the head packed, and its probabilities."""
        if index not in distribution.packed:
            config = self.state.config
            head = Head(
                self.state.version,
                distribution.probabilities.item(index),
                *config.reward_range,
                config.default_reward,
                self._window_us,
                distribution.menu.arms[index],
            )
            distribution.packed[index] = head, head.pack(), distribution.vector(index)
        return distribution.packed[index]
