"""Finds a period in which an arm was played more often than its propensities allow.

An arm's weight is 1 / propensity where it was played, and 0 elsewhere. With true propensities its
mean is at most 1 in every row, so a bet on more than that seldom grows. This needs no other arm's
probability, and it sees errors that cancel over the whole log.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from propense.evaluation.results import FaultyPeriod
from propense.evaluation.sums.additive import Summable, merged, padded_sum, zeros
from propense.log.values.times import iso_time
from propense_policies.arrays import Floats, Ints

FALSE_ALARM = 1e-4
# Probabilities that were printed to a few decimals are off by about this much.
ROUNDING = 0.01
PARTS = 32  # of the log; a period is any run of them

_MOST_ARMS = 4096
_STAKES = np.array([0.001, 0.01, 0.06, 0.3])


@dataclass
class PeriodCheck(Summable):
    """Each arm's plays and the gains of its bets, in each part of a log."""

    rows: Floats = zeros(PARTS)
    draws: Floats = zeros(PARTS)
    # Plays and then gains, by part and by the code of an arm that was played.
    sums: Floats = merged(padded_sum, lambda: np.zeros((1 + len(_STAKES), PARTS, 0)))
    first_times: Floats = merged(np.minimum, lambda: np.full(PARTS, np.inf))
    last_times: Floats = merged(np.maximum, lambda: np.full(PARTS, -np.inf))

    def add_rows(self, part: int, count: int, times: Ints | None) -> None:
        self.rows[part] += count
        if times is not None:
            self.first_times[part] = min(self.first_times[part], times.min())
            self.last_times[part] = max(self.last_times[part], times.max())

    def add_draws(self, part: int, arms: Ints, propensities: Floats) -> None:
        """Adds rows whose arms were drawn apart from one another."""
        self.draws[part] += len(arms)
        if (added := min(arms.max(initial=0) + 1, _MOST_ARMS) - self.sums.shape[2]) > 0:
            self.sums = np.pad(self.sums, ((0, 0), (0, 0), (0, added)))
        width = self.sums.shape[2]
        # Single precision is several times quicker, and its error is far within ROUNDING.
        weights = 1 / (1 + ROUNDING) / np.maximum(propensities.astype(np.float32), 1e-30)
        gains = (np.log(1 + stake / (1 - stake) * weights) for stake in _STAKES.tolist())
        for sums, values in zip(self.sums[:, part], (None, *gains), strict=True):
            sums += np.bincount(arms, values, width)[:width]

    def worst(self, arms: Sequence[str]) -> FaultyPeriod | None:
        """The period with the most evidence against it, if chance cannot explain that."""
        plays, gains = self.sums[0], self.sums[1:]
        if not gains.size:
            return None
        growth = gains + np.log1p(-_STAKES)[:, None, None] * self.draws[:, None]
        log_capital = np.pad(growth.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
        rises = log_capital - np.minimum.accumulate(log_capital, axis=1)
        # Ville's inequality, shared among the stakes, the periods' starts and the arms.
        if rises.max() < math.log(gains.size / FALSE_ALARM):
            return None
        stake, stop, arm = map(int, np.unravel_index(rises.argmax(), rises.shape))
        parts = slice(start := int(log_capital[stake, :stop, arm].argmin()), stop)
        return FaultyPeriod(
            arm=arms[arm],
            played=int(plays[parts, arm].sum()),
            decisions=int(self.draws[parts].sum()),
            first_row=int(self.rows[:start].sum()) + 1,
            last_row=int(self.rows[:stop].sum()),
            first_time=iso_time(self.first_times[parts].min()),
            last_time=iso_time(self.last_times[parts].max()),
        )
