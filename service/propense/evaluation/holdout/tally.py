"""The sums behind a holdout's verdict, which need no state for each unit.

Units are hashed into buckets. Buckets are independent if units are, so their totals give the
variance, and they take a unit's later visits and add up across files.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from propense.evaluation.holdout.units import UnitSample
from propense.evaluation.pipeline.block import Block
from propense.evaluation.results import Terms
from propense.evaluation.sums.additive import Summable, by_key, merged, zeros
from propense.evaluation.sums.weights import ImportanceWeights
from propense.evaluation.targets.base import TargetChoice
from propense.log.read.batch import Hashes
from propense_policies.arrays import Floats, Ints, sums_by

BUCKETS = 4096
# Where the share is not logged, the units must be counted to know it, so more of them are.
_UNITS_WITHOUT_A_SHARE = 1 << 22
_CLEARLY = 4.0  # standard errors
_LEAST_WITH_PRIORS = 100  # buckets
_LARGEST = 1e15


def _buckets(units: Hashes) -> Ints:
    return (units >> np.uint64(20)).astype(np.int64) % BUCKETS


@dataclass
class Era(Summable):
    """The sums of the time in which one share was held out. The first row is the rest's."""

    totals: Floats = zeros(2, BUCKETS)
    priors: Floats = zeros(2, BUCKETS)  # each unit's once, from before its first decision
    visits: Floats = zeros(2)
    clipped: Floats = zeros(2, 3)  # the rows, what clipping took off them, and its squares
    units: UnitSample = field(default_factory=UnitSample)

    def add(self, block: Block) -> None:
        groups, units = block.position, block.unit_hashes
        shown = np.ones(len(block)) if block.row_weight is None else block.row_weight
        cells = groups * BUCKETS + _buckets(units)
        self.totals += sums_by(cells, shown * block.raw_reward, 2 * BUCKETS).reshape(2, BUCKETS)
        self.visits += sums_by(block.of_first_slots(groups), block.of_first_slots(shown), 2)
        self.units.add(units, groups)
        if block.entry_prior is not None:
            cells, priors = map(block.of_first_slots, (cells, block.entry_prior))
            self.priors += sums_by(cells, priors, 2 * BUCKETS).reshape(2, BUCKETS)
        if block.excess is not None:
            excess = shown * block.excess.clip(-_LARGEST, _LARGEST)
            sums = [sums_by(groups, one, 2) for one in (1.0 * (excess != 0), excess, excess**2)]
            self.clipped += np.array(sums).T

    def adjusted(self, units: Floats) -> "Era":
        """With totals as they would be if every unit's prior were the mean, by a line in it."""
        if np.count_nonzero(self.priors) < _LEAST_WITH_PRIORS:
            return self
        priors, totals = (
            sums - units * (sums.sum(axis=1) / units.sum(axis=1))[:, None]
            for sums in (self.priors, self.totals)
        )
        slope = np.vdot(priors, totals) / (
            np.vdot(priors, priors) + 1e-9 * np.vdot(self.priors, self.priors)
        )
        apart = self.priors - units * self.priors.sum() / units.sum()
        return replace(self, totals=self.totals - slope * apart)

    def unit_counts(self, share: float | None) -> Floats:
        """Each group's units in each bucket, where this `share` of them was meant to be held out.

        Units beyond the sample are divided by the share. So are all of them if the groups' sizes
        do not fit it, as when the policy drove units away before these rows began.
        """
        keys, held_out, count = self.units.sampled(), self.units.held_out, self.units.count
        cells = held_out * BUCKETS + _buckets(keys)
        sampled = np.bincount(cells, minlength=2 * BUCKETS).reshape(2, BUCKETS).astype(float)
        if share is None:
            return np.asarray(sampled * count / len(keys))
        shares = np.array([[1 - share], [share]])
        error = math.sqrt(len(keys) * share * (1 - share))
        if abs(held_out.sum() - share * len(keys)) > _CLEARLY * error + 1:
            sampled = shares * sampled.sum(axis=0)
        return np.asarray(sampled + shares * (count - len(keys)) / BUCKETS)


@dataclass
class HoldoutTally(Summable):
    """What `Tally` is to other candidates."""

    rows: int = 0
    eras: dict[float, Era] = merged(by_key, dict)  # by the share that was held out
    weights: ImportanceWeights = field(default_factory=ImportanceWeights)
    settled_rows: int = merged(max, int)

    def add(
        self, block: Block, choice: TargetChoice, by_arm: Floats, terms: Terms, is_fitted: bool
    ) -> None:
        self.rows += len(block)
        self.weights.add(block, choice, choice.chosen / block.propensity)
        shares = np.where(block.position, block.propensity, 1 - block.propensity).round(12)
        for share in np.unique(shares).tolist():
            if share not in self.eras:
                size = UnitSample.size if terms.knows_holdout_share else _UNITS_WITHOUT_A_SHARE
                self.eras[share] = Era(units=UnitSample(size))
            self.eras[share].add(block.take(np.flatnonzero(shares == share)))

    def end_period(self) -> None:
        self.settled_rows = self.rows
