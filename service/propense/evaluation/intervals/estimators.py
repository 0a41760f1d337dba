"""Point estimates, each a function of the running sums."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from propense.evaluation.intervals.predicted import Predicted
from propense.evaluation.results import Terms
from propense.evaluation.sums.additive import Summable, merged
from propense_policies.arrays import Bounds, Floats


@dataclass
class Sums(Summable):
    """The running sums, with w the importance weight, r the reward and q its prediction."""

    rows: float = 0.0
    reward: float = 0.0  # Σ r
    weight: float = 0.0  # Σ w
    weighted: float = 0.0  # Σ w r
    clipped: float = 0.0  # Σ min(w, clip) r
    direct: float = 0.0  # Σ (q averaged over the target's arms)
    weighted_residual: float = 0.0  # Σ w (r − q)
    logging_noise: float = 0.0  # Σ (q − q averaged over the log's arms), which has mean 0
    has_distribution: bool = merged(operator.and_, lambda: True)

    def add(self, weights: Floats, predicted: Predicted, terms: Terms) -> None:
        block, choice = predicted.block, predicted.choice
        self.rows += block.total(1.0)
        self.reward += block.total(block.raw_reward)
        self.weight += block.total(weights)
        self.weighted += block.total(weights * block.raw_reward)
        if terms.clip is not None:
            self.clipped += block.total(np.minimum(weights, terms.clip) * block.raw_reward)
        if choice.distribution is None:
            self.has_distribution = False
            return
        (low, high), q = terms.reward_range, predicted.at_logged_arm
        self.direct += block.total(low + (high - low) * predicted.under_target)
        self.weighted_residual += (high - low) * block.total(weights * (block.reward - q))
        if block.logged is not None:
            self.logging_noise += (high - low) * block.total(q - predicted.level)

    @property
    def logged_value(self) -> float:
        return self.reward / (self.rows or 1.0)


def ips(sums: Sums) -> float:
    return sums.weighted / sums.rows


def snips(sums: Sums) -> float | None:
    return sums.weighted / sums.weight if sums.weight else None


def clipped_ips(sums: Sums) -> float:
    return sums.clipped / sums.rows


def dm(sums: Sums) -> float:
    return sums.direct / sums.rows


def dr(sums: Sums) -> float:
    return (sums.direct + sums.weighted_residual) / sums.rows


WEIGHTING: list[Callable[[Sums], float | None]] = [ips, snips, clipped_ips]
MODELLING: list[Callable[[Sums], float | None]] = [dm, dr]


def lift(sums: Sums, reward_range: Bounds) -> float | None:
    """The estimated lift: doubly robust for both policies if it can be, or else by SNIPS."""
    if not sums.weight:
        return None
    value = (
        dr(sums) + sums.logging_noise / sums.rows
        if sums.has_distribution
        else sums.weighted / sums.weight
    )
    low, high = reward_range
    return round(min(max(value, low), high) - sums.logged_value, 14) + 0.0
