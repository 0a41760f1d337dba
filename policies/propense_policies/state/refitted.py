"""The state of `auto`: a sample of examples, the model fitted to them, and when to fit again."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from propense_policies.arrays import Bounds, Floats, pick
from propense_policies.catalogue.signals import has_signals
from propense_policies.features.factors import AGES
from propense_policies.features.rows import Rows
from propense_policies.features.words import KNOWN_WORDS
from propense_policies.reward_models.base import Predictions, RewardModel
from propense_policies.reward_models.data import FittingData
from propense_policies.reward_models.ranker import Ranker
from propense_policies.reward_models.registry import REWARD_MODELS
from propense_policies.reward_models.report import ModelReport
from propense_policies.state.base import ContextualState
from propense_policies.state.corrections import MOST_EXAMPLES, Corrections, corrected, corrections
from propense_policies.state.examples import ExampleSample, values_in
from propense_policies.visits import Feedback, VisitBatch, features_of, ids_of

# The share of the examples that must have changed for a full fit, and for an update.
_CHANGE_PER_FIT = 0.15
_CHANGE_PER_UPDATE = 0.01
_MOST_ROWS_PER_UPDATE = 200
_OUTLIER, _LEAST_TO_TAME = 2, 10  # times the third largest reward; and the rewards needed
_LEAST_DISCOUNT = _LEAST_TRUST = 1e-4
_LEAST_DRIFT = 0.01
_BRIEF_S, _NEARLY_ALL = 1.0, 0.99
FIRST_RANKER = Ranker()
_NOTHING_FOUND = ModelReport(
    fields_that_matter=[],
    fields_that_affect_all_arms=[],
    fields_that_do_not_matter=[],
    fields_undecided=[],
    best_arms=[],
    examples=0,
)


class Fit(NamedTuple):
    """The result of fitting."""

    model: RewardModel | None = None  # None while every reward is at the same end of their range
    rewards: Bounds = (0.0, 1.0)  # that the model's 0 and 1 stand for
    trust: float = 1.0  # in the examples of a head start, for the next fit
    seen: float = 0.0  # the serial of its latest example


@dataclass(frozen=True)
class DueFit:
    """A fit that is made by calling it. It has its own copy of the data, for a thread to use."""

    make: Callable[[FittingData], RewardModel]
    data: FittingData
    is_full: bool
    seen: float

    def without_contexts(self) -> "DueFit":
        """A far quicker fit, to serve until there is time for this one."""
        blank = Rows.of([{}] * len(self.data.ids))
        return replace(self, data=replace(self.data, contexts=blank))

    def __call__(self) -> Fit:
        data = self.data
        if not (data.rewards.any() and (data.pulls - data.rewards).any()):
            return Fit(None, data.reward_range)
        model = self.make(data)
        if np.isnan(data.trust).all():
            return Fit(model, data.reward_range, seen=self.seen)
        trust = data.trust_given(model.means(data.visits)[:, 0])
        return Fit(model, data.reward_range, trust, self.seen)


class _Progress(NamedTuple):
    """How far learning had come at some time."""

    pulls: float
    rewards: float
    weight: float  # of the examples then held, which changes with time alone too


@dataclass(eq=False)
class Refitted(ContextualState):
    """A model that is fitted again as examples come. A worker's state has only the `fit`."""

    model_type: ClassVar[type[RewardModel]] = REWARD_MODELS["blend"]

    examples: ExampleSample = field(default_factory=ExampleSample)
    fit: Fit = field(default_factory=Fit)
    pulls: float = 0.0  # learned from, discounted by any half-life
    corrections: Corrections = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._rewards = 0
        self._fitted: _Progress | None = None
        self._fitted_range = self.fit.rewards
        self._updated: _Progress | None = None
        self._has_learned = False
        self.lag_s = 0.0  # by which the feedback that it has been given trails the present
        self.owes_full_fit = False  # as when the last fit was an update in the place of one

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

    @property
    def model(self) -> RewardModel | None:
        """The fitted model. If examples have come since `next_fit`, any due fit is made first."""
        if self._has_learned and (fit := self.next_fit()):
            self.fit = fit()
        return self.fit.model

    @property
    def ranker(self) -> Ranker:
        """The model for a catalogue's candidates, which needs no reward to begin with."""
        return model if isinstance(model := self.model, Ranker) else FIRST_RANKER

    def _model_for(self, visits: VisitBatch) -> RewardModel | None:
        return self.ranker if has_signals(visits.items) else self.model

    def estimates(self, visits: VisitBatch) -> Predictions:
        if (model := self._model_for(visits)) and not self.corrections:
            return replace(model.predict(visits), total_pulls=self.pulls)
        return self.estimated_rewards(visits)

    def estimated_rewards(self, visits: VisitBatch) -> Predictions:
        if model := self._model_for(visits):
            return replace(corrected(model, visits, self.corrections), total_pulls=self.pulls)
        alike = np.zeros((len(visits), visits.candidates.shape[1]))
        return Predictions(alike, alike, self.pulls)

    def means(self, visits: VisitBatch) -> Floats:
        shares = model.means(visits) if (model := self.model) else np.zeros(visits.candidates.shape)
        (low, high), (least, most) = self.fit.rewards, self.reward_range
        return (low + (high - low) * shares - least) / (most - least)

    def explain(self) -> ModelReport:
        found = model.explain() if (model := self.model) else _NOTHING_FOUND
        return found.model_copy(update={"pulls": self.pulls})

    def correct(self) -> None:
        """Allows for the examples that have come since the fit, if it has found drift."""
        model, serials = self.fit.model, self.examples.rows["serial"]
        self.corrections = {}
        if model and model.drift > _LEAST_DRIFT:
            first = max(self.fit.seen, self.examples.thinning.seen - MOST_EXAMPLES)
            discounts = self._discounts() * (serials > first) * ~self.examples.is_head_start
            if (discounts > _LEAST_DISCOUNT).any():
                unseen = self._data(discounts, np.full(len(serials), np.nan), 0)
                self.corrections = corrections(model, self.fit.rewards, unseen)

    def drop_values(self, erased: Collection[Any]) -> None:
        """Takes out of the model each of these values that no example has, and owes a full fit."""
        held = self.fit.model.values().intersection(erased) if self.fit.model and erased else set()
        for context in self.examples.contexts:
            if not held:
                break
            held.difference_update(values_in(context))
        if held and self.fit.model:
            self.fit = self.fit._replace(model=self.fit.model.without(held))
            self.owe_full_fit()

    def owe_full_fit(self) -> None:
        self._fitted, self.owes_full_fit = None, True

    @property
    def has_news(self) -> bool:
        """Whether any decision or reward has come since the last fit began."""
        now = self.examples.thinning.seen, self._rewards
        return not self._updated or self._updated[:2] != now

    def next_fit(self, for_any_news: bool = False, may_be_full: bool = True) -> DueFit | None:
        """The fit that is due, if any. Unless it `may_be_full`, it is an update or nothing."""
        examples, self._has_learned = self.examples, False
        discounts, serials = self._discounts(), examples.rows["serial"]
        seen = serials[np.isnan(discounts)].min(initial=examples.thinning.seen + 1) - 1
        if len(examples) and np.isnan(discounts).all():
            return None
        discounts = np.nan_to_num(discounts)
        trust = np.where(examples.is_head_start, max(self.fit.trust, _LEAST_TRUST), np.nan)
        weight = float(discounts @ np.nan_to_num(trust, nan=1.0))
        now = _Progress(float(seen), self._rewards, weight)
        rewarded = int(examples.is_rewarded(self.default_reward).sum())

        def change(then: _Progress | None) -> float:
            if then is None:
                return np.inf
            return max(
                (now.pulls - then.pulls) / max(len(examples), 1),
                (now.rewards - then.rewards) / max(rewarded, 1),
                abs(now.weight - then.weight) / max(now.weight, then.weight, 1.0),
            )

        kind: Any = Ranker if has_signals(examples.items[-1:]) else self.model_type
        earlier = self.fit.model if type(self.fit.model) is kind else None
        least = min(_CHANGE_PER_UPDATE, _MOST_ROWS_PER_UPDATE / max(len(examples), 1))
        is_due = change(self._updated) > least or (for_any_news and self.has_news)
        if not ((is_due and earlier) or (may_be_full and (is_due or self.owes_full_fit))):
            return None
        is_fresh = (serials > (self._updated or now).pulls) & (discounts > _LEAST_DISCOUNT)
        fresh, self._updated = int(is_fresh.sum()), now
        low, high = (data := self._data(discounts, trust, fresh)).reward_range
        # An update starts from the earlier weights, which suit only about the same range.
        is_in_range = np.allclose((low, high), self._fitted_range, rtol=0, atol=0.1 * (high - low))
        needs_full = not (earlier and is_in_range) or change(self._fitted) > _CHANGE_PER_FIT
        self.owes_full_fit = needs_full and not may_be_full
        if earlier and not (needs_full and may_be_full):
            return DueFit(earlier.updated, data, False, now.pulls)
        self._fitted, self._fitted_range = now, data.reward_range
        return DueFit(partial(kind.fit, earlier=earlier), data, True, now.pulls)

    def _discounts(self) -> Floats:
        """What each example counts for now, or NaN for one that is too young to tell."""
        times_s = self.examples.rows["time_s"]
        discounts = np.ones(len(times_s))
        if self.pending:
            has_come = self.pending.have_come(self.examples.items, times_s + self.lag_s)
            discounts = np.where(self.examples.is_rewarded(self.default_reward), 1.0, has_come)
            # Quick rewards come in bursts, so a share of them says little. Those are waited for.
            is_young = times_s + self.lag_s > self.pending.now_s - _BRIEF_S
            discounts[is_young & (has_come < _NEARLY_ALL)] = np.nan
        if self.forgetting:
            discounts *= self.forgetting.weight(np.minimum(times_s, self.now_s), self.now_s)
        return discounts

    def _data(self, discounts: Floats, trust: Floats, fresh: int) -> FittingData:
        """The examples that still count, oldest first, scaled from their own range of rewards."""
        examples = self.examples
        kept = np.flatnonzero(discounts > _LEAST_DISCOUNT)
        kept = kept[np.argsort(examples.rows["serial"][kept], kind="stable")]
        pulls, sums, squares = (examples.rows[n][kept] for n in ("pulls", "rewards", "squares"))
        default = self.default_reward
        excess, spread = sums - default * pulls, squares - 2 * default * sums + default**2 * pulls
        # An example of several pulls has only sums. One of its rewards was at least this far out.
        reach = np.where(
            pulls == 1, excess, spread / np.where(np.abs(excess) > 1e-12, excess, np.inf)
        )
        if (tamed := _taming(reach)).min(initial=1.0) < 1:
            sums = default * pulls + tamed * excess
            squares = tamed**2 * spread + 2 * default * sums - default**2 * pulls
        ends = np.where(pulls == 1, sums, default + tamed * reach)
        low, high = float(ends.min(initial=default)), float(ends.max(initial=default))
        width = high - low or 1.0
        items = pick(examples.items, kept)
        contexts = Rows.of(pick(examples.contexts, kept))
        arms = Rows.of(features_of(items), ids_of(items))
        for rows in (contexts, arms):
            rows.kept(KNOWN_WORDS, lambda: examples.words)
        if not self.forgetting.half_life_s:
            contexts.kept(AGES, lambda: np.arange(len(kept))[::-1])
        return FittingData(
            ids=examples.ids[kept],
            contexts=contexts,
            arms=arms,
            pulls=pulls,
            rewards=(sums - low * pulls) / width,
            squares=(squares - 2 * low * sums + low**2 * pulls) / width**2,
            sampling=examples.weights(default)[kept],
            discounts=discounts[kept] * np.nan_to_num(trust[kept], nan=1.0),
            trust=trust[kept],
            reward_range=(low, high),
            fresh=fresh,
            seed=int(examples.thinning.seen),
        )


def _taming(excess: Floats) -> Floats:
    """What to multiply rewards by, so that one or two huge ones do not outweigh all the others.

    A size that recurs is no accident, and counts in full.
    """
    sizes = np.abs(excess)
    if np.count_nonzero(sizes > 1e-12) < _LEAST_TO_TAME:
        return np.ones(len(sizes))
    most = _OUTLIER * np.partition(sizes, -3)[-3]
    return np.asarray(most / np.maximum(sizes, most))
