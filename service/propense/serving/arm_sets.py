"""The arms that are eligible in a request, and the distribution that one is drawn from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np

from propense.domain.errors import RequestError
from propense.domain.experiment import RequestArm, arm_ids
from propense.domain.messages import ChooseRequest
from propense.domain.validation import JsonObject
from propense.store.decisions import PackedOffer
from propense_policies.arrays import Floats
from propense_policies.features.fields import fields_of
from propense_policies.sampler import Sampler
from propense_policies.state.offered import SCORE
from propense_policies.visits import Item

MAX_CACHED_ARMS = 100_000


@dataclass(eq=False)
class ArmSet:
    """The eligible arms, the features of those that have any, and the offer that says so."""

    arms: tuple[str, ...]
    features: Mapping[str, JsonObject]  # as they were sent
    offer: PackedOffer

    def includes(self, arm: str) -> bool:
        return arm in self.arms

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
        self, usual: Mapping[str, JsonObject], make_offer: Callable[..., PackedOffer], scored: bool
    ) -> None:
        self._usual = usual
        self._scored = scored  # whether a policy needs each arm's score
        self._make_offer = make_offer
        self._cached: dict[tuple[str, ...], ArmSet] = {}
        self._cached_arms = 0
        self.offered: set[str] = set()

    @cached_property
    def usual(self) -> ArmSet:
        return self._build(tuple(self._usual), {})

    def of(self, request: ChooseRequest) -> ArmSet:
        if request.arms is None and not request.exclude:
            return self.usual
        arms = self._usual if request.arms is None else arm_ids(request.arms)
        excluded = set(request.exclude or ())
        eligible = tuple(arm for arm in arms if arm not in excluded)
        if arms and not eligible:
            raise RequestError("exclude: it leaves no arm to choose from")
        if own_features := self._own_features(request.arms or []):
            return self._build(eligible, own_features)
        if eligible not in self._cached:
            arm_set = self._build(eligible, {})
            self._cached_arms += len(eligible)
            if self._cached_arms > MAX_CACHED_ARMS:
                self._cached, self._cached_arms = {}, len(eligible)
            self._cached[eligible] = arm_set
        return self._cached[eligible]

    def _own_features(self, arms: Sequence[str | RequestArm]) -> dict[str, JsonObject]:
        """The features that a request gives its arms, with any score among them."""
        features = {}
        for arm in arms:
            if isinstance(arm, str):
                continue
            if arm.score is not None:
                features[arm.id] = (arm.features or self._usual.get(arm.id, {})) | {
                    SCORE: arm.score
                }
            elif arm.features:
                features[arm.id] = arm.features
        return features

    def _build(self, arms: tuple[str, ...], own_features: Mapping[str, JsonObject]) -> ArmSet:
        if not arms:
            raise RequestError("arms: give at least one, in the request or in the experiment")
        self.offered.update(arms)
        features = {
            arm: known for arm in arms if (known := own_features.get(arm) or self._usual.get(arm))
        }
        for arm in arms if self._scored else ():
            if type(features.get(arm, {}).get(SCORE)) not in (int, float):
                raise RequestError(
                    f"arms: {arm[:64]!r} has no score, which the policy `scores` needs; "
                    'send each arm as {"id": "a", "score": 0.3}'
                )
        return ArmSet(arms, features, self._make_offer(arms, features))


def mixture(parts: Sequence[Floats], share: float) -> Floats:
    """The champion's probabilities mixed with any challenger's. Equal ones stay exactly so."""
    if len(parts) == 1:
        return parts[0]
    return np.clip(
        (1 - share) * parts[0] + share * parts[1], np.minimum(*parts), np.maximum(*parts)
    )


class Distribution:
    """The probabilities of a set of arms, ready to draw from and to store.

    `parts` are the champion's and any challenger's. `stands_for` is how many equally likely arms
    each one is drawn on behalf of.
    """

    __slots__ = ("arm_set", "contested", "packed", "probabilities", "sampler")

    def __init__(
        self,
        arm_set: ArmSet,
        parts: Sequence[Floats],
        share: float,
        stands_for: Floats | None = None,
    ) -> None:
        self.arm_set = arm_set
        self.contested = (parts[0], parts[1]) if len(parts) > 1 else None
        self.probabilities = mixed = mixture(parts, share)
        self.packed = mixed.astype("<f8", copy=False).tobytes()
        self.sampler = Sampler(mixed if stands_for is None else mixed * stands_for)
