"""What a decision is drawn from: one policy's probabilities, or the mixture of two."""

from collections.abc import Sequence

import numpy as np

from propense.serving.arm_sets import ArmSet
from propense_policies.arrays import Floats
from propense_policies.sampler import Sampler


def mixture(parts: Sequence[Floats], share: float) -> Floats:
    """The champion's probabilities mixed with any challenger's. Equal ones stay exactly so."""
    if len(parts) == 1:
        return parts[0]
    return np.clip(
        (1 - share) * parts[0] + share * parts[1], np.minimum(*parts), np.maximum(*parts)
    )


class Distribution:
    """The probabilities of a set of arms, ready to draw from and to store.

    `parts` are the champion's and any challenger's. `stands_for` is how many equally likely arms
    each one is drawn on behalf of.
    """

    __slots__ = ("arm_set", "contested", "packed", "probabilities", "sampler")

    def __init__(
        self,
        arm_set: ArmSet,
        parts: Sequence[Floats],
        share: float,
        stands_for: Floats | None = None,
    ) -> None:
        self.arm_set = arm_set
        self.contested = (parts[0], parts[1]) if len(parts) > 1 else None
        self.probabilities = mixed = mixture(parts, share)
        self.packed = mixed.astype("<f8", copy=False).tobytes()
        self.sampler = Sampler(mixed if stands_for is None else mixed * stands_for)
