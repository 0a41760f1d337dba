"""A regression's largest weights, as the effects of the user's own fields."""

import math
from typing import NamedTuple

import numpy as np

from propense_policies.arrays import Floats
from propense_policies.features.terms import SQUARED
from propense_policies.features.vocabulary import SQUARE_SCALE, Vocabulary
from propense_policies.reward_models.report import Effect

_EFFECTS_SHOWN = 8
_FALSE_ALARM = 1e-3  # that any of a model's effects is called sure, at one look


class Doubt(NamedTuple):
    """How far chance can move a regression's weights. Rewards are scaled to [0, 1]."""

    covariance: Floats  # of the weights, for rewards of variance 1
    noise: float  # the rewards' standard deviation
    reach: float  # the size of a reward that does come, which matters where few do
    weights_in_all: int  # among which the strongest are picked

    def bounds(self, contrasts: Floats) -> Floats:
        """Bernstein's bound on each of these sums of weights, were their truth 0."""
        leverage = np.maximum(np.vecdot(contrasts @ self.covariance, contrasts), 0.0)
        log_term = math.log(2 * self.weights_in_all / _FALSE_ALARM)
        of_noise = self.noise * np.sqrt(2 * log_term * leverage)
        return np.asarray(of_noise + self.reach * leverage * log_term / 3)


def strongest(
    vocabulary: Vocabulary, weights: Floats, reward_width: float, doubt: Doubt | None
) -> list[Effect]:
    # A text value's effect is measured from the average over its field's values.
    centred, contrasts = weights.copy(), np.eye(len(weights))
    by_field: dict[str, list[int]] = {}
    for slot, (field, value) in enumerate(vocabulary.keys):
        if value not in (None, SQUARED):
            by_field.setdefault(field, []).append(slot)
    for slots in by_field.values():
        if len(slots) > 1:
            centred[slots] -= weights[slots].mean()
            contrasts[np.ix_(slots, slots)] -= 1 / len(slots)
    is_sure = np.abs(centred) > (doubt.bounds(contrasts) if doubt else np.inf)
    by_size = 1 + np.argsort(-np.abs(centred[1:]))
    # A sure effect is not crowded out by larger ones that may be noise.
    shown = np.sort(np.argsort(~is_sure[by_size], kind="stable")[:_EFFECTS_SHOWN])
    return [
        Effect(
            field=field,
            value=value if isinstance(value, str | bool) else None,
            squared=value == SQUARED,
            effect=reward_width * centred[slot] * (SQUARE_SCALE if value == SQUARED else 1),
            sure=bool(is_sure[slot]),
        )
        for slot in by_size[shown]
        for field, value in [vocabulary.keys[slot]]
    ]
