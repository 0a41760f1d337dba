"""What a request's arms are drawn from, ready to draw from and to store."""

from collections.abc import Callable, Sequence

import numpy as np
from pydantic_core import to_json

from propense.domain.decision import Contestant, Decision
from propense.domain.messages import Slot
from propense.serving.arm_sets import ArmSet
from propense.store.decisions.records import PackedOffer
from propense_policies.arrays import Floats, Ints
from propense_policies.sampler import Sampler

_CERTAIN = np.ones(1)


def mixture(parts: Sequence[Floats], share: float) -> Floats:
    """The champion's probabilities mixed with any challenger's. Equal ones stay exactly so."""
    if len(parts) == 1:
        return parts[0]
    return np.clip(
        (1 - share) * parts[0] + share * parts[1], np.minimum(*parts), np.maximum(*parts)
    )


class Marginal:
    """The probability of each arm in one slot, or in a request that has no slots.

    `parts` are the champion's and any challenger's.
    """

    __slots__ = ("arm_set", "contested", "packed", "probabilities", "slot", "slot_features")

    def __init__(
        self, arm_set: ArmSet, parts: Sequence[Floats], share: float, slot: Slot | None = None
    ) -> None:
        self.arm_set = arm_set
        self.contested = (parts[0], parts[1]) if len(parts) > 1 else None
        self.probabilities = mixture(parts, share)
        self.packed = self.probabilities.astype("<f8", copy=False).tobytes()
        self.slot = slot.id if slot else None
        self.slot_features = to_json(slot.features) if slot and slot.features else None

    @classmethod
    def certain(cls, only: ArmSet, slot: Slot | None, policies: int = 1) -> "Marginal":
        """The marginal of a set with one arm, to which each of so many policies gives 1."""
        return cls(only, [_CERTAIN] * policies, 0.0, slot)


class Distribution:
    """Weighted ways to fill the slots: rows of `rankings`, which has places in each marginal.

    Without rankings there is one marginal, and a weight for each of its arms. In a trial, the
    first `of_champion` rankings are the champion's and the others are the challenger's.
    """

    __slots__ = ("_of_champion", "_rankings", "_sampler", "marginals", "merits", "offers")

    def __init__(
        self,
        marginals: Sequence[Marginal],
        weights: Floats,
        rankings: Ints | None = None,
        of_champion: int | None = None,
    ) -> None:
        self._of_champion = of_champion
        self.marginals = marginals
        self.merits: Sequence[Floats] = ()  # by each policy, if the request wants the arms in order
        self.offers: Sequence[PackedOffer] = [marginal.arm_set.offer for marginal in marginals]
        self._sampler, self._rankings = Sampler(weights), rankings

    @classmethod
    def of_one(cls, arm_set: ArmSet, parts: Sequence[Floats], share: float) -> "Distribution":
        marginal = Marginal(arm_set, parts, share)
        return cls([marginal], marginal.probabilities)

    @classmethod
    def decided(
        cls, marginals: Sequence[Marginal], places: Sequence[int], of_champion: int | None = None
    ) -> "Distribution":
        """A distribution whose draw is already known: these places in the marginals."""
        return cls(marginals, _CERTAIN, np.array([places]), of_champion)

    def draw(self, uniform: float) -> Sequence[int]:
        """A place in each marginal, as selected by a uniform number in [0, 1)."""
        row = self._sampler.draw(uniform)
        return (row,) if self._rankings is None else self._rankings[row].tolist()

    def draw_in_trial(
        self, uniform: Callable[[], float], share: float
    ) -> tuple[Sequence[int], Contestant]:
        """As `draw`, and the policy that drew, which is the challenger with chance `share`."""
        row = self._sampler.draw(uniform())
        places = (row,) if self._rankings is None else self._rankings[row].tolist()
        if self._of_champion is not None:
            return places, "champion" if row < self._of_champion else "challenger"
        # Picking the policy after the arm, by Bayes' rule, is the same as picking it first.
        marginal = self.marginals[0]
        assert marginal.contested is not None
        chance = share * marginal.contested[1].item(places[0])
        is_challenger = uniform() * marginal.probabilities.item(places[0]) < chance
        return places, "challenger" if is_challenger else "champion"

    def best_first(self, drawn_by: Contestant | None) -> list[str]:
        """The arms in the order of the policy that drew, or none without `merits`."""
        if not self.merits:
            return []
        order = (-self.merits[-1 if drawn_by == "challenger" else 0]).argsort(kind="stable")
        return list(map(self.marginals[0].arm_set.arms.__getitem__, order.tolist()))

    def chance_of(self, arm: str, side: int) -> float:
        """That of the arm in any slot, under the champion (0) or the challenger (1)."""
        return sum(
            (one.contested[side] if one.contested else one.probabilities).item(place)
            for one in self.marginals
            if (place := one.arm_set.places.get(arm)) is not None
        )

    def allows(self, page: Sequence[Decision]) -> bool:
        """Whether these decisions are for the same slots, and each arm is eligible in its own."""
        return len(page) == len(self.marginals) and all(
            one.slot == marginal.slot and marginal.arm_set.includes(one.arm)
            for one, marginal in zip(page, self.marginals, strict=True)
        )
