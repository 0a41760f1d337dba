"""Each row's context and the features of its arms, as flat objects that a policy takes."""

import ast
import json
import math
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from propense.log.read.batch import Documents
from propense.log.read.chunk import Chunk
from propense.log.read.query import CONTEXT_PREFIX
from propense.log.values.arm_entries import ArmEntries, distinct_objects, split_objects
from propense.log.values.distinct import Distinct, combine, distinct, distinct_entries
from propense.log.values.field_columns import combine_as_columns, parse_columns
from propense.log.values.ids import shortened
from propense.log.values.json_cells import parse_json
from propense.log.values.numbers import NumberReader, type_cells
from propense.log.values.refusals import BadValueError, Column
from propense_policies.features.fields import LOG_LIMITS, flatten
from propense_policies.features.rows import Rows
from propense_policies.slots import in_slot
from propense_policies.visits import Features

_EXPECTED_LIST = "expected a list of numbers or text, such as [0.5, 2]"
_EXPECTED_ARM_FEATURES = 'expected an object from arm id to features, such as {"a": {"price": 5}}'
# Reading by columns gives up at any of these errors. The rows are then read one by one, which
# either succeeds or names the bad cell.
_LEFT_TO_THE_PLAIN_PATH = (BadValueError, ValueError, TypeError, pa.ArrowException)
_LEAST_OBJECTS_TO_SPLIT = 8
# Python's parser takes far more memory for a character than a JSON parser does.
_LONGEST_PYTHON_OBJECT = 100_000
_VALUE = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"""
# NumPy parts items by spaces alone. Python's own parser would join ['a' 'b'] into ['ab'].
_ITEM = re.compile(rf"\s*+(?:np\.\w+\(({_VALUE})\)|({_VALUE}))(?:\s*+,\s*+|\s++|$)")


def read_context(chunk: Chunk, numbers: NumberReader) -> Documents | None:
    """Each row's context, from the `context` column and any `--context` columns."""
    logged = _read_context_column(chunk, numbers)
    if not (keys := [key for key in chunk.columns if key.startswith(CONTEXT_PREFIX)]):
        return logged
    added = context_from_columns(chunk, keys, numbers)
    if logged is None or not any(logged.values):
        return added
    with chunk.checking("context"):
        return combine({"logged": logged, "added": added}, len(added)).map(_joined)


def _joined(parts: dict[str, Any]) -> dict[str, Any]:
    logged, added = parts["logged"], parts["added"]
    for name in sorted(logged.keys() & added.keys()):
        # A CSV file's cell is the number 7 where JSON may have had the text "7".
        if logged[name] != added[name] and str(logged[name]) != str(added[name]):
            raise ValueError(
                f"its field {name!r} differs from the column of that name, which has "
                f"{added[name]!r}; rename the column, or leave it out of --context"
            )
    return dict(added | logged)


def _read_context_column(chunk: Chunk, numbers: NumberReader) -> Documents | None:
    if "context" not in chunk.columns:
        return None
    with chunk.checking("context") as column:
        with suppress(*_LEFT_TO_THE_PLAIN_PATH):
            texts, index = distinct_entries(_as_texts(column))
            return Distinct(_json_fields(texts), index)
        cells = distinct(column)
        if chunk.untyped:
            cells = type_cells(cells, "context", numbers)
        return _flattened(cells.map(_as_context))


def read_arm_features(chunk: Chunk) -> Documents | None:
    if "arm_features" not in chunk.columns:
        return None
    with chunk.checking("arm_features") as column:
        with suppress(*_LEFT_TO_THE_PLAIN_PATH):
            texts, index = distinct_objects(_as_texts(column))
            if len(texts) < _LEAST_OBJECTS_TO_SPLIT:
                return Distinct(_json_arm_features(texts), index)
            split, make = split_objects(texts), partial(_json_arm_features, texts)
            return Distinct(ArmEntries(split, _json_fields(split.features), make), index)
        return _flattened_by_arm(distinct(column).map(_as_arm_features))


def _as_texts(column: Column) -> Column:
    """The column, if every cell is text that could be JSON. Otherwise raises ValueError."""
    column = column.storage if isinstance(column.type, pa.JsonType) else column
    stored = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if column.null_count or stored not in (pa.string(), pa.large_string(), pa.string_view()):
        raise ValueError("expected text")
    return column


def _json_objects(texts: Column) -> Documents:
    objects = list(map(from_json, texts.to_pylist()))
    if set(map(type, objects)) - {dict}:
        raise ValueError("expected objects")
    return Distinct(objects, np.arange(len(objects)))


def _json_fields(texts: Column) -> Sequence[dict[str, Any]]:
    """The flat fields of JSON objects, as columns if they can be."""

    def as_objects() -> Sequence[dict[str, Any]]:
        return _flattened(_json_objects(texts)).values

    columns = parse_columns(texts)
    return as_objects() if columns is None else Rows(len(texts), as_objects, columns)


def _json_arm_features(texts: Column) -> Sequence[dict[str, Any]]:
    return _flattened_by_arm(_json_objects(texts)).values


def _flattened_by_arm(by_arm: Documents) -> Documents:
    features = list(chain.from_iterable(map(dict.values, by_arm.values)))
    return by_arm if all(features) and _all_flat(features) else by_arm.map(_flatten_each_arm)


def read_slots(chunk: Chunk) -> Distinct[str | None] | None:
    """Each row's slot, or None if no row has one."""
    if "slot" not in chunk.columns or chunk.columns["slot"].null_count == len(chunk.rows):
        return None
    with chunk.checking("slot") as column:
        cells = distinct(column).map(lambda cell: _as_slot(cell, chunk.untyped))
    # Two spellings of a number are one slot.
    names = list(dict.fromkeys(cells.values))
    places = {name: place for place, name in enumerate(names)}
    index = np.array([places[name] for name in cells.values], np.int64)[cells.index]
    return Distinct(names, index) if any(names) else None


def _as_slot(cell: Any, untyped: bool) -> str | None:
    if isinstance(cell, list | dict | bool):
        raise ValueError("expected the slot's name or number")
    if isinstance(cell, str):
        return (shortened(cell.strip()) if untyped else cell) or None
    return None if cell is None or cell != cell else shortened(str(cell))


def in_slots(chunk: Chunk, contexts: Documents | None, slots: Distinct[str | None]) -> Documents:
    """The contexts as policies see them, with each row's slot and that slot's features."""
    parts: dict[str, Distinct[Any]] = {"slot": slots} | ({"context": contexts} if contexts else {})
    if "slot_features" in chunk.columns:
        with chunk.checking("slot_features") as column:
            parts["features"] = _flattened(
                distinct(column).map(lambda cell: _as_context(cell or None))
            )

    def seen(row: dict[str, Any]) -> dict[str, Any]:
        context = row.get("context", {})
        return (
            dict(in_slot(context, row["slot"], row.get("features", {})))
            if "slot" in row
            else context
        )

    return combine(parts, len(slots)).map(seen)


def context_from_columns(chunk: Chunk, keys: list[str], numbers: NumberReader) -> Documents:
    """Contexts with a field for each of these columns of the chunk."""
    fields = {}
    for key in keys:
        with chunk.checking(key) as column:
            cells = distinct(column)
            if chunk.untyped:
                cells = type_cells(cells, key, numbers)
        if "" in cells.values:
            cells = Distinct(
                [None if value == "" else value for value in cells.values], cells.index
            )
        fields[chunk.names[key]] = cells

    def as_objects() -> Documents:
        return _flattened(combine(fields, len(chunk.rows)))

    with suppress(BadValueError):
        return combine_as_columns(fields, lambda: as_objects().values) or as_objects()
    # Only a refusal is left. It names the first column that the ones before cannot take in.
    for count, key in enumerate(keys, 1):
        with chunk.checking(key):
            contexts = _flattened(combine(dict(list(fields.items())[:count]), len(chunk.rows)))
    return contexts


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
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            # Refuses half of a surrogate pair, which no later step could encode.
            return parse_json(json.dumps(_python_literal(text)))
    return parse_json(text)


def parse_list(
    text: str, advice: str, parse_float: Callable[[str], Any] | None = None
) -> list[Any]:
    """A list as JSON, Python or NumPy writes it in a cell. Raises a ValueError with `advice`."""
    text = text.strip()
    if not (text.startswith("[") and text.endswith("]")):
        raise ValueError(advice)
    with suppress(ValueError, RecursionError):
        return list(json.loads(text, parse_float=parse_float))
    items, start, end = [], 1, len(text) - 1
    with suppress(ValueError, SyntaxError):
        while item := _ITEM.match(text, start, end):
            items.append(_list_item(item[1] or item[2], parse_float or float))
            start = item.end()
    if start < end:
        raise ValueError(advice)
    return items


def _list_item(text: str, parse_float: Callable[[str], Any]) -> Any:
    if text[0] not in "'\"":
        return text if text.isdigit() else parse_float(text)
    return _python_literal(text) if "\\" in text else text[1:-1]


def _python_literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # of unknown escapes
        return ast.literal_eval(text)


def _flattened(objects: Documents) -> Documents:
    return (
        objects if _all_flat(objects.values) else objects.map(lambda nested: dict(flatten(nested)))
    )


def _all_flat(objects: Sequence[Any]) -> bool:
    """A quick test that is true only if `flatten` would change and refuse nothing."""
    with suppress(TypeError, OverflowError):
        values = chain.from_iterable(map(dict.values, objects))
        # Anything but a number raises, and one that is not finite spoils the sum.
        total = sum([value for value in values if type(value) is not str], 0.0)
        return math.isfinite(total) and max(map(len, objects), default=0) <= LOG_LIMITS.fields
    return False
