"""What a reward model has learned, in terms of the user's own fields and rewards."""

from typing import Any

from pydantic import BaseModel, Field


class Effect(BaseModel):
    field: str
    value: str | bool | None = Field(description="Null for a numeric field.")
    squared: bool = Field(
        description="True for the curve of a number: its extremes against its middle."
    )
    effect: float = Field(
        description="Reward added by this value, or by one standard deviation of a number."
    )
    sure: bool = Field(default=False, description="Whether it is more than chance would give.")


class SegmentReport(BaseModel):
    """The arm that is best on average for some visitors."""

    when: dict[str, Any] = Field(description="Their fields' values or ranges; empty for everyone.")
    share: float = Field(description="Of the latest visitors.")
    arm: str
    reward: float = Field(description="Predicted.")
    runner_up: str | None = None
    runner_up_reward: float


class ModelReport(BaseModel):
    """What the contextual models have learned. An arm's feature is named `arm.NAME` in lists."""

    pulls: float = Field(
        default=0, description="Decisions learned from, discounted by any half-life."
    )
    context_fields: list[str] = Field(default=[], description="Those in use.")
    left_out: list[str] = Field(
        default=[], description="Fields of which a model has no room for all values."
    )
    feature_effects: list[Effect] = Field(default=[], description="A linear model's strongest.")
    # Only under `auto`.
    kind: str | None = Field(default=None, description="The model that has the most weight.")
    fields_that_matter: list[str] | None = Field(
        default=None, description="They change which arm is best. The strongest is first."
    )
    fields_that_affect_all_arms: list[str] | None = Field(
        default=None, description="They change the reward, but alike for every arm."
    )
    fields_that_do_not_matter: list[str] | None = Field(
        default=None, description="An effect of a moderate size would have shown by now."
    )
    fields_undecided: list[str] | None = Field(
        default=None, description="There is too little evidence either way."
    )
    best_arms: list[SegmentReport] | None = None
    examples: int | None = Field(default=None, description="The decisions that those rest on.")

    def joined(self, other: "ModelReport") -> "ModelReport":
        """One report on two models of an experiment."""
        both = {
            "pulls": max(self.pulls, other.pulls),
            "context_fields": sorted({*self.context_fields, *other.context_fields}),
            "left_out": sorted({*self.left_out, *other.left_out}),
        }
        return self.model_validate(
            self.model_dump() | other.model_dump(exclude_defaults=True) | both
        )
