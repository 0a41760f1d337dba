"""The examples that a reward model is fitted to."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from propense_policies import head_start
from propense_policies.arrays import Bounds, Floats, Ints, sums_by
from propense_policies.features.rows import Rows
from propense_policies.visits import Items, VisitBatch


@dataclass(frozen=True)
class FittingData:
    """Examples, oldest first, with their rewards scaled from `reward_range` to [0, 1]."""

    ids: Ints
    contexts: Rows
    arms: Rows
    pulls: Floats
    rewards: Floats
    squares: Floats
    sampling: Floats  # the weights that undo uneven sampling
    discounts: Floats  # for forgetting, for rewards that may still come, and for `trust`
    trust: Floats  # what each example of a head start is discounted by, and NaN for a drawn one
    reward_range: Bounds
    fresh: int  # how many have come since the last fit
    seed: int
    shared: dict[type, Any] = field(default_factory=dict)  # work that one model leaves for the next

    @cached_property
    def weights(self) -> Floats:
        """What each example counts for."""
        return self.sampling * self.discounts

    @property
    def visits(self) -> VisitBatch:
        """Each example as a visit, with the arm that it had as the only candidate."""
        each = np.arange(len(self.pulls))
        return VisitBatch(self.contexts, each, Items(self.arms.ids, self.arms), each[:, None])

    def squared_errors(self, means: Floats) -> Floats:
        return np.maximum(self.squares - (2 * self.rewards - self.pulls * means) * means, 0.0)

    def trust_given(self, means: Floats) -> float:
        """What a head start should count for, judged by a model's errors on it and on the rest."""
        weights = self.weights / np.nan_to_num(self.trust, nan=1.0)
        arm_of = np.unique(np.array(self.arms.ids, object), return_inverse=True)[1]
        terms = self.pulls, self.rewards - self.pulls * means, self.pulls * means * (1 - means)
        sides = []
        for is_theirs in (~np.isnan(self.trust), np.isnan(self.trust)):
            pulls, residuals, slopes = (sums_by(arm_of, weights * is_theirs * t) for t in terms)
            sides.append(np.array([pulls, head_start.less_common_shift(residuals, slopes)]))
        variance = weights @ self.squared_errors(means) / (weights @ self.pulls)
        return head_start.trust(sides[0], sides[1], float(variance))
