"""The bodies of /choose, /reward and /activate, of their batches, and of teaching."""

from collections import Counter
from functools import cache
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Tag,
    model_validator,
)

from propense.domain import limits
from propense.domain.catalogue import Filter
from propense.domain.decision import Source
from propense.domain.experiment import ArmIds, Arms
from propense.domain.validation import BRANCH, Id, JsonObject, Name, Strict

Status = Literal["recorded", "duplicate"]

_EXAMPLE_ID = "headline.00065ad1c2b7e9405f0c6e1d8a3b47f29c04d7e1"


class Slot(Strict):
    """A place on a page that needs an arm of its own."""

    id: Id | None = Field(default=None, description='By default its place: "0", "1" and so on.')
    features: JsonObject | None = None
    exclude: ArmIds | None = None
    pin: Id | None = Field(default=None, description="The arm that this slot must have.")
    baseline: Id | None = Field(default=None, description="What the app would show here.")


@cache
def _numbered(count: int) -> list[Slot]:
    return [Slot(id=str(place)) for place in range(count)]


def _checked(slots: list[Slot]) -> list[Slot]:
    for place, slot in enumerate(slots):
        slot.id = slot.id or str(place)
    pins = [slot.pin for slot in slots if slot.pin]
    for what, values in (("id", [slot.id for slot in slots]), ("pin", pins)):
        if len(set(values)) < len(values):
            raise ValueError(f"two have the {what} {Counter(values).most_common(1)[0][0]!r}")
    if sum(len(slot.exclude or ()) for slot in slots) > limits.ARMS:
        raise ValueError(f"together they may exclude at most {limits.ARMS} arms")
    return slots


_SlotCount = Annotated[int, Field(ge=1, le=limits.SLOTS), Tag(f"{BRANCH}count")]
_SlotList = Annotated[
    list[Slot],
    Field(min_length=1, max_length=limits.SLOTS, fail_fast=True),
    AfterValidator(_checked),
    Tag(f"{BRANCH}list"),
]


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
                {"experiment": "headline", "unit": "user-17", "slots": 2, "deferred": True},
            ]
        }
    )

    experiment: Name
    context: JsonObject | None = Field(default=None, description="Facts about this visit.")
    arms: Arms | None = Field(default=None, description="Candidates in place of the configured.")
    exclude: ArmIds | None = None
    key: Id | None = Field(
        default=None, description="While its window is open, a key gets the same decision again."
    )
    unit: Id | None = Field(default=None, description="Who this is for, such as a user's id.")
    slots: _SlotCount | _SlotList | None = Field(
        default=None, description="A count or a list, the most prominent first."
    )
    deferred: bool | None = Field(default=None, description="It counts only once it is activated.")
    baseline: Id | None = Field(default=None, description="What the app would show by itself.")
    filter: Filter | None = Field(
        default=None, description="On a catalogue: what each of some features must be."
    )
    like: Annotated[list[Id], Field(max_length=limits.LIKE, fail_fast=True)] | None = Field(
        default=None, description="On a catalogue: the items that the page is about."
    )

    wants_probabilities: ClassVar[bool] = False

    @property
    def listed_slots(self) -> list[Slot]:
        """The slots, each with its id. Treat them as read-only."""
        return _numbered(self.slots) if isinstance(self.slots, int) else self.slots or []


class RankRequest(ChooseRequest):
    """A request whose reply has the probability of every arm."""

    wants_probabilities: ClassVar[bool] = True


class SlotReply(BaseModel):
    id: str
    arm: str
    propensity: float = Field(description="The probability of this arm in this slot.")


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
    slots: list[SlotReply] | None = Field(default=None, description="If the request had slots.")
    source: Source = Field(default="drawn", description="Left out if it is `drawn`.")


class ActivateRequest(Strict):
    """A decision, named by `decision_id`, or by `experiment` and `key`."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"decision_id": _EXAMPLE_ID}]})

    decision_id: Id | None = None
    experiment: Name | None = None
    key: Id | None = None

    @model_validator(mode="after")
    def _names_one_decision(self) -> Self:
        if not (self._ways == 1 and (self.decision_id or self.experiment)):
            others = "key or unit" if isinstance(self, RewardRequest) else "key"
            raise ValueError(f"give either decision_id, or experiment and {others}")
        return self

    @property
    def _ways(self) -> int:
        return bool(self.decision_id) + bool(self.key)


class RewardRequest(ActivateRequest):
    """A reward, for a decision named by `decision_id`, or by `experiment` and `key` or `unit`."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"decision_id": _EXAMPLE_ID, "reward": 1},
                {"experiment": "headline", "key": "user-17"},
            ]
        }
    )

    reward: float = 1.0
    slot: Id | None = Field(default=None, description="The slot that earned it.")
    arm: Id | None = Field(default=None, description="Or the arm in that slot.")
    metric: Name | None = Field(default=None, description="It is this metric's, not the reward.")
    reward_id: Id | None = Field(default=None, description="A decision takes each id only once.")
    unit: Id | None = Field(default=None, description="For this unit's latest decision.")

    @property
    def _ways(self) -> int:
        return bool(self.decision_id) + bool(self.key) + bool(self.unit)


class RewardReply(BaseModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"status": "recorded"}]})

    status: Status


class ChooseBatch(Strict):
    requests: list[ChooseRequest] = Field(max_length=limits.BATCH)


class RewardBatch(Strict):
    requests: list[RewardRequest] = Field(max_length=limits.BATCH)


class Example(Strict):
    """A decision that was made elsewhere, and what it earned."""

    id: Annotated[
        str,
        Field(min_length=1, max_length=limits.EXAMPLE_ID_LENGTH),
        BeforeValidator(lambda id: str(id) if type(id) is int else id),
    ] = Field(description="Of the decision. An experiment learns each id's slot only once.")
    arm: Id
    reward: float
    context: JsonObject | None = None
    features: JsonObject | None = Field(default=None, description="By default, the configured.")
    slot: Id | None = None
    unit: Id | None = Field(default=None, description="So that erasing it reaches this example.")
    time_s: float | None = Field(default=None, ge=0, description="Since 1970, for a half-life.")
    weight: float = Field(
        default=1.0,
        ge=1,
        le=limits.EXAMPLE_WEIGHT,
        description="How many it stands for, if others were dropped.",
    )


class ExampleBatch(Strict):
    examples: list[Example] = Field(max_length=limits.BATCH)


class Taught(BaseModel):
    """What became of some examples."""

    learned: int = 0
    known: int = Field(default=0, description="Taught before, or learned from when they were made.")
    out_of_range: int = Field(default=0, description="Skipped, as their reward would be refused.")
    unusable: int = Field(default=0, description="Skipped, as /choose would refuse their fields.")
    clipped: int = Field(default=0, description="Had their reward clipped to the range.")
    clipped_by: float = Field(default=0.0, description="How much that took off, in all.")
