"""The types of context cells in CSV, which has only text."""

import math
import re
from typing import Any

import numpy as np
import pyarrow as pa

from propense.log.reading.chunk import relocating, require
from propense.log.reading.distinct import Distinct
from propense.log.reading.ids import MISSING
from propense.log.reading.numbers import NumberReader, spells_number

_EXPECTED = "expected a finite number, as in the other rows"
_BOOLEANS = {"true": True, "false": False}
_MISSING = re.compile(f"^$|{MISSING}")
# Among words, these are words too.
_MISSING_AMONG_NUMBERS = {"na", "n/a", "none", "null", "-"}
_INFINITE = {"inf", "+inf", "-inf", "infinity", "-infinity"}
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,300})")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_ZERO_PADDED = re.compile(r"[+-]?0[0-9]")


def type_cells(cells: Distinct, key: str, numbers: NumberReader) -> Distinct:
    """Spellings such as 0,5 and 50% count only in a column that holds nothing but numbers."""
    texts = [text.strip() for text in cells.values]
    values = list(map(_plain_value, texts))
    words = {code: value.lower() for code, value in enumerate(values) if type(value) is str}
    codes = [code for code, value in enumerate(values) if type(value) in (int, float)]
    for code, word in words.items():
        if spells_number(word) and not _ZERO_PADDED.match(word):
            codes.append(code)
        elif word not in _MISSING_AMONG_NUMBERS and word not in _INFINITE:
            return cells._replace(values=values)
    if not codes:
        return cells._replace(values=values)

    codes = sorted(codes + [code for code, word in words.items() if word in _INFINITE])
    with relocating(lambda position: cells.first_row(codes[position])):
        read = numbers.read(key, pa.array([texts[code] for code in codes]), _EXPECTED)
        require(np.isfinite(read), _EXPECTED)
    for code in words:
        values[code] = None
    for code, number in zip(codes, read.tolist(), strict=True):
        if type(values[code]) is not int:
            values[code] = number
    return cells._replace(values=values)


def _plain_value(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    if _PLAIN_NUMBER.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    return None if _MISSING.match(text) else _BOOLEANS.get(text.lower(), text)
