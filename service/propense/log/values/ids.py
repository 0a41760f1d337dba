"""Arm, experiment and decision ids as text, whatever type the log gave them."""

import re
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from propense.log.values.distinct import distinct, is_text, plain
from propense.log.values.json_cells import EXACT_INTEGERS
from propense.log.values.refusals import BadValueError, Column, relocating, require, require_present

_EXPECTED = "expected an id: text that is not empty, or a whole number"
_LOST_DIGITS = "this id lost digits when it was stored as a number; export the column as text"
# What spreadsheets and databases write in place of a missing value. "NA" and "none" can be arms.
MISSING = r"^(#N/A|#REF!|#VALUE!|#NAME\?|N/A|NULL|NaN|nan|<NA>|\\N)$"
_SPREADSHEET_ROUNDED = r"^\d([.,]\d+)?E\+\d\d$"
# A whole number as pandas writes a float.
_ZERO_DECIMALS = re.compile(r"^(-?[1-9][0-9]*|0)\.0+$")


def shortened(name: str) -> str:
    """An id without its decimals, if they are all zeros."""
    return _ZERO_DECIMALS.sub(r"\1", name) if "." in name else name


def read_ids(column: Column, *, untyped: bool) -> Column:
    """The column as `string`. In CSV, 2.0 is read as 2 unless that would merge two of its ids."""
    ids = _as_spelled(column, untyped=untyped)
    if not untyped:
        return ids
    short = _without_decimals(ids)
    return short if short.equals(ids) or len(short.unique()) == len(ids.unique()) else ids


def has_id(column: Column, *, untyped: bool) -> NDArray[np.bool_]:
    """Which cells are filled, in a column of ids that may have gaps."""
    column = plain(column)
    present = ~np.asarray(column.is_null(nan_is_null=True))
    if is_text(column):
        text = column.fill_null("")
        text = pc.utf8_trim_whitespace(text) if untyped else text
        present &= np.asarray(pc.binary_length(text)) > 0
        if untyped:
            present &= ~_matches(text, MISSING)
    return present


def _without_decimals(ids: Column) -> Column:
    return pc.replace_substring_regex(ids, _ZERO_DECIMALS.pattern, r"\1")


def _as_spelled(column: Column, *, untyped: bool) -> Column:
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
    require(np.asarray(pc.binary_length(column)) > 0, _EXPECTED)
    return column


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
    return (
        _without_decimals(_as_spelled(text, untyped=True))
        if pa.types.is_decimal(column.type)
        else text
    )


def optional_ids(column: Column, *, untyped: bool) -> Column | None:
    """The ids, with null for each row that has none. None if no row has one."""
    if column.null_count == len(column) or not (has_one := has_id(column, untyped=untyped)).any():
        return None
    with relocating((rows := np.flatnonzero(has_one)).item):
        ids = read_ids(column.take(rows), untyped=untyped)
    return ids.take(pa.array(has_one.cumsum() - 1, mask=~has_one))
