"""What an evaluation found, and how an interval becomes a verdict."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from pydantic import BaseModel

from propense.domain.observation import Per
from propense.domain.verdict import Gain, GuardrailVerdict, Lost, Verdict, verdict_on
from propense.domain.wording import Words, overall
from propense.log.read.batch import Trial

Method = Literal["exact", "asymptotic", "fixed"]
IntervalKind = Literal["anytime-valid", "approximate", "asymptotic", "fixed"]

_LOGGED, _REST, _HOLDOUT = "the logged policy", "the rest of the traffic", "the holdout"
REVERSED: dict[Verdict, Verdict] = {"better": "worse", "worse": "better"}

CHECKPOINT_GROWTH = 1.1  # of the rows, from one checkpoint to the next


def rounded(count: float) -> int:
    """A count to two significant digits, and at least 1."""
    return int(float(f"{max(count, 1):.2g}"))


@dataclass(frozen=True)
class Estimate:
    """A point estimate and its interval."""

    value: float | None  # None if no row supports one
    low: float
    high: float
    interval: IntervalKind

    def negated(self, origin: float = 0.0) -> "Estimate":
        """The estimate of `origin` less this."""
        value = None if self.value is None else origin - self.value
        return Estimate(value, origin - self.high, origin - self.low, self.interval)


@dataclass(frozen=True)
class Diagnostics:
    """What a candidate's weights say about how well the log covers it."""

    ess: float
    mean_weight: float
    max_weight: float
    unsupported_mass: float | None  # None if the target gives no full distribution


@dataclass(frozen=True)
class WeightBin:
    """The rows whose weight is at least `low` and under `high`. Both are 0 for weight 0."""

    low: float
    high: float
    rows: int


@dataclass(frozen=True)
class Checkpoint:
    """The lift as it stood after the first `rows` rows."""

    rows: int
    lift: Estimate


@dataclass(frozen=True)
class Segment:
    """The rows that share a value, or a range of numbers, in one field of the breakdown."""

    field: str
    value: str
    rows: int
    logged_value: float
    lift: Estimate
    verdict: Verdict


@dataclass(frozen=True)
class PolicyResult:
    """The verdict on one policy, and the estimates behind it."""

    policy: str
    verdict: Verdict
    reason: str  # the verdict in plain words
    value: Estimate
    lift: Estimate  # over the logged policy, in units of reward
    estimates: dict[str, Estimate]  # ips, snips, clipped_ips, dm and dr; or replay alone
    omitted: dict[str, str]  # the estimators that were left out, each with its reason
    diagnostics: Diagnostics
    more_rows_needed: int | None = None  # if undecided, and more traffic would settle it
    rows_kept: int | None = None  # by a replay
    history: list[Checkpoint] = field(default_factory=list)
    weights: list[WeightBin] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    per: Per = "decision"  # what was counted, and the figures are for
    # These are for the champion and the challenger, as in the live verdict.
    gain: Gain | None = None  # over the other of the two
    lost: Lost | None = None
    guardrails: dict[str, GuardrailVerdict] = field(default_factory=dict)
    safe: bool | None = None  # with the margin, where the metric that is evaluated is a guardrail
    margin: float | None = None

    @property
    def is_safe(self) -> bool:
        return all(one.safe for one in self.guardrails.values())

    @property
    def words(self) -> Words:
        return overall(self.verdict, self.guardrails)


@dataclass(frozen=True)
class ArmFrequency:
    """How often an arm was played, beside how often it should have been."""

    arm: str
    played: int
    expected: float  # the sum of its logged probabilities
    agrees: bool


@dataclass(frozen=True)
class FaultyPeriod:
    """Rows in which an arm was played more often than its propensities allow."""

    arm: str
    played: int
    decisions: int
    first_row: int  # of those evaluated, in time order and from 1
    last_row: int
    first_time: str | None
    last_time: str | None

    def span(self) -> str:
        rows = f"rows {self.first_row:,} to {self.last_row:,}"
        return f"{rows} ({self.first_time} to {self.last_time})" if self.first_time else rows


@dataclass(frozen=True)
class Audit:
    """What the checks of the log itself found."""

    duplicate_ids: int | None  # rows that repeat an earlier id; None if the log has no ids
    frequencies: Literal["agree", "disagree", "unchecked"]
    # Up to 20, those that disagree first. Empty unless the log has every arm's probability.
    arms: list[ArmFrequency]
    min_propensity: float
    faulty_period: FaultyPeriod | None = None


@dataclass(frozen=True)
class Evaluation:
    """The verdict on each policy, with what was found about the log."""

    rows: int
    experiment: str | None
    first_time: str | None  # ISO 8601
    last_time: str | None
    logged_value: float
    reward_range: tuple[float, float]
    confidence: float  # that the lift intervals of all the candidates hold together
    by: str | None  # the context fields of the breakdown, with commas between them
    warnings: list[str]  # each says what it means and what to do
    audit: Audit
    policies: list[PolicyResult]
    trial: Trial | None = None  # whom `champion` and `challenger` stand for
    decisions: int | None = None  # fewer than the rows if they have slots; values are for each
    left_out: dict[str, int] = field(default_factory=dict)  # rows, by source or as `unshown`
    notes: list[str] = field(default_factory=list)  # what the figures are of, and rest on
    method: Method = "exact"
    metric: str | None = None  # that was evaluated in the reward's place
    lower_is_better: bool = False

    @property
    def rival(self) -> str:
        """What `logged_value` is of, and the lifts are over."""
        rivals = {"holdout": _REST, _REST: _HOLDOUT}
        return rivals.get(self.policies[0].policy, _LOGGED) if self.policies else _LOGGED

    def as_told(self) -> "Evaluation":
        """For people, who ask whether the rest beats the holdout, and not the other way round."""
        if self.rival != _REST:
            return self
        [held] = self.policies
        mean = held.value.value or 0.0
        value = held.lift.negated(mean)
        segments = [
            replace(
                one,
                logged_value=one.logged_value + (one.lift.value or 0.0),
                lift=one.lift.negated(),
                verdict=REVERSED.get(one.verdict, one.verdict),
            )
            for one in held.segments
        ]
        rest = replace(
            held,
            policy=_REST,
            verdict=REVERSED.get(held.verdict, held.verdict),
            value=value,
            lift=held.lift.negated(),
            estimates=dict.fromkeys(held.estimates, value),
            history=[replace(one, lift=one.lift.negated()) for one in held.history],
            segments=segments,
        )
        return replace(self, logged_value=mean, policies=[rest])

    @property
    def per(self) -> Per:
        return self.policies[0].per if self.policies else "decision"

    def to_dict(self) -> dict[str, Any]:
        """What `evaluate-logs --json` prints."""
        return asdict(self, dict_factory=_plain)


def _plain(value: Any) -> dict[str, Any]:
    """A dataclass's fields as a dict, with dicts for the models among them."""
    fields: dict[str, Any] = dict(value)
    for name, one in fields.items():
        if isinstance(one, BaseModel):
            fields[name] = one.model_dump(exclude_computed_fields=True)
        elif isinstance(one, dict):
            fields[name] = _plain(one)
    return fields


@dataclass(frozen=True)
class Terms:
    """The settings that every interval of one evaluation shares, and the verdicts under them."""

    reward_range: tuple[float, float]
    alpha: float  # for one candidate
    kind: IntervalKind
    method: Method = "exact"
    clip: float | None = None
    by_unit: bool = False  # whether a unit's rows may share one draw
    metric: str | None = None
    lower_is_better: bool = False
    rival: str = _LOGGED
    sticky: bool = False  # whether each draw has the outcome of a whole stay
    per: Per = "decision"
    knows_holdout_share: bool = True
    for_any_method: bool = False  # whether to keep the sums of the other methods too
    slots: float = 1.0  # in a decision, on average, by which each row's figures are multiplied

    @property
    def needs_bets(self) -> bool:
        return (self.method == "exact" or self.for_any_method) and not self.by_unit

    @property
    def needs_moments(self) -> bool:
        return self.method != "exact" or self.for_any_method

    @property
    def _width(self) -> float:
        return self.reward_range[1] - self.reward_range[0]

    def value(self, point: float | None, bounds: tuple[float, float]) -> Estimate:
        """An estimate of a policy's value. `bounds` are scaled to [0, 1], and `point` is not."""
        low, high = self.reward_range
        return self._around(point, *(low + (high - low) * bound for bound in bounds), low, high)

    def lift(self, point: float | None, bounds: tuple[float, float]) -> Estimate:
        width = self._width
        return self._around(point, width * bounds[0], width * bounds[1], -width, width)

    def _around(self, point: float | None, *edges: float) -> Estimate:
        """An interval widened to reach the point, but never past what is possible."""
        low, high, least, most = (edge * self.slots for edge in edges)
        point = point and point * self.slots
        held = [low, high] if point is None else [low, high, point]
        return Estimate(point, max(min(held), least), min(max(held), most), self.kind)

    def verdict(self, lift: Estimate, obstacle: str | None = None) -> Verdict:
        if obstacle or lift.value is None:
            return "not_estimable"
        return verdict_on(lift.low, lift.high, self._width, self.lower_is_better)

    def reason(
        self, lift: Estimate, more_decisions: int | None, who: str = "It", what: str = "lift"
    ) -> str:
        """The verdict on a lift that can be estimated, in plain words."""
        whose = "Its" if who == "It" else f"{who}'s"
        if self.verdict(lift) != "undecided":
            least, is_more = f"{max(lift.low, -lift.high):.3g}", lift.low > 0
            if self.metric:
                gap = (
                    f"{whose} {self.metric} is at least {least} {'higher' if is_more else 'lower'}"
                )
                return f"{gap} per {self.per} than that of {self.rival}."
            gap = f"{who} earns at least {least} {'more' if is_more else 'less'}"
            return f"{gap} per {self.per} than {self.rival}."
        span = f"{whose} {what} could be anywhere from {lift.low:+.3g} to {lift.high:+.3g}."
        if more_decisions is None:
            return f"{span} The estimate is too near zero to say how much traffic would settle it."
        more = f"If the estimate holds, about {more_decisions:,} more decisions would settle it"
        if self.method == "fixed":
            return f"{span} {more}, but a second look by this method is not valid."
        return f"{span} {more}."
