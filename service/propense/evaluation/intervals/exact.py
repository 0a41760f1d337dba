"""Intervals from bets, which need only the range of the rewards."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from propense.evaluation.intervals.betting import Bets, lower_bound, projected_margin
from propense.evaluation.intervals.normal import critical_value, difference_of_means, ratio
from propense.evaluation.intervals.row_scores import RowBets
from propense.evaluation.sums.variance import BR, LIFT, VALUE, WR, B, UnitSums, W
from propense_policies.arrays import Bounds, Floats


def _hull(one: Bounds, other: Bounds) -> Bounds:
    return min(one[0], other[0]), max(one[1], other[1])


def _margin_by_unit(units: UnitSums, gradient: Floats, alpha: float, growth: float) -> float:
    reach = critical_value("asymptotic", alpha, units.decisions * growth)
    return reach * float(np.linalg.norm(gradient @ units.used)) / math.sqrt(growth)


@dataclass(frozen=True)
class ExactIntervals:
    """The exact intervals for rows that each had a draw of their own, in units of the range.

    The bets hold however such rows depend on one another, but only for the units that are in the
    log. To hold for new units too, an interval is widened to what the spread between units calls
    for.
    """

    bets: RowBets
    units: UnitSums
    alpha: float
    obstacle = None

    def lift(self) -> Bounds:
        return self._widened(self.bets.lift(self.alpha), LIFT)

    def value(self, robust: bool) -> Bounds:
        sides = self.bets.robust_value if robust else self.bets.plain_value
        return self._widened(sides.of_value(self.alpha), VALUE if robust else WR)

    def margin(self, growth: float, upward: bool) -> float:
        """The distance to the bound that faces zero, with `growth` times the rows, like these."""
        margin = projected_margin(self.bets.lift_games(upward), self.alpha / 2, growth)
        return max(margin, self._unit_margin(LIFT, growth))

    def _widened(self, bounds: Bounds, term: int) -> Bounds:
        if not self.units.decisions:
            return bounds
        centre = (self.bets.robust_lift if term == LIFT else self.bets.robust_value).rewards.mean
        margin = self._unit_margin(term, 1.0)
        return _hull(bounds, (centre - margin, centre + margin))

    def _unit_margin(self, term: int, growth: float) -> float:
        if not self.units.decisions:
            return 0.0
        totals = self.units.buckets.sum(axis=1)
        gradient = ratio(totals, term, B)[1] * totals[B] / self.bets.plain_value.rewards.rows
        return _margin_by_unit(self.units, gradient, self.alpha, growth)


@dataclass(frozen=True)
class ExactByUnit:
    """The exact intervals for rows that shared their unit's draw, by a bet on each bucket of units.

    They assume that no bucket or weight could have been larger than the largest that occurred.
    """

    units: UnitSums
    alpha: float
    obstacle = None

    @cached_property
    def _totals(self) -> Floats:
        return np.asarray(self.units.buckets.sum(axis=1))

    def lift(self) -> Bounds:
        centre, gradient = difference_of_means(self._totals)
        margin = _margin_by_unit(self.units, gradient, self.alpha, 1.0)
        bounds = self._bound(upward=True), -self._bound(upward=False)
        return _hull(bounds, (centre - margin, centre + margin))

    def value(self, robust: bool) -> Bounds:
        used = self.units.used
        earned, missed = (self._lower([(one, 0.0)]) for one in (used[WR], used[W] - used[WR]))
        return earned, 1 - missed

    def margin(self, growth: float, upward: bool) -> float:
        centre, (low, high) = difference_of_means(self._totals)[0], self.lift()
        return (centre - low if upward else high - centre) / math.sqrt(growth)

    def _bound(self, upward: bool) -> float:
        """A lower bound on the lift or its negative, from scores with and without a baseline."""
        used, (largest_b, largest_w) = self.units.used, self.units.largest_weights
        excess, gain = used[W] - used[B], used[WR] - used[BR]
        mean = self._totals[BR] / (self._totals[B] or math.inf)
        if not upward:
            gain, mean = excess - gain, 1 - mean
        # A bucket's count of decisions is estimated as its sum of weights over the largest weight.
        loss = max(float(used[B].max()), largest_b)
        most = float(np.maximum(used[B] / largest_b, used[W] / (largest_w or 1.0)).max())
        centred_loss = max(loss * (1 - mean), most * largest_w * mean)
        return self._lower([(gain, loss), (gain - mean * excess, centred_loss)])

    def _lower(self, scores: list[tuple[Floats, float]]) -> float:
        games = [Bets() for _ in scores]
        for game, (values, loss) in zip(games, scores, strict=True):
            game.add(values, min(-loss, float(values.min())), None)
        return lower_bound(games, self.alpha / 2) * games[0].rows / (self._totals[B] or 1.0)
