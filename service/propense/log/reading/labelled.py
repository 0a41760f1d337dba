"""A CSV file with a class in one column, read by the same rules as a log's context columns."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from propense.domain.errors import LogError
from propense.domain.limits import FIELDS
from propense.log.reading.chunk import Chunk, require
from propense.log.reading.columns import ROW_NUMBERS, find_column
from propense.log.reading.delimited import read_rows, refuse_totals_row
from propense.log.reading.features import context_from_columns
from propense.log.reading.files import LogFile
from propense.log.reading.header import find_header
from propense.log.reading.ids import read_ids
from propense.log.reading.numbers import NumberReader
from propense.log.reading.query import listing
from propense.log.reading.spellings import doubt_about
from propense.log.reading.text import open_lines
from propense.log.storage import LocalLocation

MAX_ROWS = 1_000_000
MAX_CELLS = 10_000_000

_LABEL = "label"


@dataclass(frozen=True)
class LabelledRows:
    contexts: list[dict[str, Any]]
    classes: list[str]  # sorted
    labels: NDArray[np.int64]  # each row's position in `classes`
    warnings: list[str]


def read_labelled(path: Path, label: str) -> LabelledRows:
    """Every named column but `label` is context. Raises LogError."""
    chunk = _read_whole(path, label)
    with chunk.checking(_LABEL) as column:
        texts = np.array([text.strip() for text in column.to_pylist()], dtype=object)
        require(texts != "", "expected the row's class; fill it in, or delete the row")
        require(texts != chunk.names[_LABEL], "this looks like a second header; delete the line")
        ids = read_ids(column, untyped=True).to_numpy(zero_copy_only=False)
    classes, labels = np.unique(ids, return_inverse=True)
    keys = [key for key in chunk.columns if key != _LABEL]
    if not keys:
        raise LogError(f"{path} has no column but {label!r}; add the features to choose by")
    contexts = context_from_columns(chunk, keys, NumberReader())
    rows = [contexts.values[code] for code in contexts.index.tolist()]
    doubts = [doubt_about(chunk.names[_LABEL], classes)]
    for name in (chunk.names[key] for key in keys):
        doubts.append(doubt_about(name, (context.get(name) for context in contexts.values)))
    warnings = [f"{path}: {doubt}" for doubt in doubts if doubt]
    return LabelledRows(rows, classes.tolist(), labels, warnings)


def _read_whole(path: Path, label: str) -> Chunk:
    """As one chunk, so that all of a column decides how its cells are typed."""
    chunks: list[Chunk] = []
    with open_lines(LogFile(LocalLocation(path), "delimited", size=0, experiment=None)) as lines:
        if header := find_header(lines, [label]):
            names = _choose_columns(lines.source, header.names, label)
            most_rows = min(MAX_ROWS, MAX_CELLS // len(names))
            for chunk in read_rows(lines, header, names):
                chunks.append(chunk)
                if sum(len(chunk.rows) for chunk in chunks) > most_rows:
                    raise LogError(
                        f"{path} has more than {most_rows:,} rows, the limit for {len(names)} "
                        "columns; simulate on a sample of it"
                    )
    if not any(len(chunk.rows) for chunk in chunks):
        raise LogError(f"{path} has no rows: it is empty, or has only a header")
    columns = {key: pa.concat_arrays([chunk.columns[key] for chunk in chunks]) for key in names}
    whole = replace(chunks[0], rows=np.concatenate([c.rows for c in chunks]), columns=columns)
    refuse_totals_row(whole)
    return whole


def _choose_columns(source: str, header: list[str], label: str) -> dict[str, str]:
    found = find_column(source, header, label)
    if found is None:
        raise LogError(
            f"{source} has no column {label!r}, which --label asks for. "
            f"Its columns are: {listing(header)}"
        )
    # In a file that is sorted by class, a row number would give the answer away.
    features = [name for name in header if name not in ("", found)]
    features = [name for name in features if not name.startswith(ROW_NUMBERS)]
    if len(features) > FIELDS:
        raise LogError(
            f"{source} has {len(features):,} columns beside the label, and a context holds at "
            f"most {FIELDS}; delete some"
        )
    for name in features:
        find_column(source, header, name)  # Refuses a name that is there twice.
    return {_LABEL: found} | {f"feature:{name}": name for name in features}
