"""What a policy is given, and what it must return."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class ArmStats:
    """What the eligible arms have earned, with rewards scaled to [0, 1].

    The last axis runs over the arms. Any axes before it are independent problems.
    """

    pulls: Floats
    wins: Floats
    spread: Floats  # the sum of squared deviations from the arm's mean

    @classmethod
    def from_sums(
        cls, pulls: Floats, rewards: Floats, squares: Floats, reward_range: tuple[float, float]
    ) -> "ArmStats":
        low, high = reward_range
        spread = np.maximum(squares - rewards**2 / np.maximum(pulls, 1e-300), 0.0)
        # Sums earned under an earlier, wider range can lie outside the present one.
        wins = np.clip((rewards - low * pulls) / (high - low), 0.0, pulls)
        return cls(pulls, wins, spread / (high - low) ** 2)

    @classmethod
    def of_clicks(cls, pulls: Floats, wins: Floats) -> "ArmStats":
        return cls.from_sums(pulls, wins, wins, (0, 1))

    @property
    def means(self) -> Floats:
        """0 for an unplayed arm, and fading to 0 as an arm's last pull is forgotten."""
        return self.wins / np.maximum(self.pulls, 1.0)

    @property
    def total_pulls(self) -> Floats:
        return over_arms(self.pulls)


@dataclass(frozen=True)
class Predictions:
    """A model's view of each eligible arm in one visit, shaped like ArmStats."""

    mean: Floats
    deviation: Floats  # of the estimate of that mean
    total_pulls: float  # that the model has learned from


class Policy(BaseModel):
    """A rule for choosing arms. The fields of a subclass are its parameters."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    type: str


class CountingPolicy(Policy):
    """Goes by each arm's totals, whatever the context."""

    @abstractmethod
    def probabilities(self, stats: ArmStats) -> Floats:
        """Each arm's probability before the floor: non-negative, summing to 1 on the last axis."""

    def quick_draw(self, stats: ArmStats, random: np.random.Generator) -> NDArray[np.int64] | None:
        """Arms with the odds of `probabilities`, if they can be had without computing those."""
        return None


class ContextualPolicy(Policy):
    """Goes by the linear model's predictions from context and arm features."""

    @abstractmethod
    def probabilities(self, predictions: Predictions) -> Floats:
        """Each arm's probability before the floor: non-negative, summing to 1 on the last axis."""


def share_among_best(scores: Floats) -> Floats:
    """All the probability on the highest score, shared equally among ties."""
    best = scores.max(axis=-1, keepdims=True)
    # Equal means reached through different sums can differ in their last bits.
    tied = (scores >= best - 1e-12).astype(np.float64)
    return normalised(tied)


def over_arms(values: Floats) -> Floats:
    return np.asarray(values.sum(axis=-1, keepdims=True))


def normalised(weights: Floats) -> Floats:
    return weights / over_arms(weights)


def annealed(value: float, stats: ArmStats) -> Floats:
    """`value / ln(e + t)` after t pulls: all of it at first, a seventh after a thousand."""
    return value / np.log(np.e + stats.total_pulls)


def fading(elapsed_s: float | Floats, half_life_s: float | None) -> Floats:
    """How much an observation of this age still counts."""
    return np.asarray(np.exp2(-elapsed_s / (half_life_s or np.inf)))
