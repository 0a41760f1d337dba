"""LinUCB (Li, Chu, Langford and Schapire, 2010)."""

from typing import Literal

import numpy as np
from pydantic import Field

from propense_policies.arrays import Floats
from propense_policies.reward_models.base import Predictions
from propense_policies.rules.base import ContextualPolicy, share_among_best


class LinUcb(ContextualPolicy):
    """The arm with the highest prediction plus alpha standard errors."""

    type: Literal["linucb"] = "linucb"
    alpha: float = Field(default=1.2, ge=0, le=1000)

    def probabilities(self, predictions: Predictions) -> Floats:
        return share_among_best(predictions.mean + self.alpha * predictions.deviation)

    def priorities(self, predictions: Predictions, random: np.random.Generator) -> Floats:
        return predictions.mean + self.alpha * predictions.deviation
