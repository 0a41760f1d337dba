"""The simplest model: each arm's mean reward, whatever the context."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from propense_policies.arrays import Floats, sums_by
from propense_policies.reward_models.base import Predictions, RewardModel
from propense_policies.reward_models.data import FittingData
from propense_policies.reward_models.report import ModelReport
from propense_policies.stored import stored
from propense_policies.visits import VisitBatch, ids_of


@stored("arm means")
@dataclass(frozen=True, eq=False)
class ArmMeans(RewardModel):
    """Each arm starts with one pull at the overall mean, which is all that a new arm has."""

    places: dict[str, int]  # Place 0 is a new arm's.
    pulls: Floats
    totals: Floats
    noise: float  # the standard deviation of a reward

    @classmethod
    def fit(cls, data: FittingData, earlier: Self | None) -> Self:
        places = {arm: place for place, arm in enumerate(dict.fromkeys(data.arms.ids), 1)}
        place_of = np.array([places[arm] for arm in data.arms.ids])
        pulls, totals = (
            sums_by(place_of, data.weights * one) for one in (data.pulls, data.rewards)
        )
        overall = totals.sum() / pulls.sum()
        variance = data.weights @ data.squared_errors(overall) / pulls.sum()
        return cls(places, pulls + 1, totals + overall, float(variance) ** 0.5)

    def predict(self, visits: VisitBatch) -> Predictions:
        at = np.array([self.places.get(arm, 0) for arm in ids_of(visits.items)])[visits.candidates]
        pulls = self.pulls[at]
        return Predictions(self.totals[at] / pulls, self.noise / pulls**0.5, self.pulls.sum())

    @property
    def weight_count(self) -> int:
        return len(self.places)

    def values(self) -> set[Any]:
        return set()

    def explain(self) -> ModelReport:
        return ModelReport()
