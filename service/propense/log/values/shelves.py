"""Reads the columns of a decision whose arms were candidates from a catalogue."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from propense.domain.names import is_name
from propense.log.read.chunk import Chunk
from propense.log.values.distinct import Distinct, distinct, plain
from propense.log.values.refusals import require

COLUMNS = ("signals", "catalogue_name", "catalogue_revision")


def read_shelves(chunk: Chunk, arms: Any) -> dict[str, Any]:
    """The fields of a batch, if any row has signals."""
    if chunk.columns["signals"].null_count == len(chunk.rows):
        return {}
    with chunk.checking("signals", needed=True) as column:
        texts = plain(column).cast(pa.string()).fill_null("")
        lengths = np.asarray(pc.binary_length(texts))
        require(lengths % np.diff(arms.offsets) == 0, "expected as many for each of the arms")

    def source(name: str | None) -> dict[str, Any]:
        if name and not is_name(name):
            raise ValueError("expected the name of a catalogue")
        return (
            {"name": name, "logs": chunk.file.parent.parent.parent} if name and chunk.file else {}
        )

    with chunk.checking("catalogue_name", needed=True) as column:
        sources: Distinct[dict[str, Any]] = distinct(plain(column).cast(pa.string())).map(source)
    revisions: Sequence[int] = chunk.columns["catalogue_revision"].cast(pa.int64()).fill_null(0)
    return {"signals": texts, "shelf_source": sources, "catalogue_revision": np.asarray(revisions)}
