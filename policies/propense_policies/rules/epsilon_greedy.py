"""ε-greedy (Sutton and Barto, "Reinforcement Learning: An Introduction", chapter 2)."""

from typing import Literal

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
        epsilon = annealed(self.epsilon, stats) if self.anneal else self.epsilon
        arm_count: int = stats.pulls.shape[-1]
        return (1 - epsilon) * share_among_best(stats.means) + epsilon / arm_count
