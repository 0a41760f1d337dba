"""ε-greedy (Sutton and Barto, "Reinforcement Learning: An Introduction", chapter 2)."""

from typing import Literal

import numpy as np
from pydantic import Field

from propense_policies.arrays import Floats
from propense_policies.rules.base import CountingPolicy, annealed, share_among_best
from propense_policies.state.counts import ArmStats


class EpsilonGreedy(CountingPolicy):
    """With probability epsilon any arm, otherwise the one with the best mean."""

    type: Literal["epsilon_greedy"] = "epsilon_greedy"
    epsilon: float = Field(default=0.1, ge=0, le=1)
    anneal: bool = Field(default=False, description="Divide epsilon by ln(e + pulls).")

    def probabilities(self, stats: ArmStats) -> Floats:
        epsilon = self._epsilon(stats)
        arm_count: int = stats.pulls.shape[-1]
        return (1 - epsilon) * share_among_best(stats.means) + epsilon / arm_count

    def priorities(self, stats: ArmStats, random: np.random.Generator) -> Floats:
        explores = random.random((*stats.shape[:-1], 1)) < self._epsilon(stats)
        return np.where(explores, 0.0, stats.means)

    def _epsilon(self, stats: ArmStats) -> Floats | float:
        return annealed(self.epsilon, stats) if self.anneal else self.epsilon
