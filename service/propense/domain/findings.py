"""From what a trial's rows show of one outcome to its verdict, for the service and for a log.

The evaluator gives a finding. What follows from it depends on things that change apart from the
rows, which are the lost values and a guardrail's margin.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from propense.domain.decision import REWARD, Contestant
from propense.domain.experiment import Metric
from propense.domain.losses import LostValues, PutBack, counts_of, put_back, why_withheld
from propense.domain.observation import Per
from propense.domain.verdict import (
    Gain,
    GuardrailVerdict,
    Lift,
    Lost,
    LostCounts,
    MetricVerdict,
    Verdict,
)

_MARGIN_OF_MEAN, _MARGIN_OF_RANGE = 0.1, 0.002


class Finding(BaseModel):
    """What the rows show of a contestant against the mixture that was served."""

    rows: int
    per: Per
    observations: float
    lift: Lift
    verdict: Verdict
    reason: str
    mean: float = 0.0  # of the mixture
    share: float = 0.0  # the contestant's, on average
    span_s: tuple[float, float] = (0.0, 0.0)  # in which its decisions were made
    first_version: int = 0
    more_rows_needed: int | None = None
    slots_interact: bool = False
    has_stalled: bool = False  # It has lately been worse, and has stopped catching up.


class ClippedRows(NamedTuple):
    """What a log's own rows tell of clipping, where the service's count of it is not at hand."""

    lost: Lost
    effect: PutBack


class Measure(NamedTuple):
    """The reward or a metric, as a verdict needs to know it."""

    name: str  # or REWARD
    terms: Metric

    @classmethod
    def reward(cls, bounds: tuple[float, float]) -> "Measure":
        return cls(REWARD, Metric.model_construct(range=bounds))

    @property
    def width(self) -> float:
        return self.terms.range[1] - self.terms.range[0]


class Judged:
    """One outcome's verdict, with the values that its two sides lost allowed for."""

    def __init__(
        self,
        finding: Finding,
        outcome: Measure,
        losses: Iterable[LostValues],
        role: Contestant = "challenger",
        clipped: ClippedRows | None = None,
    ) -> None:
        self._finding, self._outcome, self._role = finding, outcome, role
        own = [
            one
            for one in losses
            if one.metric == outcome.name
            and one.side in ("champion", "challenger")
            and one.version >= finding.first_version
        ]
        self._lost = lost_by_side(own)
        self._effect = put_back(own, self._weight_of, finding.span_s)
        if clipped and not any(one.kind == "clipped" for one in own):
            self._lost = together([self._lost, clipped.lost])
            self._effect = self._effect.plus(clipped.effect)

    def _weight_of(self, loss: LostValues) -> float:
        share, count = self._finding.share, self._finding.observations
        if not (share and count):
            return 0.0
        return (1 / share - 1 if loss.side == self._role else -1.0) / count

    def verdict(self) -> MetricVerdict:
        found, outcome = self._finding, self._outcome
        verdict, reason = found.verdict, found.reason
        if self._effect.changes(
            verdict, found.lift, outcome.width, outcome.terms.better == "lower"
        ):
            groups = {"the champion": self._lost.champion, "the challenger": self._lost.challenger}
            verdict, reason = "not_estimable", why_withheld(groups, self._effect.moved(found.lift))
        return MetricVerdict(
            rows=found.rows,
            lift=found.lift,
            verdict=verdict,
            reason=reason,
            per=found.per,
            gain=self._gain(found.lift),
            lost=self._lost,
        )

    def as_guardrail(self) -> GuardrailVerdict:
        """With a test of non-inferiority, which must pass with and without the lost values."""
        found, (terms, width) = self._finding, (self._outcome.terms, self._outcome.width)
        margin = terms.margin
        if margin is None:
            margin = max(_MARGIN_OF_MEAN * abs(self._rivals_mean), _MARGIN_OF_RANGE * width)

        def is_safe(lift: Lift) -> bool:
            gain = self._gain(lift)
            harm = gain.high if terms.better == "lower" else -gain.low
            return gain.value is not None and found.verdict != "not_estimable" and harm < margin

        verdict, moved = self.verdict(), self._effect.moved(found.lift)
        if is_safe(found.lift) and not is_safe(moved):
            groups = {"the champion": self._lost.champion, "the challenger": self._lost.challenger}
            verdict.verdict, verdict.reason = "not_estimable", why_withheld(groups, moved)
        safe = is_safe(found.lift) and is_safe(moved)
        return GuardrailVerdict(**dict(verdict), safe=safe, margin=margin)

    @property
    def _rivals_mean(self) -> float:
        found, rest = self._finding, 1 - self._finding.share
        return found.mean - (found.share * (found.lift.value or 0.0) / rest if rest > 1e-9 else 0)

    def _gain(self, lift: Lift) -> Gain:
        """The mixture holds the contestant's own share, so its lift is that much smaller."""
        rest, width, mean = 1 - self._finding.share, self._outcome.width, self._rivals_mean
        if lift.value is None or rest <= 1e-9:
            return Gain(value=None, low=-width, high=width, relative=None)
        relative = lift.value / rest / abs(mean) if abs(mean) > 1e-12 * width else None
        return Gain(
            value=lift.value / rest, low=lift.low / rest, high=lift.high / rest, relative=relative
        )


def lost_by_side(losses: Sequence[LostValues]) -> Lost:
    return Lost(
        champion=counts_of(one for one in losses if one.side == "champion"),
        challenger=counts_of(one for one in losses if one.side == "challenger"),
    )


def together(parts: Sequence[Lost]) -> Lost:
    def of_side(side: str) -> LostCounts:
        some = [dict(getattr(part, side)) for part in parts]
        return LostCounts(**{kind: sum(one[kind] for one in some) for kind in some[0]})

    return Lost(champion=of_side("champion"), challenger=of_side("challenger"))
