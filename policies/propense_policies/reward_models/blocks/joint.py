"""The uncertainty of the blocks that have weights for each arm, taken together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from propense_policies.arrays import Floats, Ints, in_use
from propense_policies.features.factors import Coded
from propense_policies.features.rows import Rows
from propense_policies.reward_models.blocks.regression import Regression
from propense_policies.reward_models.blocks.specs import FittedBlock
from propense_policies.stored import stored

_MAX_JOINT_WIDTH = 160
_MAX_JOINT_VALUES = 250_000


@stored("joint covariance")
@dataclass(frozen=True, eq=False)
class JointCovariance:
    """For each arm, the covariance of its own weights in the narrow blocks.

    Elsewhere weights are taken to be independent, which is far off where columns go together.
    """

    blocks: list[FittedBlock]  # all of them by arm id
    matrices: Floats  # by the arm's column, and last the prior, for an arm that has none

    @classmethod
    def of(cls, regression: Regression) -> "JointCovariance | None":
        own = [block for block in regression.blocks.values() if block.spec.by_arm_id]
        arm_id, data = own[0].spec.arm, regression.data
        most = min(_MAX_JOINT_WIDTH, (_MAX_JOINT_VALUES / arm_id.width) ** 0.5)
        own.sort(key=lambda block: block.spec.context.width)
        widths = np.array([block.spec.context.width for block in own])
        if len(blocks := own[: int((widths.cumsum() <= most).sum())]) < 2:
            return None
        prior = np.repeat([block.prior_variance for block in blocks], widths[: len(blocks)])
        rows = _dense(blocks, data.contexts) * np.sqrt(regression.residuals.curvature)[:, None]
        arm_of = _column_or_last(arm_id.encode(data.arms), arm_id.width)
        ends = np.bincount(arm_of, minlength=arm_id.width + 1).cumsum()
        by_arm = np.split(rows[np.argsort(arm_of, kind="stable")], ends[:-1])
        grams = np.array([some.T @ some for some in (*by_arm[:-1], rows[:0])])
        return cls(blocks, np.linalg.inv(grams + np.diag(1 / prior)).astype(np.float64))

    @cached_property
    def _weights(self) -> Floats:
        """The blocks' weights, in the order of `matrices`."""
        return np.pad(np.vstack([block.weights for block in self.blocks]).T, ((0, 1), (0, 0)))

    def predict(self, contexts: Rows, arms: Rows, offered: Ints) -> Floats:
        """What these blocks add to each candidate's logit, stacked on its variance."""
        x = _dense(self.blocks, contexts)
        columns, weights, matrices = arms.kept(self, lambda: self._of(arms))
        variances = np.matvec((x @ matrices).reshape(len(x), len(weights), -1), x)
        by_arm = np.array([x @ weights.T, variances])
        return by_arm[:, np.arange(len(x))[:, None], columns[offered]]

    def _of(self, arms: Rows) -> tuple[Ints, Floats, Floats]:
        """Each arm's place among those used, and their weights and matrices side by side."""
        arm_id = self.blocks[0].spec.arm
        used, places = in_use(_column_or_last(arm_id.encode(arms), arm_id.width), arm_id.width + 1)
        return places, self._weights[used], np.hstack(list(self.matrices[used]))


def _dense(blocks: Sequence[FittedBlock], contexts: Rows) -> Floats:
    factors = [block.spec.context for block in blocks]
    return np.hstack([factor.coded(contexts).dense(factor.width) for factor in factors])


def _column_or_last(ids: Coded, width: int) -> Ints:
    return np.where(ids.values[:, 0] > 0, ids.places[:, 0], width)
