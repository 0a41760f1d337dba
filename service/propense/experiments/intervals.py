"""How sure an arm's mean is.

The beta-binomial mixture of Robbins (1970) gives an interval that holds at every look at once,
so it survives both a watched dashboard and a bandit that chooses how often to play the arm.
Rewards within a range vary no more than clicks with the same mean, so it covers them too.
"""

import numpy as np
from scipy.special import betaln, xlog1py, xlogy

from propense_policies.arrays import Floats

_MISS_RATE = 0.05
_HALVINGS = 40


def mean_intervals(pulls: Floats, wins: Floats) -> tuple[Floats, Floats]:
    """The low and high ends of each arm's interval, for rewards scaled to [0, 1]."""
    return _lowest_mean(pulls, wins), 1 - _lowest_mean(pulls, pulls - wins)


def _lowest_mean(pulls: Floats, wins: Floats) -> Floats:
    losses = pulls - wins
    least_likelihood = betaln(wins + 0.5, losses + 0.5) - betaln(0.5, 0.5) + np.log(_MISS_RATE)
    outside, inside = np.zeros_like(wins), wins / np.maximum(pulls, 1)
    for _ in range(_HALVINGS):
        middle = (outside + inside) / 2
        plausible = xlogy(wins, middle) + xlog1py(losses, -middle) > least_likelihood
        outside, inside = np.where(plausible, outside, middle), np.where(plausible, middle, inside)
    return outside
