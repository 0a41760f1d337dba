"""The plain A/B test."""

from typing import Literal

import numpy as np

from propense_policies.arrays import Floats
from propense_policies.rules.base import CountingPolicy
from propense_policies.state.counts import ArmStats


class Uniform(CountingPolicy):
    """Every eligible arm alike."""

    type: Literal["uniform"] = "uniform"

    def probabilities(self, stats: ArmStats) -> Floats:
        return np.full(stats.pulls.shape, 1 / stats.pulls.shape[-1])

    def priorities(self, stats: ArmStats, random: np.random.Generator) -> Floats:
        return np.zeros(stats.shape)
