"""Per-row scores whose mean is a target's value or its lift, and the intervals built on them.

Rewards are in [0, 1] here. A bet needs scores that are bounded below, so each interval has two
sides: a lower bound from the rewards, and an upper bound from the shortfalls 1 − reward. Mass on
arms that the log could not play earns nothing on either side, which makes the interval cover
every value that those arms might have.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from propense.evaluation.betting import Bets, lower_bound
from propense.evaluation.block import Block
from propense.evaluation.targets.base import TargetChoice
from propense_policies.arrays import Floats


class Score(NamedTuple):
    values: Floats
    least: float  # the lowest that a value could have been


@dataclass(frozen=True)
class SideScores:
    """One side's scores: `plain` from the propensities alone, `robust` less the predictions."""

    plain_value: Score
    plain_lift: Score
    robust_value: Score
    robust_lift: Score


def row_dot(a: Floats, b: Floats) -> Floats:
    """Each row of `a` times that row of `b`, where either may have a single row."""
    if len(a) == 1 or len(b) == 1:
        return np.asarray(b @ a[0] if len(a) == 1 else a @ b[0])
    return np.asarray(np.einsum("ij,ij->i", a, b))


def score_side(
    block: Block,
    choice: TargetChoice,
    weights: Floats,
    reward: Floats,
    predicted: Floats,
    cap: float,
) -> SideScores:
    weighted = weights * reward
    plain_value, plain_lift = Score(weighted, 0.0), Score(weighted - reward, -1.0)
    if choice.max_weight is not None and block.logged is not None:
        # The weights average 1, so a baseline that is the same for every arm adds no bias.
        excess = max(choice.max_weight - 1, 1e-9)
        level = np.minimum(row_dot(block.logged, predicted), cap / excess)
        exposure, lift = excess * float(level.max()), (weights - 1) * (reward - level)
        robust = Score(lift + reward, -exposure), Score(lift, -max(exposure, 1))
        return SideScores(plain_value, plain_lift, *robust)
    # Without every arm's probability, nothing bounds the loss from subtracting a prediction.
    if choice.distribution is None or block.logged is None:
        return SideScores(plain_value, plain_lift, plain_value, plain_lift)

    baseline, exposure = _capped(block, choice.distribution, predicted, cap)
    residual = reward - block.at_logged_arm(baseline)
    value = weights * residual + row_dot(choice.distribution, baseline)
    lift = value - residual - row_dot(block.logged, baseline)
    return SideScores(
        plain_value, plain_lift, Score(value, -exposure - 1), Score(lift, -max(exposure, 1) - 1)
    )


def _capped(block: Block, target: Floats, predicted: Floats, cap: float) -> tuple[Floats, float]:
    """Predictions shrunk until (weight − 1) × prediction ≤ cap for every arm, and that maximum.

    Any baseline leaves the scores unbiased. An arm that the log could not play gets 0.
    """
    assert block.logged is not None
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        largest_weight = np.where(target > 0, target / block.least_logged, 0.0).max()
        if (exposure := (largest_weight - 1) * predicted.max()) <= cap:
            return predicted, max(float(exposure), 0.0)
        excess = np.where(target > block.logged, target / block.logged - 1, 0.0)
        baseline = np.minimum(predicted, cap / excess)
        return baseline, float(np.where(baseline > 0, excess * baseline, 0.0).max())


class ConfidenceSequence:
    """A confidence sequence from one or more ways of scoring each side."""

    def __init__(self, ways: int = 1) -> None:
        self.rewards = [Bets() for _ in range(ways)]
        self.shortfalls = [Bets() for _ in range(ways)]

    def add(self, rewards: list[Score], shortfalls: list[Score], block: Block) -> None:
        for bets, score in zip(self.rewards + self.shortfalls, rewards + shortfalls, strict=True):
            bets.add(score.values, score.least, block.row_weight, block.starts)

    def update_guesses(self) -> None:
        for bets in self.rewards + self.shortfalls:
            bets.update_guess()

    def of_lift(self, alpha: float) -> tuple[float, float]:
        low = lower_bound(self.rewards, alpha / 2)
        return max(low, -1.0), min(-lower_bound(self.shortfalls, alpha / 2), 1.0)

    def of_value(self, alpha: float) -> tuple[float, float]:
        low, high = self.of_lift(alpha)
        return max(low, 0.0), min(1 + high, 1.0)
