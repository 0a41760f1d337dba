"""Exploration around the caller's own model."""

from typing import Literal

import numpy as np
from pydantic import Field

from propense_policies.arrays import Floats, normalised
from propense_policies.rules.base import LearningPolicy
from propense_policies.state.offered import SCORE, Offered, OfferedArms


class Scores(LearningPolicy):
    """Each arm by the score that the request gives it: the further behind the best, the rarer.

    An arm's probability is in proportion to exp(−gap / (temperature × scale)).
    """

    state_type = Offered

    type: Literal["scores"] = "scores"
    temperature: float = Field(
        default=0.25, ge=0, le=1000, description="More explores more; 0 always takes the best."
    )
    scale: float | None = Field(
        default=None,
        ge=1e-12,
        le=1e12,
        description="A large gap between scores. By default, the largest in each request.",
    )

    # A policy is known by its JSON, in trials and sticky units, so the default is left out of that.
    field: str = Field(
        default=SCORE,
        min_length=1,
        max_length=256,
        exclude_if=lambda field: field == SCORE,
        description="The feature of an arm that holds its score.",
    )

    def probabilities(self, candidates: OfferedArms) -> Floats:
        with np.errstate(over="ignore"):
            return normalised(np.exp(-self._gaps(candidates) / max(self.temperature, 1e-300)))

    def priorities(self, candidates: OfferedArms, random: np.random.Generator) -> Floats:
        return self.temperature * random.gumbel(size=candidates.shape) - self._gaps(candidates)

    def merits(self, candidates: OfferedArms) -> Floats:
        return -self._gaps(candidates)

    def _gaps(self, candidates: OfferedArms) -> Floats:
        """How far each is behind the best, in units of the scale."""
        # Quartered, so that no gap overflows. Only a status asks about arms that have no score.
        scores = np.nan_to_num(candidates.scores(self.field)) / 4
        gaps = scores.max(axis=-1, keepdims=True) - scores
        scale = self.scale / 4 if self.scale else gaps.max(axis=-1, keepdims=True)
        with np.errstate(over="ignore"):
            return np.asarray(np.minimum(gaps / np.maximum(scale, 1e-300), 1e300))
