"""What the evaluator asks of a target policy."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from propense.evaluation.pipeline.block import Block
from propense.evaluation.targets.caps import within_caps
from propense_policies.arrays import Floats, Ints


@dataclass(frozen=True)
class TargetChoice:
    """What a target would do on a block."""

    chosen: Floats  # its probability of each row's logged arm
    # (1 or n, K), if known. A row falls short of 1 by its mass on ineligible arms.
    distribution: Floats | None = None
    # Failing that, a bound on its weights, if it is known to play only what the log could.
    max_weight: float | None = None
    # For a policy that ran in a trial: its share in each row, and its probability of each slot's
    # arm by itself. Then `chosen` over the propensity is the weight of the row's whole page.
    share: Floats | None = None
    by_slot: Floats | None = None
    weighs_pages: bool = False  # It is false where a log of format 2 does not say who drew them.

    @classmethod
    def of(cls, block: Block, distribution: Floats) -> "TargetChoice":
        return cls(block.at_logged_arm(distribution), distribution)

    @cached_property
    def eligible_mass(self) -> Floats:
        """Its probability of the eligible arms together, in each row or in all."""
        assert self.distribution is not None
        return self.distribution @ np.ones(self.distribution.shape[1])

    def take(self, rows: slice | Ints) -> "TargetChoice":
        share, by_slot = (None if one is None else one[rows] for one in (self.share, self.by_slot))
        taken = replace(self, chosen=self.chosen[rows], share=share, by_slot=by_slot)
        if self.distribution is None or len(self.distribution) == 1:
            return taken
        return replace(taken, distribution=self.distribution[rows])


class Target(ABC):
    """A policy to evaluate."""

    learns = False
    was_served = False  # If so, its probabilities are already within any caps.

    @abstractmethod
    def choose(self, block: Block) -> TargetChoice:
        """Its probabilities, which must not depend on the block's logged arms or rewards."""

    def choose_within_caps(self, block: Block) -> TargetChoice:
        """As `choose`. A target that gives only its logged arm's probability cannot be capped."""
        choice = self.choose(block)
        if block.caps is None or self.was_served or choice.distribution is None:
            return choice
        return TargetChoice.of(block, within_caps(block, choice.distribution))

    def observe(self, block: Block) -> None:  # noqa: B027
        """Keeps these outcomes until the next `refit`."""

    def refit(self) -> None:  # noqa: B027
        """Learns from all that has been observed."""
