"""Each row's context, and the features of its arms."""

import ast
import json
import warnings
from contextlib import suppress
from itertools import chain
from typing import Any

from pydantic_core import from_json

from propense.log.reading.batch import Documents
from propense.log.reading.cells import parse_json
from propense.log.reading.chunk import Chunk
from propense.log.reading.distinct import Distinct, combine, distinct
from propense.log.reading.flat import Features, all_flat, flatten
from propense.log.reading.lists import parse_list
from propense.log.reading.numbers import NumberReader
from propense.log.reading.query import CONTEXT_PREFIX
from propense.log.reading.spelled import type_cells

_EXPECTED_LIST = "expected a list of numbers or text, such as [0.5, 2]"
_EXPECTED_ARM_FEATURES = 'expected an object from arm id to features, such as {"a": {"price": 5}}'
# Python's parser takes far more memory for a character than a JSON parser does.
_LONGEST_PYTHON_OBJECT = 100_000


def read_context(chunk: Chunk, numbers: NumberReader) -> Documents | None:
    if keys := [key for key in chunk.columns if key.startswith(CONTEXT_PREFIX)]:
        return context_from_columns(chunk, keys, numbers)
    if "context" not in chunk.columns:
        return None
    with chunk.checking("context") as column:
        cells = distinct(column)
        contexts = _json_objects(cells)
        if contexts is None:
            if chunk.untyped:
                cells = type_cells(cells, "context", numbers)
            contexts = cells.map(_as_context)
        return Documents(*(contexts if all_flat(contexts.values) else contexts.map(flatten)))


def read_arm_features(chunk: Chunk) -> Documents | None:
    if "arm_features" not in chunk.columns:
        return None
    with chunk.checking("arm_features") as column:
        cells = distinct(column)
        by_arm = _json_objects(cells) or cells.map(_as_arm_features)
        features = list(chain.from_iterable(map(dict.values, by_arm.values)))
        if not (all(features) and all_flat(features)):
            by_arm = by_arm.map(_flatten_each_arm)
        return Documents(*by_arm)


def context_from_columns(chunk: Chunk, keys: list[str], numbers: NumberReader) -> Documents:
    fields = {}
    for key in keys:
        with chunk.checking(key) as column:
            cells = distinct(column)
            if chunk.untyped:
                cells = type_cells(cells, key, numbers)
        values = [None if value == "" else value for value in cells.values]
        fields[chunk.names[key]] = cells._replace(values=values)
    contexts = combine(fields, len(chunk.rows))
    if all_flat(contexts.values):
        return Documents(*contexts)
    with suppress(ValueError):
        return Documents(list(map(flatten, contexts.values)), contexts.codes)
    # Only a refusal is left. It names the first column that the ones before cannot take in.
    so_far: dict[str, Distinct] = {}
    for key, (name, cells) in zip(keys, fields.items(), strict=True):
        so_far[name] = cells
        with chunk.checking(key):
            contexts = combine(so_far, len(chunk.rows)).map(flatten)
    return Documents(*contexts)


def _json_objects(cells: Distinct) -> Distinct | None:
    """The quick way, for when every cell is the JSON text of an object."""
    with suppress(ValueError, TypeError):
        objects = list(map(from_json, cells.values))
        if set(map(type, objects)) == {dict}:
            return cells._replace(values=objects)
    return None


def _as_context(value: Any) -> dict[Any, Any]:
    value = _unpack(value)
    return value if isinstance(value, dict) else {"context": value}


def _as_arm_features(value: Any) -> dict[str, Any]:
    value = _unpack(value)
    if isinstance(value, dict):
        return {str(arm): features for arm, features in value.items()}
    if value is None or value != value:
        return {}
    raise ValueError(_EXPECTED_ARM_FEATURES)


def _flatten_each_arm(by_arm: dict[str, Any]) -> dict[str, Features]:
    if not all(features is None or isinstance(features, dict) for features in by_arm.values()):
        raise ValueError(_EXPECTED_ARM_FEATURES)
    return {arm: flat for arm, features in by_arm.items() if (flat := flatten(features or {}))}


def _unpack(value: Any) -> Any:
    """The object or list that a text holds, as JSON or pandas writes it. Others are unchanged."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.startswith("[") and text.endswith("]"):
        return parse_list(text, _EXPECTED_LIST)
    if not text.startswith("{"):
        return None if text in ("", "null") else value
    if text.startswith("{'") and len(text) <= _LONGEST_PYTHON_OBJECT:
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            literal = ast.literal_eval(text)
            # Refuses half of a surrogate pair, which no later step could encode.
            return parse_json(json.dumps(literal))
    return parse_json(text)
