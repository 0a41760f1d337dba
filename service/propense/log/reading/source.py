"""What a log can be read from: files, or a table in memory."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from propense.domain.errors import LogError
from propense.log.reading.cells import to_json_column
from propense.log.reading.chunk import BadValueError, Column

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
    return pa.table([_to_column(str(name), cells) for name, cells in frame.items()], names)


def _to_column(name: str, cells: Any) -> Column:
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
