"""Many different contexts as a column for each field, from JSON text or from a file's columns.

This is a quick path that refuses nothing. Where the result might differ from that of the plain
path in context.py, which makes an object for each row, these functions return None.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from pydantic_core import from_json

from propense.log.read.batch import Documents
from propense.log.values.distinct import Distinct, combinations
from propense.log.values.refusals import Column
from propense_policies.arrays import Ints
from propense_policies.features.rows import ABSENT, FieldColumn, Labels, Rows

# Below this many different rows, objects are as quick as columns.
_LEAST_ROWS = 512
_ROWS_SAMPLED = 128
# Rows that each have few of many fields, such as word counts, would make mostly empty columns.
_MOST_CELLS_PER_VALUE = 8
_MOST_FIELDS = 1_024
_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.float64(), float: pa.float64()}


def parse_columns(texts: Column) -> dict[str, FieldColumn] | None:
    """The fields of these objects, or None unless each field holds one kind of single value."""
    if texts.type != pa.string() or texts.null_count or len(texts) < _LEAST_ROWS:
        return None
    with suppress(ValueError, pa.ArrowException):
        if _are_braced(texts) and (schema := _sampled_schema(texts)):
            table = _read_lines(texts, schema)
            if len(table) == len(texts):
                return {name: _parsed_column(table[name].combine_chunks()) for name in schema.names}
    return None


def _parsed_column(column: Column) -> FieldColumn:
    """A column of text, booleans or floats. Raises ValueError for a number that is not finite."""
    if column.type == pa.float64():
        numbers = np.asarray(column)
        if np.count_nonzero(np.isfinite(numbers)) < len(column) - column.null_count:
            raise ValueError("expected finite numbers")
        return numbers
    encoded = column.dictionary_encode()
    codes = np.asarray(encoded.indices.fill_null(ABSENT), np.int64)
    return Labels(encoded.dictionary.to_pylist(), codes)


def _are_braced(texts: Column) -> bool:
    """Whether all are in braces, so that no object can go on from one line into the next."""
    return bool(pc.all(pc.and_(pc.starts_with(texts, "{"), pc.ends_with(texts, "}"))).as_py())


def _sampled_schema(texts: Column) -> pa.Schema | None:
    """The fields and their types in a sample of the rows, or None if they do not suit columns.

    Left to infer the types, Arrow would take some text for dates.
    """
    rows = np.linspace(0, len(texts) - 1, _ROWS_SAMPLED).astype(int)
    sample = list(map(from_json, texts.take(rows).to_pylist()))
    types: dict[str, Any] = {}
    for fields in sample:
        for name, value in fields.items():
            if isinstance(value, list | dict):
                return None
            types[name] = types.get(name) or _TYPES.get(type(value))
    most = _MOST_CELLS_PER_VALUE * sum(map(len, sample)) / len(sample)
    if len(types) > min(most, _MOST_FIELDS):
        return None
    return pa.schema({name: kind or pa.string() for name, kind in types.items()})


def _read_lines(texts: Column, schema: pa.Schema) -> pa.Table:
    whole = pa.ListArray.from_arrays(pa.array([0, len(texts)], pa.int32()), texts)
    joined: Any = pc.binary_join(whole, "\n")
    lines = joined[0].as_buffer()
    if not np.frombuffer(lines, np.uint8).min():
        raise ValueError("Arrow takes a NUL for the end of the text")
    source: Any = pa.BufferReader(lines)
    return pyarrow.json.read_json(
        source,
        pyarrow.json.ReadOptions(use_threads=False, block_size=lines.size + 1),
        pyarrow.json.ParseOptions(schema, True, "error"),
    )


def combine_as_columns(
    fields: Mapping[str, Distinct[Any]], as_objects: Callable[[], Sequence[Any]]
) -> Documents | None:
    """What `combine` gives, if there are many combinations and each field has one kind of value."""
    if not 0 < len(fields) <= _MOST_FIELDS:
        return None
    examples, index = combinations([cells.index for cells in fields.values()])
    if len(examples) < _LEAST_ROWS:
        return None
    with suppress(ValueError, OverflowError):
        columns = {name: _column_of(c.values, c.index[examples]) for name, c in fields.items()}
        return Distinct(Rows(len(examples), as_objects, columns), index)
    return None


def _column_of(values: Sequence[Any], index: Ints) -> FieldColumn:
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {str, bool}:
        labels = dict.fromkeys(value for value in values if value is not None)
        places = {label: place for place, label in enumerate(labels)}
        return Labels(list(labels), np.array([places.get(v, ABSENT) for v in values])[index])
    # None becomes NaN, which `flatten` too takes for absent.
    if not kinds <= {int, float} or np.isinf(numbers := np.array(values, float)).any():
        raise ValueError("expected finite numbers")
    return np.asarray(numbers[index])
