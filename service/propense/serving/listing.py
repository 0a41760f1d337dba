"""Decisions among a large catalogue, with records that do not grow with it."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from propense.domain.errors import RequestError
from propense.domain.messages import ChooseRequest
from propense.serving.distribution import Distribution, mixture
from propense.serving.menus import Menu, Menus
from propense.serving.recommender import NONE_EXCLUDED, Recommender
from propense.store.models import Catalogue
from propense_policies.rules.base import Floats
from propense_policies.trained.shortlists import Shortlist
from propense_policies.visits import Ints, Item


@dataclass(eq=False)
class _PartOfCatalogue(Menu):
    """Lists a few items, while the whole catalogue but for the exclusions is eligible."""

    catalogue: Collection[str]
    excluded: Collection[str]

    def offers(self, arm: str) -> bool:
        return arm in self.catalogue and arm not in self.excluded


class Listing:
    """Lists the models' shortlists, one other item, and the exclusions at probability 0.

    The other item is picked evenly from the rest and drawn with all their probability, which
    gives each of them exactly its own. So the arm that is drawn is always among those listed.
    """

    def __init__(self, items: Sequence[Item], models: Sequence[Recommender], share: float) -> None:
        self.catalogue = Catalogue.of(items)
        self._ids = np.array([item.id for item in items], dtype=object)
        self._places = {item.id: place for place, item in enumerate(items)}
        self._models = models
        self._share = share
        self._random = np.random.default_rng()

    async def distribution(self, request: ChooseRequest, menus: Menus) -> Distribution:
        excluded = self._excluded(request)
        shortlists = await asyncio.gather(
            *(model.shortlist(request.context or {}, excluded) for model in self._models)
        )
        places = reduce(np.union1d, [one.places for one in shortlists])
        # Each part ends with what it gives to every other item.
        parts = [_over(places, one) for one in shortlists]
        odds = mixture(parts, self._share)
        other, kept = float(odds[-1]), odds > 0
        places = places[kept[:-1]]
        rest = len(self._ids) - len(places) - len(excluded)
        stands_for = np.ones(len(places) + len(excluded) + (other > 0 and rest > 0))
        if other > 0 and rest > 0:
            stands_for[len(places)] = rest
            places = np.append(places, self._one_of_the_rest(places, excluded, rest))
        else:
            kept[-1], other = False, 0.0
        arms = tuple(self._ids[np.concatenate([places, excluded])].tolist())
        slate = menus.slate(arms, {}, catalogue=self.catalogue.digest, other_probability=other)
        menu = _PartOfCatalogue(arms, {}, slate, self._places, arms[len(places) :])
        listed = [np.append(part[kept], np.zeros(len(excluded))) for part in parts]
        return Distribution(menu, listed, self._share, stands_for)

    def _excluded(self, request: ChooseRequest) -> Ints:
        if not request.exclude:
            return NONE_EXCLUDED
        places = {self._places[arm] for arm in request.exclude if arm in self._places}
        if len(places) == len(self._ids):
            raise RequestError("exclude: it leaves no arm to choose from")
        return np.array(sorted(places), np.int64)

    def _one_of_the_rest(self, places: Ints, excluded: Ints, rest: int) -> int:
        taken, rank = np.sort(np.concatenate([places, excluded])), self._random.integers(rest)
        return int(rank + np.searchsorted(taken - np.arange(len(taken)), rank, side="right"))


def _over(places: Ints, shortlist: Shortlist) -> Floats:
    probabilities = np.full(len(places) + 1, shortlist.other)
    probabilities[places.searchsorted(shortlist.places)] = shortlist.probabilities
    return probabilities
