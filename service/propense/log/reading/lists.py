"""List columns, typed or written in a cell as JSON, Python or NumPy writes them."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from propense.log.reading.cells import is_text, parse_distinct, plain, to_column
from propense.log.reading.chunk import BadValueError, Column, relocating, require, require_present

_VALUE = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"""
# NumPy parts items by spaces alone. Python's own parser would join ['a' 'b'] into ['ab'].
_ITEM = re.compile(rf"\s*+(?:np\.\w+\(({_VALUE})\)|({_VALUE}))(?:\s*+,\s*+|\s++|$)")


def read_lists(column: Column, advice: str) -> tuple[NDArray[np.int32], Column]:
    """The offsets, from 0, and the items of a column in which no list is missing or empty."""
    column = plain(column)
    require_present(column, advice)
    if is_text(column):
        lists, codes = parse_distinct(column, lambda text: parse_list(text, advice))
        with relocating(lambda code: np.argmax(codes == code)):
            column = to_column(lists).take(codes)
    if not isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        raise BadValueError(0, advice)
    lengths = np.asarray(column.value_lengths())
    require(lengths > 0, advice)
    offsets = np.zeros(len(lengths) + 1, dtype=np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets, column.flatten()


def parse_list(text: str, advice: str) -> list[Any]:
    text = text.strip()
    if not (text.startswith("[") and text.endswith("]")):
        raise ValueError(advice)
    with suppress(ValueError, RecursionError):
        return list(json.loads(text))
    items, start, end = [], 1, len(text) - 1
    while start < end:
        item = _ITEM.match(text, start, end)
        if item is None:
            raise ValueError(advice)
        try:
            items.append(_literal(item[1] or item[2]))
        except (ValueError, SyntaxError):
            raise ValueError(advice) from None
        start = item.end()
    return items


def _literal(text: str) -> Any:
    if text[0] not in "'\"":
        return text if text.isdigit() else float(text)
    if "\\" not in text:
        return text[1:-1]
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text)
