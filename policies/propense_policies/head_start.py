"""How far to trust a head start: rows that were taught, or that the app chose in shadow mode.

Their arms were not drawn at random, so they can be biased by any amount, however many they are.
They count in full at first. They count for less as soon as drawn decisions contradict them, as in a
power prior (Ibrahim and Chen, 2000), and in any case once those outnumber them.
"""

import math

import numpy as np

from propense_policies.arrays import Floats

_LEAST_PULLS = 10  # of an arm, on each side, for the two to be compared


def trust(given: Floats, drawn: Floats, variance: float) -> float:
    """What each row of a head start counts for, from 0 to 1.

    `given` and `drawn` are two rows with a column for each arm: the pulls, and the sum of their
    rewards or of a model's residuals. `variance` is that of one reward.
    """
    if not (total := float(given[0].sum())) > 0:
        return 1.0
    outnumbered = (total / (total + max(float(drawn[0].sum()), 0.0))) ** 2
    both = np.minimum(given[0], drawn[0]) >= _LEAST_PULLS
    if not both.any() or variance <= 0:
        return outnumbered
    (pulls, sums), (drawn_pulls, drawn_sums) = given[:, both], drawn[:, both]
    noise = variance * (1 / pulls + 1 / drawn_pulls)
    # The squared bias that some arm shows beyond what chance would give the largest of so many.
    by_chance = 4 + 2 * math.log(len(pulls))
    bias = float(np.max((sums / pulls - drawn_sums / drawn_pulls) ** 2 - by_chance * noise))
    return outnumbered / (1 + float(given[0].max()) * max(bias, 0.0) / variance)


def less_common_shift(residuals: Floats, scales: Floats) -> Floats:
    """Each arm's residuals, less its share by `scales` of what all the arms have together.

    A model of the context takes many rows to learn, so it does not give up its head start for a
    change that is the same for every arm, and leaves their order as it was.
    """
    total = float(scales.sum())
    return residuals - scales * residuals.sum() / total if total else residuals
