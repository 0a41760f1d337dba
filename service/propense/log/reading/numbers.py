"""Numbers, typed or as people write them: 0.5, 0,5, 50%, 1,234.5, TRUE."""

import math
import re
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from propense.log.reading.cells import is_text, parse_distinct, plain
from propense.log.reading.chunk import BadValueError, Column, require, require_present

_NUMERIC_KINDS = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
_BOOLEANS = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"([+-]?)([\d.,][\d.,'’\s]*?)(?:e([+-]?\d{1,4}))?\s*(%?)", re.ASCII)
_UNICODE_SIGNS = str.maketrans("−\u00a0\u202f\u2009", "-   ")
_MAX_CHARACTERS = 400
# By decimal mark: the digits before it, bare or in groups of thousands (or lakhs), and after it.
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?:[{group}'’ ]\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}})"
        rf"(?:[{mark}](\d*))?"
    )
    for mark, group in ((".", ","), (",", r"\."))
}


class _Readings(NamedTuple):
    """A text's value under each decimal mark; NaN where it is no number under that mark."""

    point: float
    comma: float


class NumberReader:
    """Reads the numbers of one file, and remembers which decimal marks its columns showed."""

    def __init__(self) -> None:
        self._marks: defaultdict[str, set[str]] = defaultdict(set)

    def read(
        self, field: str, column: Column, advice: str, *, at_most_one: bool = False
    ) -> NDArray[np.float64]:
        """The column as floats, whose range is still to be checked."""
        column = plain(column)
        require_present(column, advice)
        if is_text(column):
            return self._read_text(field, column, advice, at_most_one)
        if pa.types.is_decimal(column.type):
            # Arrow's direct cast is not correctly rounded, and can turn 1.000 into more than 1.
            column = column.cast(pa.string())
        elif not any(is_kind(column.type) for is_kind in _NUMERIC_KINDS):
            raise BadValueError(0, advice)
        return np.asarray(column.cast(pa.float64(), safe=False))

    def _read_text(
        self, field: str, column: Column, advice: str, at_most_one: bool
    ) -> NDArray[np.float64]:
        if not self._has_decimal_commas():
            with suppress(pa.ArrowInvalid):
                return np.asarray(column.cast(pa.float64()))

        readings, codes = parse_distinct(column, _readings)
        point, comma = np.array(readings).T
        require(~(np.isnan(point) & np.isnan(comma))[codes], advice)
        marks = self._marks[field]
        marks.update(mark for mark, other in ((".", comma), (",", point)) if np.isnan(other).any())

        # Where both readings stand and differ, as for 1,234, the smaller is the decimal one.
        ambiguous = (np.abs(point) < np.abs(comma)) | (np.abs(comma) < np.abs(point))
        if at_most_one:
            settled = np.where(np.abs(point) < np.abs(comma), point, comma)
        elif len(marks) == 1:
            settled = point if "." in marks else comma
        else:
            if not self._has_decimal_commas():
                ambiguous &= np.abs(comma) < np.abs(point)
            require(
                ~ambiguous[codes],
                "its separator could mark decimals or thousands, and the column does not show "
                "which; write numbers as 1234 or 1.234, with decimal points throughout the file",
            )
            settled = point
        values = np.where(ambiguous, settled, np.where(np.isnan(point), comma, point))
        return np.asarray(values[codes])

    def _has_decimal_commas(self) -> bool:
        return any("," in marks for marks in self._marks.values())


def spells_number(text: str) -> bool:
    return not all(map(math.isnan, _readings(text)))


def _readings(text: str) -> _Readings:
    text = text.translate(_UNICODE_SIGNS).strip().lower()
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"  # As accountants write a loss.
    if text in _BOOLEANS:
        return _Readings(_BOOLEANS[text], _BOOLEANS[text])
    number = _NUMBER.fullmatch(text) if len(text) <= _MAX_CHARACTERS else None
    if number is None:
        return _Readings(np.nan, np.nan)
    sign, digits, exponent, percent = number.groups()
    # Shifting the exponent keeps 7% exactly equal to 0.07, which dividing would not.
    power = int(exponent or 0) - (2 if percent else 0)

    def value(mark: str) -> float:
        parts = _DIGITS[mark].fullmatch(digits)
        if parts is None or not any(parts.groups()):
            return np.nan
        whole = "".join(filter(str.isdigit, parts[1]))
        return float(f"{sign}{whole}.{parts[2] or 0}e{power}")

    return _Readings(value("."), value(","))
