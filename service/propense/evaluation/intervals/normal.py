"""Intervals that go by the variance, and the logs on which they are declined.

`fixed` is the usual normal interval, for one look. `asymptotic` is a normal-mixture confidence
sequence (Waudby-Smith, Arbour, Sinha, Kennedy and Ramdas, arXiv 2103.06476), for any number.
"""

import math
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
import scipy

from propense.evaluation.intervals.mixture import sequence_reach
from propense.evaluation.results import Method
from propense.evaluation.sums.variance import (
    BR,
    LIFT,
    TERMS,
    VALUE,
    WR,
    B,
    Moments,
    Powers,
    UnitSums,
    W,
)
from propense_policies.arrays import Bounds, Floats

_LEAST_EFFECTIVE = 60  # for clicks in an even split, that is 15 of them
LEAST_EFFECTIVE_UNITS = 25
_LEAST_HEAVIEST = 15
_MOST_SKEW = 0.35
# A policy that learns plays a lucky arm more, so a log with barely enough rows for an arm is biased
# in its favour. Such a log needs more rows.
_MARGIN_IF_UNSTEADY = 4
_MOST_UNSTEADY = 0.1
_IDENTICAL = 1e-20
_USE_EXACT = "Collect more traffic, or use the exact method."


def critical_value(method: Method, alpha: float, decisions: float) -> float:
    """How many standard errors an interval reaches to each side."""
    if method == "fixed":
        return -float(scipy.special.ndtri(alpha / 2))
    return sequence_reach(alpha, decisions)


def freedom_of(scores: Floats) -> float:
    """The degrees of freedom of a variance from these scores, which a few large ones make few."""
    scaled = scores / (np.abs(scores).max(initial=0.0) or 1.0)
    fourths = float((scaled**4).sum())
    return min(2 * float(scaled @ scaled) ** 2 / fourths, len(scores) - 1) if fourths else math.inf


def students(reach: float, freedom: float) -> float:
    """Student's critical value for the same tail as the normal critical value `reach`."""
    if math.isinf(freedom):
        return reach
    return -float(scipy.special.stdtrit(freedom, max(float(scipy.special.ndtr(-reach)), 1e-100)))


def sufficiency(
    excess: Powers, residual: Powers, decisions: float, least_effective: float = _LEAST_EFFECTIVE
) -> float:
    """The number of decisions, over the fewest that a normal approximation would need.

    The weights and the rewards are judged apart. A test of their product would pass just those logs
    in which the target was lucky.
    """
    effective = excess.effective * residual.effective / decisions
    squared_skew = (excess.skew * residual.skew) ** 2 * decisions
    by_skew = _MOST_SKEW**2 / squared_skew if squared_skew else math.inf
    return min(effective / least_effective, excess.heaviest / _LEAST_HEAVIEST, by_skew)


def ratio(totals: Floats, top: int, bottom: int) -> tuple[float, Floats]:
    """The ratio of two totals, and its gradient in the terms."""
    gradient, total = np.zeros(TERMS), totals[bottom] or math.inf
    value = totals[top] / total
    gradient[top], gradient[bottom] = 1 / total, -value / total
    return float(value), gradient


def difference_of_means(totals: Floats) -> tuple[float, Floats]:
    """The lift by self-normalised weights, and its gradient."""
    (target, of_target), (logged, of_logged) = ratio(totals, WR, W), ratio(totals, BR, B)
    return target - logged, of_target - of_logged


@dataclass(frozen=True)
class NormalIntervals:
    """One candidate's `asymptotic` or `fixed` intervals, in units of the range.

    If there is an `obstacle`, they are the whole range.
    """

    moments: Moments
    units: UnitSums
    method: Method
    alpha: float
    by_unit: bool  # a model could learn a unit's outcome and hide its variance, so none is used
    unsupported_mass: float

    def lift(self) -> Bounds:
        if self.obstacle:
            return -1.0, 1.0
        centre, margin = self._lift[0], self.margin(1.0, upward=True)
        return centre - margin, centre + margin

    def margin(self, growth: float, upward: bool) -> float:
        """The lift's half width with `growth` times the rows, like these."""
        return self._margin(self._lift[1], self.moments.excess.squares, growth)

    def value(self, robust: bool) -> Bounds:
        if self.obstacle:
            return 0.0, 1.0
        terms = (WR, W) if self.by_unit else (VALUE if robust else WR, B)
        centre, gradient = ratio(self.moments.totals, *terms)
        margin = self._margin(gradient, self.moments.products[W, W], 1.0)
        return centre - margin, centre + margin

    @cached_property
    def _lift(self) -> tuple[float, Floats]:
        totals = self.moments.totals
        return difference_of_means(totals) if self.by_unit else ratio(totals, LIFT, B)

    def _margin(self, gradient: Floats, squared_weights: float, growth: float) -> float:
        moments, by_bucket = self.moments, gradient @ self.units.used
        by_decision = float(gradient @ moments.products @ gradient)
        # An arm that happened to earn little also seems to vary little, so the variance is taken
        # to be at least what it would be if the rewards did not depend on the arm.
        spread = moments.residual.squares
        if self.by_unit:
            spread = max(spread, self._unit_residuals.squares)
        pooled = squared_weights * spread / moments.decisions / moments.totals.item(B) ** 2
        within_units = by_bucket @ by_bucket - gradient @ self.units.products @ gradient
        variance = max(by_decision + max(float(within_units), 0.0), float(pooled))
        reach = critical_value(self.method, self.alpha, moments.decisions * growth)
        if self.by_unit:
            reach = students(reach, freedom_of(by_bucket) * growth)
        return float(reach * math.sqrt(variance / growth)) + self.unsupported_mass

    @cached_property
    def obstacle(self) -> str | None:
        """Why a normal approximation would not hold on this log, if it would not."""
        moments, named, count = self.moments, f"The {self.method} method", self.moments.decisions
        is_logged = moments.excess.squares <= _IDENTICAL * count
        excess = Powers(count, count, 0, count) if is_logged else moments.excess
        if not count or (enough := sufficiency(excess, moments.residual, count)) < 1:
            return (
                f"{named} needs more effective rows: a few large weights or rare rewards still "
                f"decide the estimate. {_USE_EXACT}"
            )
        if is_logged:
            return None
        if self.by_unit:
            # Each unit has one weight for all its rows, so the sums of weights are scaled to units.
            units = len(self.units.residuals)
            of_units = Powers(*(total * units / count for total in astuple(excess)))
            if sufficiency(of_units, self._unit_residuals, units, LEAST_EFFECTIVE_UNITS) < 1:
                return (
                    f"{named} needs more effective units: a few of them still decide the "
                    f"estimate. {_USE_EXACT}"
                )
        elif self._total_excess() > 4 * excess.squares**0.5 + count / 100:
            return (
                f"{named} needs weights that average 1, and these average "
                f"{moments.totals[W] / moments.totals[B]:.3g}: the log has yet to show some of "
                f"what the candidate would play. {_USE_EXACT}"
            )
        elif self._unsteadiness() > _MOST_UNSTEADY:
            cause = "the logger adapted too fast, so the variance of the weights kept changing"
            if self.method == "fixed":
                return f"{named} does not hold here: {cause}. Use the asymptotic or the exact one."
            if enough < _MARGIN_IF_UNSTEADY:
                return f"{named} needs more effective rows: {cause}. {_USE_EXACT}"
        return None

    def _total_excess(self) -> float:
        moments, totals = self.moments, self.moments.totals
        slots = totals[B] / moments.decisions if moments.weighs_pages else 1.0
        return float(abs(totals[W] - totals[B]) / slots)

    @cached_property
    def _unit_residuals(self) -> Powers:
        return Powers.of(self.units.residuals)

    def _unsteadiness(self) -> float:
        """The squared coefficient of variation, among periods, of the variance of the weights."""
        moments, (decisions, squares) = self.moments, self.moments.ended
        if not squares:
            return 0.0
        by_chance = moments.periods * (1 / moments.excess.heaviest - 1 / decisions)
        return float(moments.by_period * decisions / squares**2 - 1 - 2 * by_chance)
