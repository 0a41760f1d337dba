"""Finds the header of a delimited file, and with it the separator."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass

from propense.log.reading.query import fold
from propense.log.reading.text import MAX_LINE_CHARACTERS, Lines

MAX_TITLE_LINES = 100

_SEPARATORS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=([^\w"])"?[,;\s]*', re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Header:
    separator: str
    # Without the nameless columns that trailing separators make.
    names: list[str]


def find_header(lines: Lines, required_names: Iterable[str]) -> Header | None:
    """Reads up to the first line that names the required columns; None for an empty file.

    If no line does, the answer is the likeliest one, so that a message can list its columns.
    """
    # The limit is the process's, and by default too low for a cell with a thousand arms.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    required = set(map(fold, required_names))
    separators = _SEPARATORS
    likeliest, best_score = None, (0, 0)
    while lines.lines_read <= MAX_TITLE_LINES and (line := lines.line()):
        if (hint := _EXCEL_HINT.fullmatch(line)) and hint[1] != "\n" and hint[1].isascii():
            separators = hint[1]
            continue
        for separator in separators:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            names = [cell.strip() for cell in cells]
            while names and not names[-1]:
                names.pop()
            matches = len(required & set(map(fold, names)))
            if matches == len(required):
                return Header(separator, names)
            # A header has more words than the title above it and the numbers below it.
            score = (matches, sum(name[:1].isalpha() for name in names))
            if names and (likeliest is None or score > best_score):
                likeliest, best_score = Header(separator, names), score
    return likeliest
