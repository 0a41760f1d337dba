"""Decisions among a large catalogue, with records that do not grow with it."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from propense.domain.experiment import ExperimentConfig
from propense.domain.messages import ChooseRequest
from propense.domain.validation import JsonObject
from propense.serving.arm_sets import ArmSet, nothing_left
from propense.serving.distributions import Distribution, Marginal, mixture
from propense.serving.layout import Layout
from propense.serving.scorers import JOBS_FOR_A_THREAD, Batcher
from propense.store.decisions.records import PackedOffer
from propense.store.trained.models import PackedCatalogue
from propense_policies.arrays import Floats, Ints
from propense_policies.features.fields import fields_of
from propense_policies.retrieval import Lookup, Retriever, Shortlist
from propense_policies.rules.base import in_proportion
from propense_policies.sampler import draw_each
from propense_policies.slots import ranking_count
from propense_policies.visits import Features, Item

_LOGITS_AT_ONCE = 400_000
_NONE = np.zeros(0, np.int64)


@dataclass(eq=False)
class _PartOfCatalogue(ArmSet):
    """An arm set that lists a few items, while all but the exclusions are eligible."""

    catalogue: Collection[str]
    excluded: Collection[str]

    def includes(self, arm: str) -> bool:
        return arm in self.catalogue and arm not in self.excluded


class LargeCatalogue:
    """Items that are too many to list in each decision.

    A decision lists each shortlist, one other item, and the exclusions at probability 0.
    The other item is picked evenly from the rest and drawn with all their probability, which
    gives each of them exactly its own. So the arm that is drawn is always among those listed.
    """

    def __init__(
        self,
        described: Mapping[str, JsonObject],
        retrievers: Sequence[Callable[[Sequence[Item]], Retriever]],  # the champion's first
        config: ExperimentConfig,
        make_offer: Callable[..., PackedOffer],
    ) -> None:
        self.packed = PackedCatalogue.of(described)
        items = [Item(arm, fields_of(features)) for arm, features in described.items()]
        self._ids = np.array([item.id for item in items], dtype=object)
        self._places = {item.id: place for place, item in enumerate(items)}
        at_once = max(1, min(JOBS_FOR_A_THREAD, _LOGITS_AT_ONCE // len(items)))
        self._batchers = [
            Batcher(partial(make(items).shortlists, floor=config.floor), at_once)
            for make in retrievers
        ]
        self._share = config.challenger.share if config.challenger else 0.0
        self._floor, self._blocked = config.floor, frozenset(config.blocked)
        self._make_offer = make_offer
        self._random = np.random.default_rng()

    def eligible(self, request: ChooseRequest) -> ArmSet:
        """The eligible items, none of which is listed."""
        return self._arm_set(_NONE, self._excluded(request), 0.0)

    async def distribution(self, request: ChooseRequest) -> Distribution:
        excluded = self._excluded(request)
        if request.slots is not None:
            return await self._for_slots(request, excluded)
        lookup = Lookup(fields_of(request.context or {}), excluded)
        asked = [batcher.submit(lookup) for batcher in self._batchers]
        shortlists = [await asked[0]] if len(asked) == 1 else await asyncio.gather(*asked)
        places = reduce(np.union1d, [one.places for one in shortlists])
        # Each part ends with what it gives to every other item.
        parts = [_over(places, one) for one in shortlists]
        mixed = mixture(parts, self._share)
        other, kept = float(mixed[-1]), mixed > 0
        places = places[kept[:-1]]
        rest = len(self._ids) - len(places) - len(excluded)
        stands_for = np.ones(len(places) + len(excluded) + (other > 0 and rest > 0))
        if other > 0 and rest > 0:
            stands_for[len(places)] = rest
            places = np.append(places, self._one_of_the_rest(places, excluded, rest))
        else:
            kept[-1], other = False, 0.0
        listed = [np.append(part[kept], np.zeros(len(excluded))) for part in parts]
        marginal = Marginal(self._arm_set(places, excluded, other), listed, self._share)
        return Distribution([marginal], marginal.probabilities * stands_for)

    async def _for_slots(self, request: ChooseRequest, excluded: Ints) -> Distribution:
        """A page's distribution. It is drawn at once, as the drawn items must be listed."""
        allowed = np.bincount(excluded, minlength=len(self._ids)) == 0
        layout = Layout(request, self._places, allowed, self._blocked, self._random)
        barred = [np.flatnonzero(~possible) for possible in layout.possible]
        priorities, among = await self._priorities(layout.contexts(), barred)
        filled = layout.fill(priorities, self._floor, self._share, among)
        ranking = int(draw_each(filled.weights, self._random))
        drawn = filled.arms[ranking].tolist()
        marginals, places = {}, [0] * len(layout.slots)
        for at, pin in layout.pins.items():
            only = ArmSet((pin,), {}, self._make_offer((pin,), {}))
            marginals[at] = Marginal.certain(only, layout.slots[at], len(self._batchers))
        for row, (at, item) in enumerate(zip(layout.free, drawn, strict=True)):
            mixed = mixture([part[row] for part in filled.parts], self._share)
            other = float(mixed[layout.possible[row]].min())
            listed = np.union1d(np.flatnonzero(mixed > other), [item])
            parts = [part[row, np.append(listed, barred[row])] for part in filled.parts]
            arm_set = self._arm_set(listed, barred[row], other)
            marginals[at] = Marginal(arm_set, parts, self._share, layout.slots[at])
            places[at] = int(listed.searchsorted(item))
        of_champion = None if filled.of_champion is None else int(ranking < filled.of_champion)
        in_order = [marginals[at] for at in sorted(marginals)]
        return Distribution.decided(in_order, places, of_champion)

    async def _priorities(
        self, contexts: Sequence[Features], barred: Sequence[Ints]
    ) -> tuple[list[Floats], Ints]:
        """Each retriever's priorities in each slot, and the shortlisted items that they are for."""
        lookups = list(map(Lookup, contexts, barred))
        each = [await asyncio.gather(*map(b.submit, lookups)) for b in self._batchers if lookups]
        among = reduce(np.union1d, [one.places for some in each for one in some], _NONE)
        priorities = []
        for shortlists in each:
            # Without the floor, which would outweigh what is left once the best items are taken.
            weights = np.array([_over(among, one)[:-1] - one.other for one in shortlists])
            weights = weights[:, None].repeat(ranking_count(*weights.shape), axis=1)
            priorities.append(in_proportion(weights, self._random))
        return priorities, among

    def _arm_set(self, places: Ints, excluded: Ints, other: float) -> ArmSet:
        arms = tuple(self._ids[np.concatenate([places, excluded])].tolist())
        offer = self._make_offer(arms, {}, catalogue=self.packed.digest, other_probability=other)
        return _PartOfCatalogue(arms, {}, offer, self._places, arms[len(places) :])

    def _excluded(self, request: ChooseRequest) -> Ints:
        if not (request.exclude or self._blocked):
            return _NONE
        named = (*(request.exclude or ()), *self._blocked)
        places = {self._places[arm] for arm in named if arm in self._places}
        if len(places) == len(self._ids):
            raise nothing_left(not self._blocked)
        return np.array(sorted(places), np.int64)

    def _one_of_the_rest(self, places: Ints, excluded: Ints, rest: int) -> int:
        taken, rank = np.sort(np.concatenate([places, excluded])), self._random.integers(rest)
        return int(rank + np.searchsorted(taken - np.arange(len(taken)), rank, side="right"))


def _over(places: Ints, shortlist: Shortlist) -> Floats:
    probabilities = np.full(len(places) + 1, shortlist.other)
    probabilities[places.searchsorted(shortlist.places)] = shortlist.probabilities
    return probabilities
