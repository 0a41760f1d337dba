"""Strict parsing of users' JSON, with errors that name the field and never echo the value."""

import re
from typing import Annotated, Any, TypeVar

import msgspec
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationError,
    WithJsonSchema,
)
from pydantic_core import ErrorDetails, core_schema, from_json, to_json

from propense.domain import limits
from propense.domain.errors import RequestError
from propense.domain.names import NAME_PATTERN, NAME_RULE
from propense_policies.features.fields import FieldError, FieldLimits, Flattened

Model = TypeVar("Model", bound=BaseModel)

# Marks the label of a union's branch, which pydantic puts in an error's location.
BRANCH = "\0"

_SCREENED_BYTES = 128 * 1024
_MOST_BRACKETS = 2 * limits.CATALOGUE + 2 * limits.ARMS
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_ONE_LINE = r"^[^\x00-\x1f]*$"
_DEEPEST = 3  # as in a challenger, its policy, and that one's weights
_OBJECTS = ("context", "features")  # which stop at their own limits, and name the field

_split_lists = msgspec.json.Decoder(dict[str, list[msgspec.Raw]]).decode

_SCALAR = core_schema.union_schema(
    [
        core_schema.str_schema(max_length=limits.TEXT_LENGTH, strict=True),
        core_schema.int_schema(ge=-(2**63), le=2**64, strict=True),
        core_schema.float_schema(allow_inf_nan=False, strict=True),
        core_schema.bool_schema(strict=True),
    ],
    mode="left_to_right",
)

_FLAT = f"{BRANCH}flat"
_FIELD_LIMITS = FieldLimits(
    limits.DEPTH,
    limits.FIELDS,
    limits.NUMBERS,
    name=limits.ID_LENGTH,
    text=limits.TEXT_LENGTH,
    nan_is_absent=False,
)


def _within_limits(nested: dict[str, Any]) -> dict[str, Any]:
    try:
        return Flattened(nested, _FIELD_LIMITS)
    except FieldError as error:
        raise ValueError(f"{error.field}{BRANCH}{error.problem}") from None


# Most objects are flat, and pass the first branch without any Python code being run.
_OBJECT = core_schema.union_schema(
    [
        (
            core_schema.dict_schema(
                core_schema.str_schema(min_length=1, max_length=limits.ID_LENGTH),
                _SCALAR,
                max_length=limits.FIELDS,
                fail_fast=True,
            ),
            _FLAT,
        ),
        (
            core_schema.no_info_after_validator_function(_within_limits, core_schema.dict_schema()),
            BRANCH,
        ),
    ],
    mode="left_to_right",
    serialization=core_schema.simple_ser_schema("any"),
)


def _digits(number: float) -> str:
    if isinstance(number, float) and not (number.is_integer() and abs(number) < 2**53):
        raise ValueError("an id is text or a whole number; send this one as text")
    return str(int(number))


_ID_TEXT = core_schema.str_schema(min_length=1, max_length=limits.ID_LENGTH, strict=True)
_ID_NUMBER = core_schema.union_schema(
    [
        (core_schema.int_schema(gt=-(10**40), lt=10**40, strict=True), f"{BRANCH}whole"),
        (core_schema.float_schema(strict=True), f"{BRANCH}float"),
    ],
    mode="left_to_right",
)
_ID = core_schema.union_schema(
    [
        (_ID_TEXT, f"{BRANCH}text"),
        (core_schema.no_info_after_validator_function(_digits, _ID_NUMBER), f"{BRANCH}number"),
    ],
    mode="left_to_right",
    serialization=core_schema.simple_ser_schema("str"),
)
_TEXT_ID_SCHEMA = {"type": "string", "minLength": 1, "maxLength": limits.ID_LENGTH}

Name = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
# Text, or a whole number, which is read as its digits.
Id = Annotated[
    str,
    GetPydanticSchema(lambda _type, _handler: _ID),
    WithJsonSchema({"anyOf": [_TEXT_ID_SCHEMA, {"type": "integer"}]}, mode="validation"),
    WithJsonSchema(_TEXT_ID_SCHEMA, mode="serialization"),
]
EventName = Annotated[
    str, Field(min_length=1, max_length=limits.EVENT_NAME_LENGTH, pattern=_ONE_LINE)
]
# A context, or an arm's features.
JsonObject = Annotated[
    dict[str, Any],
    GetPydanticSchema(lambda _type, _handler: _OBJECT),
    WithJsonSchema({"type": "object", "additionalProperties": True}),
]


class Strict(BaseModel):
    """A model that refuses unknown fields, NaN, and "1" or true where a number belongs."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


def parse(model: type[Model], document: bytes) -> Model:
    if len(document) > _SCREENED_BYTES:
        _screen(document)
    try:
        parsed: Model = model.__pydantic_validator__.validate_json(document)
    except ValidationError as error:
        raise RequestError(describe(error)) from None
    return parsed


def validated(model: type[Model], fields: dict[str, Any]) -> Model:
    """As `parse`, for JSON that has been loaded and put together anew."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise RequestError(describe(error)) from None


def split_batch(document: bytes, field: str = "requests") -> list[bytes]:
    """The requests of a batch, each still to be parsed, so that a bad one can fail alone."""
    try:
        body = _split_lists(document)
    except (ValueError, RecursionError):  # It may still be JSON as Python writes it, with NaN.
        body = load_json(document)
    if not (isinstance(body, dict) and body.keys() == {field}):
        raise RequestError(f'body: expected {{"{field}": [...]}}, with no other field')
    if not isinstance(requests := body[field], list):
        raise RequestError(f"{field}: expected a list")
    if len(requests) > limits.BATCH:
        raise RequestError(f"{field}: a batch has at most {limits.BATCH}, not {len(requests)}")
    return [bytes(one) if type(one) is msgspec.Raw else to_json(one) for one in requests]


def load_json(document: bytes) -> Any:
    may_be_over = len(document) > _MOST_BRACKETS and _brackets(document) > _MOST_BRACKETS
    if may_be_over and _brackets(_STRING.sub(b"", document)) > _MOST_BRACKETS:
        raise RequestError("body: it has more lists and objects than any request can")
    try:
        return from_json(document)
    except ValueError as error:
        raise RequestError(f"body: Invalid JSON: {error}") from None


def _screen(document: bytes) -> None:
    """Refuses a shape that no request has. Validation would spend 150 times its size on errors."""
    body = load_json(document)
    if not isinstance(body, dict) or len(body) > limits.FIELDS:
        raise RequestError("body: expected an object with the fields that /docs lists")
    for field, value in body.items():
        level = [value] if isinstance(value, dict | list) and field not in _OBJECTS else []
        for _ in range(_DEEPEST):
            for one in level:
                if len(one) > (limits.ARMS if isinstance(one, dict) else limits.CATALOGUE):
                    raise RequestError(f"{field[:64]}: {len(one)} entries are past the limit")
            inner = (
                [one[key] for key in one if key not in _OBJECTS] if isinstance(one, dict) else one
                for one in level
            )
            level = [item for items in inner for item in items if isinstance(item, dict | list)]
        if level:
            raise RequestError(f"{field[:64]}: it is nested too deeply")


def _brackets(text: bytes) -> int:
    return text.count(b"[") + text.count(b"{")


def describe(error: ValidationError) -> str:
    """The first few problems, each as `field: what is wrong`."""
    details = error.errors(include_url=False, include_input=False, include_context=False)[:40]
    details = [detail for detail in details if _FLAT not in detail["loc"]]
    # A value fails every branch of a union; only the branch of its own type has anything to say.
    telling = [detail for detail in details if not _is_other_branch(detail)]
    telling = telling or [max(details, key=lambda detail: _field(detail).count("."))]
    return "; ".join(map(_sentence, telling[:3]))


def _sentence(detail: ErrorDetails) -> str:
    inner, _, problem = _problem(detail).rpartition(BRANCH)
    if inner:
        return f"{_field(detail)}.{inner}: {problem}"
    # A check across fields has no location, and may name the one to blame itself.
    if not detail["loc"] and re.match(r"[a-z_]+: ", problem):
        return problem
    return f"{_field(detail)}: {problem}"


def _is_other_branch(detail: ErrorDetails) -> bool:
    location = detail["loc"]
    is_branch = bool(location) and str(location[-1]).startswith(BRANCH) and location[-1] != BRANCH
    return is_branch and "_type" in detail["type"]


def _field(detail: ErrorDetails) -> str:
    parts = [
        str(part)[:64] for part in detail["loc"] if not str(part).startswith((BRANCH, "[key]"))
    ]
    return ".".join(parts) or "body"


def _problem(detail: ErrorDetails) -> str:
    if detail["type"] == "extra_forbidden":
        return "unknown field"
    if detail["type"] == "string_pattern_mismatch":
        if NAME_PATTERN in detail["msg"]:
            return NAME_RULE
        if _ONE_LINE in detail["msg"]:
            return "it may have no control characters"
    return detail["msg"].removeprefix("Value error, ")[:500]
