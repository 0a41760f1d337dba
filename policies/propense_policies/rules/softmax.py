"""Softmax, also called Boltzmann exploration."""

from typing import Literal

import numpy as np
from pydantic import Field

from propense_policies.arrays import Floats, normalised
from propense_policies.rules.base import CountingPolicy, annealed
from propense_policies.state.counts import ArmStats


class Softmax(CountingPolicy):
    """Each arm in proportion to exp(mean / temperature)."""

    type: Literal["softmax"] = "softmax"
    temperature: float = Field(default=0.05, gt=0)
    anneal: bool = Field(default=False, description="Divide the temperature by ln(e + pulls).")

    def probabilities(self, stats: ArmStats) -> Floats:
        temperature, means = self._temperature(stats), stats.means
        gaps = means - means.max(axis=-1, keepdims=True)
        # Gaps are at most 1, so this bound keeps the quotient finite at any temperature.
        return normalised(np.exp(gaps / np.maximum(temperature, 1e-300)))

    def priorities(self, stats: ArmStats, random: np.random.Generator) -> Floats:
        return stats.means + self._temperature(stats) * random.gumbel(size=stats.shape)

    def _temperature(self, stats: ArmStats) -> Floats | float:
        return annealed(self.temperature, stats) if self.anneal else self.temperature
