"""An Arrow table in memory."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from propense.log.format import FORMAT_KEY
from propense.log.reading.batch import MAX_BYTES, MAX_ROWS
from propense.log.reading.chunk import Chunk
from propense.log.reading.columns import choose_columns
from propense.log.reading.selection import Selection
from propense.log.reading.source import TABLE


def read_table(table: pa.Table, selection: Selection) -> Iterator[Chunk]:
    # A table that was joined from several files has only the first one's metadata, so that
    # cannot be trusted to name the experiment.
    names = choose_columns(
        TABLE,
        table.column_names,
        selection.query,
        experiment_known=False,
        own_format=FORMAT_KEY in (table.schema.metadata or {}),
    )
    size = sum(table[name].nbytes for name in names.values())
    step = min(max(MAX_BYTES * len(table) // max(size, 1), 1), MAX_ROWS)
    for start in range(0, len(table), step):
        end = min(start + step, len(table))
        columns = {field: table[name][start:end].combine_chunks() for field, name in names.items()}
        yield Chunk(TABLE, "row", np.arange(start + 1, end + 1), columns, names, end / len(table))
