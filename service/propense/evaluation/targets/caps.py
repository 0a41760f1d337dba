"""Holds a candidate to the caps on shares that the logged policy was under."""

import numpy as np

from propense.evaluation.pipeline.block import Block
from propense_policies.arrays import NO_ARM, Floats, normalised


def within_caps(block: Block, distribution: Floats) -> Floats:
    """Thins each arm that has more than its share of the block's decisions.

    What is taken off goes to the other arms as the candidate weighs them, or else evenly.
    """
    assert block.caps is not None
    shape = len(block), block.arms.shape[1]
    found, arms = np.array(np.broadcast_to(distribution, shape)), np.broadcast_to(block.arms, shape)
    is_open = arms != NO_ARM
    for place, shares in enumerate(block.caps.values):
        rows = block.caps.index == place
        decisions = block.of_first_slots(rows).sum()
        # An arm that is thinned may send another past its own share.
        for arm, share in [*shares.items()] * len(shares):
            is_arm = (arms == block.codes.code(arm)) & rows[:, None]
            others = is_open & ~is_arm
            spare = found * is_arm * others.any(axis=1, keepdims=True)
            if (excess := (found * is_arm).sum() - share * decisions) > 1e-9 and spare.any():
                cut = spare * min(excess / spare.sum(), 1.0)
                instead = normalised((found + 1e-12) * others + 1e-300)
                found += cut.sum(axis=1, keepdims=True) * instead * others - cut
                is_open = others
    return found
