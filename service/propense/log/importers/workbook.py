"""A spreadsheet's own file, as the CSV that it would save."""

import csv
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from propense.domain.errors import LogError
from propense.log.read.files import LogFile

ENDINGS = ".xlsx", ".xls", ".ods"


def save_as_csv(file: LogFile, target: Path) -> None:
    try:
        with file.path.open_bytes() as opened:
            book = CalamineWorkbook.from_filelike(opened)
        sheets = [one for one in map(book.get_sheet_by_name, book.sheet_names) if one.height]
    except CalamineError as error:
        raise LogError(f"{file.path} cannot be read as a spreadsheet ({error})") from None
    if len(sheets) > 1:
        names = ", ".join(repr(sheet.name) for sheet in sheets)
        raise LogError(f"{file.path} has the sheets {names}; save the one that is meant by itself")
    with target.open("w", encoding="utf-8", newline="") as text:
        for sheet in sheets:
            rows = sheet.to_python(skip_empty_area=False)  # so that a line's number is its row's
            csv.writer(text).writerows(map(_as_shown, row) for row in rows)


def _as_shown(cell: object) -> object:
    """A spreadsheet holds every number as a float, an id too."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell
