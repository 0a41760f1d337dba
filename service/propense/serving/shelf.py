"""One request's candidates from a catalogue, as an arm set."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pydantic_core import to_json

from propense.domain.validation import JsonObject
from propense.serving.arm_sets import ArmSet
from propense.store.decisions.records import PackedOffer
from propense_policies.arrays import Ints
from propense_policies.catalogue import signals
from propense_policies.catalogue.signals import Described, Levels, SignalRows
from propense_policies.features.fields import fields_of
from propense_policies.visits import Features, Items


@dataclass(frozen=True)
class HeldItems(Described):
    """What the catalogue had of some items, and any features that the request brought for them."""

    documents: Sequence[bytes]
    all_tokens: Ints
    brought: Sequence[JsonObject | None]

    def fields(self, places: Ints) -> list[Features]:
        more = self.brought or [None] * len(self.documents)
        return [
            json.loads(self.documents[at]) | fields_of(more[at] or {}) for at in places.tolist()
        ]

    def tokens(self, places: Ints) -> Ints:
        return self.all_tokens[places]


@dataclass(eq=False)
class Shelf(ArmSet):
    """Any other item that the request allows is eligible too, for a key or a unit that has it."""

    levels: Levels
    held: HeldItems
    is_eligible: Callable[[str], bool]
    make_offer: Callable[..., PackedOffer]
    found_by: Callable[[str], list[str]]

    most_rankings = 32
    joins_others = False  # It keeps its signals as arrays.

    def includes(self, arm: str) -> bool:
        return arm in self.places or self.is_eligible(arm)

    @cached_property
    def items(self) -> Any:
        return Items(self.arms, SignalRows(self.levels, np.arange(len(self.arms)), self.held))

    def features_json(self, place: int) -> bytes:
        held = self.held
        own = to_json(held.fields(np.array([place]))[0]) if held.brought else held.documents[place]
        rest = b"}" if own == b"{}" else b"," + own[1:]
        return signals.as_json(self.levels[:, place], place)[:-1] + rest

    def part(self, arms: tuple[str, ...]) -> "Shelf":
        """An arm that was no candidate has no signals."""
        if arms == self.arms:
            return self
        places = [self.places.get(arm, -1) for arm in arms]
        is_known, features = (
            np.array(places) >= 0,
            {a: self.features[a] for a in arms if a in self.features},
        )
        held = HeldItems(
            [self.held.documents[at] if at >= 0 else b"{}" for at in places],
            self.held.all_tokens[places] * is_known[:, None],
            list(map(features.get, arms)) if features else (),
        )
        levels = self.levels[:, places] * is_known
        offer = self.make_offer(arms, features, signals=signals.as_text(levels))
        return Shelf(
            arms, features, offer, levels, held, self.is_eligible, self.make_offer, self.found_by
        )
