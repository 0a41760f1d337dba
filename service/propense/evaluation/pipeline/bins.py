"""Cuts a field's numbers into ranges that have about as many rows each, and round edges."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from itertools import accumulate, pairwise

_BINS = 5
_LEEWAY = 0.03  # the share of the rows by which an edge may move to be rounder


class Bins:
    """Ranges for two or more numbers, each given with its rows. Equal numbers share a range."""

    def __init__(self, counts: Mapping[float, int]) -> None:
        values = sorted(counts)
        totals = list(accumulate(counts[value] for value in values))

        def place_after(share: float) -> int:
            return min(bisect_left(totals, share * totals[-1]) + 1, len(values) - 1)

        self._edges: list[float] = []
        rows_before = -math.inf  # below the last edge
        for share in (part / _BINS for part in range(1, _BINS)):
            low, high = place_after(share - _LEEWAY) - 1, place_after(share + _LEEWAY)
            edge = _roundest(values[place_after(share)], values[low], values[high])
            below = totals[bisect_left(values, edge) - 1]
            # A very common number brings edges close together, and a sliver would say nothing.
            if below - rows_before >= totals[-1] / _BINS / 2:
                self._edges.append(edge)
                rows_before = below
        shown = [repr(edge + 0).removesuffix(".0") for edge in self._edges]
        between = [f"{low} to under {high}" for low, high in pairwise(shown)]
        self.labels = [f"under {shown[0]}", *between, f"{shown[-1]} or more"]

    def label_of(self, value: float) -> str:
        return self.labels[bisect_right(self._edges, value)]


def _roundest(value: float, above: float, at_most: float) -> float:
    """The value with as few digits as keep it within these bounds."""
    coarsest = -math.floor(math.log10(max(abs(above), abs(at_most)))) - 1
    rounded = (round(value, digits) for digits in range(coarsest, coarsest + 17))
    return next((one for one in rounded if above < one <= at_most), value)


def thinned(counts: Mapping[float, int], most: int) -> dict[float, int]:
    """At most so many numbers with about the same quantiles: each takes its neighbours' rows."""
    values = sorted(counts)
    step = len(values) // most + 1
    return {
        values[start]: sum(counts[value] for value in values[start : start + step])
        for start in range(0, len(values), step)
    }
