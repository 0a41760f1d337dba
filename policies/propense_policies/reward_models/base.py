"""What every model of the reward can do. Its rewards are scaled to [0, 1]."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

from propense_policies.arrays import Floats, Ints
from propense_policies.reward_models.data import FittingData
from propense_policies.reward_models.report import Effect, ModelReport
from propense_policies.visits import VisitBatch


@dataclass(frozen=True)
class Predictions:
    """A model's view of each eligible arm in each visit, shaped like ArmStats."""

    mean: Floats
    deviation: Floats  # of the estimate of that mean
    total_pulls: float  # that the model has learned from
    # Of the draws, the share that is to go by the means alone. Among many candidates that are all
    # uncertain, the best ranking would otherwise be too rare for a log to judge it.
    plain_share: float = 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mean.shape

    def take(self, rows: Ints, width: int) -> "Predictions":
        return replace(self, mean=self.mean[rows, :width], deviation=self.deviation[rows, :width])


class RewardModel(ABC):
    """A fitted model, which never changes. A subclass is a dataclass that is marked `stored`.

    Its tables have a row for each visit, or one for all if the visits are alike.
    """

    @classmethod
    def suits(cls, data: FittingData) -> bool:
        """Whether these examples have what it is good for. If not, a blend does not fit it."""
        return True

    @classmethod
    @abstractmethod
    def fit(cls, data: FittingData, earlier: Self | None) -> Self:
        """The model of these examples, which may start from an `earlier` fit."""

    def updated(self, data: FittingData) -> Self:
        """As `fit`, for examples that have hardly changed. A model may have a quicker way."""
        return self.fit(data, self)

    @abstractmethod
    def predict(self, visits: VisitBatch) -> Predictions:
        """How a visit's candidates compare, on any scale that rises with the reward."""

    def predict_rewards(self, visits: VisitBatch) -> Predictions:
        """The same, as expected rewards. Override it if `predict` has another scale."""
        return self.predict(visits)

    def means(self, visits: VisitBatch) -> Floats:
        return self.predict_rewards(visits).mean

    @property
    @abstractmethod
    def weight_count(self) -> int:
        """How many numbers it has to learn, which tells the evaluator when it has rows enough."""

    @property
    def drift(self) -> float:
        """The variance of the change in an arm's logit over 200 examples, if it has found any."""
        return 0.0

    @abstractmethod
    def values(self) -> set[Any]:
        """The values of contexts that it holds, and the ids of any examples that it holds."""

    def without(self, erased: set[Any]) -> Self | None:
        """What is left of it without any of those values, to serve until the next fit."""
        return self if erased.isdisjoint(self.values()) else None

    @abstractmethod
    def explain(self) -> ModelReport: ...

    def effects_for(self, arm: str) -> list[Effect]:
        """The fields of the context that sway one arm's reward most, if it can tell."""
        return []
