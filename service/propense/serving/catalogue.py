"""Decisions among a large catalogue, with records that do not grow with it."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from propense.domain.errors import RequestError
from propense.domain.messages import ChooseRequest
from propense.domain.validation import JsonObject
from propense.serving.arm_sets import ArmSet, Distribution, mixture
from propense.serving.scorers import JOBS_FOR_A_THREAD, Batcher
from propense.store.decisions import PackedOffer
from propense.store.models import PackedCatalogue
from propense_policies.arrays import Floats, Ints
from propense_policies.features.fields import fields_of
from propense_policies.trained.agent import TrainedAgent
from propense_policies.trained.shortlists import ItemVectors, Shortlist
from propense_policies.visits import Features, Item

_LOGITS_AT_ONCE = 400_000
_NONE_EXCLUDED = np.zeros(0, np.int64)


@dataclass(eq=False)
class _PartOfCatalogue(ArmSet):
    """An arm set that lists a few items, while all but the exclusions are eligible."""

    catalogue: Collection[str]
    excluded: Collection[str]

    def includes(self, arm: str) -> bool:
        return arm in self.catalogue and arm not in self.excluded


class LargeCatalogue:
    """The items of trained models, too many to list in each decision.

    A decision lists the models' shortlists, one other item, and the exclusions at probability 0.
    The other item is picked evenly from the rest and drawn with all their probability, which
    gives each of them exactly its own. So the arm that is drawn is always among those listed.
    """

    def __init__(
        self,
        described: Mapping[str, JsonObject],
        agents: Sequence[TrainedAgent],
        share: float,
        make_offer: Callable[..., PackedOffer],
    ) -> None:
        self.packed = PackedCatalogue.of(described)
        items = [Item(arm, fields_of(features)) for arm, features in described.items()]
        self._ids = np.array([item.id for item in items], dtype=object)
        self._places = {item.id: place for place, item in enumerate(items)}
        at_once = max(1, min(JOBS_FOR_A_THREAD, _LOGITS_AT_ONCE // len(items)))
        self._batchers = [
            Batcher(partial(_shortlists, agent, ItemVectors(agent.model, items)), at_once)
            for agent in agents
        ]
        self._share = share
        self._make_offer = make_offer
        self._random = np.random.default_rng()

    async def distribution(self, request: ChooseRequest) -> Distribution:
        excluded = self._excluded(request)
        visit = fields_of(request.context or {}), excluded
        shortlists = await asyncio.gather(*(batcher.submit(visit) for batcher in self._batchers))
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
        arms = tuple(self._ids[np.concatenate([places, excluded])].tolist())
        offer = self._make_offer(arms, {}, catalogue=self.packed.digest, other_probability=other)
        arm_set = _PartOfCatalogue(arms, {}, offer, self._places, arms[len(places) :])
        listed = [np.append(part[kept], np.zeros(len(excluded))) for part in parts]
        return Distribution(arm_set, listed, self._share, stands_for)

    def _excluded(self, request: ChooseRequest) -> Ints:
        if not request.exclude:
            return _NONE_EXCLUDED
        places = {self._places[arm] for arm in request.exclude if arm in self._places}
        if len(places) == len(self._ids):
            raise RequestError("exclude: it leaves no arm to choose from")
        return np.array(sorted(places), np.int64)

    def _one_of_the_rest(self, places: Ints, excluded: Ints, rest: int) -> int:
        taken, rank = np.sort(np.concatenate([places, excluded])), self._random.integers(rest)
        return int(rank + np.searchsorted(taken - np.arange(len(taken)), rank, side="right"))


def _shortlists(
    agent: TrainedAgent, items: ItemVectors, visits: Sequence[tuple[Features, Ints]]
) -> list[Shortlist]:
    contexts, excluded = zip(*visits, strict=True)
    return agent.shortlists(items, contexts, excluded)


def _over(places: Ints, shortlist: Shortlist) -> Floats:
    probabilities = np.full(len(places) + 1, shortlist.other)
    probabilities[places.searchsorted(shortlist.places)] = shortlist.probabilities
    return probabilities
