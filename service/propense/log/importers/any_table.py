"""Named columns of a spreadsheet, or of CSV, Parquet or JSON Lines, that is no log of decisions."""

import gzip
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from propense.domain.errors import LogError
from propense.log.importers import BY_ENDING, workbook
from propense.log.importers.delimited import (
    find_header,
    read_delimited,
    read_rows,
    refuse_totals_row,
)
from propense.log.importers.json_lines import parse_line, read_json_lines
from propense.log.importers.parquet import read_parquet
from propense.log.importers.table import to_column
from propense.log.read.chunk import Chunk
from propense.log.read.files import LogFile, ending
from propense.log.read.header import feature_columns, find_column, require_column
from propense.log.read.lines import open_lines
from propense.log.storage.locations import locate

OTHER_PREFIX = "other:"
_ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Wanted:
    """The fields to read, and the user's names for any of them. A name of "" ignores a field."""

    required: Sequence[str]
    optional: Sequence[str]
    names: Mapping[str, str]
    takes_others: bool = False  # each as a field of its own, after OTHER_PREFIX
    option: str = "--column {}=NAME"  # by which a user names a field's column

    def __post_init__(self) -> None:
        for field, name in self.names.items():
            if field not in (known := (*self.required, *self.optional)):
                raise LogError(f"there is no field {field!r}; FIELD is one of {', '.join(known)}")
            if field in self.required and not name:
                raise LogError(f"--column {field}= would ignore a field that is needed")

    def among(self, source: str, header: Sequence[str]) -> dict[str, str]:
        """From each field that this header has to its name there."""
        found = {}
        for field in (*self.required, *self.optional):
            if not (name := self.names.get(field, field)):
                continue
            if field in self.required or field in self.names:
                reason = f"; if it has another name, pass {self.option.format(field)}"
                found[field] = require_column(source, header, name, reason)
            elif column := find_column(source, header, name):
                found[field] = column
        for name in feature_columns(header) if self.takes_others else ():
            if name and name not in (
                found.get(field) for field in (*self.required, *self.optional)
            ):
                found[OTHER_PREFIX + name] = find_column(source, header, name) or name
        return found


def read_columns(file: LogFile, wanted: Wanted) -> Iterator[Chunk]:
    if ending(file.path) in workbook.ENDINGS:
        return _of_workbook(file, wanted)
    return _READERS[BY_ENDING[ending(file.path)].read](file, wanted)


def _of_delimited(file: LogFile, wanted: Wanted) -> Iterator[Chunk]:
    with open_lines(file) as lines:
        if header := find_header(lines, (wanted.names.get(one, one) for one in wanted.required)):
            for chunk in read_rows(lines, header, wanted.among(lines.source, header.names)):
                if chunk.done == 1:
                    refuse_totals_row(chunk)
                yield chunk


def _of_workbook(file: LogFile, wanted: Wanted) -> Iterator[Chunk]:
    with tempfile.TemporaryDirectory() as folder:
        workbook.save_as_csv(file, saved := Path(folder) / "sheet.csv")
        try:
            for chunk in _of_delimited(LogFile(locate(saved), saved.stat().st_size), wanted):
                yield replace(chunk, source=str(file.path), unit="row")
        except LogError as error:
            raise LogError(str(error).replace(str(saved), str(file.path))) from None


def _of_json_lines(file: LogFile, wanted: Wanted) -> Iterator[Chunk]:
    with open_lines(file) as lines:
        for first_line, block in lines.blocks():
            numbered = enumerate(block.split("\n"), first_line)
            rows = {n: parse_line(line, lines.source, n) for n, line in numbered if line.strip()}
            if header := list(dict.fromkeys(name for row in rows.values() for name in row)):
                names = wanted.among(lines.source, header)
                columns = {
                    field: to_column(name, [row.get(name) for row in rows.values()])
                    for field, name in names.items()
                }
                yield Chunk(lines.source, "line", np.array([*rows]), columns, names, lines.done)


def _of_parquet(file: LogFile, wanted: Wanted) -> Iterator[Chunk]:
    source, done = str(file.path), 0
    try:
        with file.path.open_bytes() as opened:
            plain: Any = gzip.GzipFile(fileobj=opened) if file.compressed else opened
            reader = pq.ParquetFile(plain, page_checksum_verification=True)
            names = wanted.among(source, reader.schema_arrow.names)
            for batch in reader.iter_batches(_ROWS_AT_ONCE, columns=list(set(names.values()))):
                rows, done = np.arange(done + 1, done + len(batch) + 1), done + len(batch)
                columns = {field: batch.column(name) for field, name in names.items()}
                yield Chunk(source, "row", rows, columns, names, done / reader.metadata.num_rows)
    except (pa.ArrowException, OSError, EOFError, zlib.error) as error:
        raise LogError(f"{source} cannot be read as Parquet ({str(error).strip()})") from None


_READERS: dict[object, Callable[[LogFile, Wanted], Iterator[Chunk]]] = {
    read_delimited: _of_delimited,
    read_json_lines: _of_json_lines,
    read_parquet: _of_parquet,
}
ENDINGS = [known for known, importer in BY_ENDING.items() if importer.read in _READERS]
ENDINGS += workbook.ENDINGS
