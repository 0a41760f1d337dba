"""A request's slots: which are pinned, what the others may have, and the ways to fill them."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from propense.domain.errors import RequestError
from propense.domain.messages import ChooseRequest, Slot
from propense_policies.arrays import Floats, Ints
from propense_policies.features.fields import fields_of
from propense_policies.slots import Page, UnfillableError, in_slot
from propense_policies.visits import Features


class Filled(NamedTuple):
    """The rankings of a champion and any challenger together, for the slots that are not pinned."""

    arms: Ints  # (rankings, slots)
    weights: Floats
    parts: list[Floats]  # each policy's own probabilities, (slots, arms)
    of_champion: int | None = None  # how many of the rankings are, if any slot is left to fill


def pin_of(slot: Slot, blocked: Collection[str]) -> str | None:
    """A slot's pin. One that is blocked leaves the slot to the policy, so that pages still fill."""
    return None if slot.pin in blocked else slot.pin


class Layout:
    """The slots of a request, among arms that have these `places` and are eligible if `allowed`."""

    def __init__(
        self,
        request: ChooseRequest,
        places: Mapping[str, int],
        allowed: NDArray[np.bool_],
        blocked: Collection[str],
        random: np.random.Generator,
    ) -> None:
        self.slots, self._context = request.listed_slots, request.context
        self.pins = {at: pin for at, s in enumerate(self.slots) if (pin := pin_of(s, blocked))}
        self.free = [at for at in range(len(self.slots)) if at not in self.pins]
        eligible = allowed[None].repeat(len(self.slots), axis=0)
        for row, slot in zip(eligible, self.slots, strict=True):
            if slot.exclude:
                row[[places[arm] for arm in slot.exclude if arm in places]] = False
        for at, pin in self.pins.items():
            if pin not in places or not eligible[at, places[pin]]:
                raise RequestError(f"slots.{at}.pin: {pin[:64]!r} is excluded or is not an arm")
            eligible[:, places[pin]] = False
        if (count := int(allowed.sum())) < len(self.slots):
            raise RequestError(
                f"slots: {len(self.slots)} need as many different arms, and {count} are eligible"
            )
        try:
            self._page = (
                Page(eligible[self.free] if self.pins else eligible, random) if self.free else None
            )
        except UnfillableError:
            raise RequestError(
                "slots: their pins and exclusions leave no way to give each a different arm"
            ) from None
        # For each slot that is not pinned, the arms that it can get.
        self.possible = self._page.possible if self._page else eligible[:0]

    @property
    def is_open(self) -> bool:
        """Whether any arm may go in any slot."""
        return not self.pins and self._page is not None and self._page.is_open

    def contexts(self, alike: bool = False) -> list[Features]:
        """What a policy sees in each slot that is not pinned.

        If it ranks `alike` whatever a slot's id, the first stands for all that have no features.
        """
        context = fields_of(self._context or {})
        free = [self.slots[at] for at in self.free]
        if alike and not any(slot.features for slot in free):
            free = free[:1]
        return [in_slot(context, slot.id or "", fields_of(slot.features or {})) for slot in free]

    def fill(
        self, priorities: Sequence[Floats], floor: float, share: float, among: Ints | None = None
    ) -> Filled:
        """The rankings that follow from each policy's priorities for all arms, or those `among`."""
        if self._page is None:
            return Filled(np.zeros((1, 0), np.int64), np.ones(1), [])
        each = [self._page.rankings(some, floor, among) for some in priorities]
        if len(each) == 1:
            return Filled(each[0].arms, each[0].weights, [each[0].probabilities], len(each[0].arms))
        weights = [one.weights * part for one, part in zip(each, (1 - share, share), strict=False)]
        arms = np.vstack([one.arms for one in each])
        return Filled(
            arms, np.concatenate(weights), [one.probabilities for one in each], len(each[0].arms)
        )
