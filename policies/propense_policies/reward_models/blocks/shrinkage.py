"""The model for many small effects: a block for every field, with none left out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from propense_policies.arrays import Floats
from propense_policies.reward_models.blocks.candidates import Candidates
from propense_policies.reward_models.blocks.model import Blocks
from propense_policies.reward_models.blocks.regression import Regression
from propense_policies.reward_models.blocks.search import Search
from propense_policies.reward_models.data import FittingData
from propense_policies.stored import stored
from propense_policies.visits import VisitBatch


@stored("shrinkage")
@dataclass(frozen=True, eq=False)
class Shrinkage(Blocks):
    """It suffers from fields that say nothing, but never writes off one that says little."""

    kind = "shrinkage"

    @classmethod
    def fit(cls, data: FittingData, earlier: Self | None) -> Self:
        random, regression = np.random.default_rng(data.seed), Regression(data)
        favoured = [block.spec for block in earlier.blocks] if earlier else []
        Search(regression, Candidates.of(data, random), favoured, random).keep_every_field()
        return cls._of(regression)

    def _logits(self, visits: VisitBatch, whole: bool) -> Floats:
        """Takes the mean of the fields' variances in place of their sum.

        Fields that go together can stand in for one another, so the sum of their weights is known
        far better than each of them.
        """
        found = super()._logits(visits, whole)
        found[1] /= self._field_count
        return found

    @cached_property
    def _field_count(self) -> int:
        return max(sum(bool(b.spec.by_arm_id and b.spec.context.fields) for b in self.blocks), 1)
