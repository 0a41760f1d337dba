"""The sums behind an interval that goes by the variance: by decision, and by unit.

Each decision gives a vector of terms, with w the target's weight, b the logged policy's (which is 1
for each row) and r the reward in [0, 1]. Any estimate here is a ratio of their totals,
so its variance is a quadratic form in their products.
"""

import math
import operator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from propense.evaluation.intervals.predicted import Predicted
from propense.evaluation.pipeline.block import Block
from propense.evaluation.sums.additive import Summable, merged, padded_sum, zeros
from propense.log.read.batch import NO_UNIT
from propense_policies.arrays import Floats, sums_by

B, BR, W, WR, LIFT, VALUE = range(TERMS := 6)

# Units are hashed into buckets, so memory is flat and no id is kept. Buckets are independent if
# units are, and this many give a standard error to within 1%.
_BUCKETS = 4096
# The exact method bets on whole buckets, and must stake less on a fuller one. So it gets more.
_BUCKETS_TO_BET_ON = 32_768


@dataclass(frozen=True)
class DecisionTerms:
    """A block's terms as (TERMS, decisions), and the two factors of its lift."""

    vectors: Floats
    excess: Floats  # w − b, which a page that is weighed whole has only once
    residual: Floats  # r less its prediction, whatever the arm
    weighs_pages: bool

    @classmethod
    def of(cls, weights: Floats, predicted: Predicted) -> Self:
        block, choice, reward = predicted.block, predicted.choice, predicted.block.reward
        baseline = np.ones(len(block))
        excess, level = weights - baseline, predicted.level
        if choice.distribution is not None and block.logged is not None:
            residual, direct = reward - predicted.at_logged_arm, predicted.under_target
        else:
            residual, direct = reward - level, level
        lift, value = excess * residual + direct - level, weights * residual + direct
        terms = baseline, baseline * reward, weights, weights * reward, lift, value
        stacked = np.stack([*terms, residual])
        if block.row_weight is not None:
            stacked[:TERMS] *= block.row_weight
        if block.starts is not None:
            stacked = np.add.reduceat(stacked, block.starts, axis=1)
        excess = block.of_first_slots(excess) if choice.weighs_pages else stacked[W] - stacked[B]
        return cls(stacked[:TERMS], excess, stacked[TERMS], choice.weighs_pages)


@dataclass
class Powers(Summable):
    """The sums of the powers of some values."""

    sizes: float = 0.0
    squares: float = 0.0
    cubes: float = 0.0
    fourths: float = 0.0

    @classmethod
    def of(cls, values: Floats, chances: Floats | None = None) -> Self:
        values = values.clip(-1e70, 1e70)
        weighted = values if chances is None else values * chances
        squares, weighted_squares = values * values, values * weighted
        sums = np.abs(weighted).sum(), weighted_squares.sum()
        return cls(*map(float, (*sums, weighted_squares @ values, weighted_squares @ squares)))

    @property
    def effective(self) -> float:
        """How many values of equal size would vary as much, by Kish's formula."""
        return self.sizes**2 / self.squares if self.fourths else 0.0

    @property
    def heaviest(self) -> float:
        """About how many values make up the variance."""
        return self.squares**2 / self.fourths if self.fourths else 0.0

    @property
    def skew(self) -> float:
        """The skewness of their sum."""
        return self.cubes / math.sqrt(self.squares) ** 3 if self.fourths else 0.0


@dataclass
class Moments(Summable):
    """The totals and products of the terms, and what says whether they are near enough normal."""

    decisions: int = 0
    totals: Floats = zeros(TERMS)
    products: Floats = zeros(TERMS, TERMS)
    excess: Powers = field(default_factory=Powers)
    residual: Powers = field(default_factory=Powers)
    # Over the periods that have ended: their number, and Σ (Σ excess²)² / decisions.
    periods: int = 0
    by_period: float = 0.0
    ended: Floats = zeros(2)  # their decisions, and their Σ excess²
    weighs_pages: bool = merged(operator.or_, bool)

    def add(self, terms: DecisionTerms) -> None:
        self.decisions += len(terms.excess)
        self.weighs_pages |= terms.weighs_pages
        self.totals += terms.vectors.sum(axis=1)
        self.products += terms.vectors @ terms.vectors.T
        self.excess += Powers.of(terms.excess)
        self.residual += Powers.of(terms.residual)

    def end_period(self) -> None:
        now = np.array([self.decisions, self.excess.squares])
        decisions, squares = now - self.ended
        if decisions:
            self.periods += 1
            self.by_period += squares**2 / decisions
            self.ended = now

    def __iadd__(self, later: Self) -> Self:
        self.end_period()
        return super().__iadd__(later)


@dataclass
class UnitSums(Summable):
    """The terms of the decisions that have a unit, summed in each bucket of units."""

    buckets: Floats = merged(padded_sum, lambda: np.zeros((TERMS, 0)))
    products: Floats = zeros(TERMS, TERMS)  # of those decisions one by one
    decisions: int = 0
    largest_weights: Floats = merged(np.maximum, lambda: np.zeros(2))  # b and w, in any row
    # Each bucket's rows and rewards with no weight. They are kept only if units share a draw.
    unweighted: Floats = merged(padded_sum, lambda: np.zeros((2, 0)))

    def add(self, block: Block, terms: DecisionTerms, by_unit: bool) -> None:
        """Adds a block's decisions. With `by_unit`, each that has no unit counts as a unit."""
        units = block.unit_hashes
        units, vectors = units if block.starts is None else units[block.starts], terms.vectors
        count = _BUCKETS_TO_BET_ON if by_unit else _BUCKETS
        places = (units >> np.uint64(32)).astype(np.int64)
        if by_unit:
            places = np.where(units == NO_UNIT, self.decisions + np.arange(len(units)), places)
        elif not (has_unit := units != NO_UNIT).all():
            places, vectors = places[has_unit], vectors[:, has_unit]
        if not self.buckets.size:
            self.buckets = np.zeros((TERMS, count))
        places %= count
        for sums, values in zip(self.buckets, vectors, strict=True):
            np.add.at(sums, places, values)
        self.products += vectors @ vectors.T
        self.decisions += len(places)
        if by_unit:
            of_rows = (
                places.repeat(np.diff(block.starts, append=len(block)))
                if block.starts is not None
                else places
            )
            each = np.ones(len(block)) if block.row_weight is None else block.row_weight
            found = [sums_by(of_rows, values, count) for values in (each, each * block.reward)]
            self.unweighted = padded_sum(self.unweighted, np.array(found))
            largest = vectors[[B, W]].max(axis=1)
            self.largest_weights = np.maximum(self.largest_weights, largest)

    @property
    def residuals(self) -> Floats:
        """For each bucket that has a unit, its rewards less their share of the mean."""
        rows, rewards = self.unweighted[:, self.unweighted[0] > 0]
        return np.asarray(rewards - rows * rewards.sum() / rows.sum())

    @property
    def used(self) -> Floats:
        """The buckets that have a unit, as (TERMS, buckets)."""
        return self.buckets[:, self.buckets[B] + self.buckets[W] > 0]
