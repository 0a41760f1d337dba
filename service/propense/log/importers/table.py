"""A log in memory: an Arrow table, or a data frame that becomes one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

from propense.domain.errors import LogError
from propense.log.format import FORMAT_KEY
from propense.log.read.batch import MAX_BYTES, MAX_ROWS
from propense.log.read.chunk import Chunk
from propense.log.read.columns import choose_columns
from propense.log.read.query import Query
from propense.log.values.json_cells import to_json_column
from propense.log.values.refusals import BadValueError, Column

TABLE = "the table"

_NOT_CONVERTIBLE = (pa.ArrowException, TypeError, ValueError, OverflowError)


class ArrowStream(Protocol):
    """Arrow's tables and record batches, and data frames."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Source: TypeAlias = (
    str | Path | Sequence[str | Path] | pa.Table | pa.RecordBatch | ArrowStream | Mapping[str, Any]
)


def prepare(source: Source) -> list[str | Path] | pa.Table:
    """The source in a form that can be read again and again without being converted."""
    if isinstance(source, pa.Table):
        return source
    if isinstance(source, str | PathLike):
        return [source]
    if isinstance(source, Sequence) and all(isinstance(path, str | PathLike) for path in source):
        return list(source)
    try:
        return _to_table(source)
    except _NOT_CONVERTIBLE as error:
        raise LogError(
            f"a {type(source).__name__} like this cannot be read as a log ({error}); "
            "pass paths, an Arrow table or a data frame"
        ) from None


def _to_table(frame: Any) -> pa.Table:
    try:
        return pa.table(frame)
    except _NOT_CONVERTIBLE:
        if not hasattr(frame, "items"):
            raise
    # One column of mixed types fails the whole frame, even if nobody asks for that column.
    names = [str(name) for name, _ in frame.items()]
    return pa.table([to_column(str(name), cells) for name, cells in frame.items()], names)


def to_column(name: str, cells: Any) -> Column:
    with suppress(*_NOT_CONVERTIBLE):
        return pa.array(cells, from_pandas=True)
    if hasattr(cells, "isna"):
        cells = [None if absent else cell for cell, absent in zip(cells, cells.isna(), strict=True)]
    try:
        return to_json_column(list(cells))
    except BadValueError as error:
        raise LogError(
            f"{TABLE}, row {error.position + 1}, column {name!r}: {error.advice}"
        ) from None


def read_table(table: pa.Table, query: Query) -> Iterator[Chunk]:
    # A table that was joined from several files has only the first one's metadata, so that
    # cannot be trusted to name the experiment.
    own = FORMAT_KEY in (table.schema.metadata or {})
    names = choose_columns(TABLE, table.column_names, query, experiment=None, own=own)
    size = sum(table[name].nbytes for name in names.values())
    step = min(max(MAX_BYTES * len(table) // max(size, 1), 1), MAX_ROWS)
    for start in range(0, len(table), step):
        end = min(start + step, len(table))
        columns = {field: table[name][start:end].combine_chunks() for field, name in names.items()}
        yield Chunk(TABLE, "row", np.arange(start + 1, end + 1), columns, names, end / len(table))
