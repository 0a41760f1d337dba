"""The model of the few blocks that the data support."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import is_
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from propense_policies.arrays import Floats, Ints, in_use
from propense_policies.features.factors import MAX_LEVELS, Coded, Levels, Recency
from propense_policies.features.rows import Rows
from propense_policies.reward_models.base import Predictions, RewardModel
from propense_policies.reward_models.blocks.candidates import Candidates
from propense_policies.reward_models.blocks.findings import findings_of
from propense_policies.reward_models.blocks.joint import JointCovariance
from propense_policies.reward_models.blocks.regression import Regression
from propense_policies.reward_models.blocks.search import Search
from propense_policies.reward_models.blocks.specs import FittedBlock
from propense_policies.reward_models.data import FittingData
from propense_policies.reward_models.report import ModelReport
from propense_policies.stored import stored
from propense_policies.visits import Item, VisitBatch

_SURPRISE = 4  # standard errors
_VALUES_AT_ONCE = 2_000_000


@stored("blocks")
@dataclass(frozen=True, eq=False)
class Blocks(RewardModel):
    """The blocks that a search has found to matter, and their weights."""

    kind: ClassVar[str] = "blocks"

    intercept: float
    blocks: list[FittedBlock]
    joint: JointCovariance | None
    findings: dict[str, Any] = field(default_factory=dict)  # some fields of a ModelReport

    @classmethod
    def _of(cls, regression: Regression) -> Self:
        blocks = list(regression.blocks.values())
        return cls(regression.intercept, blocks, JointCovariance.of(regression))

    @classmethod
    def fit(cls, data: FittingData, earlier: Self | None) -> Self:
        """Makes a full search: new factors, and a new choice among their blocks."""
        random, regression = np.random.default_rng(data.seed), Regression(data)
        candidates = Candidates.of(data)
        favoured = [block.spec for block in earlier.blocks] if earlier else []
        (search := Search(regression, candidates, favoured, random)).run()
        model = cls._of(regression)
        report = findings_of(regression, search, candidates, model)
        return replace(model, findings=report.model_dump(exclude_defaults=True))

    def updated(self, data: FittingData) -> Self:
        """Fits new weights for the same blocks, with a column for each arm that is new.

        If the blocks badly mispredict the fresh examples, the world has changed, so it searches.
        """
        old = next(block.spec.arm for block in self.blocks if block.spec.by_arm_id)
        assert isinstance(old, Levels)
        labels = list(dict.fromkeys([*old.labels, *reversed(data.arms.ids)]))
        arm_id = replace(old, labels=labels[: min(2 * old.width + 64, 2 * MAX_LEVELS)])
        regression = Regression(data, self.intercept)
        for block in self.blocks:
            if block.spec.by_arm_id:
                weights = np.pad(block.weights, ((0, 0), (0, arm_id.width - old.width)))
                block = replace(block, spec=replace(block.spec, arm=arm_id), weights=weights)
            regression.put(block)
        regression.renew_dispersion()
        gradient, curvature, _ = (one[len(one) - data.fresh :] for one in regression.residuals)
        # Blocks of recency expect each new run to differ, by their prior variance.
        drift = sum(b.prior_variance for b in self.blocks if isinstance(b.spec.context, Recency))
        expected = curvature.sum() + drift * curvature.sum() ** 2 + 1
        if gradient.sum() ** 2 > _SURPRISE**2 * expected:
            return self.fit(data, self)
        regression.solve(2)
        return replace(self._of(regression), findings=self.findings)

    def predict(self, visits: VisitBatch) -> Predictions:
        """On the scale of logits, less what all of a visit's candidates have in common."""
        logits, variances = self._logits(visits, whole=False)
        return Predictions(logits, np.sqrt(np.maximum(variances, 0.0)), 0.0)

    def predict_rewards(self, visits: VisitBatch) -> Predictions:
        logits, variances = self._logits(visits, whole=True)
        logits += self.intercept
        means, higher = scipy.special.expit([logits, logits + np.sqrt(np.maximum(variances, 0.0))])
        return Predictions(means, higher - means, 0.0)

    @property
    def weight_count(self) -> int:
        return sum(block.spec.width for block in self.blocks)

    @property
    def drift(self) -> float:
        runs = [(b.spec.context, b.prior_variance) for b in self.blocks if b.spec.by_arm_id]
        return sum(size * 200 / one.span for one, size in runs if isinstance(one, Recency))

    def values(self) -> set[Any]:
        return {value for block in self.blocks for value in block.spec.context.values()}

    def without(self, erased: set[Any]) -> Self:
        kept = [block for block in self.blocks if erased.isdisjoint(block.spec.context.values())]
        if len(kept) == len(self.blocks):
            return self
        findings = {name: one for name, one in self.findings.items() if name != "best_arms"}
        return replace(self, blocks=kept, joint=None, findings=findings)

    def explain(self) -> ModelReport:
        in_use = {name for block in self.blocks for name in block.spec.context.fields}
        return ModelReport(**self.findings, kind=self.kind, context_fields=sorted(in_use))

    def _logits(self, visits: VisitBatch, whole: bool) -> Floats:
        """What the blocks add to each candidate's logit, stacked on the variance of that.

        Blocks that are alike for all arms add nothing to the variance, and count only if `whole`.
        """
        per_visit = max(self._sizes[0], visits.candidates.shape[1] * self._sizes[1])
        if len(visits) > (step := max(1, _VALUES_AT_ONCE // per_visit)):
            parts = (visits.take(slice(at, at + step)) for at in range(0, len(visits), step))
            return np.concatenate([self._logits(part, whole) for part in parts], axis=1)

        contexts, items, offered = visits.rows, visits.items, visits.candidates
        if len(items) > offered.size:
            used, offered = in_use(offered, len(items))
            items = [items[place] for place in used.tolist()]
        arms = self._table_of(items)
        if self.joint:
            found = self.joint.predict(contexts, arms, offered)
        else:
            found = np.zeros((2, len(visits), offered.shape[1]))
        for block in self._apart:
            if whole or block.spec.affects_choice:
                _add_block(found, block, block.spec.context.coded(contexts), arms, offered)
        return found

    @cached_property
    def _apart(self) -> list[FittedBlock]:
        return [one for one in self.blocks if not (self.joint and one in self.joint.blocks)]

    @cached_property
    def _sizes(self) -> tuple[int, int]:
        """The most numbers that a prediction holds for each visit, and for each candidate."""
        arms = [block.spec.arm for block in self.blocks]
        of_joint = self.joint.matrices[..., 0].size if self.joint else 0
        return max(8 * max(arm.width for arm in arms), of_joint), max(arm.entries for arm in arms)

    @cached_property
    def _last(self) -> list[tuple[Sequence[Item], Rows]]:
        return []

    def _table_of(self, items: Sequence[Item]) -> Rows:
        """The items as Rows. The last one is reused, since most batches have the same items."""
        for earlier, table in self._last:
            if len(earlier) == len(items) and all(map(is_, earlier, items)):
                return table
        ids, features = zip(*items, strict=True)
        self._last[:] = [(tuple(items), table := Rows.of(features, ids))]
        return table


def _add_block(found: Floats, block: FittedBlock, x: Coded, arms: Rows, offered: Ints) -> None:
    """Adds to each candidate's logit and variance, taking the block's weights to be independent."""
    spec = block.spec
    if not spec.affects_choice:
        found[0] += _times(x, block.weights)
        return
    z = spec.arm.coded(arms).take(offered)
    if spec.match:
        shared = x.dot(z) * spec.match_scale
        found += [block.weights.item() * shared, block.variances.item() * shared**2]
        return
    found[0] += _for_candidates(_times(x, block.weights), z)
    x_squared, z_squared = (Coded(codes.values**2, codes.columns) for codes in (x, z))
    found[1] += _for_candidates(_times(x_squared, block.variances), z_squared)
    if (
        spec.by_arm_id and not z.values.all()
    ):  # An arm that has no column is as uncertain as the prior.
        found[1] += (
            block.prior_variance * x_squared.values.sum(axis=1)[:, None] * (1 - z.values[..., 0])
        )


def _times(x: Coded, matrix: Floats) -> Floats:
    if x.columns is None:
        return x.values @ matrix
    return np.asarray(np.vecmat(x.values, matrix.take(x.columns, axis=0)))


def _for_candidates(by_column: Floats, z: Coded) -> Floats:
    """Each visit's row of `by_column` times the codes of each of its candidates."""
    if z.columns is None:
        return np.asarray(np.matvec(z.values, by_column))
    if z.columns.shape[::2] == (1, 1):  # the same arms for all, each in one column
        return by_column[:, z.columns[0, :, 0]] * z.values[..., 0]
    visits = np.arange(len(by_column))[:, None, None]
    return np.asarray(np.vecdot(by_column[visits, z.columns], z.values))
