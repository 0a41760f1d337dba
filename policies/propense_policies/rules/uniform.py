"""The plain A/B test."""

from typing import Literal

import numpy as np

from propense_policies.rules.base import ArmStats, CountingPolicy, Floats


class Uniform(CountingPolicy):
    """Every eligible arm alike."""

    type: Literal["uniform"] = "uniform"

    def probabilities(self, stats: ArmStats) -> Floats:
        return np.full(stats.pulls.shape, 1 / stats.pulls.shape[-1])
