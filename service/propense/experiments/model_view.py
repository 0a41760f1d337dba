"""What a contextual model has learned, in terms of the user's own fields and rewards."""

import numpy as np
from pydantic import BaseModel, Field

from propense_policies.arrays import Floats
from propense_policies.features.encoder import SQUARE_SCALE, SQUARED, Encoder
from propense_policies.state.linear.model import LinearModel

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


class ModelReport(BaseModel):
    pulls: float = Field(description="Decisions learned from, discounted by any half-life.")
    context_fields: list[str]
    feature_effects: list[Effect] = Field(description="The strongest of the arms' features.")


class ModelView:
    """A solved linear model, to be explained."""

    def __init__(self, model: LinearModel) -> None:
        self.model, self.predictor = model, model.predictor()

    def context_effects(self, arm: str) -> list[Effect]:
        if arm not in self.model.arms:
            return []
        weights, sums = self.predictor.weights[self.predictor.places[arm]], self.model.arms[arm]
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
        return ModelReport(
            pulls=self.predictor.total_pulls, context_fields=fields, feature_effects=effects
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
