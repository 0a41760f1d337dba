"""A policy together with what it has learned, for running it outside the service."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from propense_policies.rules.base import (
    ArmStats,
    ContextualPolicy,
    CountingPolicy,
    Floats,
    Predictions,
)
from propense_policies.sampler import with_floor
from propense_policies.state.linear.model import LinearModel
from propense_policies.state.linear.predictor import Predictor
from propense_policies.visits import NO_ARM, Feedback, Ints, VisitBatch, in_use, sums_by

# A quadrature takes a few hundred numbers for each arm.
_ARMS_AT_ONCE = 4096


class Learner(Protocol):
    def learn(self, lessons: Feedback) -> None: ...

    def fade(self, factor: float) -> None:
        """Make all that was learned so far count for this much."""

    def probabilities(self, situations: VisitBatch) -> Floats:
        """(n, K), or (1, K) if the same for every visit. After the floor, and 0 for padding."""


class CountingLearner:
    def __init__(self, policy: CountingPolicy, floor: float) -> None:
        self._policy = policy
        self._floor = floor
        self._totals: dict[str, Floats] = {}

    def learn(self, lessons: Feedback) -> None:
        used, item_of = in_use(lessons.item_of, len(lessons.items))
        added = [sums_by(item_of, one) for one in (lessons.pulls, lessons.rewards, lessons.squares)]
        for place, totals in zip(used.tolist(), np.transpose(added), strict=True):
            arm = lessons.items[place].id
            self._totals[arm] = self._totals.get(arm, 0.0) + totals

    def fade(self, factor: float) -> None:
        for totals in self._totals.values():
            totals *= factor

    def probabilities(self, situations: VisitBatch) -> Floats:
        used, candidates = in_use(situations.candidates, len(situations.items))
        unplayed = np.zeros(3)
        totals = np.array([self._totals.get(situations.items[i].id, unplayed) for i in used])
        menus, menu_of = np.unique(candidates, axis=0, return_inverse=True)

        def odds(rows: Ints, width: int) -> Floats:
            pulls, rewards, squares = totals.T[:, menus[rows, :width]]
            stats = ArmStats.from_sums(pulls, rewards, squares, (0, 1))
            return with_floor(self._policy.probabilities(stats), self._floor)

        return _by_width(menus, odds)[menu_of]


class ContextualLearner:
    def __init__(self, policy: ContextualPolicy, floor: float) -> None:
        self._policy = policy
        self._floor = floor
        self._model = LinearModel()
        self._predictor: Predictor | None = None

    def learn(self, lessons: Feedback) -> None:
        self._model.learn(lessons)
        self._predictor = None

    def fade(self, factor: float) -> None:
        self._model.fade(factor)
        self._predictor = None

    def probabilities(self, situations: VisitBatch) -> Floats:
        self._predictor = self._predictor or self._model.predictor()
        return contextual_probabilities(self._policy, self._predictor, situations, self._floor)


def contextual_probabilities(
    policy: ContextualPolicy, predictor: Predictor, situations: VisitBatch, floor: float
) -> Floats:
    """What the service draws from, and so what Learner.probabilities returns."""
    predicted = predictor.predict(situations)

    def odds(rows: Ints | slice, width: int) -> Floats:
        mean, deviation = predicted.mean[rows, :width], predicted.deviation[rows, :width]
        some = Predictions(mean, deviation, predicted.total_pulls)
        return with_floor(policy.probabilities(some), floor)

    if predicted.mean.size <= _ARMS_AT_ONCE and situations.candidates.min() != NO_ARM:
        return odds(slice(None), predicted.mean.shape[1])
    return _by_width(np.broadcast_to(situations.candidates, predicted.mean.shape), odds)


def _by_width(candidates: Ints, odds: Callable[[Ints, int], Floats]) -> Floats:
    """Calls `odds` on rows that have the same number of candidates, so it never sees padding."""
    widths = (candidates != NO_ARM).sum(axis=1)
    result = np.zeros(candidates.shape)
    for width in np.unique(widths).tolist():
        rows, step = np.flatnonzero(widths == width), max(1, _ARMS_AT_ONCE // width)
        for start in range(0, len(rows), step):
            result[rows[start : start + step], :width] = odds(rows[start : start + step], width)
    return result


def learner_for(policy: CountingPolicy | ContextualPolicy, floor: float) -> Learner:
    if isinstance(policy, ContextualPolicy):
        return ContextualLearner(policy, floor)
    return CountingLearner(policy, floor)
