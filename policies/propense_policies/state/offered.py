"""The state of a policy that learns nothing, and goes by what is offered."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from propense_policies.arrays import Floats, Ints
from propense_policies.features.rows import Rows
from propense_policies.state.base import PolicyState
from propense_policies.visits import Feedback, Item, VisitBatch, features_of, ids_of

SCORE = "score"  # the feature that holds the caller's score of an arm


@dataclass(frozen=True)
class OfferedArms:
    """Each eligible arm's id, and its features. They are shaped like ArmStats."""

    ids: NDArray[np.object_]
    items: Sequence[Item]
    places: Ints  # among the items

    def scores(self, field: str) -> Floats:
        """Each one's number in a feature, or NaN."""
        if isinstance(rows := features_of(self.items), Rows):
            return rows.numbers(field)[self.places]
        given = [item.features.get(field) for item in self.items]
        numbers = np.array([one if type(one) in (int, float) else np.nan for one in given], float)
        return numbers[self.places]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.ids.shape

    def take(self, rows: Ints, width: int) -> "OfferedArms":
        return OfferedArms(self.ids[rows, :width], self.items, self.places[rows, :width])


class Offered(PolicyState):
    """A state that holds nothing."""

    uses_context = False

    def add(self, feedback: Feedback) -> None:
        """Does nothing."""

    def fade(self, factor: float) -> None:
        """Does nothing."""

    def estimates(self, visits: VisitBatch) -> OfferedArms:
        ids = np.array(ids_of(visits.items), dtype=object)
        return OfferedArms(ids[visits.candidates], visits.items, visits.candidates)
