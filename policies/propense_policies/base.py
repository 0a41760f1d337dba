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

    @classmethod
    def from_sums(
        cls, pulls: Floats, reward_sum: Floats, reward_range: tuple[float, float]
    ) -> "ArmStats":
        low, high = reward_range
        # Sums earned under an earlier, wider range can lie outside the present one.
        return cls(pulls, np.clip((reward_sum - low * pulls) / (high - low), 0.0, pulls))

    @property
    def means(self) -> Floats:
        """The mean reward of each arm, and 0 for an unplayed one."""
        return self.wins / np.where(self.pulls > 0, self.pulls, 1.0)

    @property
    def total_pulls(self) -> Floats:
        total: Floats = self.pulls.sum(axis=-1, keepdims=True)
        return total


class Policy(BaseModel):
    """A rule for choosing arms. The fields of a subclass are its parameters."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    type: str

    @abstractmethod
    def probabilities(self, stats: ArmStats) -> Floats:
        """Each arm's probability before the floor: non-negative, summing to 1 on the last axis."""


def share_among_best(scores: Floats) -> Floats:
    """All the probability on the highest score, shared equally among ties."""
    best = scores.max(axis=-1, keepdims=True)
    # Equal means reached through different sums can differ in their last bits.
    tied = (scores >= best - 1e-12).astype(np.float64)
    return normalised(tied)


def normalised(weights: Floats) -> Floats:
    total: Floats = weights.sum(axis=-1, keepdims=True)
    return weights / total


def annealed(value: float, stats: ArmStats) -> Floats:
    """`value / ln(e + t)` after t pulls: all of it at first, a seventh after a thousand."""
    return value / np.log(np.e + stats.total_pulls)
