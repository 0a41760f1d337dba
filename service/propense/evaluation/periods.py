"""Finds a period in which an arm was played more often than its propensities allow.

An arm's weight is 1 / propensity where it was played, and 0 elsewhere. With true propensities its
mean is at most 1 in every row, so a bet on more than that seldom grows. This needs no other arm's
probability, and it sees errors that cancel over the whole log.
"""

import math

import numpy as np

from propense.evaluation.block import ArmCodes, Block
from propense.evaluation.results import FaultyPeriod
from propense.log.times import iso_time
from propense_policies.arrays import Floats, Ints

FALSE_ALARM = 1e-4
# Probabilities that were printed to a few decimals are off by about this much.
ROUNDING = 0.01

_PARTS = 32  # of the log; a period is any run of them
_MOST_ARMS = 4096
_STAKES = np.array([0.001, 0.01, 0.06, 0.3])


class PeriodCheck:
    """Each arm's plays and the gains of its bets, in each part of a log of this many rows."""

    def __init__(self, rows: int) -> None:
        self._rows, self._seen = rows, 0
        self._decisions = np.zeros(_PARTS)
        self._sums = np.zeros((1 + len(_STAKES), _PARTS, 0))  # plays, then gains
        self._starts: dict[int, tuple[int, int]] = {}  # each part's first row, and its time
        self._ends: dict[int, tuple[int, int]] = {}
        self._last_time, self._last_part = -1, 0

    def add(self, block: Block) -> None:
        rows = np.arange(self._seen, self._seen + len(block))
        self._seen += len(block)
        parts, times = rows * _PARTS // self._rows, block.timestamp
        if times is not None:  # Rows of one time, such as a day, may be in any order.
            parts = np.where(np.diff(times, prepend=self._last_time), parts, self._last_part)
            parts = np.maximum.accumulate(parts)
            self._last_time, self._last_part = times[-1], parts[-1]
        for part in range(parts[0], parts[-1] + 1):
            start, stop = parts.searchsorted([part, part + 1]).tolist()
            if start < stop:
                edges = [
                    (rows.item(n), 0 if times is None else times.item(n)) for n in (start, stop - 1)
                ]
                self._starts.setdefault(part, edges[0])
                self._ends[part] = edges[1]
        # A page's slots are drawn together, and events that were dropped need not be a fair sample.
        if block.row_weight is None or (block.row_weight == 1).all():
            firsts = slice(None) if block.starts is None else block.starts
            arms = block.at_logged_arm(block.arms)
            self._count(parts[firsts], arms[firsts], block.propensity[firsts])

    def _count(self, parts: Ints, arms: Ints, propensities: Floats) -> None:
        self._decisions += np.bincount(parts, minlength=_PARTS)
        if (added := min(arms.max() + 1, _MOST_ARMS) - self._sums.shape[2]) > 0:
            self._sums = np.pad(self._sums, ((0, 0), (0, 0), (0, added)))
        width = self._sums.shape[2]
        cells = np.where(arms < width, parts * width + arms, _PARTS * width)
        weights = 1 / ((1 + ROUNDING) * propensities)
        gains = (np.log1p(stake / (1 - stake) * weights) for stake in _STAKES)
        for sums, values in zip(self._sums, (None, *gains), strict=True):
            sums += np.bincount(cells, values, sums.size + 1)[:-1].reshape(sums.shape)

    def worst(self, codes: ArmCodes) -> FaultyPeriod | None:
        """The period with the most evidence against it, if chance cannot explain that."""
        plays, gains = self._sums[0], self._sums[1:]
        if not gains.size:
            return None
        growth = gains + np.log1p(-_STAKES)[:, None, None] * self._decisions[:, None]
        log_capital = np.pad(growth.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
        rises = log_capital - np.minimum.accumulate(log_capital, axis=1)
        # Ville's inequality, shared among the stakes, the periods' starts and the arms.
        if rises.max() < math.log(gains.size / FALSE_ALARM):
            return None
        stake, stop, arm = map(int, np.unravel_index(rises.argmax(), rises.shape))
        start = int(log_capital[stake, :stop, arm].argmin())
        used = [part for part in range(start, stop) if part in self._starts]
        (first_row, first_time), (last_row, last_time) = self._starts[used[0]], self._ends[used[-1]]
        return FaultyPeriod(
            arm=codes.items[arm].id,
            played=int(plays[start:stop, arm].sum()),
            decisions=int(self._decisions[start:stop].sum()),
            first_row=first_row + 1,
            last_row=last_row + 1,
            first_time=iso_time(first_time),
            last_time=iso_time(last_time),
        )
