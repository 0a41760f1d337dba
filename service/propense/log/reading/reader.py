"""From a source to batches: find the files, read their chunks, filter, validate."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from propense.domain.errors import LogError
from propense.log.reading.batch import MAX_ROWS, Batch
from propense.log.reading.chunk import Chunk
from propense.log.reading.delimited import read_delimited
from propense.log.reading.files import LogFile, find_files
from propense.log.reading.json_lines import read_json_lines
from propense.log.reading.numbers import NumberReader
from propense.log.reading.parquet import read_parquet
from propense.log.reading.query import Query
from propense.log.reading.selection import Selection
from propense.log.reading.source import TABLE, Source, prepare
from propense.log.reading.table import read_table
from propense.log.reading.times import TimeReader
from propense.log.reading.validation import validate

_READERS: dict[str, Callable[[LogFile, Selection], Iterable[Chunk]]] = {
    "parquet": read_parquet,
    "delimited": read_delimited,
    "json_lines": read_json_lines,
}


def read_log(
    source: Source, query: Query, progress: Callable[[float], None] | None = None
) -> Iterator[Batch]:
    """Streams the decisions that match `query`; `progress` gets the fraction read, up to 1.

    Raises LogError while iterating: at a bad row, or at the end if there was no decision.
    """
    prepared = prepare(source)
    selection = Selection(query)
    report = progress or (lambda fraction: None)
    parts: list[tuple[Iterable[Chunk], int]]
    if isinstance(prepared, pa.Table):
        parts, why_empty = [(read_table(prepared, selection), 1)], f"{TABLE} has no rows"
    else:
        files = find_files(prepared)
        if "experiment" in query.columns:
            # A column that the user named outranks the folder.
            files = [replace(file, experiment=None) for file in files]
        parts = [(_READERS[file.format](file, selection), file.size) for file in files]
        why_empty = _why_empty(files)
    total_size = sum(size for _, size in parts) or 1
    size_read, found = 0, False
    for chunks, size in parts:
        numbers, times = NumberReader(), TimeReader(steps_allowed=not query.filters_by_time)
        for chunk in chunks:
            for batch in _batches(chunk, selection, numbers, times):
                found = True
                yield batch
            report((size_read + chunk.done * size) / total_size)
        size_read += size
        report(size_read / total_size)
    if not found:
        raise LogError(selection.why_nothing_matched() or why_empty)


def _batches(
    chunk: Chunk, selection: Selection, numbers: NumberReader, times: TimeReader
) -> Iterator[Batch]:
    size = len(chunk.rows)
    for start in range(0, size, MAX_ROWS):
        piece = chunk.take(np.arange(start, min(start + MAX_ROWS, size)))
        for part in selection.by_experiment(piece):
            timestamp = None
            if "timestamp" in part.columns:
                with part.checking("timestamp", needed=selection.query.filters_by_time) as column:
                    timestamp = times.read(column)
                if selection.query.filters_by_time:
                    wanted = selection.in_time(timestamp)
                    part, timestamp = part.take(wanted), timestamp[wanted]
            if selection.query.challenged and len(part.rows):
                part, timestamp = selection.challenged(part, timestamp)
            if len(part.rows):
                batch = validate(part, selection.query, numbers, timestamp)
                yield replace(batch, trial=selection.trial)


def _why_empty(files: Sequence[LogFile]) -> str:
    only = "a header"
    if any(file.format == "json_lines" for file in files):
        only = "DSJSON events that are marked _skipLearn or hold just a RewardValue"
    if len(files) == 1:
        return f"{files[0].path} has no decisions: it is empty, or has only {only}"
    return (
        f"none of the {len(files)} files, from {files[0].path} on, has a decision: "
        f"each is empty, or has only {only}"
    )
