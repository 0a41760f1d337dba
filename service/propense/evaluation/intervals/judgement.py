"""From a candidate's tally to its estimates, its intervals and its verdict."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

from propense.domain.findings import Finding
from propense.domain.observation import Observation
from propense.domain.verdict import Lift, Verdict
from propense.evaluation.intervals import estimators
from propense.evaluation.intervals.exact import ExactByUnit, ExactIntervals
from propense.evaluation.intervals.normal import NormalIntervals
from propense.evaluation.results import Estimate, PolicyResult, Segment, Terms, rounded
from propense.evaluation.sums.tally import Tally

_GROWTHS = [1.1 * 1.15**step for step in range(99)]  # up to a million times the rows
_NO_DISTRIBUTION = "it needs the target's probability of every arm, and only one is known"
_BY_UNIT = "a model could learn each unit's own outcome"


class Judgement:
    """The estimates, intervals and verdict that follow from a tally.

    Its figures are for each observation, and so for all its slots together.
    """

    def __init__(self, tally: Tally, terms: Terms, log_obstacle: str | None = None) -> None:
        self._tally, self._log_obstacle = tally, log_obstacle
        sticky = terms.sticky or tally.stays.count > 0
        per = Observation.of(slots=tally.rows > tally.decisions, sticky=sticky).per
        self._terms = replace(terms, slots=tally.rows / tally.decisions, per=per)
        self._stays = None
        # A log of format 2 may not say who drew a page, and then its stays are weighed by slot.
        if tally.stays.count and not tally.interplay.unweighed:
            self._stays = tally.stays.contrast(terms.reward_range, terms.method)
        self._intervals: ExactIntervals | ExactByUnit | NormalIntervals
        if terms.method != "exact":
            self._intervals = NormalIntervals(
                tally.moments,
                tally.units,
                terms.method,
                terms.alpha,
                terms.by_unit,
                tally.weights.unsupported_mass,
            )
        elif terms.by_unit:
            self._intervals = ExactByUnit(tally.units, terms.alpha)
        else:
            self._intervals = ExactIntervals(tally.bets, tally.units, terms.alpha)

    @cached_property
    def lift(self) -> Estimate:
        if stays := self._stays:
            terms, width = self._terms, self._width * self._tally.stays.most_slots
            low, high = stays.bounds(terms.method, terms.alpha)
            return Estimate(stays.value, max(low, -width), min(high, width), terms.kind)
        point = estimators.lift(self._tally.sums, self._terms.reward_range)
        bounds, (low, high) = self._intervals.lift(), self._terms.reward_range
        if isinstance(self._intervals, NormalIntervals) and point and not self._intervals.obstacle:
            point = (high - low) * sum(bounds) / 2
        return self._terms.lift(point, bounds)

    @cached_property
    def obstacle(self) -> str | None:
        own = self._tally.weights.obstacle(self._terms.by_unit)
        return self._log_obstacle or own or (None if self._stays else self._intervals.obstacle)

    @property
    def _width(self) -> float:
        return self._terms.reward_range[1] - self._terms.reward_range[0]

    @property
    def logged_value(self) -> float:
        if self._stays:
            return self._tally.stays.mean
        return self._tally.sums.logged_value * self._terms.slots

    def finding(self, projects: bool) -> Finding:
        """What the rows show of a contestant.

        Only with `projects` does it work out the rows needed, which is slow.
        """
        tally, lift = self._tally, self.lift
        more_rows = self._more_rows_needed() if projects else None
        return Finding(
            rows=tally.rows,
            per=self._terms.per,
            observations=tally.decisions,
            lift=Lift(value=lift.value, low=lift.low, high=lift.high),
            verdict=self.verdict,
            reason=self._reason(more_rows),
            mean=self.logged_value,
            share=tally.shares / tally.decisions,
            more_rows_needed=more_rows,
            slots_interact=tally.interplay.is_proved,
        )

    def _reason(self, more_rows: int | None) -> str:
        more_decisions = more_rows and rounded(more_rows / self._terms.slots)
        return self.obstacle or self._terms.reason(self.lift, more_decisions)

    @property
    def verdict(self) -> Verdict:
        return self._terms.verdict(self.lift, self.obstacle)

    def segment(self, field: str, value: str) -> Segment:
        return Segment(field, value, self._tally.rows, self.logged_value, self.lift, self.verdict)

    def result(self, policy: str) -> PolicyResult:
        sums, terms, lift = self._tally.sums, self._terms, self.lift
        plain, robust = self._intervals.value(robust=False), self._intervals.value(robust=True)
        estimates = {
            estimator.__name__: terms.value(estimator(sums), plain)
            for estimator in estimators.WEIGHTING
            if estimator is not estimators.clipped_ips or terms.clip is not None
        }
        omitted = {}
        for estimator in estimators.MODELLING:
            if sums.has_distribution:
                estimates[estimator.__name__] = terms.value(estimator(sums), robust)
            else:
                omitted[estimator.__name__] = _BY_UNIT if terms.by_unit else _NO_DISTRIBUTION
        more_rows = self._more_rows_needed()
        point = None if lift.value is None else sums.logged_value + lift.value / terms.slots
        return PolicyResult(
            policy=policy,
            verdict=self.verdict,
            reason=self._reason(more_rows),
            value=terms.value(point, robust),
            lift=lift,
            estimates=estimates,
            omitted=omitted,
            diagnostics=self._tally.weights.diagnostics(),
            more_rows_needed=more_rows,
            weights=self._tally.weights.histogram(),
            per=terms.per,
        )

    def _more_rows_needed(self) -> int | None:
        """The further rows after which the interval would no longer reach zero."""
        if self.verdict != "undecided":
            return None
        terms, point = self._terms, self.lift.value or 0.0
        if self._stays:
            margin = partial(self._stays.margin, terms.method, terms.alpha)
            return rows_to_settle(self._tally.rows, point, margin)
        scaled = point / self._width / terms.slots
        return rows_to_settle(self._tally.rows, scaled, self._intervals.margin)


def rows_to_settle(rows: int, point: float, margin: Callable[[float, bool], float]) -> int | None:
    """How many more rows would bring the margin under the estimate, `point`.

    `margin` takes the factor by which the rows grow, and whether the estimate is above zero.
    """

    def settles(growth: float) -> bool:
        return margin(growth, point > 0) < abs(point)

    growths = _GROWTHS[bisect_left(_GROWTHS, True, key=settles) :]
    return rounded(rows * (growths[0] - 1)) if growths else None


def finding_of(
    tally: Tally,
    terms: Terms,
    is_guardrail: bool,
    obstacle: str | None = None,
    projects: bool = True,
) -> Finding:
    """A contestant's finding. A guardrail's tally must have the sums of every method."""
    found = Judgement(tally, terms, obstacle).finding(projects)
    # Harm is often too rare for the asymptotic method, and must not pass unseen for that.
    if is_guardrail and found.verdict == "not_estimable":
        return Judgement(tally, replace(terms, method="exact"), obstacle).finding(projects)
    return found
