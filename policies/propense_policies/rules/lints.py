"""Linear Thompson sampling (Agrawal and Goyal, 2013)."""

from typing import Literal

import numpy as np
from pydantic import Field

from propense_policies.arrays import Floats
from propense_policies.reward_models.base import Predictions
from propense_policies.rules.base import ContextualPolicy
from propense_policies.rules.quadrature import chance_of_highest_normal


class LinTs(ContextualPolicy):
    """Each arm with the chance that a draw from its predicted mean is the highest."""

    type: Literal["lints"] = "lints"
    scale: float = Field(default=0.5, ge=0.001, le=1000, description="Widens each posterior.")

    def probabilities(self, predictions: Predictions) -> Floats:
        return chance_of_highest_normal(predictions.mean, self.scale * predictions.deviation)

    def priorities(self, predictions: Predictions, random: np.random.Generator) -> Floats:
        return random.normal(predictions.mean, self.scale * predictions.deviation)
