"""The interface through which a decision among many items gets a few to list."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from propense_policies.arrays import Floats, Ints
from propense_policies.sampler import with_floor
from propense_policies.visits import Features


@dataclass(frozen=True)
class Shortlist:
    """A distribution over all eligible items: some by name, and one probability for each other."""

    places: Ints
    probabilities: Floats
    other: float

    def spread(self, item_count: int, excluded: Ints) -> Floats:
        """One probability for each item."""
        probabilities = np.full(item_count, self.other)
        probabilities[self.places] = self.probabilities
        probabilities[excluded] = 0.0
        return probabilities

    @classmethod
    def floored(cls, places: Ints, probabilities: Floats, eligible: int, floor: float) -> Self:
        """These items' probabilities, with the rest shared by the other eligible ones."""
        if len(places) == eligible:
            return cls(places, with_floor(probabilities, floor), 0.0)
        left = 1 - probabilities.sum()
        other = left / (eligible - len(places)) if left > 1e-12 else 0.0
        floored = with_floor(np.append(probabilities, other), floor, eligible)
        return cls(places, floored[:-1], float(floored[-1]))


class Lookup(NamedTuple):
    """One visit, or one slot of it, as a retriever needs it."""

    context: Features
    excluded: Ints  # places in the catalogue


class Retriever(Protocol):
    """Picks from one catalogue, whose items it names by their places."""

    def shortlists(self, lookups: Sequence[Lookup], floor: float) -> list[Shortlist]:
        """Each lookup's distribution, floor included. It lists no excluded item.

        It may be random, since the arm is drawn afterwards. The service calls it in a thread.
        """
