"""A column of any type as Python values, with the work done once for each distinct one."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from propense.log.reading.batch import compact
from propense.log.reading.cells import is_json, parse_json, plain
from propense.log.reading.chunk import DAMAGED, BadValueError, Column, relocating, require
from propense.log.reading.flat import MAX_DEPTH, TOO_DEEP

_EXPECTED = "expected text, numbers or booleans, or objects and lists of them"


class Distinct(NamedTuple):
    values: list[Any]
    # Each row's position in `values`, all of which are in use.
    codes: NDArray[np.int64]

    def first_row(self, code: int) -> int:
        return int(np.argmax(self.codes == code))

    def map(self, convert: Callable[[Any], Any]) -> Self:
        """`convert` refuses a value with a ValueError that holds the advice."""
        converted = []
        for code, value in enumerate(self.values):
            try:
                converted.append(convert(value))
            except ValueError as error:
                raise BadValueError(self.first_row(code), str(error)) from None
        return self._replace(values=converted)


def distinct(column: Column, depth: int = 0) -> Distinct:
    if depth > MAX_DEPTH:
        raise BadValueError(0, TOO_DEEP)
    if is_json(column):
        return distinct(column.storage).map(parse_json)
    if pa.types.is_struct(column.type):
        fields = zip(column.type.names, column.flatten(), strict=True)
        return combine({name: distinct(inner, depth + 1) for name, inner in fields}, len(column))
    try:
        if pa.types.is_nested(column.type):
            return Distinct(column.to_pylist(maps_as_pydicts="strict"), np.arange(len(column)))
        return _distinct_scalars(column)
    except (pa.ArrowException, KeyError, ValueError, OverflowError):
        raise BadValueError(0, _EXPECTED) from None


def _distinct_scalars(column: Column) -> Distinct:
    if not pa.types.is_dictionary(column.type):
        column = plain(column).dictionary_encode()
    size = len(column.dictionary)
    # Null takes the code after the last.
    codes = np.asarray(column.indices.cast(pa.int64()).fill_null(size))
    require((codes >= 0) & ((codes < size) | np.asarray(column.indices.is_null())), DAMAGED)
    used, codes = compact(codes, size + 1)
    with relocating(lambda code: np.argmax(codes == code)):
        entries = plain(column.dictionary.take(pa.array(used, mask=used == size)))
    kind = entries.type
    if pa.types.is_decimal(kind) or kind == pa.float32():
        # By way of text, so that 0.1 is the 0.1 that a CSV of the same data would give.
        entries = entries.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_temporal(kind):
        entries = entries.cast(pa.string())
    return Distinct(entries.to_pylist(), codes)


def combine(fields: Mapping[str, Distinct], rows: int) -> Distinct:
    """An object for each combination of the fields' values that some row has."""
    codes, count = np.zeros(rows, dtype=np.int64), 1
    if not fields:
        return Distinct([{}], codes)
    for field in fields.values():
        if count < rows:
            pairs = pa.array(codes * len(field.values) + field.codes).dictionary_encode()
            codes, count = np.asarray(pairs.indices, dtype=np.int64), len(pairs.dictionary)
    examples = np.empty(count, dtype=np.int64)
    examples[codes] = np.arange(rows)
    objects: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, field in fields.items():
        values = field.values
        for target, code in zip(objects, field.codes[examples].tolist(), strict=True):
            if (value := values[code]) is not None:
                target[name] = value
    return Distinct(objects, codes)
