"""The model of `auto` on a catalogue: a logistic regression on signals and on tokens.

It starts from a sound way to weigh the signals, and so ranks well before any reward has come. Each
signal has a curve. Each token of an item has an effect, and a further one with each token of the
context, if those prove to predict.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from propense_policies.arrays import Floats, Ints
from propense_policies.catalogue import signals
from propense_policies.catalogue.signals import LEVELS, SIGNALS, STEPS, Levels, signal_rows
from propense_policies.catalogue.tokens import TOKENS, WIDTH, context_tokens, token
from propense_policies.reward_models.base import Predictions, RewardModel
from propense_policies.reward_models.data import FittingData
from propense_policies.reward_models.report import ModelReport
from propense_policies.slots import SLOT
from propense_policies.stored import stored
from propense_policies.visits import Features, Items, VisitBatch

# Before any reward: the change in the log odds for each doubling of a signal.
_PRIOR_SLOPES = {
    signals.AFFINITY: 0.35,
    signals.NEIGHBOURS: 0.15,
    signals.LATELY: 0.1,
    signals.LIKE: 0.8,
    signals.LIKENESS: 0.2,
    signals.POPULARITY: 0.2,
    signals.TREND: 0.05,
    signals.PASSED_OVER: -0.7,
    signals.OWN_EVENTS: -0.3,
}
_LEARNED = len(SIGNALS) - 1  # The last is this model's own ranking.
_KNOTS = np.array([0.0, 0.5, 1.5, 3, 4.5, 6, 8, 11])  # in doublings
# Standard deviations of the log odds, before any reward.
_SLOPE_SD, _BEND_SD, _BY_HISTORY_SD, _SLOT_SD, _ID_SD, _TOKEN_SD = 0.2, 0.1, 0.03, 2.0, 0.35, 0.1
_CROSS_SDS = 0.0, 0.3, 1.0  # shared among a context's tokens
_MOST_CONTEXT_TOKENS, _HELD_OUT, _LEAST_TO_JUDGE = 12, 0.2, 300
_FULL_STEPS, _UPDATE_STEPS = 60, 15
_PLAIN_SHARE = 0.5
_BEST_ITEMS, _WANTED_TOKENS = 200, 3
_LEAST_WEIGHT = 1e-3

_EACH = np.arange(_LEARNED)[:, None] * LEVELS
_DOUBLINGS = np.arange(LEVELS) / STEPS[:_LEARNED]
_CURVES = np.maximum(_DOUBLINGS[..., None] - _KNOTS, 0.0)  # (signals, levels, knots)
_USUAL_ITEMS = 3.0  # doublings of a unit's items, at which the slopes are their plain selves
_SHIFTS = _DOUBLINGS[signals.UNIT_ITEMS] - _USUAL_ITEMS


def _prior_weights() -> tuple[Floats, Floats]:
    """The mean and the deviation of each curve's terms, and of each slope's change with history."""
    means, deviations = np.zeros((2, _LEARNED, len(_KNOTS) + 1))
    means[list(_PRIOR_SLOPES), 0] = list(_PRIOR_SLOPES.values())
    deviations[:] = _SLOPE_SD, *[_BEND_SD] * (len(_KNOTS) - 1), _BY_HISTORY_SD
    return means.ravel(), deviations.ravel()


def _tokens_of(context: Features) -> tuple[int, list[int]]:
    """The token of a context's slot, and those of the fields that are not about its past."""
    own = ((n, one) for n, one in context.items() if n != SLOT and not n.startswith("history."))
    return token(f"{SLOT}={context.get(SLOT)}"), context_tokens(own, _MOST_CONTEXT_TOKENS)


@stored("ranker")
@dataclass(eq=False)
class Ranker(RewardModel):
    """The effects of tokens are listed by where a hash puts them in one table."""

    weights: Floats = field(default_factory=lambda: _prior_weights()[0])
    intercept: float = -5.0
    cells: Floats = field(default_factory=lambda: np.zeros(0))
    effects: Floats = field(default_factory=lambda: np.zeros(0))
    id_cells: Floats = field(default_factory=lambda: np.zeros(0))
    id_deviations: Floats = field(default_factory=lambda: np.zeros(0))
    cross_sd: float = 0.0
    best_items: list[str] = field(default_factory=list)  # by their own effects
    known_tokens: Floats = field(default_factory=lambda: np.zeros(0))  # the commonest of items
    examples: int = 0
    _encoded: "_Encoded | None" = field(default=None, init=False)

    @classmethod
    def fit(cls, data: FittingData, earlier: Self | None) -> Self:
        earlier = earlier or cls()
        encoded, cross_sd = _Encoded.of(data, earlier._encoded), 0.0
        first = round(len(data.ids) * (1 - _HELD_OUT))
        if encoded.contexts[:, 1:].any() and len(data.ids) >= _LEAST_TO_JUDGE:
            problems = [_Problem(data.pulls, data.rewards, encoded, one) for one in _CROSS_SDS]
            cross_sd = min(problems, key=lambda one: one.loss_after(first, data.weights)).cross_sd
        return earlier._refitted(data, encoded, cross_sd, _FULL_STEPS)

    def updated(self, data: FittingData) -> Self:
        return self._refitted(data, _Encoded.of(data, self._encoded), self.cross_sd, _UPDATE_STEPS)

    def _refitted(
        self, data: FittingData, encoded: "_Encoded", cross_sd: float, steps: int
    ) -> Self:
        problem = _Problem(data.pulls, data.rewards, encoded, cross_sd)
        start = np.concatenate([self.weights, [self.intercept], self._table[problem.cells]])
        found = problem.solve(start, data.weights, steps)
        weights, intercept, effects = np.split(found, [len(self.weights), len(self.weights) + 1])
        chances = scipy.special.expit(problem.logits(found))
        ids, firsts, id_of = np.unique(encoded.tokens[:, 0], return_index=True, return_inverse=True)
        information = np.bincount(id_of, data.weights * data.pulls * chances * (1 - chances))
        id_effects = effects[problem.cells.searchsorted(ids)]
        best = np.argsort(-id_effects)[: min(_BEST_ITEMS, np.count_nonzero(id_effects > 0.1))]
        known, counts = np.unique(encoded.tokens[:, 1:], return_counts=True)
        is_kept = np.abs(effects) > _LEAST_WEIGHT
        model = type(self)(
            weights,
            float(intercept[0]),
            problem.cells[is_kept].astype(float),
            effects[is_kept],
            ids.astype(float),
            (information + _ID_SD**-2) ** -0.5,
            cross_sd,
            [data.arms.ids[at] for at in firsts[best].tolist()],
            known[np.argsort(-counts * (known > 0))[:256]].astype(float),
            len(data.ids),
        )
        model._encoded = encoded
        return model

    @cached_property
    def _table(self) -> Any:
        table = np.zeros(TOKENS, np.float32)
        table[self.cells.astype(np.intp)] = self.effects
        return table

    @cached_property
    def _deviations(self) -> Any:
        table = np.full(TOKENS, _ID_SD, np.float16)
        table[self.id_cells.astype(np.intp)] = self.id_deviations
        return table

    @cached_property
    def _by_level(self) -> tuple[Floats, Floats]:
        """Each level's effect, and what a doubling of the unit's items adds to that."""
        weights = self.weights.reshape(_LEARNED, -1)
        curves = np.einsum("slk,sk->sl", _CURVES, weights[:, :-1])
        return curves.ravel(), (_DOUBLINGS * weights[:, -1:]).ravel()

    def logits(self, levels: Levels, tokens: Ints, context: Features) -> Floats:
        """Of some candidates in one context, apart from what its slot adds to them all."""
        crossed = self._crossed(tokens, self._crossing(context))
        return np.asarray(self._alone(levels, tokens) + crossed)

    def _alone(self, levels: Levels, tokens: Ints) -> Floats:
        (curves, by_history), at = self._by_level, levels[:_LEARNED] + _EACH
        shifts = _SHIFTS[levels[signals.UNIT_ITEMS]]
        effects = curves.take(at) + shifts * by_history.take(at)
        return np.asarray(effects.sum(axis=0) + self._table.take(tokens).sum(axis=1))

    def _crossing(self, context: Features) -> list[int]:
        return _tokens_of(context)[1] if self.cross_sd else []

    def _crossed(self, tokens: Ints, of_context: Sequence[int]) -> Any:
        if not of_context:
            return 0.0
        cells = _cells(tokens[..., None], np.array(of_context))
        return self._table[cells].sum(axis=(-2, -1))

    def wanted_tokens(self, context: Features) -> Ints:
        """Some tokens of items that have earned well in such a context, for retrieval to go by."""
        if not len(known := self.known_tokens.astype(np.int64)):
            return known
        effects = self._table[known] + self._crossed(known[:, None], self._crossing(context))
        best = effects.argsort()[-_WANTED_TOKENS:]
        return np.asarray(known[best[effects[best] > 0.1]])

    def predict(self, visits: VisitBatch) -> Predictions:
        rows, candidates = signal_rows(visits.items), visits.candidates
        logits = self._alone(rows.levels, rows.tokens)[candidates] + np.zeros((len(visits), 1))
        for row, place in enumerate(visits.context_of.tolist()):
            slot, others = _tokens_of(visits.contexts[place])
            logits[row] += self.intercept + self._table[slot]
            if self.cross_sd:
                logits[row] += self._crossed(rows.tokens[candidates[row % len(candidates)]], others)
        deviations = self.deviations(rows.tokens)[candidates] + np.zeros((len(visits), 1))
        return Predictions(logits, deviations, self.examples, _PLAIN_SHARE)

    def deviations(self, tokens: Ints) -> Floats:
        return np.asarray(self._deviations[tokens[:, 0]], float)

    def predict_rewards(self, visits: VisitBatch) -> Predictions:
        found = self.predict(visits)
        chances = scipy.special.expit(found.mean)
        spread = found.deviation * chances * (1 - chances)
        return Predictions(chances, spread, self.examples, _PLAIN_SHARE)

    @property
    def weight_count(self) -> int:
        return len(self.weights)

    def values(self) -> set[Any]:
        return set()  # It has only hashes, in a table where many values share each cell.

    def explain(self) -> ModelReport:
        return ModelReport(kind="ranker", examples=self.examples)


def fit_curves(levels: Levels, contexts: Sequence[Features], rewards: Floats) -> Floats:
    """What each level of each signal adds to the log odds, given examples' levels as rows."""
    count, levels = len(rewards), levels.copy()
    levels[:, signals.UNIT_ITEMS] = np.abs(_SHIFTS).argmin()
    slots = np.array([[token(f"{SLOT}={one.get(SLOT)}")] for one in contexts])
    encoded = _Encoded(np.arange(count), levels, np.zeros((count, 2), np.int64), slots)
    problem = _Problem(np.ones(count), rewards, encoded, 0.0)
    found = problem.solve(problem.means, np.ones(count), _FULL_STEPS)
    weights = found[: _LEARNED * (len(_KNOTS) + 1)].reshape(_LEARNED, -1)
    return np.asarray(np.einsum("slk,sk->sl", _CURVES, weights[:, :-1]))


def _cells(of_items: Ints, of_contexts: Ints) -> Ints:
    """The cell of each pair of tokens, or 0 where either is padding."""
    return np.asarray(
        (of_items * (2 * of_contexts + 1) + of_contexts) % TOKENS * (of_items * of_contexts > 0)
    )


class _Encoded(NamedTuple):
    """The examples as arrays. A fit takes over those that the last one had."""

    ids: Ints
    levels: Levels  # (examples, signals)
    tokens: Ints
    contexts: Ints  # the slot's token, and then the others

    @classmethod
    def of(cls, data: FittingData, earlier: "_Encoded | None") -> "_Encoded":
        count, is_new = len(data.ids), np.ones(len(data.ids), bool)
        levels, tokens = (
            np.zeros((count, len(SIGNALS)), np.uint8),
            np.zeros((count, WIDTH), np.int64),
        )
        made = cls(data.ids, levels, tokens, np.zeros((count, 1 + _MOST_CONTEXT_TOKENS), np.int64))
        if earlier:
            _, now, then = np.intersect1d(data.ids, earlier.ids, return_indices=True)
            is_new[now] = False
            levels[now], tokens[now] = earlier.levels[then], earlier.tokens[then]
            made.contexts[now] = earlier.contexts[then]
        if len(new := np.flatnonzero(is_new)):
            rows = signal_rows(Items(data.arms.ids, data.arms).take(new))
            levels[new], tokens[new] = rows.levels.T, rows.tokens
            for at in new.tolist():
                slot, others = _tokens_of(data.contexts[at])
                made.contexts[at, : 1 + len(others)] = slot, *others
        return made


class _Problem:
    """A penalised logistic regression. Its unknowns are the weights, the intercept and cells."""

    def __init__(self, pulls: Floats, rewards: Floats, encoded: _Encoded, cross_sd: float) -> None:
        self._pulls, self._rewards, self.cross_sd, count = pulls, rewards, cross_sd, len(pulls)
        levels = encoded.levels[:, :_LEARNED]
        by_history = (
            _DOUBLINGS[np.arange(_LEARNED), levels] * _SHIFTS[levels[:, signals.UNIT_ITEMS], None]
        )
        dense = np.dstack([_CURVES[np.arange(_LEARNED), levels], by_history]).reshape(count, -1)
        self._dense = np.column_stack([dense, np.ones(count)])

        tokens, contexts = encoded.tokens, encoded.contexts
        parts = [(contexts[:, :1], _SLOT_SD), (tokens[:, :1], _ID_SD), (tokens[:, 1:], _TOKEN_SD)]
        if cross_sd:
            usual = max(np.count_nonzero(contexts[:, 1:]) / count, 1.0)
            for column in filter(np.any, contexts[:, 1:].T):
                parts.append((_cells(tokens, column[:, None]), cross_sd / (2 * usual**0.5)))
        deviations, cells = (
            np.zeros(TOKENS),
            np.hstack([some.astype(np.int32) for some, _ in parts]),
        )
        for some, deviation in reversed(parts):
            deviations[some] = deviation
        deviations[0] = 0.0
        self.cells = np.flatnonzero(deviations)
        column_of, is_cell = (deviations > 0).cumsum(dtype=np.int32) - 1, cells > 0
        starts = np.append(0, is_cell.sum(axis=1).cumsum())
        entries = np.ones(starts[-1]), column_of[cells[is_cell]], starts
        self._sparse = scipy.sparse.csr_array(entries, (count, len(self.cells)))
        means, spreads = _prior_weights()
        self.means = np.concatenate([means, [Ranker.intercept], np.zeros(len(self.cells))])
        self._precisions = np.concatenate([spreads, [10.0], deviations[self.cells]]) ** -2

    def logits(self, unknowns: Floats) -> Floats:
        cut = self._dense.shape[1]
        return np.asarray(self._dense @ unknowns[:cut] + self._sparse @ unknowns[cut:])

    def _losses(self, logits: Floats) -> Floats:
        return np.asarray(self._pulls * np.logaddexp(0, logits) - self._rewards * logits)

    def solve(self, start: Floats, weights: Floats, steps: int) -> Floats:
        """L-BFGS, in units in which the loss is about as curved in every direction."""
        dense, cut = self._dense, self._dense.shape[1]
        rate = np.clip(weights @ self._rewards / (weights @ self._pulls), 1e-4, 1 - 1e-4)
        curvature = weights * self._pulls * rate * (1 - rate)
        hessian = dense.T @ (dense * curvature[:, None]) + np.diag(self._precisions[:cut])
        whitening = np.linalg.inv(np.linalg.cholesky(hessian)).T
        scales = (curvature @ self._sparse + self._precisions[cut:]) ** -0.5

        def unknowns_at(step: Floats) -> Floats:
            return start + np.append(whitening @ step[:cut], scales * step[cut:])

        def loss(step: Floats) -> tuple[float, Floats]:
            logits, apart = self.logits(unknowns := unknowns_at(step)), unknowns - self.means
            errors = weights * (self._pulls * scipy.special.expit(logits) - self._rewards)
            slope = np.append(errors @ dense, errors @ self._sparse) + self._precisions * apart
            total = weights @ self._losses(logits) + self._precisions @ apart**2 / 2
            return total, np.append(slope[:cut] @ whitening, scales * slope[cut:])

        options: Any = {"maxiter": steps, "ftol": 1e-7}
        found = scipy.optimize.minimize(
            loss, 0 * start, jac=True, method="L-BFGS-B", options=options
        )
        return unknowns_at(found.x)

    def loss_after(self, first: int, weights: Floats) -> float:
        """The loss on the examples from `first` on, of a fit to those before."""
        is_earlier = np.arange(len(self._dense)) < first
        found = self.solve(self.means, weights * is_earlier, 2 * _UPDATE_STEPS)
        return float(weights * ~is_earlier @ self._losses(self.logits(found)))
