"""A block's predicted rewards, as the scores need them for one target."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from propense.evaluation.pipeline.block import Block
from propense.evaluation.targets.base import TargetChoice
from propense_policies.arrays import Floats


def row_dot(a: Floats, b: Floats) -> Floats:
    """Each row of `a` times that row of `b`, where either may have a single row."""
    if len(a) == 1 or len(b) == 1:
        return np.asarray(b @ a[0] if len(a) == 1 else a @ b[0])
    return np.asarray(np.einsum("ij,ij->i", a, b))


@dataclass(frozen=True)
class Predicted:
    """A block's predictions in [0, 1], with their means under the target and the logged policy.

    Each mean is worked out once, and may be one value for all rows.
    """

    block: Block
    choice: TargetChoice
    by_arm: Floats  # (1 or n, K)

    def shortfalls(self) -> "Predicted":
        return _Shortfalls(self.block, self.choice, self.by_arm, self)

    def matrix(self) -> Floats:
        return self.by_arm

    def largest(self) -> float:
        return float(self.by_arm.max())

    @cached_property
    def at_logged_arm(self) -> Floats:
        return self.block.at_logged_arm(self.by_arm)

    @cached_property
    def under_target(self) -> Floats:
        assert self.choice.distribution is not None
        return row_dot(self.choice.distribution, self.by_arm)

    @cached_property
    def level(self) -> Floats:
        """Each row's mean prediction under the logged policy.

        If that policy is not known, it is another mean that does not depend on the arm that was
        drawn.
        """
        if self.by_arm.shape[1] == 1:
            return self.by_arm[:, 0]
        if self.block.logged is not None:
            return row_dot(self.block.logged, self.by_arm)
        return self.by_arm.mean(axis=1) if self.choice.distribution is None else self.under_target


@dataclass(frozen=True)
class _Shortfalls(Predicted):
    """The predicted shortfalls, 1 − reward, which reuse the means of the predicted rewards."""

    rewards: Predicted

    def matrix(self) -> Floats:
        return 1 - self.by_arm

    def largest(self) -> float:
        return 1 - float(self.by_arm.min())

    @cached_property
    def at_logged_arm(self) -> Floats:
        return 1 - self.rewards.at_logged_arm

    @cached_property
    def under_target(self) -> Floats:
        return self.choice.eligible_mass - self.rewards.under_target

    @cached_property
    def level(self) -> Floats:
        return 1 - self.rewards.level
