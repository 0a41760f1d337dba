"""A regression's largest weights, as the effects of the user's own fields."""

import numpy as np

from propense_policies.arrays import Floats
from propense_policies.features.terms import SQUARED
from propense_policies.features.vocabulary import SQUARE_SCALE, Vocabulary
from propense_policies.reward_models.report import Effect

_EFFECTS_SHOWN = 8


def strongest(vocabulary: Vocabulary, weights: Floats, reward_width: float) -> list[Effect]:
    # A text value's effect is measured from the average over its field's values.
    centred = weights.copy()
    by_field: dict[str, list[int]] = {}
    for slot, (field, value) in enumerate(vocabulary.keys):
        if value not in (None, SQUARED):
            by_field.setdefault(field, []).append(slot)
    for slots in by_field.values():
        if len(slots) > 1:
            centred[slots] -= weights[slots].mean()
    return [
        Effect(
            field=field,
            value=value if isinstance(value, str | bool) else None,
            squared=value == SQUARED,
            effect=reward_width * centred[slot] * (SQUARE_SCALE if value == SQUARED else 1),
        )
        for slot in 1 + np.argsort(-np.abs(centred[1:]))[:_EFFECTS_SHOWN]
        for field, value in [vocabulary.keys[slot]]
    ]
