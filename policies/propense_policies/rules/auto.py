"""The policy that needs no setting. Its model is in reward_models/blend.py."""

from typing import Literal

import numpy as np
import scipy
from pydantic import Field

from propense_policies.arrays import Floats, normalised, over_arms
from propense_policies.reward_models.base import Predictions
from propense_policies.rules.base import ContextualPolicy, share_among_best
from propense_policies.state.refitted import Refitted

# In standard errors: what is added to each prediction, and the spread of a draw around that.
_OPTIMISM = 1.0
_SPREAD = 0.3


class Auto(ContextualPolicy):
    """Finds out what in the context and the features matters, and explores by its uncertainty.

    This is optimistic Thompson sampling (May et al., 2012), with each arm's odds against the
    leader in place of the integral, which is exact for two arms and costs little for many.
    """

    state_type = Refitted

    type: Literal["auto"] = "auto"
    exploration: float = Field(default=1.0, ge=0.001, le=100, description="Scales its uncertainty.")

    def probabilities(self, predictions: Predictions) -> Floats:
        deviation = self.exploration * predictions.deviation
        hoped = predictions.mean + _OPTIMISM * deviation
        variance = np.maximum(_SPREAD * deviation, 1e-9) ** 2
        of_leader = over_arms(share_among_best(hoped) * variance)
        wins = scipy.special.ndtr(
            (hoped - hoped.max(axis=-1, keepdims=True)) / np.sqrt(variance + of_leader)
        )
        drawn, plain = normalised(wins / (1 - wins)), predictions.plain_share
        return (1 - plain) * drawn + plain * share_among_best(predictions.mean) if plain else drawn

    def priorities(self, predictions: Predictions, random: np.random.Generator) -> Floats:
        deviation = self.exploration * predictions.deviation
        noise = _OPTIMISM + _SPREAD * random.standard_normal(predictions.shape)
        return predictions.mean + noise * deviation
