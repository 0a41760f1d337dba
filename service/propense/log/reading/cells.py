"""Moves between Arrow columns and Python values, for what cannot be vectorised."""

import json
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic_core import from_json, to_json

from propense.log.reading.chunk import BadValueError, Column, relocating, require
from propense.log.reading.flat import TOO_DEEP

T = TypeVar("T")

# Past this, a float64 no longer holds every integer.
EXACT_INTEGERS = 2**53


def is_text(column: Column) -> bool:
    return bool(column.type == pa.string())


def is_json(column: Column) -> bool:
    return isinstance(column.type, pa.JsonType)


def plain(column: Column) -> Column:
    """The column without a dictionary, and with `string` for each of Arrow's kinds of text."""
    if is_json(column):
        texts = plain(column.storage).fill_null("null")
        values, codes = parse_distinct(texts, parse_json)
        return to_column([values[code] for code in codes.tolist()])
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type in (pa.large_string(), pa.string_view(), pa.null()):
        column = column.cast(pa.string())
    if is_text(column):
        _require_unicode(column)
    return column


def _require_unicode(column: Column) -> None:
    """Arrow takes a Parquet file's word that its text is UTF-8."""
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        raw = column.cast(pa.binary()).to_pylist()
        valid = [value.decode(errors="ignore").encode() == value for value in raw]
        require(np.array(valid), "expected UTF-8 text")


def make_lists(offsets: NDArray[np.int32], items: Column) -> Column:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items)


def row_of_item(offsets: NDArray[Any]) -> Callable[[int], Any]:
    return lambda item: np.searchsorted(offsets, item, side="right") - 1


def parse_distinct(column: Column, parse: Callable[[Any], T]) -> tuple[list[T], NDArray[Any]]:
    """Parses each distinct value once, and gives each row's index into the results.

    `column` has no nulls. `parse` refuses a value with a ValueError that holds the advice.
    """
    encoded = column.dictionary_encode()
    codes = encoded.indices.to_numpy()
    parsed = []
    for code, value in enumerate(encoded.dictionary.to_pylist()):
        try:
            parsed.append(parse(value))
        except ValueError as error:
            raise BadValueError(int(np.argmax(codes == code)), str(error)) from None
    return parsed, codes


def parse_json(text: str | None) -> Any:
    try:
        return None if text is None else from_json(text)
    except ValueError as error:
        too_deep = "recursion limit" in str(error)
        raise ValueError(TOO_DEEP if too_deep else f"expected valid JSON ({error})") from None


def to_json_column(values: Sequence[Any]) -> Column:
    """Values of any shape, as JSON text that is marked as such."""
    texts = [_json_text(position, value) for position, value in enumerate(values)]
    return pa.ExtensionArray.from_storage(pa.json_(), pa.array(texts, pa.string()))


def _json_text(position: int, value: Any) -> bytes | str:
    try:
        return to_json(value, fallback=_from_numpy)
    except ValueError:
        pass  # Broken Unicode or deep nesting, which is refused if the column is ever read.
    try:
        return json.dumps(value, default=_from_numpy)
    except (RecursionError, ValueError, TypeError):
        raise BadValueError(position, TOO_DEEP) from None


def _from_numpy(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def to_column(values: Sequence[Any]) -> Column:
    """JSON values as a column of single values or of flat lists."""
    is_list = np.array([type(value) is list for value in values])
    # The majority says which rows are the odd ones.
    if 2 * is_list.sum() < len(values):
        return _single_values(values)
    require(is_list, "expected a list, as in the other rows")
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    with relocating(row_of_item(offsets)):
        items = _single_values(list(chain.from_iterable(values)))
    return make_lists(offsets, items)


def _single_values(values: Sequence[Any]) -> Column:
    kinds = set(map(type, values)) - {type(None)}
    if kinds in ({str}, {bool}) or kinds <= {int, float}:
        try:
            return pa.array(values)
        except (ValueError, OverflowError):
            pass  # An integer too long for a number column, or broken Unicode.
    return pa.array([_as_text(position, value) for position, value in enumerate(values)])


def _as_text(position: int, value: Any) -> str | None:
    if isinstance(value, list | dict):
        raise BadValueError(position, "expected text or a number, not a nested list or object")
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            raise BadValueError(position, "expected valid Unicode") from None
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) <= EXACT_INTEGERS:
        return str(int(value))
    # NaN is how pandas writes a missing value.
    return None if value is None or value != value else str(value).lower()
