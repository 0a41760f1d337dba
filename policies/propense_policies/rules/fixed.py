"""A plain A/B split."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from propense_policies.arrays import Floats, normalised, over_arms
from propense_policies.rules.base import LearningPolicy
from propense_policies.state.offered import Offered, OfferedArms

_Arm = Annotated[
    str,
    Field(min_length=1, max_length=256),
    BeforeValidator(lambda arm: str(arm) if type(arm) is int else arm),
]
_Weight = Annotated[float, Field(ge=0, le=1e12)]


class Fixed(LearningPolicy):
    """Always one arm, or each arm in proportion to its weight. With neither, an even split.

    Where no arm with a weight is eligible, those that are share equally.
    """

    state_type = Offered

    type: Literal["fixed"] = "fixed"
    arm: _Arm | None = Field(default=None, description="The arm that everyone gets.")
    weights: dict[_Arm, _Weight] | None = Field(
        default=None, max_length=5_000, description='By arm, such as {"a": 90, "b": 10}.'
    )

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.arm is not None and self.weights is not None:
            raise ValueError("give either arm or weights")
        if self.weights is not None and not any(self.weights.values()):
            raise ValueError("give at least one arm a weight above 0")
        return self

    @property
    def named_arms(self) -> dict[str, float]:
        return {self.arm: 1.0} if self.arm else self.weights or {}

    def probabilities(self, candidates: OfferedArms) -> Floats:
        named = self.named_arms
        weights = np.array([named.get(arm, 0.0) for arm in candidates.ids.ravel().tolist()])
        weights = weights.reshape(candidates.shape)
        return normalised(weights + (over_arms(weights) == 0))
