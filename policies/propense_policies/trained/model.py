"""A trained model: its catalogue, its vocabularies and its networks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from propense_policies.features.vocabulary import Vocabulary
from propense_policies.trained.networks import Items, NetworkWeights
from propense_policies.visits import Item


@dataclass(frozen=True)
class TrainedModel:
    catalogue: Sequence[Item]
    contexts: Vocabulary
    features: Vocabulary
    generator: NetworkWeights
    ranker: NetworkWeights | None  # with one, the model serves in two stages
    set_size: int = 30  # the draws that make a candidate set
    # How it was made, for people to read.
    notes: Mapping[str, str | float] = field(default_factory=dict)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {item.id: place for place, item in enumerate(self.catalogue)}

    def encode(self, items: Sequence[Item]) -> Items:
        """Items as the networks take them. One without features has those of the catalogue."""
        places = [self._places.get(item.id, -1) for item in items]
        features = [
            item.features or (self.catalogue[place].features if place >= 0 else {})
            for item, place in zip(items, places, strict=True)
        ]
        return Items(np.array(places, np.int32) + 1, self.features.bags(features))
