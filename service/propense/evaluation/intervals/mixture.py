"""The width of a normal-mixture confidence sequence, which allows any number of looks."""

import math

import numpy as np

# The mixture is over lifts of about a hundredth of a score's standard deviation, as is usual on
# the web, and a little over lifts ten times that. Others take longer to show, by a logarithm.
_SIZES, _PRIOR = np.array([0.01, 0.1]), np.array([0.9, 0.1])


def sequence_reach(alpha: float, decisions: float) -> float:
    """How many standard errors it reaches to each side."""
    scales = decisions * _SIZES**2
    slopes = scales / (1 + scales) / 2
    offsets = np.log(_PRIOR * alpha) - np.log1p(scales) / 2
    square = float((-offsets / slopes).min())
    # The mixture's log is convex in the square, so Newton's steps stay on the safe side.
    for _ in range(3):
        shares = np.exp(offsets + slopes * square)
        square -= float(math.log(shares.sum()) * shares.sum() / (shares @ slopes))
    return math.sqrt(square)
