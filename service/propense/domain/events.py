"""What a unit did, as an app sends it and as it is stored; and the merging of two units."""

from datetime import datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from hashlib import blake2b
from typing import Literal, Self

import msgspec
from pydantic import BaseModel, ConfigDict, Field, model_validator

from propense.domain import limits
from propense.domain.validation import EventName, Id, Strict

MARK_BYTES = 8


class Event(Strict):
    """Something that a unit did."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"unit": "user-17", "name": "purchase", "value": 39.9}]}
    )

    unit: Id
    name: EventName
    value: float = Field(default=1.0, ge=-limits.REWARD_MAGNITUDE, le=limits.REWARD_MAGNITUDE)
    item: Id | None = Field(default=None, description="The id of an arm or an item.")
    id: Id | None = Field(default=None, description="A unit's events of one name take it once.")
    time: datetime | None = Field(default=None, description="By default now. Without a zone, UTC.")
    age_s: float = Field(
        default=0.0,
        ge=0,
        le=limits.WINDOW_S,
        description="Or how long ago it was, from a sender whose clock may be wrong.",
    )

    @model_validator(mode="after")
    def _has_one_time(self) -> Self:
        if self.age_s and self.time:
            raise ValueError("age_s: give either this or a time")
        return self


class EventBatch(Strict):
    events: list[Event] = Field(max_length=limits.BATCH)


class MergeRequest(Strict):
    """Two ids of one person."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"unit": "user-17", "also": "anon-a81"}]}
    )

    unit: Id
    also: Id


class Queued(msgspec.Struct, array_like=True, gc=False):
    """A line of the queue that leads to the experiments and to the log.

    A `merge` has its other id as `item`. An `erased_merge` is one that was erased before it was
    logged, so that the log could not have told that both ids were to be erased there.
    """

    time_us: int
    kind: Literal["event", "merge", "erased_merge"]
    unit: str | None
    name: str | None = None
    value: float | None = None
    item: str | None = None
    id: str | None = None
    scope: str = ""  # the patterns of a key that is limited, with spaces between them
    received_us: int = 0
    is_public: bool = False  # whether a public key sent it


class EventCounts(BaseModel):
    """What became of the events of one name in one experiment."""

    matched: int = Field(default=0, description="Counted for a decision.")
    no_decision: int = Field(default=0, description="The unit had no recent decision before it.")
    not_shown: int = Field(default=0, description="Its deferred decision was not activated.")
    item_not_shown: int = Field(default=0, description="No such decision showed its item.")
    late: int = Field(default=0, description="The decision's window had closed.")
    nothing_to_undo: int = Field(default=0, description="Negative, after no positive that matched.")
    already_rewarded: int = Field(
        default=0, description="Only the first counts, as under `first` or from a public key."
    )
    out_of_range: int = Field(default=0, description="Its value lay outside the range.")
    refused: int = Field(default=0, description="The decision had no such metric, or was full.")


def mark_of(*names: str) -> bytes:
    """The short digest by which an event is known again."""
    return blake2b("\0".join(names).encode(), digest_size=MARK_BYTES).digest()


@lru_cache(maxsize=4096)
def is_within(scope: str, experiment: str) -> bool:
    return not scope or any(fnmatchcase(experiment, pattern) for pattern in scope.split())
