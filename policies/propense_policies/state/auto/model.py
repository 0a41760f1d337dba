"""The state of the `auto` policy: its examples, the model fitted to them, and when to fit again."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from propense_policies.arrays import Bounds, Floats
from propense_policies.features.factors import MAX_LEVELS, Levels
from propense_policies.features.table import Table
from propense_policies.state.auto.candidates import Candidates
from propense_policies.state.auto.examples import ExampleSample
from propense_policies.state.auto.findings import Findings
from propense_policies.state.auto.fitted import FittedModel
from propense_policies.state.auto.regression import FittingData, Regression
from propense_policies.state.auto.search import Search
from propense_policies.state.base import PolicyState
from propense_policies.state.predictions import Predictions
from propense_policies.visits import Feedback, VisitBatch

# The share of the examples that must have changed for a new search, and for new weights.
_CHANGE_PER_SEARCH = 0.15
_CHANGE_PER_UPDATE = 0.01
_MOST_ROWS_PER_UPDATE = 200
_SURPRISE = 4  # standard errors
_LEAST_DISCOUNT = _LEAST_TRUST = 1e-4


class Fit(NamedTuple):
    """The result of fitting: the model, and what it has found."""

    model: FittedModel
    findings: Findings
    rewards: Bounds = (0.0, 1.0)  # that the model's 0 and 1 stand for
    trust: float = 1.0  # in the examples of a head start, for the next fit


class _Progress(NamedTuple):
    """How far learning had come at some time."""

    pulls: float
    rewards: float
    weight: float  # of the examples then held, which changes with time alone too


@dataclass(eq=False)
class AutoModel(PolicyState):
    """The state of `auto`. A worker's has no examples, and is given each `fit`."""

    uses_context = True

    examples: ExampleSample = field(default_factory=ExampleSample)
    fit: Fit = field(default_factory=lambda: Fit(FittedModel(), Findings()))
    pulls: float = 0.0  # learned from, discounted by any half-life

    def __post_init__(self) -> None:
        self._rewards = 0
        self._searched: _Progress | None = None
        self._updated: _Progress | None = None
        self._has_learned = False

    def learn(self, feedback: Feedback, now_s: float = 0.0) -> None:
        # Examples keep their times and are discounted when they are fitted, so none is rewritten.
        self.examples.add(feedback, self.default_reward)
        earned = feedback.rewards - self.default_reward * feedback.pulls
        self._rewards += int(np.count_nonzero(earned))
        self._has_learned = True
        super().learn(feedback, now_s)

    def add(self, feedback: Feedback) -> None:
        self.pulls += float(feedback.pulls.sum())

    def fade(self, factor: float) -> None:
        self.pulls *= factor

    def estimates(self, visits: VisitBatch) -> Predictions:
        """Predictions of the logit of each candidate's reward, less what they have in common."""
        if self._has_learned and (fit := self.next_fit()):
            self.fit = fit()
        logits, variances = self.fit.model.predict(visits)
        return Predictions(logits, np.sqrt(np.maximum(variances, 0.0)), self.pulls)

    def fit_anew(self) -> Callable[[], Fit]:
        """Drops the present fit, and returns a function that fits from the examples alone."""
        self.fit, self._searched, self._updated = Fit(FittedModel(), Findings()), None, None
        fit = self.next_fit()
        assert fit is not None
        return fit

    @property
    def has_news(self) -> bool:
        """Whether any decision or reward has come since the last fit began."""
        return not self._updated or self._updated[:2] != (
            self.examples.thinning.seen,
            self._rewards,
        )

    def next_fit(self, for_any_news: bool = False) -> Callable[[], Fit] | None:
        """A function that makes the fit that is due, or None if none is.

        The function has its own copy of the data, so a thread can run it.
        """
        examples, self._has_learned = self.examples, False
        discounts = self._discounts()
        trust = np.where(examples.is_head_start, max(self.fit.trust, _LEAST_TRUST), np.nan)
        weight = float(discounts @ np.nan_to_num(trust, nan=1.0))
        now = _Progress(examples.thinning.seen, self._rewards, weight)
        rewarded = int(examples.is_rewarded(self.default_reward).sum())

        def change(then: _Progress | None) -> float:
            if then is None:
                return np.inf
            return max(
                (now.pulls - then.pulls) / max(len(examples), 1),
                (now.rewards - then.rewards) / max(rewarded, 1),
                abs(now.weight - then.weight) / max(now.weight, then.weight, 1.0),
            )

        least = min(_CHANGE_PER_UPDATE, _MOST_ROWS_PER_UPDATE / max(len(examples), 1))
        if change(self._updated) <= least and not (for_any_news and self.has_news):
            return None
        fresh, self._updated = int(now.pulls - (self._updated or now).pulls), now
        data, rewards = self._dataset(examples.weights(self.default_reward), discounts, trust)
        # The model's 0 and 1 may be left a little behind, but not far.
        width = rewards[1] - rewards[0]
        is_in_range = np.allclose(rewards, self.fit.rewards, rtol=0, atol=0.1 * width)
        if change(self._searched) <= _CHANGE_PER_SEARCH and self.fit.model.blocks and is_in_range:
            return partial(_updated, data, rewards, self.fit, fresh)
        self._searched = now
        return partial(_searched, data, rewards, self.fit, int(now.pulls))

    def _discounts(self) -> Floats:
        times_s = self.examples.rows["time_s"]
        discounts = np.ones(len(times_s))
        if self.pending:
            has_come = self.pending.have_come(self.examples.items, times_s)
            discounts = np.where(self.examples.is_rewarded(self.default_reward), 1.0, has_come)
        if self.forgetting:
            discounts *= self.forgetting.weight(np.minimum(times_s, self.now_s), self.now_s)
        return discounts

    def _dataset(
        self, sampling: Floats, discounts: Floats, trust: Floats
    ) -> tuple[FittingData, Bounds]:
        """The examples that still count, oldest first, scaled from their own range of rewards."""
        examples = self.examples
        kept = np.flatnonzero(discounts > _LEAST_DISCOUNT)
        kept = kept[np.argsort(examples.rows["serial"][kept], kind="stable")]
        pulls, sums, squares = (examples.rows[n][kept] for n in ("pulls", "rewards", "squares"))
        # A row of several pulls has rewards that reach at least this far from the default.
        default = self.default_reward
        excess = sums - default * pulls
        reach = (squares - 2 * default * sums + default**2 * pulls) / np.where(excess, excess, 1.0)
        ends = np.where(pulls == 1, sums, default + reach * (np.abs(excess) > 1e-12))
        low, high = float(ends.min(initial=default)), float(ends.max(initial=default))
        width = high - low or 1.0
        places = kept.tolist()
        items = list(map(examples.items.__getitem__, places))
        data = FittingData(
            Table(list(map(examples.contexts.__getitem__, places))),
            Table(list(map(itemgetter(1), items)), list(map(itemgetter(0), items))),
            pulls,
            (sums - low * pulls) / width,
            (squares - 2 * low * sums + low**2 * pulls) / width**2,
            sampling[kept],
            discounts[kept] * np.nan_to_num(trust[kept], nan=1.0),
            None if np.isnan(trust[kept]).all() else trust[kept],
        )
        return data, (low, high)


def _searched(data: FittingData, rewards: Bounds, earlier: Fit, seed: int) -> Fit:
    """Fits a model by a full search: new factors, and a new choice among their blocks."""
    if not (data.rewards.any() and (data.pulls - data.rewards).any()):  # All rewards are alike.
        return Fit(FittedModel(), Findings(), rewards)
    random, regression = np.random.default_rng(seed), Regression(data)
    candidates = Candidates(data.contexts, data.arms, random)
    search = Search(regression, candidates, [block.spec for block in earlier.model.blocks], random)
    search.run()
    model = FittedModel.of(regression)
    findings = Findings.of(regression, search.sure, candidates, model, rewards)
    return Fit(model, findings, rewards, regression.trust())


def _updated(data: FittingData, rewards: Bounds, earlier: Fit, fresh: int) -> Fit:
    """Fits new weights for the same blocks, with a column for each arm that is new.

    If they badly mispredict the `fresh` examples, the rewards have changed, and a search is due.
    """
    blocks = earlier.model.blocks
    old = next(block.spec.arm for block in blocks if block.spec.by_arm_id)
    assert isinstance(old, Levels)
    labels = list(dict.fromkeys([*old.labels, *reversed(data.arms.ids)]))
    arm_id = replace(old, labels=labels[: min(2 * old.width + 64, 2 * MAX_LEVELS)])
    regression = Regression(data, earlier.model.intercept)
    for block in blocks:
        if block.spec.by_arm_id:
            weights = np.pad(block.weights, ((0, 0), (0, arm_id.width - old.width)))
            block = replace(block, spec=replace(block.spec, arm=arm_id), weights=weights)
        regression.put(block)
    regression.renew_dispersion()
    gradient, curvature, _ = (one[len(one) - fresh :] for one in regression.residuals)
    if fresh and gradient.sum() ** 2 > _SURPRISE**2 * (curvature.sum() + 1):
        return _searched(data, rewards, earlier, len(data.pulls))
    regression.solve(2)
    return Fit(FittedModel.of(regression), earlier.findings, earlier.rewards, regression.trust())
