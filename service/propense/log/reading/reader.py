"""From paths to batches: find the files, read their chunks, filter, validate."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from propense.errors import LogError
from propense.log.reading.batch import MAX_ROWS, Batch
from propense.log.reading.chunk import Chunk
from propense.log.reading.delimited import read_delimited
from propense.log.reading.files import LogFile, find_files
from propense.log.reading.json_lines import read_json_lines
from propense.log.reading.numbers import NumberReader
from propense.log.reading.parquet import read_parquet
from propense.log.reading.query import Query
from propense.log.reading.selection import Selection
from propense.log.reading.source import Source, prepare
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
    files = find_files(prepare(source))  # type: ignore[arg-type]
    selection = Selection(query)
    report = progress or (lambda fraction: None)
    total_bytes = sum(file.size for file in files) or 1
    bytes_read, found = 0, False
    for file in files:
        if "experiment" in query.columns:
            # A column that the user named outranks the folder.
            file = replace(file, experiment=None)
        numbers, times = NumberReader(), TimeReader()
        for chunk in _READERS[file.format](file, selection):
            for batch in _batches(chunk, selection, numbers, times):
                found = True
                yield batch
            report((bytes_read + chunk.done * file.size) / total_bytes)
        bytes_read += file.size
        report(bytes_read / total_bytes)
    if not found:
        raise LogError(selection.why_nothing_matched() or _why_empty(files))


def _batches(
    chunk: Chunk, selection: Selection, numbers: NumberReader, times: TimeReader
) -> Iterator[Batch]:
    size = len(chunk.rows)
    for start in range(0, size, MAX_ROWS):
        piece = chunk.take(np.arange(start, min(start + MAX_ROWS, size)))
        for part in selection.by_experiment(piece):
            timestamp = None
            if "timestamp" in part.columns:
                with part.checking("timestamp") as column:
                    timestamp = times.read(column)
                if selection.query.filters_by_time:
                    wanted = selection.in_time(timestamp)
                    part, timestamp = part.take(wanted), timestamp[wanted]
            if len(part.rows):
                yield validate(part, selection.query, numbers, timestamp)


def _why_empty(files: Sequence[LogFile]) -> str:
    if len(files) == 1:
        return f"{files[0].path} has no decisions: it is empty, or has only a header"
    return (
        f"none of the {len(files)} files, from {files[0].path} on, has a decision: "
        "each is empty, or has only a header"
    )
