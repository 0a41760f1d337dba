"""The model of `auto`: several, weighed by how they predicted examples before learning them.

This is stacking (Wolpert, 1992) on prequential predictions (Dawid, 1984).
"""

from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from propense_policies.arrays import NO_ARM, Bounds, Floats, Ints, over_arms
from propense_policies.reward_models.base import Predictions, RewardModel
from propense_policies.reward_models.blocks.model import Blocks
from propense_policies.reward_models.blocks.shrinkage import Shrinkage
from propense_policies.reward_models.blocks.trees import Trees
from propense_policies.reward_models.data import FittingData
from propense_policies.reward_models.kernel import Kernel
from propense_policies.reward_models.report import ModelReport
from propense_policies.stored import stored
from propense_policies.visits import VisitBatch

# The first is the one whose findings are reported. Each has the weight that it starts with.
_MEMBERS: dict[type[RewardModel], float] = {Blocks: 0.5, Shrinkage: 0.5, Trees: 0.0, Kernel: 0.0}
_RECORDED = 20_000  # examples
_RECORDED_AT_ONCE, _ENOUGH_TO_LEVEL = 2_000, 200
_QUICK_TO_FIT = 4_000  # examples
_PRIOR_SPREAD = 0.3  # of a weight, around the one that it had when the record began
# A member adds time to each request, so it must have this weight, and take this much off the
# squared error, in units of one reward's variance.
_LEAST_WEIGHT, _LEAST_GAIN = 0.15, 4.0

_Members = list[RewardModel | None]  # None for one that does not suit the examples


class _Record(NamedTuple):
    """What the learner keeps between fits. After a restart it begins again."""

    members: _Members  # even those without weight
    prior: Floats
    reward_range: Bounds  # that the members' 0 and 1 stand for
    ids: Ints
    foreseen: Floats  # each member's prediction of each of those examples, in the reward's unit
    fits: int = 0

    def resting(self, weights: Floats, data: FittingData) -> list[int]:
        """The members to leave as they are in this fit. Those without weight take turns."""
        idle = [at for at, one in enumerate(self.members) if at and one and not weights[at]]
        if idle:
            del idle[self.fits % len(idle)]
        return idle if len(data.ids) > _QUICK_TO_FIT else []

    def with_fresh(self, data: FittingData) -> "_Record":
        count, (low, high) = len(data.ids), self.reward_range
        fresh = np.arange(max(count - min(data.fresh, _RECORDED_AT_ONCE), 0), count)
        if not len(fresh := fresh[~np.isin(data.ids[fresh], self.ids)]):
            return self
        visits = data.visits.take(fresh)
        each = [member.means(visits)[:, 0] if member else None for member in self.members]
        # An absent member is recorded as the first, which is neither for it nor against it.
        shares = np.array([each[0] if one is None else one for one in each]).T
        if len(fresh) >= _ENOUGH_TO_LEVEL:  # What a member adds to every arm changes no choice.
            shares -= shares.mean(axis=0) - shares.mean()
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
        # A few rows that give any mixture the same squared error as all of them.
        values, vectors = np.linalg.eigh(errors.T * (counts / noise) @ errors)
        errors = (vectors * np.sqrt(np.maximum(values, 0))).T
        served = np.array([member is not None for member in self.members])
        weights = self._mixed(errors, served)
        # Until the record is full, a member that began with weight gets the benefit of the doubt.
        is_on_trial = (self.prior == 0) | (len(self.ids) == _RECORDED)
        for member in np.flatnonzero(served)[::-1]:
            if (others := served & (np.arange(len(served)) != member)).any():
                without = self._mixed(errors, others)
                gain = ((errors @ without) ** 2 - (errors @ weights) ** 2).sum()
                is_idle = member and is_on_trial[member] and gain < _LEAST_GAIN
                if is_idle or weights[member] < _LEAST_WEIGHT:
                    served, weights = others, without
        return weights

    def _mixed(self, errors: Floats, served: np.ndarray) -> Floats:
        pull, weights = np.eye(served.sum()) / _PRIOR_SPREAD, np.zeros(len(served))
        # The last row makes the weights sum to 1, so that they mix the errors as the predictions.
        rows = np.vstack([errors[:, served], pull, np.full(len(pull), 1e5)])
        wanted = np.r_[np.zeros(len(errors)), pull @ self.prior[served], 1e5]
        weights[served] = scipy.optimize.nnls(rows, wanted)[0]
        return np.asarray(weights / weights.sum())


@stored("blend")
@dataclass(eq=False)
class Blend(RewardModel):
    """A weighted mean of models. Only the first, and those that have weight, are stored."""

    members: _Members
    weights: Floats
    _record: _Record | None = field(default=None, init=False)

    @classmethod
    def fit(cls, data: FittingData, earlier: Self | None) -> Self:
        record = earlier and earlier._record
        before: Any = record.members if record else earlier.members if earlier else ()
        resting = record.resting(earlier.weights, data) if earlier and record else ()
        members: _Members = []
        for at, kind in enumerate(_MEMBERS):
            own = next((one for one in before if type(one) is kind), None)
            members.append(
                own if at in resting else kind.fit(data, own) if kind.suits(data) else None
            )
        if record:
            record = record.with_fresh(data)._replace(members=members, fits=record.fits + 1)
        else:
            is_alike = earlier and len(earlier.weights) == len(members)
            prior = earlier.weights if earlier and is_alike else np.array([*_MEMBERS.values()])
            empty = np.zeros(0, np.int64), np.zeros((0, len(members)))
            record = _Record(members, prior, data.reward_range, *empty)
        weights = record.weights(data)
        for at in resting:  # One that has now won weight must not be served as it was long ago.
            if weights[at] and (member := members[at]):
                members[at] = member.updated(data)
        return cls._of(record._replace(reward_range=data.reward_range), weights)

    def updated(self, data: FittingData) -> Self:
        """Updates the members that have weight. The others wait for the next full fit."""
        if self._record is None:
            return self.fit(data, self)
        record = self._record.with_fresh(data)
        weights = record.weights(data)
        pairs = zip(record.members, weights, strict=True)
        members = [one.updated(data) if one and weight else one for one, weight in pairs]
        return self._of(record._replace(members=members, reward_range=data.reward_range), weights)

    @classmethod
    def _of(cls, record: _Record, weights: Floats) -> Self:
        served = [one if weights[at] or not at else None for at, one in enumerate(record.members)]
        blend = cls(served, weights)
        blend._record = record
        return blend

    def without(self, erased: set[Any]) -> Self:
        held = self._record.members if self._record else self.members
        left = [member and member.without(erased) for member in held]
        weights = self.weights * [member is not None for member in left]
        weights[0] += self.weights.sum() - weights.sum()
        if self._record:
            return self._of(self._record._replace(members=left), weights)
        return type(self)(left, weights)

    @property
    def _weighted(self) -> list[tuple[RewardModel, float]]:
        pairs = zip(self.members, self.weights.tolist(), strict=True)
        return [(member, weight) for member, weight in pairs if member and weight]

    def predict(self, visits: VisitBatch) -> Predictions:
        (first, _), *others = self._weighted
        return self.predict_rewards(visits) if others else first.predict(visits)

    def predict_rewards(self, visits: VisitBatch) -> Predictions:
        members, shares = zip(*self._weighted, strict=True)
        each = [member.predict_rewards(visits) for member in members]
        weights, means = np.array(shares)[:, None, None], np.array([one.mean for one in each])
        # Where the members disagree on how the arms compare, that is a further doubt.
        apart, is_arm = means - (mean := (weights * means).sum(axis=0)), visits.candidates != NO_ARM
        apart -= over_arms(apart * is_arm) / over_arms(1.0 * is_arm)
        deviation = (weights * [one.deviation for one in each]).sum(axis=0)
        return Predictions(mean, np.sqrt(deviation**2 + (weights * apart**2).sum(axis=0)), 0.0)

    def means(self, visits: VisitBatch) -> Floats:
        return np.asarray(sum(weight * member.means(visits) for member, weight in self._weighted))

    @property
    def weight_count(self) -> int:
        return max(member.weight_count for member, _ in self._weighted)

    @property
    def drift(self) -> float:
        """Only the first member leaves out a drift for which there is no evidence."""
        return self.members[0].drift if self.members[0] else 0.0

    def values(self) -> set[Any]:
        held = self._record.members if self._record else self.members
        return {value for member in filter(None, held) for value in member.values()}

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
