"""Arm, experiment and decision ids as text, whatever type the log gave them."""

from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from propense.log.chunk import (
    DAMAGED,
    EXACT_INTEGERS,
    BadValueError,
    Column,
    distinct,
    is_text,
    plain,
    require,
    require_present,
)

_EXPECTED = "expected an id: text that is not empty, or a whole number"
_LOST_DIGITS = "this id lost digits when it was stored as a number; export the column as text"
# What spreadsheets and databases write in place of a missing value. "NA" and "none" can be arms.
MISSING = r"^(#N/A|#REF!|#VALUE!|#NAME\?|N/A|NULL|NaN|nan|<NA>|\\N)$"
_SPREADSHEET_ROUNDED = r"^\d([.,]\d+)?E\+\d\d$"


def read_ids(column: Column, *, untyped: bool) -> Column:
    """The column as `string`, with no null or empty value."""
    column = plain(column)
    require_present(column, _EXPECTED)
    if pa.types.is_floating(column.type):
        return _from_floats(column)
    if not is_text(column):
        column = _cast_to_text(column)
    elif untyped:
        column = pc.utf8_trim_whitespace(column)
        require(~_matches(column, MISSING), _EXPECTED)
        require(~_matches(column, _SPREADSHEET_ROUNDED), _LOST_DIGITS)
        column = pc.replace_substring_regex(column, r"^(-?[1-9]\d*|0)\.0+$", r"\1")
    require(np.asarray(pc.binary_length(column)) > 0, _EXPECTED)
    return column


def encode_ids(column: Column, *, untyped: bool) -> Column:
    """The column as dictionary<int32, string>, converting each distinct id only once."""
    require_present(column, _EXPECTED)
    if not pa.types.is_dictionary(column.type):
        try:
            column = plain(column).dictionary_encode()
        except pa.ArrowNotImplementedError:
            return read_ids(column, untyped=untyped).dictionary_encode()
    codes = column.indices.cast(pa.int32())
    # Arrow's Parquet reader does not check that a code is in the dictionary.
    require(np.asarray(codes).view(np.uint32) < len(column.dictionary), DAMAGED)
    try:
        names = read_ids(column.dictionary, untyped=untyped).dictionary_encode()
    except BadValueError:
        # Row by row, which finds the first bad row, or that no row uses the bad entry.
        return read_ids(column, untyped=untyped).dictionary_encode()
    if len(names.dictionary) < len(names):
        codes = names.indices.take(codes)
    return pa.DictionaryArray.from_arrays(codes, names.dictionary, safe=False)


def _matches(column: Column, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(column, pattern))


def _from_floats(column: Column) -> Column:
    numbers = np.asarray(column)
    require(np.isfinite(numbers), _EXPECTED)
    require(np.abs(numbers) <= (EXACT_INTEGERS if numbers.itemsize == 8 else 2**24), _LOST_DIGITS)
    whole = pa.array(numbers.astype(np.int64)).cast(pa.string())
    return pc.if_else(pa.array(numbers == np.round(numbers)), whole, column.cast(pa.string()))


def _cast_to_text(column: Column) -> Column:
    if column.type == pa.uuid():
        names = distinct(column.storage).map(lambda raw: str(UUID(bytes=raw)))
        return pa.array(names.values).take(names.index)
    try:
        text = column.cast(pa.string())
    except pa.ArrowException:
        raise BadValueError(0, _EXPECTED) from None
    return read_ids(text, untyped=True) if pa.types.is_decimal(column.type) else text
