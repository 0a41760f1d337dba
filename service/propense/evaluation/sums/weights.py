"""A candidate's importance weights: their diagnostics, and the faults that rule out a verdict."""

import operator
from dataclasses import dataclass, field

import numpy as np

from propense.evaluation.audit.periods import FALSE_ALARM
from propense.evaluation.intervals.betting import Bets, lower_bound
from propense.evaluation.intervals.predicted import row_dot
from propense.evaluation.pipeline.block import Block
from propense.evaluation.results import Diagnostics, WeightBin
from propense.evaluation.sums.additive import Summable, merged, zeros
from propense.evaluation.targets.base import TargetChoice
from propense_policies.arrays import Floats

# If the target gives less than this to arms that the log could not play, it still gets a verdict.
# Its interval then allows for any reward from those arms.
MAX_UNSUPPORTED = 0.01

_SMALLEST_BIN = 2.0**-10
_EXPONENT_BIAS = 1023


def _unsupported_mass(block: Block, choice: TargetChoice) -> Floats:
    """For each row, or for all at once, the target's mass on arms known to be unplayable."""
    target = choice.distribution
    if target is not None and block.logged is not None:
        is_all = block.least_logged.all()
        playable = choice.eligible_mass if is_all else row_dot(target, np.sign(block.logged))
        return np.asarray(np.round(1 - playable, 9).clip(0))
    eligible = 1.0 if target is None else choice.eligible_mass
    # A propensity of 1 says that no other arm had any chance.
    chosen = choice.chosen if choice.by_slot is None else choice.by_slot
    return np.round(1 - np.where(block.propensity == 1, chosen, eligible), 9).clip(0)


@dataclass
class ImportanceWeights(Summable):
    """A summary of one candidate's weights, and the guards that every estimator must pass."""

    total: float = 0.0
    squares: float = 0.0
    largest: float = merged(max, float)
    unsupported: float = 0.0
    by_exponent: Floats = zeros(2048)
    above_one: Bets = field(default_factory=Bets)
    below_one: Bets = field(default_factory=Bets)  # on a mean weight under 1, where it must be 1
    has_distribution: bool = merged(operator.and_, lambda: True)

    def add(self, block: Block, choice: TargetChoice, weights: Floats) -> None:
        effective = weights if block.row_weight is None else weights * block.row_weight
        self.total += float(effective.sum())
        self.squares += float(effective @ effective)
        self.largest = max(self.largest, float(weights.max()))
        self.unsupported += block.total(_unsupported_mass(block, choice))
        self.has_distribution &= choice.distribution is not None
        self.by_exponent += np.bincount(weights.view(np.int64) >> 52 & 2047, minlength=2048)
        self.above_one.add(weights - 1, -1.0, block.row_weight, block.starts)
        if choice.max_weight is not None:
            self.below_one.add(1 - weights, 1 - choice.max_weight, block.row_weight, block.starts)

    @property
    def unsupported_mass(self) -> float:
        return self.unsupported / (self.above_one.rows or 1.0)

    def diagnostics(self) -> Diagnostics:
        rows, is_known = self.above_one.rows, self.has_distribution or self.unsupported
        return Diagnostics(
            ess=self.total**2 / self.squares if self.squares else 0.0,
            mean_weight=self.total / (rows or 1.0),
            max_weight=self.largest,
            unsupported_mass=self.unsupported_mass if is_known else None,
        )

    def obstacle(self, by_unit: bool = False) -> str | None:
        """Why the log supports no estimate for this candidate, or None if it supports one."""
        if (mass := self.unsupported_mass) > MAX_UNSUPPORTED:
            return (
                f"It puts {mass:.1%} of its probability on arms that the log could not play. Check "
                "the arms' names, or log traffic in which those arms have a chance (a floor above "
                "0)."
            )
        if self.largest == 0:
            return "No row of the log shows an arm that it would have played. Collect more traffic."
        if by_unit:  # A unit's rows share one draw, so the audit checks its first instead.
            return None
        # True propensities give weights a mean of at most 1. The slack is for rounded ones.
        if lower_bound([self.above_one], FALSE_ALARM) > 0.01:
            return (
                "Its weights average well above 1, which true probabilities cannot cause. Check "
                "that the propensity is the logged arm's own probability, and that no rows were "
                "filtered by outcome."
            )
        if self.below_one.rows and lower_bound([self.below_one], FALSE_ALARM) > 0.01:
            return (
                "Its weights average well below 1, so rows with its arms are missing. Check that "
                "whether a decision is activated does not depend on its arm."
            )
        return None

    def histogram(self) -> list[WeightBin]:
        bins = [WeightBin(0, 0, int(self.by_exponent[0]))]
        first = _EXPONENT_BIAS + int(np.log2(_SMALLEST_BIN))
        bins.append(WeightBin(0, _SMALLEST_BIN, int(self.by_exponent[1:first].sum())))
        for exponent in np.flatnonzero(self.by_exponent[first:]).tolist():
            low = _SMALLEST_BIN * 2.0**exponent
            bins.append(WeightBin(low, 2 * low, int(self.by_exponent[first + exponent])))
        return [one for one in bins if one.rows]
