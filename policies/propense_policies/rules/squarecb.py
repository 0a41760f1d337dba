"""SquareCB, or inverse gap weighting (Foster and Rakhlin, 2020)."""

from typing import Literal

import numpy as np
from pydantic import Field

from propense_policies.arrays import Floats, over_arms
from propense_policies.reward_models.base import Predictions
from propense_policies.rules.base import ContextualPolicy, share_among_best


class SquareCb(ContextualPolicy):
    """An arm predicted to trail the best by a gap gets 1 / (K + γ·gap); the best gets the rest."""

    type: Literal["squarecb"] = "squarecb"
    gamma: float = Field(default=20.0, ge=0, le=1e9)
    exponent: float = Field(default=0.5, ge=0, le=1, description="γ is gamma × pulls ^ exponent.")

    def probabilities(self, predictions: Predictions) -> Floats:
        mean, gamma = predictions.mean, self._gamma(predictions)
        best = share_among_best(mean)
        gaps = mean.max(axis=-1, keepdims=True) - mean
        others = np.where(best > 0, 0.0, 1 / (mean.shape[-1] + gamma * gaps))
        return others + best * (1 - over_arms(others))

    def priorities(self, predictions: Predictions, random: np.random.Generator) -> Floats:
        # This noise makes up for a gap with probability 1 / (K + γ·gap).
        noise = np.maximum(1 / (1 - random.random(predictions.shape)) - predictions.shape[-1], 0.0)
        gamma = self._gamma(predictions)
        return (gamma * predictions.mean + noise) / (1 + gamma)

    def _gamma(self, predictions: Predictions) -> float:
        return float(self.gamma * max(predictions.total_pulls, 1.0) ** self.exponent)
