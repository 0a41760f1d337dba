"""An experiment's configuration, as users write it over HTTP and in TOML."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, Tag, field_validator, model_validator
from pydantic_core import from_json, to_json

from propense.domain import limits
from propense.domain.decision import REWARD, Aggregation
from propense.domain.stays import checksum
from propense.domain.validation import BRANCH, EventName, Id, JsonObject, Name, Strict, parse
from propense.domain.verdict import LiveMethod, default_method
from propense_policies.rules.auto import Auto
from propense_policies.rules.base import ContextualPolicy, LearningPolicy, Policy
from propense_policies.rules.fixed import Fixed
from propense_policies.rules.model_policy import ModelPolicy
from propense_policies.rules.popular import Popular
from propense_policies.rules.registry import AnyPolicy
from propense_policies.rules.scores import Scores
from propense_policies.rules.thompson import Thompson
from propense_policies.rules.uniform import Uniform
from propense_policies.state.base import PolicyState
from propense_policies.state.offered import SCORE
from propense_policies.trained.shortlists import LISTED


class Arm(Strict):
    """An arm with features that describe it."""

    id: Id
    features: JsonObject = Field(default_factory=dict)


class RequestArm(Arm):
    """An arm as a request brings it."""

    score: float | None = Field(
        default=None, description="For the policy `scores`. It is logged as the feature `score`."
    )

    @model_validator(mode="after")
    def _one_score(self) -> Self:
        if self.score is not None and self.features.get(SCORE, self.score) != self.score:
            raise ValueError("its score differs from its feature of that name; rename the feature")
        return self


class RecurringArms(list[str | RequestArm]):
    """A checked list of arms that many requests bring. It hashes by identity, to key caches."""

    def __init__(self, arms: Iterable[str | RequestArm]) -> None:
        super().__init__(arms)
        self.ids = arm_ids(self)

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__


_Arm = TypeVar("_Arm", bound=str | Arm)


def arm_ids(arms: Sequence[str | Arm]) -> list[str]:
    return [arm if isinstance(arm, str) else arm.id for arm in arms]


def arm_features(arms: Sequence[str | Arm]) -> dict[str, JsonObject]:
    return {arm.id: arm.features for arm in arms if not isinstance(arm, str) and arm.features}


def each_once(arms: Sequence[_Arm]) -> Sequence[_Arm]:
    ids = arm_ids(arms)
    if len(set(ids)) < len(ids):
        raise ValueError(f"{Counter(ids).most_common(1)[0][0]!r} is listed more than once")
    return arms


_ById = Annotated[Id, Tag(f"{BRANCH}id")]
Arms = Annotated[
    list[_ById | Annotated[RequestArm, Tag(f"{BRANCH}object")]],
    Field(max_length=limits.ARMS, fail_fast=True),
    AfterValidator(each_once),
]
_Catalogue = Annotated[
    list[_ById | Annotated[Arm, Tag(f"{BRANCH}object")]],
    Field(max_length=limits.CATALOGUE, fail_fast=True),
    AfterValidator(each_once),
]
ArmIds = Annotated[list[Id], Field(max_length=limits.ARMS, fail_fast=True)]
_Bound = Annotated[float, Field(ge=-limits.REWARD_MAGNITUDE, le=limits.REWARD_MAGNITUDE)]


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if not bounds[1] - bounds[0] >= 1e-9:
        raise ValueError("give the lowest reward first and then a higher one, such as [0, 1]")
    return bounds


_Range = Annotated[tuple[_Bound, _Bound], AfterValidator(_ascending)]
_Window = Annotated[float, Field(ge=1, le=limits.WINDOW_S)]
_Multipliers = Annotated[
    dict[EventName, _Bound], Field(max_length=limits.EVENT_NAMES, fail_fast=True)
]
_PLAIN = Fixed | Uniform | Scores | Popular  # the policies that learn nothing
_REMEMBERED_S, _LEAST_LATE_S = 30 * 86_400, 3_600
SUM_NEEDS_A_RANGE = (
    "reward_range: a `sum` is clipped to this range, so state the lowest and the highest total "
    "that can be earned, such as [0, 500]"
)


def _is_none(value: object) -> bool:
    return value is None


class Challenger(Strict):
    """A second policy, on trial."""

    policy: AnyPolicy
    share: float = Field(default=0.1, ge=0, le=1, description="Its weight in the mixture.")
    automatic: bool = Field(
        default=False,
        exclude_if=lambda automatic: not automatic,
        description="Promote it once it is better and safe, and end it once it does harm.",
    )
    method: LiveMethod | None = Field(
        default=None,
        exclude_if=_is_none,
        description="Of the live verdict. By default, `exact` for a range of [0, 1] and otherwise "
        "`asymptotic`.",
    )
    min_duration_s: float | None = Field(
        default=None,
        ge=0,
        le=1e10,
        exclude_if=_is_none,
        description="It is not promoted automatically before then. By default 0, or with sticky "
        "arms the lesser of `sticky_s` and 7 days.",
    )

    def method_for(self, bounds: tuple[float, float]) -> LiveMethod:
        """The method for an outcome with this range."""
        return self.method or default_method(bounds)


class Metric(Strict):
    """A further outcome, which is logged but not learned from."""

    range: _Range = (0.0, 1.0)
    better: Literal["higher", "lower"] = "higher"
    guardrail: bool = Field(default=False, description="A challenger must be proved safe for it.")
    aggregation: Aggregation | None = Field(default=None, description="By default, the reward's.")
    margin: float | None = Field(
        default=None,
        ge=0,
        le=limits.REWARD_MAGNITUDE,
        exclude_if=_is_none,
        description="The harm that a guardrail tolerates. By default a tenth of the champion's "
        "mean, and at least 0.002 of the range.",
    )
    events: _Multipliers = Field(
        default={}, exclude_if=lambda events: not events, description="As `reward_events`."
    )
    window_s: _Window | None = Field(
        default=None, exclude_if=_is_none, description="By default, the reward's."
    )


@lru_cache(maxsize=64)
def blank_values(definitions: bytes | None) -> dict[str, float]:
    """What each of some logged metrics counts as while nothing is reported. It is read-only."""
    ranges = {name: one["range"] for name, one in from_json(definitions or b"{}").items()}
    return {name: blank_value(bounds) for name, bounds in ranges.items()}


def blank_value(bounds: tuple[float, float]) -> float:
    """0, or the end of a metric's range that is nearest to it."""
    return min(max(0.0, bounds[0]), bounds[1])


class Holdout(Strict):
    """A share of the units, which always get a plain policy."""

    share: float = Field(default=0.05, ge=0, le=1)
    policy: AnyPolicy = Field(
        default=Uniform(), description="`fixed`, `uniform`, `scores` or `popular`."
    )
    salt: Id | None = Field(
        default=None, description="Picks the units. By default it is the experiment's name."
    )

    @field_validator("policy")
    @classmethod
    def _plain(cls, policy: Policy) -> Policy:
        if not isinstance(policy, _PLAIN):
            raise ValueError(
                "a holdout shows what is earned without learning, so give `fixed`, `uniform`, "
                "`scores` or `popular`; to compare two policies, use a challenger"
            )
        return policy

    def place_of(self, experiment: str, unit: str) -> bytes:
        """Four bytes that stand for the salt, and then the unit's place in its order."""
        salt = self.salt or experiment
        return checksum(salt).to_bytes(4) + hashlib.sha256(f"{salt}/{unit}".encode()).digest()[:8]

    def includes(self, place: bytes) -> bool:
        """Whether the unit at a place is held out. It stays so when the share is raised."""
        return int.from_bytes(place[4:]) < self.share * 2**64


class Cap(Strict):
    """A limit on how often an arm is drawn. Repeats of a sticky unit do not count."""

    share: float | None = Field(
        default=None, gt=0, le=1, exclude_if=_is_none, description="Of the draws."
    )
    count: int | None = Field(default=None, ge=0, le=10**12, exclude_if=_is_none)
    per_s: float | None = Field(
        default=None,
        ge=1,
        le=1e9,
        exclude_if=_is_none,
        description="The count is for any period this long, or for ever.",
    )

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.count is None and (self.share is None or self.per_s):
            raise ValueError('give a share or a count, as {"count": 500, "per_s": 86400}')
        return self


def _whole(number: object) -> object:
    """A whole float as an integer, since a count that has been through pandas is 5000.0."""
    return int(number) if isinstance(number, float) and number.is_integer() else number


class Counts(Strict):
    """What an arm earned elsewhere."""

    pulls: Annotated[int, Field(ge=0, le=10**12), BeforeValidator(_whole)]
    reward_sum: float
    reward_sd: float | None = Field(
        default=None, ge=0, le=limits.REWARD_MAGNITUDE, description="By default, the widest."
    )


def policy_checksum(policy: Policy) -> int:
    """The number by which a sticky unit remembers the policy that drew its arms."""
    return checksum(policy.model_dump_json())


class ExperimentConfig(Strict):
    """Everything about an experiment that its owner sets."""

    arms: _Catalogue = Field(
        default=[], description="May be empty if every request brings its own."
    )
    policy: AnyPolicy = Thompson()
    floor: float = Field(
        default=0.05, ge=0, le=1, description="Each of K eligible arms gets at least floor / K."
    )
    reward_window_s: float = Field(
        default=600.0, ge=1, le=limits.WINDOW_S, description="How long a decision accepts a reward."
    )
    reward_range: _Range = (0.0, 1.0)
    default_reward: float = Field(default=0.0, description="Earned when no reward comes.")
    half_life_s: float | None = Field(
        default=None, ge=0.001, le=1e10, description="What is learned counts half after this long."
    )
    forget_arms_after_s: float = Field(
        default=30 * 86_400.0,
        ge=1,
        le=1e10,
        description="An arm that is neither configured nor offered for this long is cleared.",
    )
    challenger: Challenger | None = None
    initial_counts: dict[Id, Counts] = Field(
        default={},
        max_length=limits.ARMS,
        fail_fast=True,
        description="By arm. They count once, however often they are sent.",
    )
    reward_aggregation: Aggregation = Field(
        default="first", description="What counts when a decision is rewarded more than once."
    )
    clip_rewards: bool = Field(
        default=False, description="Clip a reward outside the range, instead of refusing it."
    )
    metrics: dict[Name, Metric] = Field(default={}, max_length=limits.METRICS, fail_fast=True)
    sticky_s: float | None = Field(
        default=None, gt=0, le=1e10, description="How long a unit keeps the arm that it drew."
    )
    max_sticky_units: int = Field(
        default=5_000_000, ge=1, le=10**9, description="Past this, the oldest lose their arms."
    )
    holdout: Holdout | None = None
    mode: Literal["live", "shadow"] = Field(
        default="live", description="Under `shadow`, the answer is the request's baseline."
    )
    blocked: ArmIds = Field(default=[], description="Arms that nobody gets.")
    notes: JsonObject = Field(default={}, description="For your own use. They have no effect.")
    reward_events: _Multipliers = Field(
        default={}, description="The names of the events that are rewards, with their multipliers."
    )
    history: bool | None = Field(
        default=None,
        description="Add each unit's past to its context. By default, under `auto` or `model`.",
    )
    caps: dict[Id, Cap] = Field(default={}, max_length=limits.CAPS, description="By arm.")
    catalogue: Name | None = Field(
        default=None, description="Its items are the arms. The policy is then `auto` by default."
    )
    exclude_after: list[EventName] = Field(
        default=[],
        max_length=limits.EVENT_NAMES,
        fail_fast=True,
        description="A unit is never shown an item for which it has an event of these names.",
    )

    @model_validator(mode="after")
    def _suits_any_catalogue(self) -> Self:
        if self.catalogue and self.arms:
            raise ValueError("arms: a catalogue's items are the arms, so leave these out")
        if self.catalogue and "policy" not in self.model_fields_set:
            self.policy = Auto()
        if not self.catalogue and self.exclude_after:
            raise ValueError("exclude_after: it needs a `catalogue`")
        served = (*self.policies, self.holdout and self.holdout.policy)
        if not self.catalogue and any(isinstance(policy, Popular) for policy in served):
            raise ValueError("catalogue: the policy `popular` needs one")
        return self

    @model_validator(mode="after")
    def _caps_can_hold(self) -> Self:
        if self.arms and (unknown := self.caps.keys() - set(self.arm_ids)):
            raise ValueError(f"caps: {min(unknown)[:64]!r} is not one of the arms")
        if not (shares := self.share_caps):
            return self
        if self.has_only_models and not self.catalogue and not 0 < len(self.arms) <= LISTED:
            raise ValueError(f"caps: under a model, a share needs a list of up to {LISTED} arms")
        if self.arms and min(shares.values()) < (least := self.floor / len(self.arms)):
            raise ValueError(f"caps: the floor gives each arm {least:.3g}; lower it to cap at less")
        if len(shares) == len(self.arms) and sum(shares.values()) < 1:
            raise ValueError("caps: every arm has a share, and together they make less than 1")
        return self

    @model_validator(mode="after")
    def _events_can_count(self) -> Self:
        if len(self.event_targets) > limits.EVENT_NAMES:
            raise ValueError(f"metrics: they may name at most {limits.EVENT_NAMES} events in all")
        for event, targets in self.event_targets.items():
            for name, multiplier in targets.items():
                how = (self.metrics[name].aggregation if name else None) or self.reward_aggregation
                if multiplier < 0 and how != "sum":
                    field = f"the `aggregation` of {name}" if name else "`reward_aggregation`"
                    raise ValueError(
                        f"{'metrics' if name else 'reward_events'}: {event!r} takes something "
                        f"back, so {field} must be `sum`"
                    )
        return self

    @model_validator(mode="after")
    def _default_within_range(self) -> Self:
        low, high = self.reward_range
        if not low <= self.default_reward <= high:
            raise ValueError(
                f"default_reward: {self.default_reward:g} lies outside reward_range "
                f"[{low:g}, {high:g}]"
            )
        return self

    @model_validator(mode="after")
    def _sum_has_a_range(self) -> Self:
        if self.reward_aggregation == "sum" and "reward_range" not in self.model_fields_set:
            raise ValueError(SUM_NEEDS_A_RANGE)
        return self

    @model_validator(mode="after")
    def _counts_within_range(self) -> Self:
        low, high = self.reward_range
        for arm, counts in self.initial_counts.items():
            if not low * counts.pulls <= counts.reward_sum <= high * counts.pulls:
                raise ValueError(
                    f"initial_counts: {counts.pulls} pulls of {arm[:64]!r} cannot earn "
                    f"{counts.reward_sum:g} within reward_range [{low:g}, {high:g}]"
                )
        return self

    @model_validator(mode="after")
    def _few_enough_arms(self) -> Self:
        if len(self.arms) > limits.ARMS and not self.has_only_models:
            raise ValueError(f"arms: list at most {limits.ARMS}, unless the policy is `model`")
        return self

    @model_validator(mode="after")
    def _fixed_arms_exist(self) -> Self:
        known = set(arm_ids(self.arms))
        named = dict(zip(("policy", "challenger"), self.policies, strict=False))
        for field, policy in (named | {"holdout": self.holdout and self.holdout.policy}).items():
            if (
                known
                and isinstance(policy, Fixed)
                and (unknown := policy.named_arms.keys() - known)
            ):
                raise ValueError(f"{field}: {min(unknown)[:64]!r} is not one of the arms")
        return self

    @property
    def policies(self) -> list[Policy]:
        """The champion, and then any challenger."""
        return [self.policy, self.challenger.policy] if self.challenger else [self.policy]

    @property
    def _reward_terms(self) -> tuple[object, ...]:
        reward = self.reward_range, self.default_reward, self.reward_aggregation, self.clip_rewards
        return *reward, self.reward_window_s, self.reward_events

    @property
    def holdout_terms(self) -> tuple[object, ...]:
        """Who is held out, and by which reward they are compared with the rest."""
        return self.holdout, self.mode, *self._reward_terms

    @property
    def trial_terms(self) -> tuple[object, ...]:
        """What a trial compares, and by which reward. A change to any of it starts another."""
        policies = *self.policies, self.floor, self.half_life_s
        return *policies, self.catalogue, bool(self.sticky_s), *self._reward_terms

    @property
    def blank_values(self) -> dict[str, float]:
        """What the reward and each metric count as while nothing is reported."""
        return {REWARD: self.default_reward, **blank_values(self.metrics_json)}

    @property
    def guardrails(self) -> dict[str, Metric]:
        return {name: metric for name, metric in self.metrics.items() if metric.guardrail}

    @property
    def metrics_json(self) -> bytes | None:
        return to_json(self.metrics, exclude_none=True) if self.metrics else None

    @property
    def challenger_learns(self) -> bool:
        policy = self.challenger and self.challenger.policy
        is_plain = isinstance(policy, _PLAIN)
        return isinstance(policy, LearningPolicy) and not is_plain

    @property
    def model_names(self) -> list[str]:
        return [policy.name for policy in self.policies if isinstance(policy, ModelPolicy)]

    @property
    def has_only_models(self) -> bool:
        return len(self.model_names) == len(self.policies)

    @property
    def catalogue_model(self) -> str | None:
        """The model whose items are the arms, when none are configured."""
        has_arms = self.arms or self.catalogue
        return self.policy.name if isinstance(self.policy, ModelPolicy) and not has_arms else None

    @property
    def state_types(self) -> set[type[PolicyState]]:
        return {one.state_type for one in self.policies if isinstance(one, LearningPolicy)}

    @cached_property
    def event_targets(self) -> dict[str, dict[str, float]]:
        """For each name of event, its multiplier for REWARD and for each metric that has one."""
        of_metrics = {name: metric.events for name, metric in self.metrics.items()}
        targets: dict[str, dict[str, float]] = {}
        for target, events in {REWARD: self.reward_events, **of_metrics}.items():
            for name, multiplier in events.items():
                targets.setdefault(name, {})[target] = multiplier
        return targets

    @property
    def share_caps(self) -> dict[str, float]:
        return {arm: cap.share for arm, cap in self.caps.items() if cap.share}

    @cached_property
    def count_caps(self) -> list[tuple[str, int, int]]:
        """Each arm that has one, its count, and its period in microseconds or 0."""
        counted = ((arm, cap.count, cap.per_s or 0) for arm, cap in self.caps.items())
        return [(arm, count, round(s * 1e6)) for arm, count, s in counted if count is not None]

    @cached_property
    def longest_window_s(self) -> float:
        """How long a decision stays open, for its reward or for any metric."""
        return max([self.reward_window_s, *(one.window_s or 0 for one in self.metrics.values())])

    @cached_property
    def reads_history(self) -> bool:
        is_usual = any(isinstance(policy, Auto | ModelPolicy) for policy in self.policies)
        return is_usual if self.history is None else self.history

    @cached_property
    def uses_priors(self) -> bool:
        """Whether a verdict has a use for what each unit's events were worth before its draw."""
        return bool(self.reward_events and (self.challenger or self.holdout))

    @property
    def late_for_s(self) -> float:
        """For how long after its decision has closed a unit's reward is still known to be late."""
        return max(self.longest_window_s, _LEAST_LATE_S if self.event_targets else 60)

    @property
    def remembers_units_s(self) -> float:
        """For how long after its last decision has closed a unit's decisions are remembered."""
        if self.holdout and self.uses_priors:  # A unit's prior must be taken only once.
            return max(self.sticky_s or 0, limits.HISTORY_DAYS * 86_400)
        is_needed = self.holdout or self.reads_history or self.catalogue
        return max(self.late_for_s, self.sticky_s or 0, _REMEMBERED_S if is_needed else 0)

    @cached_property
    def follows_shifts(self) -> bool:
        return any(isinstance(one, LearningPolicy) and one.follows_shifts for one in self.policies)

    @cached_property
    def is_contextual(self) -> bool:
        return any(isinstance(policy, ContextualPolicy) for policy in self.policies)

    @cached_property
    def treats_visitors_alike(self) -> bool:
        """Whether nothing that a request says of its visitor can sway the choice."""
        return self.mode == "live" and not (
            self.is_contextual
            or self.catalogue
            or any(isinstance(p, ModelPolicy | Scores) for p in self.policies)
        )

    def with_fields(self, fields: Mapping[str, Any]) -> "ExperimentConfig":
        """A checked copy, with these fields replaced by JSON values."""
        return parse(ExperimentConfig, to_json(self.model_dump() | dict(fields)))

    def differences_from(self, other: "ExperimentConfig") -> dict[str, Any]:
        others = other.model_dump()
        return {
            field: value for field, value in self.model_dump().items() if value != others[field]
        }

    @cached_property
    def arm_ids(self) -> tuple[str, ...]:
        return tuple(arm_ids(self.arms))

    @cached_property
    def arm_features(self) -> dict[str, JsonObject]:
        return arm_features(self.arms)
