"""The model for many small effects: a block for every field, with none left out."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from propense_policies.reward_models.blocks.candidates import Candidates
from propense_policies.reward_models.blocks.model import Blocks
from propense_policies.reward_models.blocks.regression import Regression
from propense_policies.reward_models.blocks.search import Search
from propense_policies.reward_models.data import FittingData
from propense_policies.stored import stored


@stored("shrinkage")
@dataclass(frozen=True, eq=False)
class Shrinkage(Blocks):
    """It suffers from fields that say nothing, but never writes off one that says little."""

    kind = "shrinkage"

    @classmethod
    def fit(cls, data: FittingData, earlier: Self | None) -> Self:
        random, regression = np.random.default_rng(data.seed), Regression(data)
        favoured = [block.spec for block in earlier.blocks] if earlier else []
        Search(regression, Candidates.of(data), favoured, random).keep_every_field()
        return cls._of(regression)
