"""All that is accumulated for one candidate as the log streams past, and its result."""

import math
from collections.abc import Mapping
from dataclasses import replace

from propense.evaluation import estimators
from propense.evaluation.betting import projected_margin
from propense.evaluation.block import Block
from propense.evaluation.estimators import Sums
from propense.evaluation.results import (
    Checkpoint,
    Estimate,
    PolicyResult,
    Segment,
    Terms,
    reason_for,
    verdict_of,
)
from propense.evaluation.scores import ConfidenceSequence, score_side
from propense.evaluation.targets.base import TargetChoice
from propense.evaluation.weights import ImportanceWeights
from propense_policies.arrays import Floats, Ints

_CHECKPOINT_GROWTH = 1.1
_MAX_GROWTH = 1e6
_NO_DISTRIBUTION = "it needs the target's probability of every arm, and only one is known"


class Tally:
    """The sums, weights and intervals of one candidate, on all the rows or on one segment.

    They are kept for each row. Results are for each decision, and so for all its slots together.
    """

    def __init__(self, terms: Terms, clip: float | None = None) -> None:
        self._terms = terms
        self._rows = self._decisions = 0
        self._cap = 2.0
        self._sums = Sums(terms.reward_range, clip)
        self._weights = ImportanceWeights()
        self._plain_value, self._robust_value = ConfidenceSequence(), ConfidenceSequence()
        self._lift = ConfidenceSequence(2)
        self._history: list[Checkpoint] = []

    def add(self, block: Block, choice: TargetChoice, predicted: Floats) -> None:
        weights = choice.chosen / block.propensity
        self._sums.add(block, choice, weights, predicted)
        self._weights.add(block, choice, weights)
        up = score_side(block, choice, weights, block.reward, predicted, self._cap)
        down = score_side(block, choice, weights, 1 - block.reward, 1 - predicted, self._cap)
        self._plain_value.add([up.plain_value], [down.plain_value], block)
        self._robust_value.add([up.robust_value], [down.robust_value], block)
        self._lift.add([up.plain_lift, up.robust_lift], [down.plain_lift, down.robust_lift], block)
        self._rows += len(block)
        self._decisions += block.decisions

    def end_period(self) -> None:
        # The best stake falls as 1/√rows, so the loss that a bet can afford rises as √rows.
        self._cap = 2 * math.sqrt(max(self._rows, 1))
        for interval in (self._plain_value, self._robust_value, self._lift):
            interval.update_guesses()

    def checkpoint(self) -> None:
        if not self._history or self._rows >= self._history[-1].rows * _CHECKPOINT_GROWTH:
            self._history.append(Checkpoint(self._rows, self._lift_estimate()))

    def _lift_estimate(self) -> Estimate:
        return self._per_decision.lift(
            estimators.lift(self._sums), self._lift.of_lift(self._terms.alpha)
        )

    @property
    def _per_decision(self) -> Terms:
        return replace(self._terms, slots=self._rows / self._decisions)

    def segment(self, value: str, obstacle: str | None) -> Segment:
        lift = self._lift_estimate()
        verdict = verdict_of(lift, obstacle or self._weights.obstacle())
        logged_value = self._sums.logged_value * self._per_decision.slots
        return Segment(value, self._rows, logged_value, lift, verdict)

    def result(self, policy: str, log_obstacle: str | None) -> PolicyResult:
        sums, terms = self._sums, self._per_decision
        plain = self._plain_value.of_value(terms.alpha)
        robust = self._robust_value.of_value(terms.alpha)
        estimates = {
            estimator.__name__: terms.value(estimator(sums), plain)
            for estimator in estimators.WEIGHTING
            if estimator is not estimators.clipped_ips or sums.clip is not None
        }
        omitted = {}
        for estimator in estimators.MODELLING:
            if sums.has_distribution:
                estimates[estimator.__name__] = terms.value(estimator(sums), robust)
            else:
                omitted[estimator.__name__] = _NO_DISTRIBUTION

        lift = self._lift_estimate()
        obstacle = log_obstacle or self._weights.obstacle()
        verdict = verdict_of(lift, obstacle)
        more_rows = self._more_rows_needed(lift) if verdict == "undecided" else None
        point = None if lift.value is None else sums.logged_value + lift.value / terms.slots
        earlier = [point for point in self._history if point.rows < self._rows]
        return PolicyResult(
            policy=policy,
            verdict=verdict,
            reason=obstacle
            or reason_for(verdict, lift, more_rows and _rounded(more_rows / terms.slots)),
            value=terms.value(point, robust),
            lift=lift,
            estimates=estimates,
            omitted=omitted,
            diagnostics=self._weights.diagnostics(),
            more_rows_needed=more_rows,
            history=[*earlier, Checkpoint(self._rows, lift)],
            weights=self._weights.histogram(),
        )

    def _more_rows_needed(self, lift: Estimate) -> int | None:
        """The further rows after which the interval would no longer reach zero."""
        width = self._terms.reward_range[1] - self._terms.reward_range[0]
        point = (lift.value or 0.0) / width / self._per_decision.slots
        games = self._lift.rewards if point > 0 else self._lift.shortfalls
        growth = 1.1
        while growth < _MAX_GROWTH:
            if projected_margin(games, self._terms.alpha / 2, growth) < abs(point):
                return _rounded(self._rows * (growth - 1))
            growth *= 1.15
        return None


def _rounded(count: float) -> int:
    return int(float(f"{max(count, 1):.2g}"))


class Candidate:
    """A tally of all the rows, and one for each segment of a breakdown."""

    def __init__(self, terms: Terms, clip: float | None, segment_count: int) -> None:
        self._whole = Tally(terms, clip)
        self._segment_terms = replace(terms, alpha=terms.alpha / max(segment_count, 1))
        self._segments: dict[str, Tally] = {}

    def add(
        self, block: Block, choice: TargetChoice, predicted: Floats, segments: Mapping[str, Ints]
    ) -> None:
        self._whole.add(block, choice, predicted)
        for value, rows in segments.items():
            if value not in self._segments:
                self._segments[value] = Tally(self._segment_terms)
            some = predicted if len(predicted) == 1 else predicted[rows]
            self._segments[value].add(block.take(rows), choice.take(rows), some)

    def end_period(self) -> None:
        self._whole.checkpoint()
        for tally in (self._whole, *self._segments.values()):
            tally.end_period()

    def result(self, policy: str, log_obstacle: str | None) -> PolicyResult:
        segments = [tally.segment(value, log_obstacle) for value, tally in self._segments.items()]
        segments.sort(key=lambda segment: (-segment.rows, segment.value))
        return replace(self._whole.result(policy, log_obstacle), segments=segments)
