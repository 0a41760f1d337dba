"""From a holdout's tally to its verdict. The holdout is the candidate, so its lift is a loss."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from propense.domain.decision import REWARD
from propense.domain.losses import LostValues, PutBack, counts_of, put_back, why_withheld
from propense.domain.observation import Observation
from propense.domain.verdict import HoldoutVerdict, Lift, Verdict, time_for
from propense.evaluation.holdout.tally import HoldoutTally
from propense.evaluation.intervals.contrast import Contrast
from propense.evaluation.intervals.judgement import rows_to_settle
from propense.evaluation.intervals.normal import LEAST_EFFECTIVE_UNITS, freedom_of, sufficiency
from propense.evaluation.results import REVERSED, Estimate, PolicyResult, Segment, Terms
from propense.evaluation.sums.variance import Powers
from propense_policies.arrays import Floats

_ONE_GROUP = "No unit of one of the two groups has been seen yet. Collect more traffic."
_BY_UNIT = "a model could learn each unit's own outcome"


class HoldoutJudgement:
    """The figures of each group for each of its units, and the verdict on their difference.

    Each era counts by its units. `losses` are those of these versions, made over `span_s`.
    """

    def __init__(
        self,
        tally: HoldoutTally,
        terms: Terms,
        log_obstacle: str | None = None,
        losses: Iterable[LostValues] = (),
        span_s: tuple[float, float] = (0.0, 0.0),
    ) -> None:
        self._tally, self._terms = tally, replace(terms, per=Observation.UNIT.per)
        counted = (
            (era, era.unit_counts(share if terms.knows_holdout_share else None))
            for share, era in tally.eras.items()
        )
        self._eras = [(era, n) for era, n in counted if len(np.unique(era.units.held_out)) == 2]
        if terms.method != "exact":
            self._eras = [(era.adjusted(n), n) for era, n in self._eras]
        self._obstacle = log_obstacle or (None if self._eras else _ONE_GROUP)
        self._units = sum((n.sum(axis=1) for _, n in self._eras), np.zeros(2))
        # Rows know what was clipped, with a sticky unit's refunds allowed for.
        self._losses = [
            one
            for one in losses
            if one.has_unit and one.kind != "clipped" and one.metric == (terms.metric or REWARD)
        ]
        self._span_s = span_s

    def _per_unit(self, of_eras: Iterable[Floats]) -> Floats:
        """Each group's mean for a unit, given its total in each era."""
        pairs = zip(of_eras, self._eras, strict=True)
        parts = (totals / n.sum(axis=1) * n.sum() for totals, (_, n) in pairs)
        return sum(parts, np.zeros(2)) / (self._units.sum() or 1.0)

    @cached_property
    def _means(self) -> Floats:
        return self._per_unit(era.totals.sum(axis=1) for era, _ in self._eras)

    @property
    def logged_value(self) -> float:
        return float(self._means[0])

    @cached_property
    def _residuals(self) -> tuple[Floats, Floats]:
        """Each bucket's totals less its units' share of their group's, as is and as scores."""
        plain = [
            era.totals - n * (era.totals.sum(axis=1) / n.sum(axis=1))[:, None]
            for era, n in self._eras
        ]
        weights = [n.sum() / n.sum(axis=1)[:, None] for _, n in self._eras]
        return np.sum(plain, axis=0), np.sum(np.multiply(plain, weights), axis=0)

    @cached_property
    def _contrast(self) -> Contrast:
        (plain, scores), count = self._residuals, float(self._units.sum())
        is_used = sum(n.sum(axis=0) for _, n in self._eras) > 0
        residuals, by_bucket = plain.sum(axis=0)[is_used], (scores[1] - scores[0])[is_used]
        weights = count / self._units
        # A small group that happened to earn little also seems to vary little.
        pooled = float(residuals @ residuals * weights.sum())
        variance = max(float(by_bucket @ by_bucket), pooled)
        # No unit is allowed for that is busier than the busiest bucket, or one whole reward.
        width = self._terms.reward_range[1] - self._terms.reward_range[0]
        reach = max(float(np.abs(plain).max()), width) * float(weights.max())
        of_units = Powers.of(weights * [-1, 1], self._units)
        enough = sufficiency(of_units, Powers.of(residuals), count, LEAST_EFFECTIVE_UNITS)
        lift = float(self._means[1] - self._means[0])
        freedom = freedom_of(by_bucket)
        return Contrast(count, lift, variance, variance, (reach, reach), enough >= 1, freedom)

    @cached_property
    def lift(self) -> Estimate:
        terms = self._terms
        if not self._eras:
            width = terms.reward_range[1] - terms.reward_range[0]
            return Estimate(None, -width, width, terms.kind)
        bounds = self._contrast.bounds(terms.method, terms.alpha)
        return Estimate(self._contrast.value, *bounds, terms.kind)

    @cached_property
    def obstacle(self) -> str | None:
        if self._obstacle:
            return self._obstacle
        terms, weights = self._terms, np.array([-1, 1]) / self._units
        lift = Lift(value=self.lift.value, low=self.lift.low, high=self.lift.high)
        clipped = sum((era.clipped for era, _ in self._eras), np.zeros((2, 3)))
        effect = put_back(
            self._losses, lambda one: weights[int(one.side == "holdout")], self._span_s
        )
        effect = effect.plus(PutBack(weights @ clipped[:, 1], weights**2 @ clipped[:, 2]))
        width = terms.reward_range[1] - terms.reward_range[0]
        if not effect.changes(terms.verdict(self.lift), lift, width, terms.lower_is_better):
            return None
        groups = {
            name: counts_of(
                one for one in self._losses if (one.side == "holdout") == bool(place)
            ).model_copy(update={"clipped": round(clipped[place, 0])})
            for place, name in enumerate(("the rest", "the holdout"))
        }
        return why_withheld(groups, _reversed(effect.moved(lift)), "the rest's gain")

    @property
    def verdict(self) -> Verdict:
        return self._terms.verdict(self.lift, self.obstacle)

    @cached_property
    def _more_rows_needed(self) -> int | None:
        if self.verdict != "undecided":
            return None
        margin = partial(self._contrast.margin, self._terms.method, self._terms.alpha)
        return rows_to_settle(self._tally.rows, self._contrast.value, margin)

    def _reason(self) -> str:
        """It speaks of the rest against the holdout, as people do."""
        terms, gain = replace(self._terms, rival="the holdout"), self.lift.negated()
        return self.obstacle or terms.reason(gain, self._more_rows_needed, "The rest", "gain")

    def segment(self, field: str, value: str) -> Segment:
        return Segment(field, value, self._tally.rows, self.logged_value, self.lift, self.verdict)

    def result(self, policy: str) -> PolicyResult:
        lift, rest = self.lift, self.logged_value
        value = Estimate(
            None if lift.value is None else rest + lift.value,
            rest + lift.low,
            rest + lift.high,
            lift.interval,
        )
        return PolicyResult(
            policy=policy,
            verdict=self.verdict,
            reason=self._reason(),
            value=value,
            lift=lift,
            estimates=dict.fromkeys(("ips", "snips"), value),
            omitted=dict.fromkeys(("dm", "dr"), _BY_UNIT),
            diagnostics=self._tally.weights.diagnostics(),
            more_rows_needed=self._more_rows_needed,
            weights=self._tally.weights.histogram(),
            per=self._terms.per,
        )

    def live_verdict(self, since_version: int) -> HoldoutVerdict:
        """The verdict as the status gives it, which is on the rest against the holdout."""
        lift, eras = self.lift, self._tally.eras.values()
        units = sum(era.units.count for era in eras)
        visits = self._per_unit(era.visits for era, _ in self._eras).tolist()
        known = [*self._means.tolist(), *visits] if self._eras else [None] * 4
        gain = _reversed(Lift(value=lift.value, low=lift.low, high=lift.high))
        return HoldoutVerdict(
            rows=self._tally.rows,
            per=self._terms.per,
            units=round(units),
            visits_per_unit=float(sum(era.visits.sum() for era in eras)) / units,
            rest_mean=known[0],
            holdout_mean=known[1],
            rest_visits=known[2],
            holdout_visits=known[3],
            gain=gain,
            total_gain=gain.value and gain.value * float(self._units[0]),
            verdict=REVERSED.get(self.verdict, self.verdict),
            reason=self._reason(),
            more_rows_needed=self._more_rows_needed,
            more_time_needed_s=time_for(self._more_rows_needed, self._tally.rows, self._span_s),
            since_version=since_version,
        )


def _reversed(lift: Lift) -> Lift:
    return Lift(value=lift.value and -lift.value, low=-lift.high, high=-lift.low)
