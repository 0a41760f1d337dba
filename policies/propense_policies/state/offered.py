"""The state of a policy that learns nothing, and goes by what is offered."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from propense_policies.arrays import Floats, Ints
from propense_policies.state.base import PolicyState
from propense_policies.visits import Feedback, VisitBatch

SCORE = "score"  # the feature that holds the caller's score of an arm


@dataclass(frozen=True)
class OfferedArms:
    """Each eligible arm's id, and its score or NaN. They are shaped like ArmStats."""

    ids: NDArray[np.object_]
    scores: Floats

    @property
    def shape(self) -> tuple[int, ...]:
        return self.scores.shape

    def take(self, rows: Ints, width: int) -> "OfferedArms":
        return OfferedArms(self.ids[rows, :width], self.scores[rows, :width])


class Offered(PolicyState):
    """A state that holds nothing."""

    uses_context = False

    def add(self, feedback: Feedback) -> None:
        """Does nothing."""

    def fade(self, factor: float) -> None:
        """Does nothing."""

    def estimates(self, visits: VisitBatch) -> OfferedArms:
        ids = np.array([item.id for item in visits.items], dtype=object)
        given = [item.features.get(SCORE) for item in visits.items]
        scores = np.array([one if type(one) in (int, float) else np.nan for one in given], float)
        return OfferedArms(ids[visits.candidates], scores[visits.candidates])
