"""The model of `auto`: several, weighed by how they predicted examples before learning them.

This is stacking (Wolpert, 1992) on prequential predictions (Dawid, 1984).
"""

from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from propense_policies.arrays import Bounds, Floats, Ints
from propense_policies.reward_models.base import Predictions, RewardModel
from propense_policies.reward_models.blocks.model import Blocks
from propense_policies.reward_models.blocks.shrinkage import Shrinkage
from propense_policies.reward_models.data import FittingData
from propense_policies.reward_models.report import ModelReport
from propense_policies.stored import stored
from propense_policies.visits import VisitBatch

# The first is the one whose findings are reported.
_MEMBERS: tuple[type[RewardModel], ...] = (Blocks, Shrinkage)
_RECORDED = 20_000  # examples
_RECORDED_AT_ONCE = 2_000
_PRIOR_SPREAD = 0.3  # of a weight, around the one that it had when the record began
_LEAST_WEIGHT = 0.15  # Below this, a member is not worth the time that it adds to each request.


class _Record(NamedTuple):
    """What the learner keeps between fits. After a restart it begins again."""

    members: list[RewardModel]  # all of them, even those without weight
    prior: Floats
    reward_range: Bounds  # that the members' 0 and 1 stand for
    ids: Ints
    foreseen: Floats  # each member's prediction of each of those examples, in the reward's unit

    def with_fresh(self, data: FittingData) -> "_Record":
        count, (low, high) = len(data.ids), self.reward_range
        fresh = np.arange(max(count - min(data.fresh, _RECORDED_AT_ONCE), 0), count)
        if not len(fresh := fresh[~np.isin(data.ids[fresh], self.ids)]):
            return self
        visits = data.visits.take(fresh)
        shares = np.array([member.means(visits)[:, 0] for member in self.members]).T
        return self._replace(
            ids=np.append(self.ids, data.ids[fresh])[-_RECORDED:],
            foreseen=np.vstack([self.foreseen, low + (high - low) * shares])[-_RECORDED:],
        )

    def weights(self, data: FittingData) -> Floats:
        """The mixture that would have had the least squared error, given the rewards as of now."""
        _, recorded, at = np.intersect1d(self.ids, data.ids, return_indices=True)
        low, high = data.reward_range
        # The members were poorer when they had fewer examples, so the latest count the most.
        counts = (data.weights * data.pulls)[at] * ((at + 1) / len(data.ids)) ** 2
        errors = (self.foreseen[recorded] - low) / (high - low)
        errors -= (data.rewards / data.pulls)[at, None]
        noise = (counts @ errors**2).min() / max(counts.sum(), 1e-300) + 1e-12
        pull = np.eye(len(self.prior)) / _PRIOR_SPREAD
        # The last row makes the weights sum to 1, so that they mix the errors as the predictions.
        rows = np.vstack([errors * np.sqrt(counts / noise)[:, None], pull, np.full(len(pull), 1e5)])
        wanted = np.r_[np.zeros(len(at)), pull @ self.prior, 1e5]
        weights = scipy.optimize.nnls(rows, wanted)[0]
        weights[weights < min(_LEAST_WEIGHT, weights.max())] = 0.0
        return np.asarray(weights / weights.sum())


@stored("blend")
@dataclass(eq=False)
class Blend(RewardModel):
    """A weighted mean of models. Only the first, and those that have weight, are stored."""

    members: list[RewardModel | None]
    weights: Floats
    _record: _Record | None = field(default=None, init=False)

    @classmethod
    def fit(cls, data: FittingData, earlier: Self | None) -> Self:
        record = earlier and earlier._record
        before: Any = record.members if record else earlier.members if earlier else ()
        members = [
            kind.fit(data, next((m for m in before if type(m) is kind), None)) for kind in _MEMBERS
        ]
        if record:
            record = record.with_fresh(data)
            return cls._of(members, record.weights(data), record, data)
        is_alike = earlier and len(earlier.weights) == len(members)
        prior = earlier.weights if earlier and is_alike else np.full(len(members), 1 / len(members))
        empty = np.zeros(0, np.int64), np.zeros((0, len(members)))
        record = _Record(members, prior, data.reward_range, *empty)
        return cls._of(members, record.weights(data), record, data)

    def updated(self, data: FittingData) -> Self:
        """Updates the members that have weight. The others wait for the next full fit."""
        if self._record is None:
            return self.fit(data, self)
        record = self._record.with_fresh(data)
        weights = record.weights(data)
        pairs = zip(record.members, weights, strict=True)
        members = [one.updated(data) if weight else one for one, weight in pairs]
        return self._of(members, weights, record, data)

    @classmethod
    def _of(
        cls, members: list[RewardModel], weights: Floats, record: _Record, data: FittingData
    ) -> Self:
        blend = cls(
            [one if weights[at] or not at else None for at, one in enumerate(members)], weights
        )
        blend._record = record._replace(members=members, reward_range=data.reward_range)
        return blend

    @property
    def _weighted(self) -> list[tuple[RewardModel, float]]:
        pairs = zip(self.members, self.weights.tolist(), strict=True)
        return [(member, weight) for member, weight in pairs if member and weight]

    def predict(self, visits: VisitBatch) -> Predictions:
        (first, _), *others = self._weighted
        return self.predict_rewards(visits) if others else first.predict(visits)

    def predict_rewards(self, visits: VisitBatch) -> Predictions:
        each = [(member.predict_rewards(visits), weight) for member, weight in self._weighted]
        mean, deviation = np.sum([w * np.array([one.mean, one.deviation]) for one, w in each], 0)
        return Predictions(mean, deviation, 0.0)

    @property
    def weight_count(self) -> int:
        return max(member.weight_count for member, _ in self._weighted)

    def values(self) -> set[Any]:
        held = self._record.members if self._record else filter(None, self.members)
        return {value for member in held for value in member.values()}

    def explain(self) -> ModelReport:
        """The first member's findings, with the fields that any member in use reads."""
        first, reports = self.members[0], [member.explain() for member, _ in self._weighted]
        assert first is not None
        found = first.explain()
        found.kind = reports[int(self.weights[self.weights > 0].argmax())].kind
        found.context_fields = sorted({name for one in reports for name in one.context_fields})
        if self.weights.argmax():  # Another model predicts better, by what the first has missed.
            unused = found.fields_undecided or [], found.fields_that_do_not_matter or []
            found.fields_undecided, found.fields_that_do_not_matter = [*chain(*unused)], []
        return found
