"""A CSV file with a class in one column, read by the same rules as a log's context columns."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from propense.domain.errors import LogError
from propense.domain.limits import FIELDS
from propense.log.importers.delimited import find_header, read_rows, refuse_totals_row
from propense.log.read.chunk import Chunk
from propense.log.read.files import LogFile
from propense.log.read.header import feature_columns, find_column, require_column
from propense.log.read.lines import open_lines
from propense.log.storage.local import LocalLocation
from propense.log.values.context import context_from_columns
from propense.log.values.ids import read_ids, shortened
from propense.log.values.numbers import NumberReader
from propense.log.values.refusals import require

MAX_ROWS = 1_000_000
MAX_CELLS = 10_000_000

_LABEL = "label"


@dataclass(frozen=True)
class LabelledRows:
    """A classification data set: each row's context and class."""

    contexts: list[dict[str, Any]]
    classes: list[str]  # sorted
    labels: NDArray[np.int64]  # each row's position in `classes`
    warnings: list[str]


def read_labelled(path: Path, label: str) -> LabelledRows:
    """Reads a data set in which every named column but `label` is context. Raises LogError."""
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
    found = [_warning_about(chunk.names[_LABEL], classes)]
    for name in (chunk.names[key] for key in keys):
        found.append(_warning_about(name, (context.get(name) for context in contexts.values)))
    warnings = [f"{path}: {warning}" for warning in found if warning]
    return LabelledRows(contexts.per_row(), classes.tolist(), labels, warnings)


def _read_whole(path: Path, label: str) -> Chunk:
    """The file as one chunk, so that all of a column decides how its cells are typed."""
    chunks: list[Chunk] = []
    with open_lines(LogFile(LocalLocation(path))) as lines:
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
    found = require_column(source, header, label, ", which --label asks for")
    # In a file that is sorted by class, a row number would give the answer away.
    features = [name for name in feature_columns(header) if name != found]
    if len(features) > FIELDS:
        raise LogError(
            f"{source} has {len(features):,} columns beside the label, and a context holds at "
            f"most {FIELDS}; delete some"
        )
    for name in features:
        find_column(source, header, name)  # Refuses a name that is there twice.
    return {_LABEL: found} | {f"feature:{name}": name for name in features}


def _warning_about(column: str, values: Iterable[object]) -> str | None:
    """A warning, if the column has one text in two spellings, or text among numbers."""
    distinct = dict.fromkeys(values)
    texts = [value for value in distinct if isinstance(value, str)]
    if texts and any(type(value) in (int, float) for value in distinct):
        return (
            f"the column {column!r} holds numbers, and also text such as {texts[0][:60]!r}, which "
            "counts as a category. If it is a number, retype it; if it is missing, empty the cell."
        )
    first_spellings: dict[str, str] = {}
    for text in texts:
        folded = shortened(normalize("NFKC", text).casefold().rstrip("."))
        first = first_spellings.setdefault(folded, text)
        if first != text:
            return (
                f"the column {column!r} holds both {first[:60]!a} and {text[:60]!a}, which count "
                "as different values. If they mean the same, spell them alike."
            )
    return None
