"""The live verdicts, on a trial and on a holdout, as the API gives them.

Versions keep the verdicts that led to them, so a new field needs a default.
"""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field, computed_field

from propense.domain import wording
from propense.domain.observation import Per
from propense.domain.wording import Words

Verdict = Literal["better", "worse", "undecided", "not_estimable"]
LiveMethod = Literal["exact", "asymptotic"]

_ROUNDING = 1e-13  # of the range, by which a policy can seem to differ from itself
_TIME_NEEDED = "About how long `more_rows_needed` would take, at the rate so far."


def time_for(more_rows: int | None, rows: int, span_s: tuple[float, float]) -> float | None:
    """How long so many more rows would take, where `rows` were made over this span."""
    length_s = span_s[1] - span_s[0]
    return more_rows * length_s / rows if more_rows and rows and length_s > 0 else None


def default_method(bounds: tuple[float, float]) -> LiveMethod:
    """The exact method pays for the whole range, which suits clicks and not amounts."""
    return "exact" if bounds == (0, 1) else "asymptotic"


def verdict_on(low: float, high: float, width: float, lower_is_better: bool = False) -> Verdict:
    """The verdict on a difference with this interval, of an outcome whose range is this wide."""
    if low <= _ROUNDING * width and high >= -_ROUNDING * width:
        return "undecided"
    return "better" if (low > 0) != lower_is_better else "worse"


class Lift(BaseModel):
    """A difference of means, with its 95% interval. In a trial: challenger less mixture."""

    value: float | None = Field(description="Null until a row supports one.")
    low: float
    high: float


class Gain(Lift):
    """The challenger's mean less the champion's."""

    relative: float | None = Field(description="The value as a share of the champion's mean.")


class LostCounts(BaseModel):
    """The values that did not count in full."""

    late: int = 0
    refused: int = 0
    clipped: int = 0


class Lost(BaseModel):
    champion: LostCounts = LostCounts()
    challenger: LostCounts = LostCounts()


class MetricVerdict(BaseModel):
    rows: int
    lift: Lift
    verdict: Verdict = Field(description="`better` and `worse` follow the metric's own direction.")
    reason: str
    per: Per = Field(default="decision", description="What was counted, and each mean is for.")
    gain: Gain | None = Field(default=None, description="Null only in old versions' evidence.")
    lost: Lost = Lost()


class GuardrailVerdict(MetricVerdict):
    safe: bool = Field(default=False, description="Any harm is proved smaller than the margin.")
    margin: float | None = Field(default=None, description="The harm that is tolerated.")

    @property
    def does_harm(self) -> bool:
        """Whether it is proved worse, and by the estimate more so than is tolerated."""
        harm = abs(self.gain.value or 0.0) if self.gain else 0.0
        return self.verdict == "worse" and harm > (self.margin or 0.0)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def words(self) -> Words:
        return wording.of_guardrail(self)


class OutcomeSoFar(BaseModel):
    """The two sides' means, as they would be if every open window closed now."""

    champion: float
    challenger: float
    gain: Lift | None = Field(description="With a 95% interval, once each side has had enough.")


class SoFar(BaseModel):
    """How a trial stands with its open decisions. This is no verdict: more may come, or go."""

    champion_draws: int
    challenger_draws: int
    reward: OutcomeSoFar
    metrics: dict[str, OutcomeSoFar]


class TrialVerdict(MetricVerdict):
    """The verdict on the reward, and on each guardrail. `lost` counts the values of them all."""

    more_rows_needed: int | None = Field(description="If undecided, and more would settle it.")
    more_time_needed_s: float | None = Field(default=None, description=_TIME_NEEDED)
    total_gain: float | None = Field(
        default=None, description="That of all the traffic that the challenger has had."
    )
    guardrails: dict[str, GuardrailVerdict]
    method: LiveMethod
    since_version: int = Field(description="The trial's first.")
    closed_through: datetime | None = Field(description="It covers what had closed by then.")
    slots_interact: bool = Field(
        default=False, description="One slot's arm has been seen to change what another earns."
    )
    waiting_for: str | None = Field(
        default=None, description="Why an automatic trial has not been promoted or ended yet."
    )
    so_far: SoFar | None = Field(
        default=None, description="Where a window is over ten minutes, once both sides have drawn."
    )

    @computed_field  # type: ignore[prop-decorator]
    @property
    def words(self) -> Words:
        return wording.of_verdict(self.verdict, *wording.on_trial(self))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def overall(self) -> Words:
        return wording.overall(self.verdict, self.guardrails)


class HoldoutVerdict(BaseModel):
    """How the rest of the traffic does against the holdout, with all of each unit's visits."""

    rows: int
    per: Per = Field(default="decision", description="`unit`, but for figures from release 0.2.")
    units: int | None = Field(default=None, description="Past 32,768, this is an estimate.")
    visits_per_unit: float | None = None
    rest_visits: float | None = Field(default=None, description="For each unit of the rest.")
    holdout_visits: float | None = Field(default=None, description="For each that is held out.")
    rest_mean: float | None
    holdout_mean: float | None
    gain: Lift = Field(description="The first mean less the second.")
    total_gain: float | None = Field(default=None, description="That of all the rest's units.")
    verdict: Verdict = Field(description="`better` if the rest beats the holdout.")
    reason: str = ""
    more_rows_needed: int | None
    more_time_needed_s: float | None = Field(default=None, description=_TIME_NEEDED)
    since_version: int = Field(description="The first with this holdout.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def words(self) -> Words:
        return wording.of_verdict(self.verdict, *wording.on_holdout(self))
