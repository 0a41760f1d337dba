"""Between JSON values and Arrow columns."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic_core import from_json, to_json

from propense.log.values.refusals import BadValueError, Column, relocating, require, row_of_item

# Past this, a float64 no longer holds every integer.
EXACT_INTEGERS = 2**53
MAX_DEPTH = 32
TOO_DEEP = f"expected at most {MAX_DEPTH} levels of nesting"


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
    # Fails on broken Unicode or deep nesting, which is refused only if the column is ever read.
    with suppress(ValueError):
        return to_json(value, fallback=_from_numpy)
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


def make_lists(offsets: NDArray[np.int32], items: Column) -> Column:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items)


def _single_values(values: Sequence[Any]) -> Column:
    kinds = set(map(type, values)) - {type(None)}
    if kinds in ({str}, {bool}) or kinds <= {int, float}:
        with suppress(ValueError, OverflowError):  # broken Unicode, or too long an integer
            return pa.array(values)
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
