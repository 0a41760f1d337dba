"""The interval of a difference whose observations still change: sticky stays, and held-out units.

Such an observation has no final score to bet on, so the interval goes by sums that take revisions.
loadtest/verdicts/automatic_trials.py shows by simulation that it holds however often one looks.
"""

import math
from dataclasses import dataclass

from propense.evaluation.intervals.betting import lower_bound_by_moments
from propense.evaluation.intervals.normal import critical_value, students
from propense.evaluation.results import Method
from propense_policies.arrays import Bounds


@dataclass(frozen=True)
class Contrast:
    """A difference that is the mean of a score for each observation, in the outcome's own unit."""

    observations: float
    value: float
    squares: float  # the sum of the scores' squares
    variance: float  # of the sum of the scores
    reach: Bounds  # how far one score could lie below zero, and above
    is_normal: bool  # Until the mean is nearly normal, every method gives the exact interval.
    freedom: float = math.inf

    def bounds(self, method: Method, alpha: float) -> Bounds:
        below, above = (self.margin(method, alpha, 1.0, upward) for upward in (True, False))
        return self.value - below, self.value + above

    def margin(self, method: Method, alpha: float, growth: float, upward: bool) -> float:
        """The distance to the lower bound, or the upper, with `growth` times the observations."""
        count = self.observations * growth
        if method != "exact" and (self.is_normal or growth > 1):
            reach = students(critical_value(method, alpha, count), self.freedom * growth)
            return reach * math.sqrt(self.variance * growth) / count
        loss = self.reach[not upward] or 1e-300
        squares = self.squares * growth / loss / loss
        return -loss * lower_bound_by_moments(0.0, squares, count, alpha / 2)
