"""Numbers, typed or as people write them (0.5, 0,5, 50%, 1,234.5, TRUE), and CSV cells' types."""

import math
import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from propense.log.values.distinct import Distinct, distinct, is_text, plain
from propense.log.values.ids import MISSING
from propense.log.values.refusals import BadValueError, Column, relocating, require, require_present

_NUMERIC_KINDS = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
_BOOLEANS = {"true": True, "false": False}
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
_MISSING = re.compile(f"^$|{MISSING}")
# These mean a missing value only in a column of numbers. Elsewhere they are text.
_MISSING_AMONG_NUMBERS = {"na", "n/a", "none", "null", "-"}
_INFINITE = {"inf", "+inf", "-inf", "infinity", "-infinity"}
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,300})")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_ZERO_PADDED = re.compile(r"[+-]?0[0-9]")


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
            if not self._has_decimal_commas():
                with suppress(pa.ArrowInvalid):
                    return np.asarray(column.cast(pa.float64()))
            return self._read_spelled(field, column, advice, at_most_one)
        if pa.types.is_decimal(column.type):
            # Arrow's direct cast is not correctly rounded, and can turn 1.000 into more than 1.
            column = column.cast(pa.string())
        elif not any(is_kind(column.type) for is_kind in _NUMERIC_KINDS):
            raise BadValueError(0, advice)
        return np.asarray(column.cast(pa.float64(), safe=False))

    def _read_spelled(
        self, field: str, column: Column, advice: str, at_most_one: bool
    ) -> NDArray[np.float64]:
        readings = distinct(column).map(_readings)
        (point, comma), codes = np.array(readings.values).T, readings.index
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


def _readings(text: str) -> tuple[float, float]:
    """A text's value with a decimal point and with a decimal comma; NaN where it has none."""
    text = text.translate(_UNICODE_SIGNS).strip().lower()
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"  # As accountants write a loss.
    if text in _BOOLEANS:
        return float(_BOOLEANS[text]), float(_BOOLEANS[text])
    number = _NUMBER.fullmatch(text) if len(text) <= _MAX_CHARACTERS else None
    if number is None:
        return np.nan, np.nan
    sign, digits, exponent, percent = number.groups()
    # Shifting the exponent keeps 7% exactly equal to 0.07, which dividing would not.
    power = int(exponent or 0) - (2 if percent else 0)

    def value(mark: str) -> float:
        parts = _DIGITS[mark].fullmatch(digits)
        if parts is None or not any(parts.groups()):
            return np.nan
        whole = "".join(filter(str.isdigit, parts[1]))
        return float(f"{sign}{whole}.{parts[2] or 0}e{power}")

    return value("."), value(",")


def type_cells(cells: Distinct[str], key: str, numbers: NumberReader) -> Distinct[Any]:
    """Context cells of a CSV file as numbers, booleans, text or None.

    Spellings such as 0,5 and 50% count only in a column that holds nothing but numbers.
    """
    texts = [text.strip() for text in cells.values]
    values = list(map(_plain_value, texts))
    words = {code: value.lower() for code, value in enumerate(values) if type(value) is str}
    codes = [code for code, value in enumerate(values) if type(value) in (int, float)]
    for code, word in words.items():
        if not all(map(math.isnan, _readings(word))) and not _ZERO_PADDED.match(word):
            codes.append(code)
        elif word not in _MISSING_AMONG_NUMBERS and word not in _INFINITE:
            return Distinct(values, cells.index)
    if not codes:
        return Distinct(values, cells.index)

    codes = sorted(codes + [code for code, word in words.items() if word in _INFINITE])
    advice = "expected a finite number, as in the other rows"
    with relocating(lambda position: cells.first_row(codes[position])):
        read = numbers.read(key, pa.array([texts[code] for code in codes]), advice)
        require(np.isfinite(read), advice)
    for code in words:
        values[code] = None
    for code, number in zip(codes, read.tolist(), strict=True):
        if type(values[code]) is not int:
            values[code] = number
    return Distinct(values, cells.index)


def _plain_value(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    if _PLAIN_NUMBER.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    return None if _MISSING.match(text) else _BOOLEANS.get(text.lower(), text)
