"""Plain popularity, which a recommender has to beat."""

from typing import Literal

import numpy as np

from propense_policies.arrays import Floats
from propense_policies.catalogue.signals import NAMES, POPULARITY
from propense_policies.rules.base import LearningPolicy, share_among_best
from propense_policies.state.offered import Offered, OfferedArms


class Popular(LearningPolicy):
    """The items of a catalogue that the most units have had events with, alike for everyone."""

    state_type = Offered

    type: Literal["popular"] = "popular"

    def probabilities(self, candidates: OfferedArms) -> Floats:
        return share_among_best(np.nan_to_num(candidates.scores(NAMES[POPULARITY])))

    def priorities(self, candidates: OfferedArms, random: np.random.Generator) -> Floats:
        return np.nan_to_num(candidates.scores(NAMES[POPULARITY]))
