"""The ridge model, which the linear policies and the evaluator go by."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np

from propense_policies.arrays import Bounds, Floats, Ints, in_use, pick
from propense_policies.features.vocabulary import Vocabulary
from propense_policies.reward_models.base import Predictions, RewardModel
from propense_policies.reward_models.data import FittingData
from propense_policies.reward_models.report import Effect, ModelReport
from propense_policies.reward_models.ridge.effects import Doubt, strongest
from propense_policies.reward_models.ridge.sums import RIDGE, RidgeSums
from propense_policies.stored import stored
from propense_policies.visits import Feedback, VisitBatch, features_of, ids_of

_NOISE_PRIOR = 10
_LEAST_NOISE = 1e-7
_VALUES_AT_ONCE = 250_000
# Up to so many arms for each candidate, predicting them all is quicker than picking them out.
_MOST_UNUSED = 8


@stored("ridge")
@dataclass(frozen=True, eq=False)
class Ridge(RewardModel):
    """The regressions, solved. The last place in each of its arrays by arm is an unplayed arm's."""

    context: Vocabulary
    features: Vocabulary
    places: dict[str, int]
    weights: Floats
    covariance: Floats
    shared: Floats | None
    noise: float
    overall: float  # the mean reward
    totals: Floats  # rows of each arm's pulls, rewards and squared rewards, which are not scaled
    # These are only for explaining it.
    usual_features: Floats  # of each arm
    usual_context: Floats
    reward_width: float
    left_out: list[str]
    feature_gram: Floats | None = None

    @classmethod
    def fit(cls, data: FittingData, earlier: Self | None) -> Self:
        visits, sums = data.visits, RidgeSums()
        seen = visits.contexts, visits.context_of, visits.items, visits.context_of
        sums.add(Feedback(*seen, data.pulls, data.rewards, data.squares).weighted(data.weights))
        width = data.reward_range[1] - data.reward_range[0]
        return replace(cls.solved(sums, (0, 1), 0), reward_width=width)

    @classmethod
    def solved(cls, sums: RidgeSums, reward_range: Bounds, default_reward: float) -> Self:
        trusted = sums.trusted(default_reward)
        arms = [*trusted.values(), sums.unplayed()]
        covariance = np.array([one.inverse() for one in arms])
        moments = np.array([one.moment for one in arms])
        feature_sums = np.array([one.features for one in arms])
        totals = np.array([feature_sums[:, 0], moments[:, 0], [one.squares for one in arms]])
        pulls, rewards, squares = totals.sum(axis=1).tolist()
        overall = rewards / max(pulls, 1e-300)
        usual_features = feature_sums / np.maximum(feature_sums[:, :1], 1e-300)

        # The prior mean of an arm's regression is the overall mean reward, plus what the shared
        # model says of the arm's usual features. Predictions add the shared part back.
        shared, from_shared = None, np.zeros_like(moments)
        if len(sums.features.keys) > 1:
            shared = sums.shared.solve(RIDGE, overall)
            from_shared = usual_features @ shared
        prior = from_shared.copy()
        prior[:, 0] += overall
        fitted = np.matvec(covariance, moments + RIDGE * prior)

        residual = (
            squares + RIDGE * np.vdot(prior, prior) - np.vdot(fitted, moments + RIDGE * prior)
        )
        # Until the residuals mean something, the noise is taken to be the rewards' own variance.
        variance = max(squares / max(pulls, 1e-300) - overall**2, 0.0)
        noise = (max(residual, 0.0) + _NOISE_PRIOR * variance) / (pulls + _NOISE_PRIOR)
        low, width = reward_range[0], reward_range[1] - reward_range[0]
        fitted[:, 0] -= low
        return cls(
            context=sums.context.frozen(),
            features=sums.features.frozen(),
            places={arm: place for place, arm in enumerate(trusted)},
            weights=(fitted - from_shared) / width,
            covariance=covariance,
            shared=None if shared is None else shared / width,
            noise=max(math.sqrt(noise) / width, _LEAST_NOISE),
            overall=(overall - low) / width,
            totals=totals,
            usual_features=usual_features,
            usual_context=np.sum([one.gram[0] for one in arms], axis=0) / max(pulls, 1e-300),
            reward_width=width,
            left_out=sums.fields_left_out(),
            feature_gram=None
            if shared is None
            else sums.shared.gram[: len(shared), : len(shared)].copy(),
        )

    @cached_property
    def total_pulls(self) -> float:
        return float(self.totals[0].sum())

    @property
    def weight_count(self) -> int:
        return len(self.places) * len(self.context.keys)

    def values(self) -> set[Any]:
        return {value for _, value in self.context.keys if isinstance(value, str)}

    def explain(self) -> ModelReport:
        effects = []
        if self.shared is not None and self.places:
            doubt, weights = None, self.shared @ self.usual_context
            if (gram := self.feature_gram) is not None:
                covariance = np.asarray(np.linalg.inv(gram + RIDGE * np.eye(len(gram))), float)
                doubt = self._doubt(covariance, self.totals.sum(axis=1))
            effects = strongest(self.features, weights, self.reward_width, doubt)
        fields = sorted({name for name, _ in self.context.keys[1:]})
        return ModelReport(context_fields=fields, left_out=self.left_out, feature_effects=effects)

    def effects_for(self, arm: str) -> list[Effect]:
        if (place := self.places.get(arm)) is None:
            return []
        of_features = 0 if self.shared is None else self.usual_features[place] @ self.shared
        doubt = self._doubt(self.covariance[place], self.totals[:, place])
        return strongest(self.context, self.weights[place] + of_features, self.reward_width, doubt)

    def _doubt(self, covariance: Floats, totals: Floats) -> Doubt:
        """That of a regression with these totals. A good arm's rewards vary more than the rest."""
        pulls, (total, squares) = max(totals[0], 1.0), totals[1:]
        spread = math.sqrt(max(squares / pulls - (total / pulls) ** 2, 0.0)) / self.reward_width
        reach = min(squares / max(abs(total), 1e-300) / self.reward_width, 1.0) or 1.0
        count = self.weight_count + len(self.features.keys)
        return Doubt(covariance, max(self.noise, spread), reach, count)

    def means(self, visits: VisitBatch) -> Floats:
        return self._tables(visits, with_variance=False)[0]

    def predict(self, visits: VisitBatch) -> Predictions:
        mean, variance = self._tables(visits, with_variance=True)
        return Predictions(
            mean, self.noise * np.sqrt(np.maximum(variance, 1e-18)), self.total_pulls
        )

    def _tables(self, visits: VisitBatch, with_variance: bool) -> list[Floats]:
        """The table of each candidate's mean, and then that of its variance if asked for."""
        used_contexts, context_of = in_use(visits.context_of, len(visits.contexts))
        x = self.context.vectors(pick(visits.contexts, used_contexts))
        used_items, candidates = in_use(visits.candidates, len(visits.items))
        items = pick(visits.items, used_items)
        found = map(self.places.get, ids_of(items), repeat(len(self.weights) - 1))
        places = np.fromiter(found, np.int64, len(items))

        if len(candidates) > 1:
            x = x[context_of]
            tables = self._by_visit(x, places[candidates], with_variance)
            if self.shared is not None:
                z = self.features.vectors(features_of(items))
                tables[0] += _products(z, candidates, x @ self.shared.T)
            return tables
        weights = self.weights[places]
        if self.shared is not None:
            weights += self.features.vectors(features_of(items)) @ self.shared
        tables = [x @ weights[candidates[0]].T]
        if with_variance:
            tables.append(self._variances(x, places[candidates[0]]))
        return tables if len(x) == 1 else [table.take(context_of, axis=0) for table in tables]

    def _variances(self, x: Floats, places: Ints) -> Floats:
        """xᵀ C x, for each context and the covariance at each place."""
        # Picking copies a matrix for each candidate, though all unplayed arms have the same one.
        if 2 * len(places) > len(self.covariance):
            return self._variances_at(x, slice(None)).take(places, axis=1)
        return self._variances_at(x, places)

    def _variances_at(self, x: Floats, places: Ints | slice) -> Floats:
        size, count = x.shape[1], len(self.weights[places])
        if min(len(x), count) < size:
            covariance = self.covariance[places]
            steps = _steps(len(x), count * size)
            return np.concatenate([np.vecdot(x[rows] @ covariance, x[rows]).T for rows in steps])
        # For many of both, it is quicker as one product over the pairs of slots.
        first, second = np.triu_indices(size)
        pairs = self._pair_weights[places].T
        steps = _steps(len(x), len(first))
        return np.concatenate([(x[rows, first] * x[rows, second]) @ pairs for rows in steps])

    @cached_property
    def _pair_weights(self) -> Floats:
        first, second = np.triu_indices(size := self.covariance.shape[1])
        upper = self.covariance.reshape(-1, size**2).take(first * size + second, axis=1)
        return np.asarray(upper * np.where(first == second, 1.0, 2.0))

    def _by_visit(self, x: Floats, places: Ints, with_variance: bool) -> list[Floats]:
        """The tables of the arms' own regressions, where each visit has its own candidates."""
        used, columns = in_use(places, len(self.weights))
        if len(used) <= _MOST_UNUSED * places.shape[1]:
            tables = [x @ self.weights[used].T]
            if with_variance:
                tables.append(self._variances(x, used))
            cells = columns + len(used) * np.arange(len(x))[:, None]
            return [table.take(cells) for table in tables]
        tables = [_products(self.weights, places, x)]
        if with_variance:
            tables.append(np.empty(places.shape))
            for rows in _steps(len(x), places.shape[1] * x.shape[1] ** 2):
                spread = np.matvec(self.covariance[places[rows]], x[rows, None])
                tables[1][rows] = np.matvec(spread, x[rows])
        return tables


def _products(vectors: Floats, places: Ints, of_rows: Floats) -> Floats:
    """The vector at each of a row's places, times that row's own."""
    vectors = np.ascontiguousarray(vectors)
    steps = _steps(len(places), places.shape[1] * vectors.shape[1])
    return np.concatenate(
        [np.matvec(vectors.take(places[rows], axis=0), of_rows[rows]) for rows in steps]
    )


def _steps(count: int, values_per_row: int) -> list[slice]:
    step = max(1, _VALUES_AT_ONCE // values_per_row)
    return [slice(start, start + step) for start in range(0, count, step)]
