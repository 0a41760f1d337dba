"""What a log can be read from: files, or a table in memory."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import pyarrow as pa


class ArrowStream(Protocol):
    """Arrow's tables and record batches, and the data frames of pandas and Polars."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Source: TypeAlias = str | Path | Sequence[str | Path] | pa.Table | pa.RecordBatch | ArrowStream


def prepare(source: Source) -> list[str | Path] | pa.Table:
    """The source in a form that can be read again and again without being converted."""
    if isinstance(source, str | Path):
        return [source]
    if isinstance(source, Sequence):
        return list(source)
    return pa.table(source)
