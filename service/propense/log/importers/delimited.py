"""CSV and its relatives. Arrow parses a regular block of lines, and the csv module any other."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
from numpy.typing import NDArray

from propense.domain.errors import LogError
from propense.log.read.chunk import Chunk
from propense.log.read.columns import choose_columns
from propense.log.read.files import LogFile
from propense.log.read.header import fold
from propense.log.read.lines import MAX_LINE_CHARACTERS, Lines, open_lines
from propense.log.read.selection import Selection
from propense.log.values.refusals import BadValueError, Column

MAX_TITLE_LINES = 100

_SEPARATORS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=([^\w"])"?[,;\s]*', re.IGNORECASE | re.ASCII)
_TOTALS = re.compile(r"((grand |sub)?totals?|sum|average):?", re.IGNORECASE)

# The line numbers, and the wanted columns in the order asked for.
_Parsed = tuple[NDArray[np.int64], list[Column]]


@dataclass(frozen=True)
class Header:
    separator: str
    # Without the nameless columns that trailing separators make.
    names: list[str]


def read_delimited(file: LogFile, selection: Selection) -> Iterator[Chunk]:
    with open_lines(file) as lines:
        header = find_header(lines, map(selection.query.name_of, selection.query.required))
        if header is None:
            return
        names = choose_columns(lines.source, header.names, selection.query, file.experiment)
        for chunk in read_rows(lines, header, names):
            if chunk.done == 1:
                refuse_totals_row(chunk)
            yield replace(chunk, experiment=file.experiment)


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


def read_rows(lines: Lines, header: Header, names: Mapping[str, str]) -> Iterator[Chunk]:
    """The lines after the header. `names` gives each field's column."""
    wanted = [header.names.index(name) for name in names.values()]
    for first_line, block in lines.blocks():
        numbers = np.arange(first_line, lines.lines_read + 1)
        rows, columns = _parse_regular(block, numbers, header, wanted) or _parse_irregular(
            block, first_line, header, wanted, lines
        )
        by_field = dict(zip(names, columns, strict=True))
        yield Chunk(lines.source, "line", rows, by_field, names, lines.done, untyped=True)


def refuse_totals_row(chunk: Chunk) -> None:
    """Refuses a last row of totals, whose mean propensity and sum of rewards could pass."""
    if len(chunk.rows) < 2:
        return
    for field in chunk.columns:
        with chunk.checking(field, needed=True) as column:
            last = column[-1].as_py()
            if _TOTALS.fullmatch(last.strip()) and column.to_pylist().count(last) == 1:
                raise BadValueError(
                    len(column) - 1,
                    "this looks like a totals row: delete it, or move it up if it is a decision",
                )


def _parse_regular(
    block: str, rows: NDArray[np.int64], header: Header, wanted: Sequence[int]
) -> _Parsed | None:
    """Parses a block with Arrow. None unless each line is one full row."""
    if '"' in block:
        # Arrow would keep the quotes of a padded cell, and close one that the block leaves open.
        last_line = block[block.rfind("\n", 0, -1) + 1 :]
        # A space before two quotes is no padding, but the inside of a list: "[""a"", ""b""]".
        padded = f'[{re.escape(header.separator)}\n] +"(?!"\\w)'
        if ' "' in block and re.search(padded, "\n" + block):
            return None
        try:
            next(csv.reader([last_line], delimiter=header.separator, strict=True))
        except csv.Error:
            return None
    keys = [str(position) for position in range(len(header.names))]
    included = sorted({keys[position] for position in wanted})
    data = block.encode()
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data),  # type: ignore[arg-type]
            arrow_csv.ReadOptions(column_names=keys, block_size=len(data) + 1, use_threads=False),
            arrow_csv.ParseOptions(delimiter=header.separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                include_columns=included, column_types=dict.fromkeys(included, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns: list[Column] = [table[keys[position]].combine_chunks() for position in wanted]
    may_be_blank = np.asarray(pc.binary_length(pc.utf8_trim_whitespace(columns[0]))) == 0
    return None if len(table) != len(rows) or may_be_blank.any() else (rows, columns)


def _parse_irregular(
    block: str, first_line: int, header: Header, wanted: Sequence[int], lines: Lines
) -> _Parsed:
    """Parses any block. Skips empty rows, and reads on past the block to finish a quoted cell."""
    own_lines = [line + "\n" for line in block.split("\n")[:-1]]
    padding = re.compile(f'" +(?=[{re.escape(header.separator)}\n])')
    unpadded = (padding.sub('"', line) for line in chain(own_lines, iter(lines.line, "")))
    reader = csv.reader(unpadded, delimiter=header.separator, skipinitialspace=True, strict=True)
    width = len(header.names)
    rows, records = [], []
    while reader.line_num < len(own_lines):
        number = first_line + reader.line_num
        try:
            cells = next(reader)
        except csv.Error as error:
            raise LogError(
                f"{lines.source}, line {number}: a quoted cell is not closed properly ({error}); "
                'a quote inside a cell is written twice, as in "5"" disk"'
            ) from None
        if not "".join(cells).strip():
            continue
        if len(cells) < width or "".join(cells[width:]).strip():
            raise LogError(
                f"{lines.source}, line {number}: expected {width} cells as in the header, but "
                f"found {len(cells)}, starting with {cells[0][:60]!r}; delete the line if it is "
                f"no decision, and put quotes around any cell that holds {header.separator!r}"
            )
        rows.append(number)
        records.append([cells[position] for position in wanted])
    columns = [pa.array([record[i] for record in records], pa.string()) for i in range(len(wanted))]
    return np.array(rows, dtype=np.int64), list(columns)
