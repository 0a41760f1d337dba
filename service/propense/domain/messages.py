"""The bodies of /choose and /reward."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from propense.domain import limits
from propense.domain.experiment import Arms
from propense.domain.validation import Id, JsonObject, Name, Strict

_EXAMPLE_ID = "headline.00065ad1c2b7e9405f0c6e1d8a3b47f29c04d7e1"


class ChooseRequest(Strict):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"experiment": "headline"},
                {
                    "experiment": "headline",
                    "context": {"device": "ios", "reader": {"age": 41, "likes": ["sport"]}},
                    "arms": ["a", {"id": "b", "features": {"topic": "sport"}}],
                    "exclude": ["c"],
                    "key": "user-17",
                },
            ]
        }
    )

    experiment: Name
    context: JsonObject | None = Field(default=None, description="Facts about this visit.")
    arms: Arms | None = Field(default=None, description="Candidates in place of the configured.")
    exclude: Annotated[list[Id], Field(max_length=limits.ARMS, fail_fast=True)] | None = None
    key: Id | None = Field(
        default=None, description="While its window is open, a key gets the same decision again."
    )


class ChooseReply(BaseModel):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "decision_id": _EXAMPLE_ID,
                    "experiment": "headline",
                    "arm": "b",
                    "propensity": 0.31,
                    "version": 3,
                }
            ]
        }
    )

    decision_id: str
    experiment: str
    arm: str
    propensity: float = Field(description="The probability with which this arm was drawn.")
    version: int = Field(description="The version of the configuration that decided.")


class RewardRequest(Strict):
    """A reward, for a decision named by `decision_id`, or by `experiment` and `key`."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"decision_id": _EXAMPLE_ID, "reward": 1},
                {"experiment": "headline", "key": "user-17"},
            ]
        }
    )

    decision_id: Id | None = None
    experiment: Name | None = None
    key: Id | None = None
    reward: float = 1.0

    @model_validator(mode="after")
    def _names_one_decision(self) -> Self:
        by_key = self.experiment is not None and self.key is not None
        if (self.decision_id is None and not by_key) or (self.decision_id and self.key):
            raise ValueError("give either decision_id, or experiment and key")
        return self


class RewardReply(BaseModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"status": "recorded"}]})

    status: Literal["recorded", "duplicate"]
