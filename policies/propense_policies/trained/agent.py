"""A trained model behind the interface that every policy has."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from propense_policies.arrays import NO_ARM, Floats, Ints, in_use, pick
from propense_policies.catalogue.signals import has_signals
from propense_policies.retrieval import Lookup, Retriever
from propense_policies.rules.base import in_proportion
from propense_policies.trained.model import TrainedModel
from propense_policies.trained.on_shelves import OnShelves
from propense_policies.trained.shortlists import SETS, TrainedRetriever
from propense_policies.visits import Feedback, Item, VisitBatch

_VISITS_AT_ONCE = 64


class TrainedAgent:
    """The agent of a trained model. In two stages, each visit gets candidate sets of its own."""

    def __init__(
        self,
        model: TrainedModel,
        floor: float,
        random: np.random.Generator,
        stages: int = 2,
        sets: int = SETS,
    ) -> None:
        self.retriever_for = partial(
            TrainedRetriever, model, random=random, stages=stages, sets=sets
        )
        self._floor, self._on_shelves = floor, OnShelves(model, stages)
        self.source, self.prepare = self._on_shelves.source, self._on_shelves.prepare
        self._last: tuple[Sequence[Item], Retriever] | None = None

    def learn(self, feedback: Feedback, now_s: float) -> None:
        """Does nothing: the model changes only by being trained again."""

    def probabilities(self, visits: VisitBatch) -> Floats:
        if has_signals(visits.items):
            return self._on_shelves.probabilities(visits, self._floor)
        return self._probabilities(visits, self._floor)

    def priorities(self, visits: VisitBatch, count: int, random: np.random.Generator) -> Floats:
        if has_signals(visits.items):
            logits = self._on_shelves.logits(visits)[:, None]
            return logits + random.gumbel(size=(len(visits), count, logits.shape[2]))
        weights = self._probabilities(visits, 0.0)[:, None].repeat(count, axis=1)
        is_padding = visits.candidates[:, None] == NO_ARM
        return np.where(is_padding, -np.inf, in_proportion(weights, random))

    def with_merits(self, visits: VisitBatch) -> tuple[Floats, Floats]:
        return (probabilities := self.probabilities(visits)), probabilities

    def _probabilities(self, visits: VisitBatch, floor: float) -> Floats:
        result = np.zeros((len(visits), visits.candidates.shape[1]))
        for start in range(0, len(visits), _VISITS_AT_ONCE):
            some = visits.take(slice(start, start + _VISITS_AT_ONCE))
            used, candidates = in_use(some.candidates, len(some.items))
            items = list(pick(some.items, used))
            last = self._last  # which another thread may replace
            if last is None or last[0] != items:
                last = self._last = items, self.retriever_for(items)
            excluded = [_absent(row, len(used)) for row in candidates]
            excluded *= len(some) // len(excluded)
            lookups = list(map(Lookup, pick(some.contexts, some.context_of), excluded))
            for row, shortlist in enumerate(last[1].shortlists(lookups, floor)):
                spread = np.append(shortlist.spread(len(used), excluded[row]), 0.0)  # for NO_ARM
                result[start + row] = spread[candidates[row % len(candidates)]]
        return result


def _absent(candidates: Ints, count: int) -> Ints:
    return np.flatnonzero(np.bincount(candidates[candidates != NO_ARM], minlength=count) == 0)
