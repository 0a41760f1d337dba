"""Per-row scores whose mean is a target's value or its lift, and the intervals built on them.

Rewards are in [0, 1] here. A bet needs scores that are bounded below, so each interval has two
sides: a lower bound from the rewards, and an upper bound from the shortfalls 1 − reward. Mass on
arms that the log could not play earns nothing on either side, which makes the interval cover
every value that those arms might have.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from propense.evaluation.intervals.betting import Bets, lower_bound
from propense.evaluation.intervals.predicted import Predicted
from propense.evaluation.pipeline.block import Block
from propense.evaluation.sums.additive import Summable
from propense_policies.arrays import Bounds, Floats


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


def score_side(weights: Floats, reward: Floats, predicted: Predicted, cap: float) -> SideScores:
    """The scores of one side of the intervals. `reward` is the reward or the shortfall."""
    block, choice, weighted = predicted.block, predicted.choice, weights * reward
    plain_value, plain_lift = Score(weighted, 0.0), Score(weighted - reward, -1.0)
    if choice.max_weight is not None:
        # The weights average 1, so a baseline that is the same for every arm adds no bias.
        excess = max(choice.max_weight - 1, 1e-9)
        level = np.minimum(predicted.level, cap / excess)
        exposure, lift = excess * float(level.max()), (weights - 1) * (reward - level)
        robust = Score(lift + reward, -exposure), Score(lift, -max(exposure, 1))
        return SideScores(plain_value, plain_lift, *robust)
    # Without every arm's probability, nothing bounds the loss from subtracting a prediction.
    if choice.distribution is None or block.logged is None:
        return SideScores(plain_value, plain_lift, plain_value, plain_lift)

    baseline, exposure = _capped(predicted, choice.distribution, cap)
    residual = reward - baseline.at_logged_arm
    value = weights * residual + baseline.under_target
    lift = value - residual - baseline.level
    return SideScores(
        plain_value, plain_lift, Score(value, -exposure - 1), Score(lift, -max(exposure, 1) - 1)
    )


def _capped(predicted: Predicted, target: Floats, cap: float) -> tuple[Predicted, float]:
    """Predictions shrunk until (weight − 1) × prediction ≤ cap for every arm, and that maximum.

    Any baseline leaves the scores unbiased. An arm that the log could not play gets 0.
    """
    block, most = predicted.block, target.max(axis=0)
    assert block.logged is not None
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        largest_weight = np.where(most > 0, most / block.least_logged, 0.0).max()
        if (exposure := (largest_weight - 1) * predicted.largest()) <= cap:
            return predicted, max(float(exposure), 0.0)
        excess = np.where(target > block.logged, target / block.logged - 1, 0.0)
        baseline = np.minimum(predicted.matrix(), cap / excess)
        exposure = np.where(baseline > 0, excess * baseline, 0.0).max()
    return Predicted(block, predicted.choice, baseline), float(exposure)


@dataclass
class ConfidenceSequence(Summable):
    """The bets on one score: from below on the rewards, and from above on the shortfalls."""

    rewards: Bets = field(default_factory=Bets)
    shortfalls: Bets = field(default_factory=Bets)

    def add(self, reward: Score, shortfall: Score, block: Block) -> None:
        for bets, score in ((self.rewards, reward), (self.shortfalls, shortfall)):
            bets.add(score.values, score.least, block.row_weight, block.starts)

    def update_guesses(self) -> None:
        self.rewards.update_guess()
        self.shortfalls.update_guess()

    def of_value(self, alpha: float) -> Bounds:
        low, short = (lower_bound([bets], alpha / 2) for bets in (self.rewards, self.shortfalls))
        return max(low, 0.0), min(1 - short, 1.0)


@dataclass
class RowBets(Summable):
    """The bets on each of a target's scores."""

    plain_value: ConfidenceSequence = field(default_factory=ConfidenceSequence)
    plain_lift: ConfidenceSequence = field(default_factory=ConfidenceSequence)
    robust_value: ConfidenceSequence = field(default_factory=ConfidenceSequence)
    robust_lift: ConfidenceSequence = field(default_factory=ConfidenceSequence)

    def add(self, weights: Floats, predicted: Predicted, cap: float) -> None:
        block = predicted.block
        up = score_side(weights, block.reward, predicted, cap)
        down = score_side(weights, 1 - block.reward, predicted.shortfalls(), cap)
        for name, sequence in vars(self).items():
            sequence.add(getattr(up, name), getattr(down, name), block)

    def update_guesses(self) -> None:
        for sequence in vars(self).values():
            sequence.update_guesses()

    def lift_games(self, upward: bool) -> list[Bets]:
        ways = self.plain_lift, self.robust_lift
        return [way.rewards if upward else way.shortfalls for way in ways]

    def lift(self, alpha: float) -> Bounds:
        low, short = (lower_bound(self.lift_games(upward), alpha / 2) for upward in (True, False))
        return max(low, -1.0), min(-short, 1.0)
