"""A catalogue's items as an app sends and gets them, and a request's filter."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, Tag, model_validator

from propense.domain import limits
from propense.domain.validation import BRANCH, Id, JsonObject, Strict


class CatalogueItem(Strict):
    id: Id
    features: JsonObject = Field(default_factory=dict)
    available: bool = Field(default=True, description="One that is not is kept, but never shown.")


class ItemBatch(Strict):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"items": [{"id": "m1", "features": {"genres": ["Drama"], "price": 9}}]}]
        }
    )

    items: list[CatalogueItem] = Field(max_length=limits.BATCH, fail_fast=True)


class ItemIds(Strict):
    ids: list[Id] = Field(max_length=limits.BATCH, fail_fast=True)


class ItemPage(BaseModel):
    items: list[CatalogueItem]
    cursor: str | None = Field(description="For the next page. Null after the last.")


class CatalogueSummary(BaseModel):
    name: str
    items: int
    available: int
    revision: datetime = Field(description="When it last changed. Each decision logs this.")


class Between(Strict):
    """A range of numbers, which includes its ends."""

    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError('give a min, a max or both, as in {"min": 5, "max": 30}')
        return self


_Value = (
    Annotated[str, Field(max_length=limits.TEXT_LENGTH), Tag(f"{BRANCH}text")]
    | Annotated[bool, Tag(f"{BRANCH}boolean")]
    | Annotated[float, Tag(f"{BRANCH}number")]
)
_Values = Annotated[
    list[_Value], Field(min_length=1, max_length=limits.FILTER_VALUES, fail_fast=True)
]
Filter = Annotated[
    dict[
        Id,
        _Value
        | Annotated[_Values, Tag(f"{BRANCH}list")]
        | Annotated[Between, Tag(f"{BRANCH}range")],
    ],
    Field(max_length=limits.FILTER_TERMS, fail_fast=True),
]
