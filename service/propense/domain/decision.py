"""A decision and its outcome, defined once.

Their records in Redis (store/decisions/records.py) and their row in the log (log/format.py) are
derived from these classes. Put a new field last in an offer, or before `source` in a decision, and
give it a default. It is then stored. Each field and property is a column of the log, unless it is
marked Unlogged.
"""

import re
from collections.abc import Mapping, Sequence
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from propense.domain.names import NAME_PATTERN

T = TypeVar("T")

Unlogged = Annotated[T, "unlogged"]
JsonText = Annotated[bytes, "JSON text"]
Doubles = Annotated[bytes, "little-endian doubles"]
Timestamp = Annotated[int, "microseconds since 1970"]

Aggregation = Literal["first", "sum", "last", "max", "mean"]
# Where an arm came from: the policy, a sticky unit's earlier draw, the holdout's policy, the app.
Source = Literal["drawn", "repeat", "holdout", "baseline"]
Contestant = Literal["champion", "challenger"]
# The groups that verdicts compare. None is ordinary traffic, outside any trial.
Side = Contestant | Literal["holdout"] | None
SIDES: tuple[Side, ...] = (None, "champion", "challenger", "holdout")

# A token is the closing time, a mark and 80 random bits. The time leads to the decision in Redis.
# Once that has been archived, the time still tells a late reward from an unknown one, and the mark
# says which side lost the reward.
MARK_BYTES, RANDOM_BYTES = 2, 10
TOKEN_BYTES = 8 + MARK_BYTES + RANDOM_BYTES
MARKED_VERSIONS = 1 << 13

# Begins a key that a client made up so as to retry a request. It need not outlast a few minutes.
RETRY_KEY_PREFIX = "retry~"

REWARD = ""  # stands for the reward where a metric's name could

_DECISION_ID = re.compile(rf"({NAME_PATTERN})\.(00[0-9a-f]{{{2 * TOKEN_BYTES - 2}}})")


class Offer(NamedTuple):
    """What many decisions share: the eligible arms, and the policies that choose among them."""

    arms: Sequence[str]
    arm_features: JsonText
    policy: str
    policy_parameters: JsonText
    floor: float
    model: str | None = None  # the digest of a trained model's file
    # Where `arms` lists only part of a catalogue: its digest, and each other item's probability.
    catalogue: str | None = None
    other_probability: float | None = None
    challenger: JsonText | None = None
    challenger_model: str | None = None
    challenger_share: float | None = None
    metric_definitions: JsonText | None = None
    challenger_method: str | None = None  # if one was chosen
    sticky_s: float | None = None
    holdout_share: float | None = None
    caps: JsonText | None = None
    window_s: Unlogged[float | None] = None  # for which its decisions are open
    # Where `arms` are the candidates from a live catalogue: which, as of when, and their signals.
    catalogue_name: str | None = None
    catalogue_revision: Timestamp | None = None
    signals: str | None = None


class Decision(NamedTuple):
    """One arm, drawn for one request. A request with slots gets one for each, under one token."""

    experiment: Unlogged[str]
    token: Unlogged[bytes]

    # From here to `arm` is the head. With the terms, it is all that a reward or a key needs.
    version: int  # of the experiment's configuration
    propensity: float
    reward_low: float
    reward_high: float
    default_reward: Unlogged[float]
    window_us: Unlogged[float]
    arm: str

    offer: Unlogged[bytes] = b""  # its digest
    probabilities: Doubles = b""  # that the arm was drawn from, in the order of the offer's arms

    context: JsonText = b"{}"
    key: str | None = None
    features: Unlogged[JsonText | None] = None  # the arm's, if a contextual model is to learn
    champion_propensity: float | None = None
    challenger_propensity: float | None = None
    unit: str | None = None
    slot_features: JsonText | None = None
    drawn_by: Contestant | None = None
    draw_id: str | None = None  # of a repeat's draw
    prior: float | None = None  # what the unit's events were worth as rewards, before its draw
    entry_prior: float | None = None  # the same, only in its first decision beside a holdout
    stays_whole: Unlogged[bool] = False  # in Redis, as its key may ask for its probabilities again

    # The terms, and what binds a unit. Scripts read these, so they are stored apart.
    source: Source = "drawn"
    aggregation: Unlogged[Aggregation] = "first"
    clips: Unlogged[bool] = False  # a reward outside the range, rather than refusing it
    deferred: Unlogged[bool] = False
    slot: str | None = None
    # The digest of the unit that keeps this arm, and then its packed stays.Origin.
    sticky: Unlogged[bytes] = b""

    @property
    def decision_id(self) -> str:
        return f"{self.experiment}.{self.token.hex()}"

    @property
    def timestamp(self) -> Timestamp:
        return closing_time_us(self.token) - int(self.window_us)

    @property
    def closed_at(self) -> Timestamp:
        return closing_time_us(self.token)


class StayChange(NamedTuple):
    """How much one slot's rewards, or its values of a metric, changed the outcome of its stay."""

    raw: float  # before that outcome was held to its range
    held: float
    square: float  # of the stay's total over all its slots


class Outcome(NamedTuple):
    """What a decision earned."""

    reward: float
    rewarded: bool = True  # false where no reward came, and the default applies
    shown: bool = True  # false for a deferred decision that was never activated
    metrics: JsonText = b"{}"
    unclipped: Unlogged[float | None] = None  # if that is not the reward
    # What the row adds to its stay. These add up to the stay's outcomes, before any clipping.
    stay_reward: float | None = None
    stay_metrics: JsonText | None = None
    stay_changes: Unlogged[Mapping[str, StayChange] | None] = None  # by metric, or by REWARD

    @property
    def raw_reward(self) -> float:
        return self.reward if self.unclipped is None else self.unclipped


def make_token(closes_at_us: int, rest: bytes) -> bytes:
    return closes_at_us.to_bytes(8) + rest


def make_mark(version: int, side: Side, has_unit: bool) -> bytes:
    """The part of a token that says where its draw belongs. lost.lua reads it."""
    group = 2 * SIDES.index(side) + has_unit
    return (group * MARKED_VERSIONS + version % MARKED_VERSIONS).to_bytes(MARK_BYTES)


def closing_time_us(token: bytes) -> int:
    return int.from_bytes(token[:8])


def split_decision_id(text: str) -> tuple[str, bytes] | None:
    """The experiment and the token, or None if the text is no decision's id."""
    match = _DECISION_ID.fullmatch(text)
    return (match[1], bytes.fromhex(match[2])) if match else None


def field_types(kind: type, *, logged_only: bool = False) -> dict[str, Any]:
    """The type of each field and property of a class above, less `Unlogged` and `| None`."""
    hints = get_type_hints(kind, include_extras=True)
    for name, member in vars(kind).items():
        if isinstance(member, property):
            hints[name] = get_type_hints(member.fget, include_extras=True)["return"]
    types = {}
    for name, hint in hints.items():
        if "unlogged" in get_args(hint):
            if logged_only:
                continue
            inner, *marks = get_args(hint)[:-1]
            hint = Annotated[inner, *marks] if marks else inner
        if get_origin(hint) in (Union, UnionType):
            [hint] = set(get_args(hint)) - {NoneType}
        types[name] = str if get_origin(hint) is Literal else hint
    return types
