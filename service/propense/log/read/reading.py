"""Reads decision logs, ours and other people's, as a stream of validated batches.

An importer only yields chunks of raw columns with row numbers. Selection and validation then
happen once for all formats. docs/other-logs.md says what is accepted and what is refused.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from propense.domain.errors import LogError
from propense.log.importers import BY_ENDING, has_known_content, read_file, why_empty
from propense.log.importers.table import TABLE, Source, prepare, read_table
from propense.log.read.batch import MAX_ROWS, Batch
from propense.log.read.chunk import Chunk
from propense.log.read.files import LogFile, find_files
from propense.log.read.query import Query
from propense.log.read.selection import Selection
from propense.log.read.validation import validate
from propense.log.values.numbers import NumberReader
from propense.log.values.spellings import LogSpellings, TwoSpellingsError
from propense.log.values.times import TimeReader

Result = TypeVar("Result")

_BATCHES_AHEAD = 2


def read_log(
    source: Source, query: Query, progress: Callable[[float], None] | None = None
) -> Iterator[Batch]:
    """Streams the decisions that match `query`; `progress` gets the fraction read, up to 1.

    Raises LogError while iterating: at a bad row, or at the end if there was no decision.
    """
    return LogReader(source).read(query, progress or (lambda fraction: None))


@dataclass(frozen=True)
class FoundFiles:
    """A log's files, in order. A reader takes them as they are, and looks for no others."""

    files: Sequence[LogFile]

    @classmethod
    def at(cls, paths: Sequence[str | Path]) -> "FoundFiles":
        return cls(find_files(paths, BY_ENDING, has_known_content))


class NoDecisionsError(LogError):
    """A read came to its end without a decision that the query wants."""


class LogReader:
    """Reads one log again and again, keeping what each read learns of the spelling of its ids."""

    def __init__(self, source: Source | FoundFiles, spellings: LogSpellings | None = None) -> None:
        self._source = source if isinstance(source, FoundFiles) else prepare(source)
        self.spellings = spellings or LogSpellings()
        # Both count the rows of the last read.
        self.left_out: Mapping[str, int] = {}
        self.skipped: Mapping[str, int] = {}
        self.logging_only_times: Sequence[int] = []

    def settled(self, read_all: Callable[[], Result]) -> Result:
        """Returns `read_all()`, calling it again whenever it finds two spellings of an id late."""
        while True:
            with suppress(TwoSpellingsError):
                return read_all()

    def read(self, query: Query, progress: Callable[[float], None]) -> Iterator[Batch]:
        """Streams batches as `read_log` does.

        After a TwoSpellingsError, another read keeps those ids apart.
        """
        with self.spellings.arms.reading(), self.spellings.experiments.reading():
            selection = Selection(query, self.spellings.experiments)
            self.left_out, self.skipped = selection.left_out, selection.skipped
            self.logging_only_times = selection.logging_only_times
            yield from self._batches(selection, progress)

    def _batches(self, selection: Selection, report: Callable[[float], None]) -> Iterator[Batch]:
        source, query = self._source, selection.query
        files: Sequence[LogFile] = []
        if isinstance(source, pa.Table):
            parts = [(read_table(source, query), 1)]
        else:
            files = (source if isinstance(source, FoundFiles) else FoundFiles.at(source)).files
            parts = [(read_file(file, selection), file.size) for file in files]
        total_size, found = sum(size for _, size in parts) or 1, False
        # Arrow decodes without the interpreter, so one chunk is read while another is checked.
        with closing(read_ahead(_with_readers(parts, query))) as chunks:
            for chunk, numbers, times, size_read in chunks:
                for start in range(0, len(chunk.rows), MAX_ROWS):
                    piece = chunk.take(np.arange(start, min(start + MAX_ROWS, len(chunk.rows))))
                    for part in selection.apply(piece, times):
                        found = True
                        batch = validate(part, query, numbers, self.spellings.arms)
                        yield replace(batch, trial=selection.trial)
                report(size_read / total_size)
        report(1.0)
        if not found:
            empty = why_empty(files, selection) if files else f"{TABLE} has no rows"
            raise NoDecisionsError(selection.why_nothing_matched() or empty)


def _with_readers(
    files: Iterable[tuple[Iterator[Chunk], int]], query: Query
) -> Iterator[tuple[Chunk, NumberReader, TimeReader, float]]:
    """Each chunk, the readers of its file, and the size that has been read once it is."""
    size_before = 0
    for chunks, size in files:
        numbers, times = NumberReader(), TimeReader(steps_allowed=not query.filters_by_time)
        for chunk in chunks:
            yield chunk, numbers, times, size_before + chunk.done * size
        size_before += size


def read_ahead(batches: Iterable[Result]) -> Generator[Result, None, None]:
    """The same batches and errors, in order, read in a thread while the caller works on them.

    Closing it stops the thread and closes `batches`. Their `progress` is called from that thread.
    """
    iterator = iter(batches)
    reader = ThreadPoolExecutor(1, thread_name_prefix="read-ahead")
    try:
        pending = deque(reader.submit(next, iterator, None) for _ in range(_BATCHES_AHEAD))
        while (batch := pending.popleft().result()) is not None:
            pending.append(reader.submit(next, iterator, None))
            yield batch
    finally:
        reader.shutdown(cancel_futures=True)
        if isinstance(iterator, Generator):
            iterator.close()
