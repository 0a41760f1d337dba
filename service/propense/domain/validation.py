"""Strict parsing of users' JSON, with errors that name the field and never echo the value."""

import re
from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, ValidationError
from pydantic_core import ErrorDetails, core_schema, from_json

from propense.domain import limits
from propense.domain.errors import RequestError
from propense.domain.names import NAME_PATTERN

Model = TypeVar("Model", bound=BaseModel)

# Marks the label of a union's branch, which pydantic puts in an error's location.
BRANCH = "\0"

_SCREENED_BYTES = 128 * 1024
_MOST_BRACKETS = 2 * limits.CATALOGUE + 2 * limits.ARMS
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_DEEPEST = 3  # the arms, an arm, its features

_SCALAR = core_schema.union_schema(
    [
        core_schema.str_schema(max_length=limits.TEXT_LENGTH, strict=True),
        core_schema.bool_schema(strict=True),
        core_schema.int_schema(ge=-(2**63), le=2**64, strict=True),
        core_schema.float_schema(allow_inf_nan=False, strict=True),
    ],
    mode="left_to_right",
    custom_error_type="scalar",
    custom_error_message=(
        f"Input should be a finite number, a boolean, or text of at most {limits.TEXT_LENGTH} "
        "characters"
    ),
)

Name = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
Id = Annotated[str, Field(min_length=1, max_length=limits.ID_LENGTH)]
Scalar = Annotated[str | bool | int | float, GetPydanticSchema(lambda _type, _handler: _SCALAR)]
Features = Annotated[dict[Id, Scalar], Field(max_length=limits.FIELDS, fail_fast=True)]


class Strict(BaseModel):
    """A model that refuses unknown fields, NaN, and "1" or true where a number belongs."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


def parse(model: type[Model], document: bytes) -> Model:
    if len(document) > _SCREENED_BYTES:
        _screen(document)
    try:
        return model.model_validate_json(document)
    except ValidationError as error:
        raise RequestError(describe(error)) from None


def _screen(document: bytes) -> None:
    """Refuses a shape that no request has. Validation would spend 150 times its size on errors."""
    if _brackets(document) > _MOST_BRACKETS < _brackets(_STRING.sub(b"", document)):
        raise RequestError("body: it has more lists and objects than any request can")
    try:
        body = from_json(document)
    except ValueError as error:
        raise RequestError(f"body: Invalid JSON: {error}") from None
    if not isinstance(body, dict) or len(body) > limits.FIELDS:
        raise RequestError("body: expected an object with the fields that /docs lists")
    for field, value in body.items():
        level = [value] if isinstance(value, dict | list) else []
        for _ in range(_DEEPEST):
            for one in level:
                if len(one) > (limits.ARMS if isinstance(one, dict) else limits.CATALOGUE):
                    raise RequestError(f"{field[:64]}: {len(one)} entries are past the limit")
            inner = (one.values() if isinstance(one, dict) else one for one in level)
            level = [item for items in inner for item in items if isinstance(item, dict | list)]
        if level:
            raise RequestError(f"{field[:64]}: it is nested too deeply")


def _brackets(text: bytes) -> int:
    return text.count(b"[") + text.count(b"{")


def describe(error: ValidationError) -> str:
    """The first few problems, each as `field: what is wrong`."""
    details = error.errors(include_url=False, include_input=False, include_context=False)[:20]
    # A value fails every branch of a union; only the branch of its own type has anything to say.
    telling = [detail for detail in details if not _is_other_branch(detail)] or details[:1]
    return "; ".join(map(_sentence, telling[:3]))


def _sentence(detail: ErrorDetails) -> str:
    problem = _problem(detail)
    # A check across fields has no location, and may name the one to blame itself.
    if not detail["loc"] and re.match(r"[a-z_]+: ", problem):
        return problem
    return f"{_field(detail)}: {problem}"


def _is_other_branch(detail: ErrorDetails) -> bool:
    location = detail["loc"]
    return bool(location) and str(location[-1]).startswith(BRANCH) and "_type" in detail["type"]


def _field(detail: ErrorDetails) -> str:
    parts = [str(part)[:64] for part in detail["loc"] if not str(part).startswith(BRANCH)]
    return ".".join(parts) or "body"


def _problem(detail: ErrorDetails) -> str:
    if detail["type"] == "extra_forbidden":
        return "unknown field"
    return detail["msg"].removeprefix("Value error, ")[:300]
