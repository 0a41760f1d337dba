"""From a request to the distribution that its arms are drawn from."""

import asyncio
from collections.abc import Sequence
from itertools import compress, zip_longest

import numpy as np
from pydantic_core import to_json

from propense.domain.decision import Decision, Source
from propense.domain.errors import RequestError
from propense.domain.messages import ChooseRequest
from propense.serving.arm_sets import MAX_CACHED_ARMS, ArmSet, ArmSets
from propense.serving.distributions import Distribution, Marginal
from propense.serving.layout import Layout, pin_of
from propense.serving.policies import ServedPolicies
from propense.serving.scorers import CachedScorer
from propense.serving.shelf import Shelf
from propense.serving.shelves import Doings, Shelves
from propense_policies.arrays import Floats
from propense_policies.features.fields import fields_of
from propense_policies.state.base import PolicyState
from propense_policies.state.refitted import FIRST_RANKER, Refitted
from propense_policies.visits import Features

_random = np.random.default_rng()
_NOTHING = Doings()


class Chooser:
    """A champion and any challenger in one state, and the distributions that they have given.

    `source` is what their decisions are logged as. For `baseline`, the policies have no say.
    """

    def __init__(
        self,
        policies: ServedPolicies,
        arm_sets: ArmSets,
        states: Sequence[PolicyState],
        source: Source,
        shelves: Shelves | None = None,
    ) -> None:
        self._shelves = shelves
        self._ranker = next(
            (one.ranker for one in states if isinstance(one, Refitted)), FIRST_RANKER
        )
        self.source = source
        self._policies, self.note_draw = policies, policies.note_draw
        self._arm_sets = arm_sets
        self._scorers = policies.scorers(states)
        self._counting = [one for one in self._scorers if isinstance(one, CachedScorer)]
        self.ignores_context = len(self._counting) == len(self._scorers)
        self._caches = self.ignores_context and source != "baseline" and not shelves
        self._cached: dict[object, Distribution] = {}
        self._cached_arms = 0

    def ready(self, request: ChooseRequest) -> Distribution | None:
        """The request's distribution, unless that has to be waited for."""
        if not self._caches or request.filter or request.like or request.wants_probabilities:
            return None
        own_arms = request.arms is not None or request.exclude
        arm_set = self._arm_sets.of(request) if own_arms else self._arm_sets.usual
        key: object = arm_set.offer.digest
        if (slots := request.slots) is not None:
            key = key, slots if isinstance(slots, int) else to_json(slots)
        if cached := self._cached.get(key):
            return cached
        if slots is None:
            parts = [scorer.probabilities(arm_set) for scorer in self._counting]
            distribution = Distribution.of_one(arm_set, parts, self._policies.share)
        else:
            layout = self._layout(request, arm_set)
            # They ignore the context, so an empty one does for each slot.
            contexts: list[Features] = [{}] * len(layout.free)
            wanted = arm_set, contexts, _random
            priorities = [scorer.priorities(*wanted) for scorer in self._counting if layout.free]
            distribution = self._for_slots(arm_set, layout, priorities)
        self._cached_arms += len(arm_set.arms) * len(distribution.marginals)
        if self._cached_arms <= MAX_CACHED_ARMS:
            self._cached[key] = distribution
        return distribution

    async def distribution(self, request: ChooseRequest, doings: Doings = _NOTHING) -> Distribution:
        if self._shelves:
            await self._shelves.ready()
            request, shelf = self._shelf(self._shelves, request, doings)
            if self.source == "baseline":
                return self._baselines(request, shelf)
            return await self._among(request, shelf)
        if request.filter or request.like:
            field = "filter" if request.filter else "like"
            raise RequestError(f"{field}: it needs an experiment that has a `catalogue`")
        catalogue = self._policies.catalogue if request.arms is None else None
        if self.source == "baseline":
            eligible = catalogue.eligible(request) if catalogue else self._arm_sets.of(request)
            return self._baselines(request, eligible)
        if catalogue:
            return await catalogue.distribution(request)
        return await self._among(request, self._arm_sets.of(request))

    def _shelf(
        self, shelves: Shelves, request: ChooseRequest, doings: Doings
    ) -> tuple[ChooseRequest, Shelf]:
        policies = self._policies
        others = policies.sources(shelves.retrieval.catalogue, request)
        request, shelf = shelves.shelf(
            request, doings, self._ranker, policies.named_arms, others, policies.offer
        )
        self._arm_sets.require_scores(shelf.arms, lambda place: shelf.items[place].features)
        return request, shelf

    async def _among(self, request: ChooseRequest, arm_set: ArmSet) -> Distribution:
        if request.slots is not None:
            layout = self._layout(request, arm_set)
            wanted = arm_set, layout.contexts(self._policies.rank_slots_alike), _random
            priorities = [await scorer.rank(*wanted) for scorer in self._scorers if layout.free]
            return self._for_slots(arm_set, layout, priorities)
        context = fields_of(request.context or {})
        if request.wants_probabilities:
            both = [await scorer.with_merits(arm_set, context) for scorer in self._scorers]
            found = Distribution.of_one(arm_set, [one[:, 0] for one in both], self._policies.share)
            found.merits = [one[:, 1] for one in both]
            return found
        scoring = [scorer.score(arm_set, context) for scorer in self._scorers]
        parts = [await scoring[0]] if len(scoring) == 1 else await asyncio.gather(*scoring)
        return Distribution.of_one(arm_set, parts, self._policies.share)

    def repeat(
        self, request: ChooseRequest, fresh: Distribution, page: Sequence[Decision]
    ) -> Distribution:
        """A distribution that always gives an earlier page's arms, which `fresh` must allow."""
        marginals = [
            Marginal.certain(self._arm_sets.part_of(marginal.arm_set, (one.arm,)), slot)
            for one, marginal, slot in zip_longest(page, fresh.marginals, request.listed_slots)
        ]
        return Distribution.decided(marginals, [0] * len(marginals))

    def _layout(self, request: ChooseRequest, arm_set: ArmSet) -> Layout:
        allowed = np.ones(len(arm_set.arms), bool)
        return Layout(request, arm_set.places, allowed, self._policies.blocked, _random)

    def _for_slots(self, arm_set: ArmSet, layout: Layout, priorities: list[Floats]) -> Distribution:
        share, part_of = self._policies.share, self._arm_sets.part_of
        filled = layout.fill(priorities, self._policies.floor, share)
        if layout.is_open:
            in_order = [
                Marginal(arm_set, [part[at] for part in filled.parts], share, slot)
                for at, slot in enumerate(layout.slots)
            ]
            return Distribution(in_order, filled.weights, filled.arms, filled.of_champion)
        marginals = {
            at: Marginal.certain(part_of(arm_set, (pin,)), layout.slots[at], len(self._scorers))
            for at, pin in layout.pins.items()
        }
        rankings = np.zeros((len(filled.arms), len(layout.slots)), np.int64)
        for row, (at, possible) in enumerate(zip(layout.free, layout.possible, strict=True)):
            own = part_of(arm_set, tuple(compress(arm_set.arms, possible.tolist())))
            parts = [part[row, possible] for part in filled.parts]
            marginals[at] = Marginal(own, parts, share, layout.slots[at])
            rankings[:, at] = possible.cumsum()[filled.arms[:, row]] - 1
        in_order = [marginals[at] for at in sorted(marginals)]
        return Distribution(in_order, filled.weights, rankings, filled.of_champion)

    def _baselines(self, request: ChooseRequest, eligible: ArmSet) -> Distribution:
        marginals, blocked, taken = [], self._policies.blocked, set()
        for at, slot in enumerate(request.listed_slots or [None]):
            field = f"slots.{at}.baseline" if slot else "baseline"
            arm = slot and (pin_of(slot, blocked) or slot.baseline)
            if not (arm := arm or (None if at else request.baseline)):
                raise RequestError(f"{field}: in shadow mode, give the arm that the app would show")
            if arm in blocked:
                raise RequestError(f"{field}: {arm[:64]!r} is blocked, so show another")
            if not eligible.includes(arm) or arm in ((slot and slot.exclude) or ()):
                raise RequestError(f"{field}: {arm[:64]!r} is excluded or is not an arm")
            if arm in taken:
                raise RequestError(f"{field}: {arm[:64]!r} already fills another slot")
            taken.add(arm)
            marginals.append(Marginal.certain(self._arm_sets.part_of(eligible, (arm,)), slot))
        return Distribution.decided(marginals, [0] * len(marginals))
