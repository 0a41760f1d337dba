"""One policy's probabilities for a menu: from the arms' totals, or from the context."""

import asyncio
from collections.abc import Sequence

import numpy as np

from propense.serving.menus import Menu
from propense.store.experiments import State, Totals
from propense_policies import ArmStats, ContextualPolicy, CountingPolicy
from propense_policies.learners import contextual_probabilities
from propense_policies.rules.base import Floats, fading
from propense_policies.sampler import with_floor
from propense_policies.state.linear.predictor import Predictor
from propense_policies.visits import NO_ARM, Features, Item, VisitBatch

_UNPLAYED = Totals()


class CountingScorer:
    """Its odds are the same for every visit, so they are worked out once."""

    def __init__(self, policy: CountingPolicy, state: State) -> None:
        self._policy = policy
        self._state = state
        self._last: tuple[tuple[str, ...], Floats] | None = None

    def probabilities(self, arms: tuple[str, ...]) -> Floats:
        if self._last is None or self._last[0] != arms:
            state, config = self._state, self._state.config
            totals = np.array([state.arms.get(arm, _UNPLAYED)[2:] for arm in arms]).T
            ages_s = np.maximum(state.read_at_us - totals[3], 0) / 1e6
            pulls, rewards, squares = totals[:3] * fading(ages_s, config.half_life_s)
            stats = ArmStats.from_sums(pulls, rewards, squares, config.reward_range)
            self._last = arms, with_floor(self._policy.probabilities(stats), config.floor)
        return self._last[1]

    async def score(self, menu: Menu, context: Features) -> Floats:
        return self.probabilities(menu.arms)


class ContextualScorer:
    """Scores the requests of one turn of the event loop together, as numpy's cost is per call."""

    def __init__(self, policy: ContextualPolicy, predictor: Predictor, floor: float) -> None:
        self._policy = policy
        self._predictor = predictor
        self._floor = floor
        self._waiting: list[tuple[Menu, Features, asyncio.Future[Floats]]] = []

    def score(self, menu: Menu, context: Features) -> "asyncio.Future[Floats]":
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._score_waiting)
        future = loop.create_future()
        self._waiting.append((menu, context, future))
        return future

    def _score_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        menus, contexts, futures = zip(*waiting, strict=True)
        try:
            situations = _situations(menus, contexts)
            odds = contextual_probabilities(self._policy, self._predictor, situations, self._floor)
        except Exception as error:  # A callback has no caller to raise to.
            for future in futures:
                future.set_exception(error)
            return
        for menu, row, future in zip(menus, odds, futures, strict=True):
            if not future.cancelled():
                future.set_result(row[: len(menu.arms)])


def _situations(menus: Sequence[Menu], contexts: Sequence[Features]) -> VisitBatch:
    items: list[Item] = []
    starts: dict[bytes, int] = {}
    for menu in menus:
        if menu.slate.field not in starts:
            starts[menu.slate.field] = len(items)
            items += menu.items
    if len(starts) == 1:
        candidates = np.arange(len(items))[None]
    else:
        widths = np.array([[len(menu.arms)] for menu in menus])
        first, places = np.array([[starts[m.slate.field]] for m in menus]), np.arange(widths.max())
        candidates = np.where(places < widths, first + places, NO_ARM)
    return VisitBatch(contexts, np.arange(len(contexts)), items, candidates)
