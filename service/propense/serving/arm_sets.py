"""The arms that are eligible in a request."""

import json
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product, repeat
from typing import ClassVar
from weakref import WeakKeyDictionary

from msgspec.json import encode

from propense.domain.errors import RequestError
from propense.domain.experiment import RecurringArms, RequestArm, arm_ids
from propense.domain.messages import ChooseRequest
from propense.domain.validation import JsonObject
from propense.store.decisions.records import PackedOffer
from propense_policies.features.fields import fields_of
from propense_policies.state.offered import SCORE
from propense_policies.visits import Features, Item

MAX_CACHED_ARMS = 100_000


@dataclass(eq=False)
class ArmSet:
    """The eligible arms, the features of those that have any, and the offer that says so."""

    arms: tuple[str, ...]
    features: Mapping[str, JsonObject]  # as they were sent
    offer: PackedOffer
    has_own_features: bool = field(default=False, kw_only=True)  # that a request gave

    most_rankings: ClassVar[int] = sys.maxsize  # that are drawn to fill a page's slots
    joins_others: ClassVar[bool] = True  # in one batch, to be scored

    def includes(self, arm: str) -> bool:
        return arm in self.places

    def features_json(self, place: int) -> bytes:
        """An arm's features, as a contextual model is to learn them."""
        return encode(self.features.get(self.arms[place], {}))

    def part(self, arms: tuple[str, ...]) -> "ArmSet | None":
        """Some of its arms, if it can make that set itself."""
        return None

    @cached_property
    def places(self) -> dict[str, int]:
        return dict(zip(self.arms, range(len(self.arms)), strict=True))

    @cached_property
    def items(self) -> list[Item]:
        fields = {arm: fields_of(features) for arm, features in self.features.items()}
        pairs = zip(self.arms, map(fields.get, self.arms, repeat({})), strict=True)
        return list(map(tuple.__new__, repeat(Item), pairs))  # a quarter of the time of Item(...)


class ArmSets:
    """Makes and caches the arm sets of one configuration.

    `usual` serves requests that bring no arms, and `offered` collects the arms of all requests.
    """

    def __init__(
        self,
        usual: Mapping[str, JsonObject],
        make_offer: Callable[..., PackedOffer],
        scored: Collection[str],
        blocked: Collection[str],
    ) -> None:
        self._blocked = blocked
        self._usual = usual
        self._scored = scored  # the features that a policy needs each arm's score in
        self._make_offer = make_offer
        self._cached: dict[tuple[str, ...], ArmSet] = {}
        self._cached_arms = 0
        self._recurring: WeakKeyDictionary[RecurringArms, ArmSet] = WeakKeyDictionary()
        self.offered: set[str] = set()

    @cached_property
    def usual(self) -> ArmSet:
        return self._build(self._without(self._usual, ()), {})

    def of(self, request: ChooseRequest) -> ArmSet:
        if request.arms is None and not request.exclude:
            return self.usual
        if type(recurring := request.arms) is not RecurringArms or request.exclude:
            return self._of_own(request)
        if (arm_set := self._recurring.get(recurring)) is None:
            arm_set = self._recurring[recurring] = self._of_own(request)
        return arm_set

    def _of_own(self, request: ChooseRequest) -> ArmSet:
        arms = self._usual if request.arms is None else arm_ids(request.arms)
        eligible = self._without(arms, request.exclude or ())
        return self._among(eligible, own_features(request.arms or [], self._usual))

    def part_of(self, whole: ArmSet, arms: tuple[str, ...]) -> ArmSet:
        """Some of the arms that are eligible in a set, with the features that they have there."""
        if arms == whole.arms and type(whole) is ArmSet:
            return whole
        if own := whole.part(arms):
            return own
        return self._among(arms, whole.features if whole.has_own_features else {})

    def _without(self, arms: Collection[str], exclude: Collection[str]) -> tuple[str, ...]:
        excluded = {*exclude, *self._blocked}
        eligible = tuple(arm for arm in arms if arm not in excluded)
        if arms and not eligible:
            raise nothing_left(not self._blocked or set(exclude).issuperset(arms))
        return eligible

    def _among(self, eligible: tuple[str, ...], brought: Mapping[str, JsonObject]) -> ArmSet:
        if brought:
            return self._build(eligible, brought)
        if eligible not in self._cached:
            arm_set = self._build(eligible, {})
            self._cached_arms += len(eligible)
            if self._cached_arms > MAX_CACHED_ARMS:
                self._cached, self._cached_arms = {}, len(eligible)
            self._cached[eligible] = arm_set
        return self._cached[eligible]

    def require_scores(self, arms: Sequence[str], fields_at: Callable[[int], Features]) -> None:
        for name, place in product(self._scored, range(len(arms))) if self._scored else ():
            if type(fields_at(place).get(name)) not in (int, float):
                raise _no_score(arms[place], name)

    def _build(self, arms: tuple[str, ...], brought: Mapping[str, JsonObject]) -> ArmSet:
        if not arms:
            raise RequestError("arms: give at least one, in the request or in the experiment")
        self.offered.update(arms)
        features = {
            arm: known for arm in arms if (known := brought.get(arm) or self._usual.get(arm))
        }
        self.require_scores(arms, lambda place: fields_of(features.get(arms[place], {})))
        offer = self._make_offer(arms, features)
        return ArmSet(arms, features, offer, has_own_features=bool(brought))


def own_features(
    arms: Sequence[str | RequestArm], usual: Mapping[str, JsonObject]
) -> dict[str, JsonObject]:
    """The features that a request gives its arms, with any score among them."""
    features = {}
    for arm in arms:
        if isinstance(arm, str):
            continue
        if arm.score is not None:
            features[arm.id] = (arm.features or usual.get(arm.id, {})) | {SCORE: arm.score}
        elif arm.features:
            features[arm.id] = arm.features
    return features


def _no_score(arm: str, name: str) -> RequestError:
    example = {"id": "a", **({SCORE: 0.3} if name == SCORE else {"features": {name: 0.3}})}
    return RequestError(
        f"arms: {arm[:64]!r} has no {name}, which the policy `scores` needs; "
        f"send each arm as {json.dumps(example)}"
    )


def nothing_left(by_exclusion: bool) -> RequestError:
    if by_exclusion:
        return RequestError("exclude: it leaves no arm to choose from")
    return RequestError("arms: all that are not excluded are among the experiment's `blocked`")
