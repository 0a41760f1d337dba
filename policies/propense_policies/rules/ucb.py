"""Upper confidence bounds (Auer, Cesa-Bianchi and Fischer, 2002)."""

from typing import Literal

import numpy as np
from pydantic import Field

from propense_policies.arrays import Floats
from propense_policies.rules.base import CountingPolicy, share_among_best
from propense_policies.state.counts import ArmStats


class Ucb(CountingPolicy):
    """Unplayed arms first, then the highest mean + sqrt(c ln t / n). With c = 2 this is UCB1."""

    type: Literal["ucb"] = "ucb"
    c: float = Field(default=0.5, ge=0, le=1e6)

    def indices(self, stats: ArmStats) -> Floats:
        # An arm whose pulls have been forgotten is new again.
        played = stats.pulls > 1e-6
        log_total = np.log(np.maximum(stats.total_pulls, 1.0))
        bonus = np.sqrt(self.c * log_total / np.where(played, stats.pulls, 1.0))
        return np.where(played, stats.means + bonus, np.inf)

    def probabilities(self, stats: ArmStats) -> Floats:
        return share_among_best(self.indices(stats))

    def priorities(self, stats: ArmStats, random: np.random.Generator) -> Floats:
        return np.minimum(self.indices(stats), 1e3)  # finite, so that ties can be broken
