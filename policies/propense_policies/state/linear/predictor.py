"""A linear model's predictions: each candidate's mean reward, and how uncertain that is."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from propense_policies.arrays import Floats, Ints, in_use
from propense_policies.features.encoder import Encoding
from propense_policies.state.predictions import Predictions
from propense_policies.visits import VisitBatch

_VALUES_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Predictor:
    """A linear model, solved. Its results are (n, K), or (1, K) if all visits are alike."""

    context: Encoding
    features: Encoding
    # Each arm's place in `weights` and `covariance`. The last place is any unplayed arm's.
    places: Mapping[str, int]
    weights: Floats
    covariance: Floats
    shared: Floats | None
    noise: float
    overall: float  # the mean reward
    # By place: the pulls, and how many of them may have had no reward.
    pulls: Floats
    unrewarded: Floats

    @cached_property
    def total_pulls(self) -> float:
        return float(self.pulls.sum())

    def means(self, visits: VisitBatch) -> Floats:
        return self._table(visits, with_variance=False).squeeze(axis=0)

    def predict(self, visits: VisitBatch) -> Predictions:
        mean, variance = self._table(visits, with_variance=True)
        return Predictions(
            mean, self.noise * np.sqrt(np.maximum(variance, 1e-18)), self.total_pulls
        )

    def _table(self, visits: VisitBatch, with_variance: bool) -> Floats:
        """Means, stacked on variances if asked for."""
        used_contexts, context_of = in_use(visits.context_of, len(visits.contexts))
        x = self.context.encode([visits.contexts[place] for place in used_contexts.tolist()])
        used_items, candidates = in_use(visits.candidates, len(visits.items))
        items = [visits.items[place] for place in used_items.tolist()]
        places = np.array([self.places.get(item.id, -1) for item in items], dtype=np.int64)
        weights = self.weights[places]
        if self.shared is not None:
            z = self.features.encode([item.features for item in items])
            weights = weights + z @ self.shared

        if len(candidates) > 1:
            return self._by_visit(x[context_of], weights, places, candidates, with_variance)
        tables = [x @ weights[candidates[0]].T]
        if with_variance:
            tables.append(self._variances(x, places[candidates[0]]))
        return np.stack(tables) if len(x) == 1 else np.stack(tables).take(context_of, axis=1)

    def _variances(self, x: Floats, places: Ints) -> Floats:
        covariance = self.covariance[places]
        step = max(1, _VALUES_AT_ONCE // (len(places) * x.shape[1]))
        parts = [x[start : start + step] for start in range(0, len(x), step)]
        return np.concatenate([np.vecdot(part @ covariance, part).T for part in parts])

    def _by_visit(
        self, x: Floats, weights: Floats, places: Ints, candidates: Ints, with_variance: bool
    ) -> Floats:
        tables = np.empty((1 + with_variance, *candidates.shape))
        step = max(1, _VALUES_AT_ONCE // (candidates.shape[1] * x.shape[1] ** (1 + with_variance)))
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            tables[0, rows] = np.matvec(weights[candidates[rows]], x[rows])
            if with_variance:
                spread = np.matvec(self.covariance[places[candidates[rows]]], x[rows, None])
                tables[1, rows] = np.matvec(spread, x[rows])
        return tables
