"""Standardising numbers in a way that outliers and long tails cannot spoil."""

from typing import Any, NamedTuple

import numpy as np

from propense_policies.arrays import Floats

MAX_MAGNITUDE = 1e100
MAX_DEVIATIONS = 5.0

# Values are cut at this many times the distance from the median that holds 95% of them. That is
# six standard deviations of a normal distribution.
_FENCE = 3
# A tail is long if that distance is this many times the median one: 2.9 for a normal distribution,
# 4.8 for an exponential one, and 7 for a log-normal one of σ = 1.
_LONG_TAIL = 6


class Scale(NamedTuple):
    """How a number is cut, compressed and standardised. Each part may be an array of many."""

    low: Any = -MAX_MAGNITUDE
    high: Any = MAX_MAGNITUDE
    origin: Any = 0.0
    width: Any = 0.0  # if not 0, distances from the origin beyond this count by their logarithm
    centre: Any = 0.0
    factor: Any = 1.0  # 0 for a number that has not varied

    @classmethod
    def of(cls, values: Floats, *, centred: bool = True) -> "Scale":
        """The scale that gives these values a mean square of 1, and a mean of 0 if `centred`."""
        median = _quantile(np.sort(values), 0.5) if centred else 0.0
        distances = np.sort(np.abs(values - median))
        # Ties are left out, or a number that is mostly 0 would have nothing but outliers.
        distances = distances[distances > max(1e-12 * abs(median), 1e-100)]
        if not len(distances):
            return cls(origin=median, factor=0.0)
        usual, far = _quantile(distances, 0.5), _quantile(distances, 0.95)
        scale = cls(median - _FENCE * far, median + _FENCE * far, median)
        if far > _LONG_TAIL * usual:
            origin = 0.0 if abs(median) < 10 * usual else median  # as for counts and prices
            distances = np.sort(np.abs(values - origin))
            width = _quantile(distances[distances > 1e-100], 0.1)
            scale = scale._replace(origin=origin, width=width)
        compressed = scale._compress(values)
        centre = float(compressed.mean()) if centred else 0.0
        return scale._replace(centre=centre, factor=np.mean((compressed - centre) ** 2) ** -0.5)

    def apply(self, values: Floats) -> Floats:
        scaled = (self._compress(values) - self.centre) * self.factor
        return np.asarray(np.minimum(np.maximum(scaled, -MAX_DEVIATIONS), MAX_DEVIATIONS))

    def _compress(self, values: Floats) -> Floats:
        distances = np.minimum(np.maximum(values, self.low), self.high) - self.origin
        if np.any(self.width):
            is_long = np.greater(self.width, 0)
            logarithms = np.arcsinh(distances / np.where(is_long, self.width, 1.0))
            distances = np.where(is_long, logarithms, distances)
        return np.asarray(distances)


def _quantile(ordered: Floats, share: float) -> float:
    """The lower of the two values around a quantile, so that one outlier among two is not it."""
    return float(ordered[int(share * (len(ordered) - 1))])
