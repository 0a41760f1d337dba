"""What a contextual model has learned, in terms of the user's own fields and rewards."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from propense_policies.arrays import Floats
from propense_policies.features.encoder import SQUARE_SCALE, Encoder
from propense_policies.features.sparse import SQUARED
from propense_policies.state.auto.model import AutoModel
from propense_policies.state.base import PolicyState
from propense_policies.state.linear.model import MAX_ARMS, LinearModel

_EFFECTS_SHOWN = 8


class Effect(BaseModel):
    field: str
    value: str | bool | None = Field(description="Null for a numeric field.")
    squared: bool = Field(
        description="True for the curve of a number: its extremes against its middle."
    )
    effect: float = Field(
        description="Reward added by this value, or by one standard deviation of a number."
    )


class SegmentReport(BaseModel):
    """The arm that is best on average for some visitors."""

    when: dict[str, Any] = Field(description="Their fields' values or ranges; empty for everyone.")
    share: float = Field(description="Of the latest visitors.")
    arm: str
    reward: float = Field(description="Predicted.")
    runner_up_reward: float


class ModelReport(BaseModel):
    """What the contextual models have learned. An arm's feature is named `arm.NAME` in lists."""

    pulls: float = Field(description="Decisions learned from, discounted by any half-life.")
    context_fields: list[str] = Field(description="Those in use.")
    left_out: list[str] = Field(description="Fields of which a model has no room for all values.")
    feature_effects: list[Effect] = Field(description="A linear model's strongest.")
    # Only under `auto`.
    fields_that_matter: list[str] | None = Field(
        default=None, description="They change which arm is best. The strongest is first."
    )
    fields_that_affect_all_arms: list[str] | None = Field(
        default=None, description="They change the reward, but alike for every arm."
    )
    fields_that_do_not_matter: list[str] | None = Field(
        default=None, description="No effect of theirs has shown so far."
    )
    best_arms: list[SegmentReport] | None = None
    examples: int | None = Field(default=None, description="The decisions that those rest on.")


def model_report(states: Sequence[PolicyState]) -> ModelReport | None:
    """The report on whichever contextual models are among these states."""
    linear = next(
        (LinearView(one).report() for one in states if isinstance(one, LinearModel)), None
    )
    auto = next((one for one in states if isinstance(one, AutoModel)), None)
    if auto is None:
        return linear
    found, blocks = auto.fit.findings, auto.fit.model.blocks
    linear = linear or ModelReport(pulls=0, context_fields=[], left_out=[], feature_effects=[])
    in_use = {field for block in blocks for field in block.spec.context.fields}
    return ModelReport(
        pulls=max(auto.pulls, linear.pulls),
        context_fields=sorted(in_use.union(linear.context_fields)),
        left_out=sorted({*found.left_out, *linear.left_out}),
        feature_effects=linear.feature_effects,
        fields_that_matter=found.choosing,
        fields_that_affect_all_arms=found.rewarding,
        fields_that_do_not_matter=found.idle,
        best_arms=[SegmentReport(**vars(best)) for best in found.best_arms],
        examples=found.examples,
    )


class LinearView:
    """A solved linear model, to be explained."""

    def __init__(self, model: LinearModel) -> None:
        self.model, self.predictor = model, model.predictor()
        self._sums = model.trusted_sums()

    def context_effects(self, arm: str) -> list[Effect]:
        if arm not in self._sums:
            return []
        weights, sums = self.predictor.weights[self.predictor.places[arm]], self._sums[arm]
        if self.predictor.shared is not None:
            weights = weights + sums.features / sums.features[0] @ self.predictor.shared
        return self._strongest(self.model.context, weights)

    def report(self) -> ModelReport:
        context, shared = self.model.context, self.predictor.shared
        effects = []
        if shared is not None and self.model.arms:
            totals = np.sum([sums.gram[0] for sums in self.model.arms.values()], axis=0)
            effects = self._strongest(self.model.features, shared @ (totals / totals[0]))
        fields = sorted({field for field, _ in context.keys[1:]})
        of_arms = self.model.features.fields_left_out() + ["id"] * (
            len(self.model.arms) == MAX_ARMS
        )
        return ModelReport(
            pulls=sum(float(sums.features[0]) for sums in self.model.arms.values()),
            context_fields=fields,
            left_out=[*context.fields_left_out(), *(f"arm.{name}" for name in of_arms)],
            feature_effects=effects,
        )

    def _strongest(self, encoder: Encoder, weights: Floats) -> list[Effect]:
        low, high = self.model.reward_range
        # A text value's effect is measured from the average over its field's values.
        centred = weights.copy()
        by_field: dict[str, list[int]] = {}
        for slot, (field, value) in enumerate(encoder.keys):
            if value not in (None, SQUARED):
                by_field.setdefault(field, []).append(slot)
        for slots in by_field.values():
            if len(slots) > 1:
                centred[slots] -= weights[slots].mean()
        return [
            Effect(
                field=field,
                value=value if isinstance(value, str | bool) else None,
                squared=value == SQUARED,
                effect=(high - low) * centred[slot] * (SQUARE_SCALE if value == SQUARED else 1),
            )
            for slot in 1 + np.argsort(-np.abs(centred[1:]))[:_EFFECTS_SHOWN]
            for field, value in [encoder.keys[slot]]
        ]
