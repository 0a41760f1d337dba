"""A fitted model, which is all that a worker needs: each candidate's logit, and its uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from propense_policies.arrays import Floats, Ints, in_use
from propense_policies.features.factors import Coded, Factor
from propense_policies.features.table import Table
from propense_policies.state.auto.blocks import FittedBlock
from propense_policies.state.auto.regression import Regression
from propense_policies.visits import VisitBatch

_VALUES_AT_ONCE = 2_000_000
_MAX_JOINT_WIDTH = 160
_MAX_JOINT_VALUES = 250_000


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

    def variances(self, contexts: Table, context_of: Ints, arms: Table, offered: Ints) -> Floats:
        arm_id, x = self.blocks[0].spec.arm, _dense(self.blocks, contexts)
        used, columns = in_use(_column_or_last(arm_id.encode(arms), arm_id.width), arm_id.width + 1)
        by_arm = np.vecdot(x @ self.matrices[used], x)
        return np.asarray(by_arm[columns[offered], context_of[:, None]])


@dataclass(frozen=True, eq=False)
class FittedModel:
    """The blocks that matter. With none, all arms are alike."""

    intercept: float = 0.0
    blocks: list[FittedBlock] = field(default_factory=list)
    joint: JointCovariance | None = None

    @classmethod
    def of(cls, regression: Regression) -> "FittedModel":
        blocks = list(regression.blocks.values())
        return cls(regression.intercept, blocks, JointCovariance.of(regression))

    def predict(self, visits: VisitBatch, whole: bool = False) -> Floats:
        """Each candidate's logit, stacked on its variance.

        They leave out what all of a visit's candidates have in common, unless `whole`.
        """
        blocks = [block for block in self.blocks if whole or block.spec.affects_choice]
        widest = max((block.spec.arm.width for block in blocks), default=1)
        entries = max((block.spec.arm.entries for block in blocks), default=1)
        per_visit = max(widest * 8, visits.candidates.shape[1] * entries)
        per_visit = max(per_visit, self.joint.matrices[..., 0].size if self.joint else 0)
        step = max(1, _VALUES_AT_ONCE // per_visit)
        parts = [
            self._predict(blocks, visits.take(slice(start, start + step)))
            for start in range(0, len(visits), step)
        ]
        found = np.concatenate(parts, axis=1)
        found[0] += self.intercept * whole
        return found

    def _predict(self, blocks: Sequence[FittedBlock], visits: VisitBatch) -> Floats:
        used, context_of = in_use(visits.context_of, len(visits.contexts))
        contexts = Table([visits.contexts[place] for place in used.tolist()])
        used, offered = in_use(visits.candidates, len(visits.items))
        ids, features = zip(*(visits.items[place] for place in used.tolist()), strict=True)
        arms = Table(features, ids)
        found = np.zeros((2, len(visits), offered.shape[1]))

        # For each of the arms' factors, what each of its columns adds in each context.
        by_factor: dict[Factor, Floats] = {}
        for block in blocks:
            spec, x = block.spec, block.spec.context.encode(contexts)
            if spec.match:
                dense = x.dense(spec.context.width) * spec.match_scale
                shared = _for_candidates(dense[context_of], spec.arm.encode(arms).take(offered))
                found += [block.weights.item() * shared, block.variances.item() * shared**2]
                continue
            added = np.zeros((2, len(contexts), spec.arm.width))
            added[0] = _times(x, block.weights)
            if not (self.joint and block in self.joint.blocks):
                added[1] = _times(x._replace(values=x.values**2), block.variances)
                if spec.by_arm_id:  # An arm that has no column is as uncertain as the prior.
                    is_new = 1 - spec.arm.encode(arms).values[offered, 0]
                    norms = np.vecdot(x.values, x.values)[context_of, None]
                    found[1] += block.prior_variance * norms * is_new
            by_factor[spec.arm] = by_factor.get(spec.arm, 0.0) + added
        for factor, (means, variances) in by_factor.items():
            z = factor.encode(arms).take(offered)
            found[0] += _for_candidates(means[context_of], z)
            found[1] += _for_candidates(variances[context_of], z._replace(values=z.values**2))
        if self.joint:
            found[1] += self.joint.variances(contexts, context_of, arms, offered)
        return found


def _times(x: Coded, matrix: Floats) -> Floats:
    if x.columns is None:
        return x.values @ matrix
    return np.asarray(np.vecmat(x.values, matrix[x.columns]))


def _for_candidates(by_column: Floats, z: Coded) -> Floats:
    """Each visit's row of `by_column` times the codes of each of its candidates."""
    if z.columns is None:
        return np.asarray(np.matvec(z.values, by_column))
    visits = np.arange(len(by_column))[:, None, None]
    return np.asarray(np.vecdot(by_column[visits, z.columns], z.values))


def _dense(blocks: Sequence[FittedBlock], contexts: Table) -> Floats:
    factors = [block.spec.context for block in blocks]
    return np.hstack([factor.encode(contexts).dense(factor.width) for factor in factors])


def _column_or_last(ids: Coded, width: int) -> Ints:
    return np.where(ids.values[:, 0] > 0, ids.places[:, 0], width)
