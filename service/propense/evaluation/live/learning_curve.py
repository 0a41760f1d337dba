"""Whether a challenger that learns is still catching up with its champion."""

import math
from dataclasses import dataclass, field

import numpy as np

from propense.evaluation.sums.tally import Tally
from propense.evaluation.sums.variance import LIFT
from propense_policies.arrays import Floats

GROWTH = 1.2  # of the observations, from one checkpoint to the next
_CLEARLY = 2.0  # standard errors
_DOUBLINGS = 3  # of the trial's length, for which its rate of progress is taken to go on


def _sums(tally: Tally) -> Floats:
    """The observations, the sum of their scores for the lift, and the sum of their squares."""
    if (stays := tally.stays).count:
        found = stays.contrast((0.0, 1.0), "exact")
        return np.array([stays.count, found.value * stays.count, found.squares])
    moments = tally.moments
    return np.array([moments.decisions, moments.totals[LIFT], moments.products[LIFT, LIFT]])


@dataclass
class LearningCurve:
    """A trial's sums as they stood at some earlier times."""

    checkpoints: Floats = field(default_factory=lambda: np.zeros((1, 3)))

    def note(self, tally: Tally) -> None:
        if (now := _sums(tally))[0] > GROWTH * self.checkpoints[-1, 0]:
            self.checkpoints = np.vstack([self.checkpoints, now])

    def has_stalled(self, tally: Tally) -> bool:
        """Whether the challenger is clearly worse in the latest half, and improves too slowly."""
        now, counts = _sums(tally), self.checkpoints[:, 0]
        half, quarter = self.checkpoints[counts.searchsorted([now[0] / 2, now[0] / 4], "right") - 1]
        latest, before = now - half, half - quarter
        if not (half[0] and before[0]):
            return False
        lift, error = latest[1] / latest[0], math.sqrt(max(latest[2], 0.0)) / latest[0]
        gained = max(lift - before[1] / before[0], 0.0)
        return bool(lift + _CLEARLY * error + _DOUBLINGS * gained < 0)
