"""What a policy is: a rule, with its parameters, from estimates to probabilities."""

import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from pydantic import BaseModel, ConfigDict

from propense_policies.arrays import Floats, Ints, normalised
from propense_policies.reward_models.base import Predictions
from propense_policies.state.base import PolicyState
from propense_policies.state.counts import ArmCounts, ArmStats
from propense_policies.state.summed import Summed


class Policy(BaseModel):
    """A rule for choosing arms. The fields of a subclass are its parameters."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    type: str


class LearningPolicy(Policy):
    """A policy that goes by the estimates of a state, which learns from the traffic."""

    state_type: ClassVar[type[PolicyState]]
    follows_shifts: ClassVar[bool] = False  # whether it goes by ArmStats.after_shifts

    @abstractmethod
    def probabilities(self, estimates: Any, /) -> Floats:
        """Each arm's probability before the floor: non-negative, summing to 1 on the last axis."""

    def quick_draw(self, estimates: Any, random: np.random.Generator, /) -> Ints | None:
        """Arms drawn by `probabilities`, if that can be done without computing them."""
        return None

    def priorities(self, estimates: Any, random: np.random.Generator, /) -> Floats:
        """Random numbers whose highest, among whichever arms are left, is the arm for a slot.

        By default arms follow one another in proportion to `probabilities`. A policy that gives
        some next to none must override this, or those would come in no order.
        """
        return in_proportion(self.probabilities(estimates), random)

    def merits(self, estimates: Any, /) -> Floats:
        """Numbers that put the arms in order, even those that the policy gives no chance."""
        return self.probabilities(estimates)


class CountingPolicy(LearningPolicy):
    """A policy that goes by each arm's totals, whatever the context."""

    state_type = ArmCounts

    @abstractmethod
    def probabilities(self, stats: ArmStats) -> Floats: ...

    def quick_draw(self, stats: ArmStats, random: np.random.Generator) -> Ints | None:
        return None  # As the base does, but callers may name these arguments.

    def merits(self, stats: ArmStats) -> Floats:
        return stats.means


class ContextualPolicy(LearningPolicy):
    """A policy that goes by a model's predictions from context and arm features."""

    state_type: ClassVar[type[PolicyState]] = Summed

    @abstractmethod
    def probabilities(self, predictions: Predictions) -> Floats: ...

    def merits(self, predictions: Predictions) -> Floats:
        return predictions.mean


def in_proportion(weights: Floats, random: np.random.Generator) -> Floats:
    """Priorities under which each arm is the highest in proportion to its weight (Gumbel's)."""
    return np.asarray(np.log(np.maximum(weights, 1e-300)) + random.gumbel(size=weights.shape))


def share_among_best(scores: Floats) -> Floats:
    """All the probability on the highest score, shared equally among ties."""
    best = scores.max(axis=-1, keepdims=True)
    # Equal means reached through different sums can differ in their last bits.
    tied = (scores >= best - 1e-12).astype(np.float64)
    return normalised(tied)


def annealed(value: float, stats: ArmStats) -> Floats:
    """`value / ln(e + t)` after t pulls: all of it at first, a seventh after a thousand."""
    return value / np.log(math.e + stats.total_pulls)
